use tealight_core::internal::{ConvOperands, LayerIdentity};
use tealight_core::{ConvOptions, Error, Initializer, Parameter, Result, Size2d, Tensor};

use crate::Parts;

type Op = fn(&Tensor, &Tensor, Option<&Tensor>, ConvOptions) -> Result<Tensor>;

/// What tells the four layers apart.
#[derive(Clone, Copy)]
struct Kind {
    layer: &'static str,
    operation: &'static str,
    op: Op,
    axes: usize,
    is_transposed: bool,
}

/// The sizes from which the parameters are made again when an option changes them.
#[derive(Clone, Copy)]
struct Sizes {
    kind: Kind,
    inputs: usize,
    outputs: usize,
    kernel: Size2d,
    groups: usize,
}

impl Sizes {
    fn weight_shape(&self) -> Vec<usize> {
        let Self { kind, inputs, outputs, kernel, groups } = *self;
        let [whole, split] = if kind.is_transposed { [inputs, outputs] } else { [outputs, inputs] };
        [&[whole, split / groups.max(1)], &<[usize; 2]>::from(kernel)[2 - kind.axes..]].concat()
    }

    /// PyTorch's initial values, for the weight and the bias alike.
    fn initializer(&self) -> Initializer {
        let fan_in: f32 = self.weight_shape()[1..].iter().map(|&size| size as f32).product();
        let bound = fan_in.max(1.0).sqrt().recip();
        Initializer::Uniform(-bound, bound)
    }
}

struct Convolution {
    sizes: Sizes,
    options: ConvOptions,
    initializer: Option<Initializer>,
    weight: Parameter,
    bias: Option<Parameter>,
    identity: LayerIdentity,
}

impl Convolution {
    fn new(sizes: Sizes) -> Self {
        Self {
            sizes,
            options: ConvOptions::new(),
            initializer: None,
            weight: Parameter::new(sizes.weight_shape(), sizes.initializer()),
            bias: Some(Parameter::new([sizes.outputs], sizes.initializer())),
            identity: LayerIdentity::new(sizes.kind.layer),
        }
    }

    fn with_options(self, change: impl FnOnce(ConvOptions) -> ConvOptions) -> Self {
        Self { options: change(self.options), ..self }
    }

    fn with_new_parameters(self, groups: usize, initializer: Option<Initializer>) -> Self {
        let sizes = Sizes { groups, ..self.sizes };
        Self {
            sizes,
            options: self.options.groups(groups),
            initializer,
            weight: Parameter::new(
                sizes.weight_shape(),
                initializer.unwrap_or(sizes.initializer()),
            ),
            bias: self.bias.map(|_| Parameter::new([sizes.outputs], sizes.initializer())),
            ..self
        }
    }

    fn visit(&self, parts: &mut Parts) {
        let Sizes { inputs, outputs, kernel, .. } = self.sizes;
        parts.describe(format!("{inputs} → {outputs}, kernel {kernel}, {}", self.options));
        parts.add_site(&self.identity);
        parts.add("weight", &self.weight);
        parts.add("bias", &self.bias);
    }

    fn operands(&self) -> Result<ConvOperands> {
        let _layer = self.identity.enter();
        // The weight's shape has lost any remainder, so the op cannot see it.
        let Sizes { kind, inputs, outputs, groups, .. } = self.sizes;
        if let Some(odd) = [inputs, outputs].iter().find(|count| !count.is_multiple_of(groups)) {
            let problem = format!("cannot split {odd} channels into {groups} groups");
            return Err(Error::shape(kind.operation, problem));
        }
        let (weight, bias) = (self.weight.tensor(), self.bias.as_ref().map(Parameter::tensor));
        Ok(ConvOperands { weight, bias, options: self.options })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let ConvOperands { weight, bias, options } = self.operands()?;
        let _layer = self.identity.enter();
        (self.sizes.kind.op)(input, &weight, bias.as_ref(), options)
    }
}

impl Conv2d {
    pub(super) fn operands(&self) -> Result<ConvOperands> {
        self.0.operands()
    }
}

