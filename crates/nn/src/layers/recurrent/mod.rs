//! The recurrent layers, and the code that they share.

mod bidirectional;
mod gru;
mod lstm;

pub use bidirectional::Bidirectional;
pub use gru::Gru;
pub use lstm::{Lstm, LstmState};
use tealight_core::internal::{Cell, LayerIdentity, Recurrence};
use tealight_core::{Error, Initializer, Parameter, Result, Rows, Tensor};

use crate::Parts;

const WEIGHT_NAMES: [&str; 4] = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"];

/// One direction of a recurrent layer.
pub(super) struct Recurrent {
    cell: Cell,
    inputs: usize,
    width: usize,
    weights: [Parameter; 4],
    pub is_last_only: bool,
    is_reversed: bool,
    pub identity: LayerIdentity,
}

impl Recurrent {
    pub fn new(kind: &'static str, cell: Cell, inputs: usize, width: usize) -> Self {
        let rows = cell.gates().saturating_mul(width);
        let input_bias = match cell {
            // A forget bias of 1 lets gradients reach distant steps early in training.
            Cell::Lstm => Initializer::Pattern(|index, len| f32::from(index / (len / 4) == 1)),
            Cell::Gru => Initializer::ZEROS,
        };
        let weights = [
            Parameter::new([rows, inputs], Initializer::GlorotUniform),
            Parameter::new([rows, width], Initializer::Orthogonal),
            Parameter::new([rows], input_bias),
            Parameter::new([rows], Initializer::ZEROS),
        ];
        Self {
            cell,
            inputs,
            width,
            weights,
            is_last_only: false,
            is_reversed: false,
            identity: LayerIdentity::new(kind),
        }
    }

    /// This layer, and a reversed one with its own weights.
    pub fn with_reverse(self) -> [Self; 2] {
        let reverse = Self::new(self.identity.owner().kind(), self.cell, self.inputs, self.width);
        for (own, original) in reverse.weights.iter().zip(&self.weights) {
            own.set_frozen(original.is_frozen());
        }
        let reverse = Self { is_reversed: true, is_last_only: self.is_last_only, ..reverse };
        [self, reverse]
    }

    pub fn visit(&self, parts: &mut Parts) {
        let (suffix, directions) = if self.is_reversed { ("_reverse", 2) } else { ("", 1) };
        let last = if self.is_last_only { ", last" } else { "" };
        let outputs = self.width.saturating_mul(directions);
        parts.describe(format!("{} → {outputs}{last}", self.inputs));
        parts.add_site(&self.identity);
        for (name, weight) in WEIGHT_NAMES.iter().zip(&self.weights) {
            parts.add(&format!("{name}{suffix}"), weight);
        }
    }

    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        Ok(self.run(input, &[], false)?.0)
    }

    /// The output, and the parts of the final state if they are wanted.
    pub fn run(
        &self,
        input: &Tensor,
        initial: &[&Tensor],
        wants_state: bool,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let _layer = self.identity.enter();
        let unpacked = Unpacked::of(input)?;
        let recurrence = Recurrence {
            cell: self.cell,
            weights: self.weights.each_ref().map(Parameter::tensor),
            initial,
            is_reversed: self.is_reversed,
            wants_sequence: !self.is_last_only,
            wants_state: wants_state || self.is_last_only,
        };
        let result = recurrence
            .run(&unpacked.as_ref().map_or(Ok(input.clone()), |unpacked| unpacked.pack(input))?)?;
        let output = match (result.sequence, unpacked) {
            (None, _) => result.state[0].clone(),
            (Some(sequence), None) => sequence,
            (Some(sequence), Some(unpacked)) => unpacked.unpack(&sequence)?,
        };
        Ok((output, result.state))
    }
}

/// The shape of an input that is `[examples, time, ..]`, and not packed.
struct Unpacked {
    rows: Rows,
    time: usize,
}

impl Unpacked {
    fn of(input: &Tensor) -> Result<Option<Self>> {
        let packed_rank = 1 + usize::from(input.dtype().is_float());
        match (input.shape(), input.rows()) {
            (_, Some(rows)) if rows.is_sequences() => Ok(None),
            (shape @ &[examples, time, ..], rows) if shape.len() == packed_rank + 1 => {
                Ok(Some(Self { rows: rows.cloned().unwrap_or(Rows::examples(examples)), time }))
            }
            (_, None) => Ok(None),
            (shape, Some(_)) => {
                let problem = format!(
                    "takes sequences, but was given {shape:?}, with one row for each example. Only \
                     the last of several recurrent layers may be `.last()`"
                );
                Err(Error::shape("a recurrent layer", problem))
            }
        }
    }

    fn pack(&self, input: &Tensor) -> Result<Tensor> {
        let lengths = std::iter::repeat_n(self.time, self.rows.example_count());
        let rows = Rows::sequences(lengths)?.starting_at(self.rows.first_example());
        input.reshape([&[rows.row_count()], &input.shape()[2..]].concat())?.with_rows(rows)
    }

    fn unpack(self, output: &Tensor) -> Result<Tensor> {
        output
            .reshape([self.rows.example_count(), self.time, output.shape()[1]])?
            .with_rows(self.rows)
    }
}
