use tealight_core::internal::LayerIdentity;
use tealight_core::{Error, Result, Size2d, Tensor};

use crate::{Layer, Module, Parts};

#[derive(Clone, Copy)]
enum Target {
    Factor(Size2d),
    Size(Size2d),
}

/// Resizes `[examples, channels, height, width]` or `[examples, channels, length]`.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::{Layer, Upsample};
/// let line = Tensor::new([0.0, 4.0], [1, 1, 2])?;
/// assert_eq!(Upsample::new(2).forward(&line)?.to_vec()?, [0.0, 0.0, 4.0, 4.0]);
/// assert_eq!(Upsample::new(2).linear().forward(&line)?.to_vec()?, [0.0, 1.0, 3.0, 4.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct Upsample {
    target: Target,
    is_linear: bool,
    align_corners: bool,
    identity: LayerIdentity,
}

impl Upsample {
    /// Multiplies each side by a whole factor, repeating the nearest element.
    pub fn new(scale_factor: impl Into<Size2d>) -> Self {
        Self::of(Target::Factor(scale_factor.into()))
    }

    /// Gives the output this size, which may also be smaller than the input's.
    pub fn to_size(size: impl Into<Size2d>) -> Self {
        Self::of(Target::Size(size.into()))
    }

    /// Interpolates between neighbours: PyTorch's modes `linear` and `bilinear`.
    #[must_use]
    pub fn linear(self) -> Self {
        Self { is_linear: true, ..self }
    }

    /// With [`linear`](Self::linear), whether the corner elements keep their values. Default: false.
    #[must_use]
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }

    fn of(target: Target) -> Self {
        let identity = LayerIdentity::new("Upsample");
        Self { target, is_linear: false, align_corners: false, identity }
    }

    fn output_size(&self, input: [usize; 2]) -> [usize; 2] {
        match self.target {
            Target::Factor(factor) => {
                [0, 1].map(|axis| input[axis].saturating_mul(<[usize; 2]>::from(factor)[axis]))
            }
            Target::Size(size) => size.into(),
        }
    }
}

impl Module for Upsample {
    fn visit(&self, parts: &mut Parts) {
        let mode = if self.is_linear { "linear" } else { "nearest" };
        let corners = if self.align_corners { ", corners aligned" } else { "" };
        parts.describe(match self.target {
            Target::Factor(factor) => format!("by {factor}, {mode}{corners}"),
            Target::Size(size) => format!("to {size}, {mode}{corners}"),
        });
        parts.add_site(&self.identity);
    }
}

impl Layer for Upsample {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        let refuse = |problem: String| Err(Error::shape("upsample", problem));
        if self.align_corners && !self.is_linear {
            return refuse("aligns corners only when it interpolates. Call `linear()` too".into());
        }
        match *input.shape() {
            [_, _, height, width] => match (self.output_size([height, width]), self.is_linear) {
                (size, true) => input.upsample_bilinear2d(size, self.align_corners),
                (size, false) => input.upsample_nearest2d(size),
            },
            [_, _, length] => match (self.output_size([length; 2]), self.is_linear) {
                ([height, width], _) if height != width => {
                    refuse(format!("has a height and a width, but was given {:?}", input.shape()))
                }
                ([_, length], true) => input.upsample_linear1d(length, self.align_corners),
                ([_, length], false) => input.upsample_nearest1d(length),
            },
            ref other => refuse(format!(
                "takes [examples, channels, height, width] or [examples, channels, length], but \
                 was given {other:?}"
            )),
        }
    }
}

crate::debug_modules!(Upsample);
