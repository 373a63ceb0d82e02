//! The forward time loop.

use std::ops::Range;

use tealight_kernels::{GateInputs, GruStep, LstmStep, Recording, View, ViewMut};

use super::schedule::{Schedule, Step};
use super::{
    Cell, HIDDEN_BIAS, HIDDEN_WEIGHT, INITIAL_HIDDEN, INPUT_BIAS, INPUT_WEIGHT, OrderedInput,
    StepWeights,
};
use crate::DType::{self, F32};
use crate::MemoryKind::{Activations, Scratch};
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{Result, Tensor};

/// The results of all steps, which the backward pass needs.
pub(super) struct History {
    /// The activated gates of each slot.
    pub gates: Array,
    pub hidden: Array,
    /// Beside each hidden state, in float32: the LSTM's cell, or the GRU's candidate hidden product.
    pub memory: Array,
}

impl History {
    pub fn unroll(
        cell: Cell,
        schedule: &Schedule,
        ordered: &OrderedInput,
        operands: &[Tensor],
        dtype: DType,
    ) -> Result<Self> {
        let _buffers = Scope::change(|scope| scope.keeps_addresses = schedule.is_worth_recording());
        let mut gates = ordered.project(operands[INPUT_WEIGHT].load()?, dtype)?;
        let (backend, gate_width) = (gates.backend(), gates.row_len());
        let width = gate_width / cell.gates();
        let states = [schedule.initial_states + schedule.tokens(), width];
        let mut hidden = gates.new_empty(Activations, dtype, &states)?;
        let mut memory = gates.new_empty(Activations, F32, &states)?;
        for (initial, states) in operands[INITIAL_HIDDEN..].iter().zip([&mut hidden, &mut memory]) {
            let out = states.rows_mut(0..schedule.initial_states);
            initial.load()?.gather_into(&schedule.example_of_rank, out)?;
        }

        let weight = operands[HIDDEN_WEIGHT].load()?.cast(Scratch, dtype)?;
        let weights = StepWeights::new(weight, true, schedule.steps.len())?;
        let (input_bias, hidden_bias) =
            (operands[INPUT_BIAS].load()?, operands[HIDDEN_BIAS].load()?);
        let mut recurrent = gates.new_empty(Scratch, F32, &[schedule.examples(), gate_width])?;
        let recording = schedule.is_worth_recording().then(|| backend.record());
        for step in &schedule.steps {
            let running = 0..step.slots.len();
            if let Some(previous) = step.previous.clone() {
                let out = recurrent.rows_mut(running.clone());
                weights.multiply(hidden.row_matrix(previous), out, false)?;
            }
            let inputs = GateInputs {
                gates: gates.rows_mut(step.slots.clone()),
                recurrent: step.previous.is_some().then(|| recurrent.rows(running)),
                input_bias: input_bias.view(),
                hidden_bias: hidden_bias.view(),
            };
            let (previous_hidden, hidden) = step.split(&mut hidden);
            let (previous_cell, memory) = step.split(&mut memory);
            match cell {
                Cell::Lstm => backend.lstm_step(LstmStep {
                    width,
                    inputs,
                    previous_cell,
                    cell: memory,
                    hidden,
                }),
                Cell::Gru => backend.gru_step(GruStep {
                    width,
                    inputs,
                    previous_hidden,
                    hidden_term: memory,
                    hidden,
                }),
            }?;
        }
        recording.map_or(Ok(()), Recording::run)?;
        Ok(Self { gates, hidden, memory })
    }
}

impl OrderedInput {
    /// The product with the input weights, for all steps at once.
    fn project(&self, weight: Array, dtype: DType) -> Result<Array> {
        match self {
            Self::OneHot(ids) => {
                weight.transposed(Scratch, dtype, [0, 1])?.gather(Activations, dtype, ids)
            }
            Self::Floats(input) => {
                let mut gates =
                    input.new_empty(Activations, dtype, &[input.shape()[0], weight.shape()[0]])?;
                let weight = weight.cast(Scratch, dtype)?;
                gates.set_product(input.matrix(), weight.matrix().transpose(), false)?;
                Ok(gates)
            }
        }
    }
}

impl Step {
    /// The states before this step, and the room for those after it.
    fn split<'a>(&self, states: &'a mut Array) -> (Option<View<'a>>, ViewMut<'a>) {
        let width = states.row_len();
        let (earlier, own) =
            states.rows_mut(0..self.states.end).split_at(self.states.start * width);
        let elements = |rows: &Range<usize>| rows.start * width..rows.end * width;
        let previous = self.previous.as_ref().map(|rows| earlier.into_view().slice(elements(rows)));
        (previous, own)
    }
}
