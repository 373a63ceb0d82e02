//! Softmax cross-entropy with integer labels, and accuracy from the same pass.

use std::ops::Range;

use tealight_kernels::{
    NONE, RUNNING_WIDTH, SoftmaxGradient, SoftmaxTile, SoftmaxTotals, Tile, View,
};

use super::row_count;
use crate::{
    DType::F32,
    Device, Error,
    MemoryKind::{Activations, Scratch},
    Result, Tensor,
    array::Array,
    tape::{Gradients, Op},
};

const NAME: &str = "cross_entropy";

/// A label that counts for nothing, in the loss or the accuracy.
pub const IGNORED_LABEL: u32 = NONE;

/// Sums over the rows of a classification. Both are float32 scalars on the device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Classified {
    /// The sum of the losses.
    pub loss: Tensor,
    /// The number of rows whose likeliest class is their label.
    pub correct: Tensor,
}

/// Each row's label and weight, and what it has seen of its logits so far.
pub(super) struct Softmax {
    labels: Array,
    weights: Option<Array>,
    running: Array,
}

/// A rectangle of the logits `[rows, classes]`.
#[derive(Clone)]
pub(super) struct Area {
    pub rows: Range<usize>,
    pub classes: Range<usize>,
}

impl Softmax {
    fn new(device: Device, labels: &[u32], class_weights: Option<&[f32]>) -> Result<Self> {
        let weights = class_weights.map(|weights| {
            let weight = |&label: &u32| weights.get(label as usize).copied().unwrap_or(0.0);
            Array::from_slice(device, Activations, &Vec::from_iter(labels.iter().map(weight)))
        });
        Ok(Self {
            labels: Array::from_slice(device, Activations, labels)?,
            weights: weights.transpose()?,
            running: Array::new(device, Activations, F32, &[labels.len(), RUNNING_WIDTH])?,
        })
    }

    pub fn add_tile(
        &mut self,
        area: &Area,
        logits: &mut Array,
        bias: Option<&Array>,
    ) -> Result<()> {
        let tile = tile(area, logits, bias, self.labels.rows(area.rows.clone()));
        let running = self.running.rows_mut(area.rows.clone());
        Ok(self.labels.backend().softmax_tile(SoftmaxTile { tile, running })?)
    }

    /// Turns a tile of logits into its gradient.
    pub fn differentiate(
        &self,
        area: &Area,
        logits: &mut Array,
        bias: Option<&Array>,
        scale: &Array,
    ) -> Result<()> {
        Ok(scale.backend().softmax_gradient(SoftmaxGradient {
            tile: tile(area, logits, bias, self.labels.rows(area.rows.clone())),
            running: self.running.rows(area.rows.clone()),
            weights: self.weights.as_ref().map(|weights| weights.rows(area.rows.clone())),
            scale: scale.view(),
        })?)
    }

    /// Adds up the rows and records the loss; `backward` receives the loss's own gradient.
    pub fn finish(
        self,
        op: Op,
        backward: impl FnOnce(Self, Array, &mut Gradients<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Classified> {
        let mut totals = self.running.sibling(Activations, F32, &[2])?;
        self.running.backend().softmax_totals(SoftmaxTotals {
            running: self.running.view(),
            labels: self.labels.view(),
            weights: self.weights.as_ref().map(Array::view),
            totals: totals.view_mut(),
        })?;
        let loss =
            op.finish(totals.window(0, &[]), |scale, gradients| backward(self, scale, gradients))?;
        Ok(Classified { loss, correct: Tensor::constant(totals.window(1, &[])) })
    }
}

fn tile<'a>(
    area: &Area,
    logits: &'a mut Array,
    bias: Option<&'a Array>,
    labels: View<'a>,
) -> Tile<'a> {
    Tile {
        logits: logits.view_mut(),
        classes: area.classes.len(),
        first_class: area.classes.start as u32,
        bias: bias.map(|bias| bias.rows(area.classes.clone())),
        labels,
    }
}

impl Tensor {
    /// The **sum** of the softmax cross-entropies of logits `[.., classes]` with labels `[..]`.
    ///
    /// Divide it once by the whole batch's number of labels. Logits that come straight from
    /// [`logits`](Self::logits) or a `SoftmaxHead` are never built whole.
    pub fn cross_entropy(&self, labels: &Self) -> Result<Self> {
        Ok(self.classify(labels, None)?.loss)
    }

    /// [`cross_entropy`](Self::cross_entropy) with the number of correct rows, and with each row's
    /// loss multiplied by the weight of its label's class.
    pub fn classify(&self, labels: &Self, class_weights: Option<&[f32]>) -> Result<Classified> {
        self.expect_floats(NAME)?;
        let (rows, classes) = (row_count(self.shape()), self.shape().last().copied().unwrap_or(0));
        if classes == 0 || rows != labels.element_count() {
            let problem = format!(
                "takes one label for each row of logits, but was given logits {:?} and labels {:?}. \
                 For one label per sequence, end the recurrent layers with `.last()`; for one per \
                 token, leave that out",
                self.shape(),
                labels.shape()
            );
            return Err(Error::shape(NAME, problem));
        }
        if let Some(count) = class_weights.map(<[f32]>::len).filter(|&count| count != classes) {
            return Err(Error::shape(
                NAME,
                format!("was given {count} class weights for {classes} classes"),
            ));
        }
        let _head = self.as_logits().map(|logits| logits.enter());
        let labels = labels.read_ids_below((NAME, "label"), classes, Some(IGNORED_LABEL))?;
        let mut softmax = Softmax::new(self.device(), &labels, class_weights)?;
        if let Some(logits) = self.as_logits() {
            return logits.classify(softmax);
        }
        let area = Area { rows: 0..rows, classes: 0..classes };
        let mut logits = self.load()?.copy(Scratch, F32)?;
        softmax.add_tile(&area, &mut logits, None)?;
        softmax.finish(Op::new(NAME, [self])?, move |softmax, scale, gradients| {
            softmax.differentiate(&area, &mut logits, None, &scale)?;
            gradients.add(0, logits)
        })
    }
}
