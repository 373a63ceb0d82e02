//! Softmax cross-entropy with integer labels, and accuracy from the same pass.

use std::ops::Range;

use tealight_kernels::{
    LogitTile, NONE, RUNNING_WIDTH, Smoothing, SoftmaxGradient, SoftmaxTile, SoftmaxTotals,
};

use super::left_out::LeftOut;
use super::row_count;
use crate::DType::F32;
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::mixing::Origin;
use crate::autograd::tape::{Gradients, Op};
use crate::memory::array::Array;
use crate::{Device, Error, Result, Span, Tensor};

const NAME: &str = "cross_entropy";

/// A label whose row is left out of both the loss and the accuracy.
pub const IGNORED_LABEL: u32 = NONE;

/// The options of [`Tensor::classify`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct CrossEntropyOptions<'a> {
    class_weights: Option<&'a [f32]>,
    label_smoothing: f32,
    unknown_class: Option<u32>,
}

impl<'a> CrossEntropyOptions<'a> {
    /// The plain loss.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies each row's loss by the weight of its label's class. Default: all weigh 1.
    pub fn class_weights(self, weights: impl Into<Option<&'a [f32]>>) -> Self {
        Self { class_weights: weights.into(), ..self }
    }

    /// Spreads this share of each target, from 0 to 1, evenly over all classes including the
    /// label's, as PyTorch and Keras do. Default: 0.
    pub fn label_smoothing(self, share: f32) -> Self {
        Self { label_smoothing: share, ..self }
    }

    /// The class of words that are not in the vocabulary. A row with this label adds to the loss,
    /// but never counts as correct. Default: none.
    pub fn unknown_class(self, class: impl Into<Option<u32>>) -> Self {
        Self { unknown_class: class.into(), ..self }
    }
}

/// Sums over the rows of a classification. Both are float32 scalars on the device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Classified {
    /// The sum of the losses.
    pub loss: Tensor,
    /// The number of rows whose likeliest class is their label.
    pub correct: Tensor,
}

/// Each row's label and weight, and its running statistics over the tiles of logits so far.
pub(super) struct Softmax {
    labels: Array,
    /// The labels with the unknown class ignored, if there is such a class.
    known_labels: Option<Array>,
    weights: Option<Array>,
    smoothing: Smoothing,
    running: Array,
    left_out: Option<LeftOut>,
}

/// A rectangle of the logits `[rows, classes]`.
#[derive(Clone)]
pub(super) struct TileRange {
    pub rows: Range<usize>,
    pub classes: Range<usize>,
}

impl Softmax {
    pub fn new(
        device: Device,
        labels: &[u32],
        classes: usize,
        options: CrossEntropyOptions<'_>,
    ) -> Result<Self> {
        let CrossEntropyOptions { class_weights, label_smoothing, unknown_class } = options;
        if let Some(count) = class_weights.map(<[f32]>::len).filter(|&count| count != classes) {
            let problem = format!("was given {count} class weights for {classes} classes");
            return Err(Error::shape(NAME, problem));
        }
        if !(0.0..=1.0).contains(&label_smoothing) {
            return Err(Error::setting("the label smoothing", label_smoothing, "from 0 to 1"));
        }
        let weights = class_weights.map(|weights| {
            let weight = |&label: &u32| weights.get(label as usize).copied().unwrap_or(0.0);
            Array::from_slice(device, Activations, &Vec::from_iter(labels.iter().map(weight)))
        });
        let known_labels = unknown_class.map(|unknown| {
            let known = |&label: &u32| if label == unknown { IGNORED_LABEL } else { label };
            Array::from_slice(device, Activations, &Vec::from_iter(labels.iter().map(known)))
        });
        Ok(Self {
            labels: Array::from_slice(device, Activations, labels)?,
            known_labels: known_labels.transpose()?,
            weights: weights.transpose()?,
            smoothing: Smoothing::new(label_smoothing, classes),
            running: Array::new(device, Activations, F32, &[labels.len(), RUNNING_WIDTH])?,
            left_out: None,
        })
    }

    pub fn add_tile(
        &mut self,
        range: &TileRange,
        logits: &mut Array,
        bias: Option<&Array>,
    ) -> Result<()> {
        self.mask(range, logits)?;
        let tile = tile(range, logits, bias, &self.labels, self.smoothing);
        let running = self.running.rows_mut(range.rows.clone());
        Ok(self.labels.backend().softmax_tile(SoftmaxTile { tile, running })?)
    }

    /// Turns a tile of logits into its gradient.
    pub fn differentiate(
        &self,
        range: &TileRange,
        logits: &mut Array,
        bias: Option<&Array>,
        scale: &Array,
    ) -> Result<()> {
        self.mask(range, logits)?;
        Ok(scale.backend().softmax_gradient(SoftmaxGradient {
            tile: tile(range, logits, bias, &self.labels, self.smoothing),
            running: self.running.rows(range.rows.clone()),
            weights: self.weights.as_ref().map(|weights| weights.rows(range.rows.clone())),
            scale: scale.view(),
        })?)
    }

    /// Each row's `ln Σ exp(logit)`, after all tiles have been added. On a GPU this waits.
    pub fn log_sums(&self) -> Result<Vec<f32>> {
        let running = self.running.to_floats()?;
        let (rows, _) = running.as_chunks::<RUNNING_WIDTH>();
        Ok(rows.iter().map(|[largest, sum, ..]| largest + sum.ln()).collect())
    }