macro_rules! convolution {
    (
        $(#[$doc:meta])*
        $layer:ident { op: $op:ident, axes: $axes:literal, is_transposed: $is_transposed:literal, size: $size:ty }
    ) => {
        $(#[$doc])*
        pub struct $layer(Convolution);

        impl $layer {
            /// A layer with a bias. As in PyTorch, the weight and the bias start uniform within
            /// `±1 / √n`, where `n` counts the elements after the weight's first dimension.
            pub fn new(in_channels: usize, out_channels: usize, kernel_size: $size) -> Self {
                let kind = Kind {
                    layer: stringify!($layer),
                    operation: stringify!($op),
                    op: Tensor::$op,
                    axes: $axes,
                    is_transposed: $is_transposed,
                };
                let (inputs, outputs, kernel) = (in_channels, out_channels, kernel_size.into());
                Self(Convolution::new(Sizes { kind, inputs, outputs, kernel, groups: 1 }))
            }

            /// See [`ConvOptions::stride`]. Default: 1.
            #[must_use]
            pub fn stride(self, stride: $size) -> Self {
                Self(self.0.with_options(|options| options.stride(stride)))
            }

            /// See [`ConvOptions::padding`]. Default: 0.
            #[must_use]
            pub fn padding(self, padding: $size) -> Self {
                Self(self.0.with_options(|options| options.padding(padding)))
            }

            /// See [`ConvOptions::dilation`]. Default: 1.
            #[must_use]
            pub fn dilation(self, dilation: $size) -> Self {
                Self(self.0.with_options(|options| options.dilation(dilation)))
            }

            /// See [`ConvOptions::groups`]. Default: 1.
            #[must_use]
            pub fn groups(self, groups: usize) -> Self {
                let initializer = self.0.initializer;
                Self(self.0.with_new_parameters(groups, initializer))
            }

            /// The weight's initial values. Default: PyTorch's.
            #[must_use]
            pub fn initializer(self, initializer: Initializer) -> Self {
                let groups = self.0.sizes.groups;
                Self(self.0.with_new_parameters(groups, Some(initializer)))
            }

            /// Leaves the bias out, as is usual before a norm.
            #[must_use]
            pub fn without_bias(self) -> Self {
                Self(Convolution { bias: None, ..self.0 })
            }

            #[doc = concat!("The weight of [`Tensor::", stringify!($op), "`].")]
            pub fn weight(&self) -> &Parameter {
                &self.0.weight
            }

            /// `[out_channels]`.
            pub fn bias(&self) -> Option<&Parameter> {
                self.0.bias.as_ref()
            }

            /// The stride, padding, dilation and groups.
            pub fn options(&self) -> ConvOptions {
                self.0.options
            }
        }

        delegate_layer!($layer);
        crate::debug_modules!($layer);
    };
}

convolution! {
    /// A convolution: `[examples, in_channels, height, width]` to `[examples, out_channels, ..]`.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// # use tealight_nn::{Conv2d, Layer};
    /// let halving = Conv2d::new(3, 16, 3).stride(2).padding(1);
    /// assert_eq!(halving.weight().shape(), [16, 3, 3, 3]);
    /// assert_eq!(halving.forward(&Tensor::new([0.5; 192], [1, 3, 8, 8])?)?.shape(), [1, 16, 4, 4]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    Conv2d { op: conv2d, axes: 2, is_transposed: false, size: impl Into<Size2d> }
}

convolution! {
    /// A convolution: `[examples, in_channels, length]` to `[examples, out_channels, ..]`.
    Conv1d { op: conv1d, axes: 1, is_transposed: false, size: usize }
}

convolution! {
    /// The transpose of a [`Conv2d`], whose stride enlarges `[examples, in_channels, height, width]`.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// # use tealight_nn::{ConvTranspose2d, Layer};
    /// let doubling = ConvTranspose2d::new(3, 1, 4).stride(2).padding(1);
    /// assert_eq!(doubling.forward(&Tensor::new([0.5; 48], [1, 3, 4, 4])?)?.shape(), [1, 1, 8, 8]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    ConvTranspose2d { op: conv_transpose2d, axes: 2, is_transposed: true, size: impl Into<Size2d> }
}

convolution! {
    /// The transpose of a [`Conv1d`], whose stride lengthens `[examples, in_channels, length]`.
    ConvTranspose1d { op: conv_transpose1d, axes: 1, is_transposed: true, size: usize }
}

impl Conv2d {
    /// Keeps the height and the width. See [`ConvOptions::same_padding`].
    #[must_use]
    pub fn same_padding(self) -> Self {
        Self(self.0.with_options(ConvOptions::same_padding))
    }
}

impl Conv1d {
    /// Keeps the length. See [`ConvOptions::same_padding`].
    #[must_use]
    pub fn same_padding(self) -> Self {
        Self(self.0.with_options(ConvOptions::same_padding))
    }
}

impl ConvTranspose2d {
    /// See [`ConvOptions::output_padding`]. Default: 0.
    #[must_use]
    pub fn output_padding(self, output_padding: impl Into<Size2d>) -> Self {
        Self(self.0.with_options(|options| options.output_padding(output_padding)))
    }
}

impl ConvTranspose1d {
    /// See [`ConvOptions::output_padding`]. Default: 0.
    #[must_use]
    pub fn output_padding(self, output_padding: usize) -> Self {
        Self(self.0.with_options(|options| options.output_padding(output_padding)))
    }
}
