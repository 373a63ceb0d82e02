//! The forward time loop.

use std::ops::Range;

use tealight_kernels::{GateInputs, GruStep, LstmStep, OneHot, View, ViewMut};

use super::relay::Relay;
use super::schedule::{Schedule, Step};
use super::{
    Cell, HIDDEN_BIAS, HIDDEN_WEIGHT, INITIAL_HIDDEN, INPUT_BIAS, INPUT_WEIGHT, OrderedInput,
    StepWeights,
};
use crate::DType::{self, F32};
use crate::MemoryKind::{Activations, Scratch};
use crate::memory::array::Array;
use crate::ops::linear_slices::load_whole;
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
        let (mut gates, table) = ordered.project(&operands[INPUT_WEIGHT], dtype)?;
        let (backend, gate_width) = (gates.backend(), gates.row_len());
        let width = gate_width / cell.gates();
        let states = [schedule.initial_states + schedule.tokens(), width];
        let mut hidden = gates.new_empty(Activations, dtype, &states)?;
        let mut memory = gates.new_empty(Activations, F32, &states)?;
        for (initial, states) in operands[INITIAL_HIDDEN..].iter().zip([&mut hidden, &mut memory]) {
            let out = states.rows_mut(0..schedule.initial_states);
            initial.load()?.gather_into(&schedule.example_of_rank, out)?;
        }

        let for_graphs = schedule.keeping_addresses();
        let weight = operands[HIDDEN_WEIGHT].save()?.load_as(dtype)?;
        let weights = StepWeights::new(weight, true, schedule.steps.len())?;
        let most_rows = schedule.product_rows(schedule.examples());
        let mut recurrent = gates.new_empty(Scratch, F32, &[most_rows, gate_width])?;
        let mut relay = Relay::new(schedule, &hidden)?;
        drop(for_graphs);
        if let Some((relay, initial)) = relay.as_mut().zip(operands.get(INITIAL_HIDDEN)) {
            let out = relay.operand.rows_mut(0..schedule.examples());
            initial.load()?.gather_into(&schedule.example_of_rank, out)?;
        }
        let (input_bias, hidden_bias) =
            (operands[INPUT_BIAS].load()?, operands[HIDDEN_BIAS].load()?);
        let recording = relay.as_ref().map(Relay::record);
        for step in &schedule.steps {
            let running = 0..step.slots.len();
            let multiplied = 0..schedule.product_rows(running.end);
            if let Some(previous) = step.previous.clone() {
                let left = match &relay {
                    Some(relay) => relay.operand.row_matrix(multiplied.clone()),
                    None => hidden.row_matrix(previous),
                };
                let [hidden, memory] = [&hidden, &memory].map(|all| all.rows(step.states.clone()));
                let upcoming = [gates.rows(step.slots.clone()), hidden, memory].map(Some);
                weights.multiply(left, recurrent.rows_mut(multiplied.clone()), false, upcoming)?;
            }
            let relay = relay.as_mut().map(|relay| relay.operand.rows_mut(multiplied));
            let inputs = GateInputs {
                gates: gates.rows_mut(step.slots.clone()),
                recurrent: step.previous.is_some().then(|| recurrent.rows(running)),
                input_bias: input_bias.view(),
                hidden_bias: hidden_bias.view(),
                one_hot: (table.as_ref()).map(|(table, ids)| OneHot {
                    table: table.view(),
                    ids: &ids[step.slots.clone()],
                }),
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
                    relay,
                }),
                Cell::Gru => backend.gru_step(GruStep {
                    width,
                    inputs,
                    previous_hidden,
                    hidden_term: memory,
                    hidden,
                    relay,
                }),
            }?;
        }
        relay.zip(recording).map_or(Ok(()), |(relay, recording)| relay.run(recording))?;
        Ok(Self { gates, hidden, memory })
    }
}

/// A table of rows, and the id of each slot.
type Lookup<'a> = (Array, &'a [u32]);

impl OrderedInput {
    /// The product with the input weights, for all steps at once. For ids on the CPU it is only the
    /// room for that: each step looks its own rows up, which saves a pass over memory.
    fn project(&self, weight: &Tensor, dtype: DType) -> Result<(Array, Option<Lookup<'_>>)> {
        let gate_width = weight.shape()[0];
        match self {
            Self::OneHot(ids) => {
                let table = weight.load()?.transposed(Scratch, dtype, [0, 1])?;
                if !table.device().is_cpu() {
                    return Ok((table.gather(Activations, dtype, ids)?, None));
                }
                let gates = table.new_empty(Activations, dtype, &[ids.len(), gate_width])?;
                Ok((gates, Some((table, ids))))
            }
            Self::Floats(input) => {
                let mut gates =
                    input.new_empty(Activations, dtype, &[input.shape()[0], gate_width])?;
                let weight = load_whole(&weight.save()?, input)?;
                gates.set_product(input.matrix(), weight.matrix().transpose(), false)?;
                Ok((gates, None))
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
