//! The likeliest classes of each row, which is all that a search needs of its logits.

use std::iter::zip;

use super::cross_entropy::{Softmax, TileRange};
use super::{CrossEntropyOptions, IGNORED_LABEL, row_count};
use crate::DType::F32;
use crate::MemoryKind::Scratch;
use crate::memory::array::Array;
use crate::{Error, LayerName, Result, Tensor};

const NAME: &str = "likeliest";

/// The classes and values of a row's largest logits so far, largest first.
#[derive(Clone)]
struct TopK {
    found: Vec<(u32, f32)>,
    count: usize,
    /// What a logit must exceed to be kept.
    threshold: f32,
}

impl TopK {
    fn scan(&mut self, logits: &[f32], first_class: usize) {
        /// Few runs have a logit above the threshold, and testing a whole run vectorises.
        const RUN: usize = 32;
        for (run, first) in zip(logits.chunks(RUN), (first_class..).step_by(RUN)) {
            if run.iter().fold(false, |any, &logit| any | (logit > self.threshold)) {
                zip(run, first..).for_each(|(&logit, class)| self.insert(class as u32, logit));
            }
        }
    }

    fn insert(&mut self, class: u32, logit: f32) {
        if logit > self.threshold {
            let place = self.found.partition_point(|&(_, other)| other >= logit);
            self.found.insert(place, (class, logit));
            self.found.truncate(self.count);
            if self.found.len() == self.count {
                self.threshold = self.found.last().map_or(f32::INFINITY, |&(_, last)| last);
            }
        }
    }
}

impl Tensor {
    /// For each row of logits `[.., classes]`, its `count` likeliest classes with their log
    /// probabilities, the likeliest first. Ties go to the lower class. A class whose logit is minus
    /// infinity is left out.
    ///
    /// Logits that come straight from [`logits`](Self::logits) or a `SoftmaxHead` are never built
    /// whole. On a GPU this waits for the result.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let logits = Tensor::new([0.1f32, 0.6, 0.3].map(f32::ln), [1, 3])?;
    /// let [(first, _), (second, _)] = logits.likeliest(2)?[0][..] else { unreachable!() };
    /// assert_eq!((first, second), (1, 2));
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn likeliest(&self, count: usize) -> Result<Vec<Vec<(u32, f32)>>> {
        self.expect_floats(NAME)?;
        let Some(&classes @ 1..) = self.shape().last() else {
            return Err(Error::shape(NAME, format!("finds no classes in {:?}", self.shape())));
        };
        let _head = self.as_logits().map(|logits| logits.enter());
        let rows = row_count(self.shape());
        let no_labels = vec![IGNORED_LABEL; rows];
        let mut softmax =
            Softmax::new(self.device(), &no_labels, classes, CrossEntropyOptions::new())?;
        let mut top = vec![TopK { found: Vec::new(), count, threshold: f32::NEG_INFINITY }; rows];

        let mut read = |range: &TileRange, tile: &mut Array, bias: Option<&Array>| {
            softmax.add_tile(range, tile, bias)?;
            let width = range.classes.len();
            let bias = bias.map(|bias| bias.window(range.classes.start, &[width]).to_floats());
            let (bias, mut logits) = (bias.transpose()?.unwrap_or_default(), tile.to_floats()?);
            for (row, top) in zip(logits.chunks_mut(width), &mut top[range.rows.clone()]) {
                zip(&mut *row, &bias).for_each(|(logit, bias)| *logit += bias);
                top.scan(row, range.classes.start);
            }
            Ok(())
        };
        match self.as_logits() {
            Some(logits) => logits.read_tiles(read)?,
            None => {
                let whole = TileRange { rows: 0..rows, classes: 0..classes };
                read(&whole, &mut self.load()?.copy(Scratch, F32)?, None)?;
            }
        }

        let normalized = |(top, log_sum): (TopK, f32)| match log_sum.is_nan() {
            true => Err(Error::NotFinite { layer: LayerName::current(), operation: NAME }),
            false => Ok(top.found.iter().map(|&(id, logit)| (id, logit - log_sum)).collect()),
        };
        zip(top, softmax.log_sums()?).map(normalized).collect()
    }
}