    /// Adds up the rows and records the loss; `backward` receives the loss's own gradient.
    pub fn finish(
        mut self,
        op: Op,
        backward: impl FnOnce(Self, Array, &mut Gradients<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Classified> {
        let totals = self.totals(&self.labels)?;
        let of_known = self.known_labels.take().map(|labels| self.totals(&labels)).transpose()?;
        let correct = of_known.as_ref().unwrap_or(&totals).window(1, &[]);
        let loss =
            op.finish(totals.window(0, &[]), |scale, gradients| backward(self, scale, gradients))?;
        Ok(Classified { loss, correct: Tensor::constant(correct) })
    }

    fn mask(&self, range: &TileRange, logits: &mut Array) -> Result<()> {
        let TileRange { rows, classes } = range;
        self.left_out.as_ref().map_or(Ok(()), |own| own.mask(rows.clone(), classes.clone(), logits))
    }

    /// The loss and the number of correct rows.
    fn totals(&self, labels: &Array) -> Result<Array> {
        let mut totals = self.running.new_empty(Activations, F32, &[2])?;
        self.running.backend().softmax_totals(SoftmaxTotals {
            running: self.running.view(),
            labels: labels.view(),
            weights: self.weights.as_ref().map(Array::view),
            totals: totals.view_mut(),
        })?;
        Ok(totals)
    }
}

fn tile<'a>(
    range: &TileRange,
    logits: &'a mut Array,
    bias: Option<&'a Array>,
    labels: &'a Array,
    smoothing: Smoothing,
) -> LogitTile<'a> {
    LogitTile {
        logits: logits.view_mut(),
        classes: range.classes.len(),
        first_class: range.classes.start as u32,
        bias: bias.map(|bias| bias.rows(range.classes.clone())),
        labels: labels.rows(range.rows.clone()),
        smoothing,
    }
}

/// Refuses the result of a softmax or a sigmoid, which `loss` would apply a second time.
pub fn expect_logits(logits: &Tensor, loss: &'static str) -> Result<()> {
    let refusal = |Origin { layer, operation }| Error::NotLogits { loss, layer, operation };
    logits.probabilities().cloned().map(refusal).map_or(Ok(()), Err)
}

/// [`Tensor::cross_entropy`] in which some classes of each row have no share of the softmax. The
/// logits' provenance must cover whatever `left_out` depends on.
pub fn cross_entropy_without(
    logits: &Tensor,
    labels: &Tensor,
    left_out: LeftOut,
) -> Result<Tensor> {
    Ok(logits.classify_without(labels, CrossEntropyOptions::new(), Some(left_out))?.loss)
}

impl Tensor {
    /// The **sum** of the softmax cross-entropies of logits `[.., classes]` with labels `[..]`.
    ///
    /// Divide the sum once by the whole batch's number of labels. Logits that come straight from
    /// [`logits`](Self::logits) or a `SoftmaxHead` are never built whole.
    pub fn cross_entropy(&self, labels: &Self) -> Result<Self> {
        Ok(self.classify(labels, CrossEntropyOptions::new())?.loss)
    }

    /// [`cross_entropy`](Self::cross_entropy) with options, and with the number of correct rows.
    pub fn classify(&self, labels: &Self, options: CrossEntropyOptions<'_>) -> Result<Classified> {
        self.classify_without(labels, options, None)
    }

    fn classify_without(
        &self,
        labels: &Self,
        options: CrossEntropyOptions<'_>,
        left_out: Option<LeftOut>,
    ) -> Result<Classified> {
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
        expect_logits(self, NAME)?;
        let rule = || {
            let of_rows = self.provenance(NAME).reduced_last().reshaped(&[rows]);
            of_rows.merged(labels.provenance(NAME).reshaped(&[rows])).summed(0)
        };
        let Classified { loss, correct } =
            self.classify_rows(labels, [rows, classes], options, left_out)?;
        Ok(Classified { loss: loss.traced(rule), correct: correct.traced(rule) })
    }

    fn classify_rows(
        &self,
        labels: &Self,
        [rows, classes]: [usize; 2],
        options: CrossEntropyOptions<'_>,
        left_out: Option<LeftOut>,
    ) -> Result<Classified> {
        let _head = self.as_logits().map(|logits| logits.enter());
        let _span = Span::forward(NAME);
        let mut labels = labels.read_ids_below((NAME, "label"), classes, Some(IGNORED_LABEL))?;
        let fewer = self.as_logits().map(|logits| logits.without_ignored_rows(&mut labels));
        let fewer = fewer.transpose()?.flatten();
        let mut softmax =
            Softmax { left_out, ..Softmax::new(self.device(), &labels, classes, options)? };
        if let Some(logits) = fewer.as_ref().unwrap_or(self).as_logits() {
            return logits.classify(softmax);
        }
        let range = TileRange { rows: 0..rows, classes: 0..classes };
        let mut logits = self.load()?.copy(Scratch, F32)?;
        softmax.add_tile(&range, &mut logits, None)?;
        softmax.finish(Op::new(NAME, [self])?, move |softmax, scale, gradients| {
            softmax.differentiate(&range, &mut logits, None, &scale)?;
            gradients.add(0, logits)
        })
    }
}
