//! Softmax cross-entropy over logits that arrive a tile of classes at a time. All floats are float32.

use super::{Check, KernelArgs};
use crate::DType::{F32, U32};
use crate::{Result, View, ViewMut};

/// The floats of running state that each row carries between tiles: the largest logit, the sum of
/// `exp(logit − largest)`, the target-weighted sum of logits, and the argmax class as bits.
pub const RUNNING_WIDTH: usize = 4;

/// Label smoothing. The default is none.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Smoothing {
    /// The probability that is subtracted from the label's class.
    pub from_label: f32,
    /// The probability that is added to every class, the label's included.
    pub per_class: f32,
}

impl Smoothing {
    /// Spreads `share` of the target evenly over `classes`, which counts the classes of all tiles.
    pub fn new(share: f32, classes: usize) -> Self {
        Self { from_label: share, per_class: share / classes as f32 }
    }
}

/// The logits of some rows for the classes from `first_class` on.
pub struct LogitTile<'a> {
    /// `[rows, classes]`.
    pub logits: ViewMut<'a>,
    pub classes: usize,
    pub first_class: u32,
    /// `[classes]`. Added to `logits` as they are read.
    pub bias: Option<View<'a>>,
    /// `[rows]`. A row labelled [`NONE`](crate::NONE) is ignored. Any other label must be a class
    /// of some tile.
    pub labels: View<'a>,
    pub smoothing: Smoothing,
}

impl LogitTile<'_> {
    fn check(&self, check: Check) -> Result<usize> {
        let rows = check.rows("logits", &self.logits, self.classes)?;
        check.typed("logits", &self.logits, F32, rows * self.classes)?;
        check.that(self.classes <= (u32::MAX - self.first_class) as usize, "too many classes")?;
        check.optional("bias", self.bias, F32, self.classes)?;
        check.typed("labels", self.labels, U32, rows).map(|()| rows)
    }
}

/// Adds a tile to each row's running state. Does not change the tile.
///
/// Tiles must come in class order, and a `first_class` of zero resets the state. A logit of minus
/// infinity has probability zero. A NaN logit makes the row's loss NaN.
pub struct SoftmaxTile<'a> {
    pub tile: LogitTile<'a>,
    /// `[rows, RUNNING_WIDTH]`.
    pub running: ViewMut<'a>,
}

impl KernelArgs for SoftmaxTile<'_> {
    fn check(&self, check: Check) -> Result<()> {
        check.typed("running", &self.running, F32, self.tile.check(check)? * RUNNING_WIDTH)
    }
}

/// Sums the rows' losses, after [`SoftmaxTile`] has seen every tile.
pub struct SoftmaxTotals<'a> {
    /// `[rows, RUNNING_WIDTH]`.
    pub running: View<'a>,
    /// `[rows]`.
    pub labels: View<'a>,
    /// `[rows]`; `None` is all ones.
    pub weights: Option<View<'a>>,
    /// Receives the weighted sum of losses, and the unweighted number of rows whose best class is
    /// their label.
    pub totals: ViewMut<'a>,
}

impl KernelArgs for SoftmaxTotals<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let rows = self.labels.len();
        check.typed("labels", self.labels, U32, rows)?;
        check.typed("running", self.running, F32, rows * RUNNING_WIDTH)?;
        check.optional("weights", self.weights, F32, rows)?;
        check.typed("totals", &self.totals, F32, 2)
    }
}

/// Replaces a tile by its gradient: `(softmax − target) × weight × scale`.
pub struct SoftmaxGradient<'a> {
    pub tile: LogitTile<'a>,
    /// `[rows, RUNNING_WIDTH]`, after [`SoftmaxTile`] has seen every tile.
    pub running: View<'a>,
    /// `[rows]`; `None` is all ones.
    pub weights: Option<View<'a>>,
    /// The gradient of the loss sum: one float, on the device so that the host need not wait.
    pub scale: View<'a>,
}

impl KernelArgs for SoftmaxGradient<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let rows = self.tile.check(check)?;
        check.typed("running", self.running, F32, rows * RUNNING_WIDTH)?;
        check.optional("weights", self.weights, F32, rows)?;
        check.typed("scale", self.scale, F32, 1)
    }
}
