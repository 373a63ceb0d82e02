//! Backpropagation through time.

use tealight_kernels::{GruStepBackward, LstmStepBackward, NONE, Reduction};

use super::forward::History;
use super::relay::Relay;
use super::{
    Cell, HIDDEN_BIAS, HIDDEN_WEIGHT, INITIAL_CELL, INITIAL_HIDDEN, INPUT, INPUT_BIAS,
    INPUT_WEIGHT, OrderedInput, SavedRecurrence, StepWeights,
};
use crate::DType::F32;
use crate::MemoryKind::Scratch;
use crate::Result;
use crate::autograd::tape::Gradients;
use crate::memory::array::Array;
use crate::ops::linear_slices::load_whole;
use crate::parameter::RowGroups;

impl SavedRecurrence {
    pub fn backward(
        mut self,
        sequence: Option<Array>,
        state: [Option<Array>; 2],
        gradients: &mut Gradients<'_>,
    ) -> Result<()> {
        let for_hidden_product = self.backward_through_time(sequence, state, gradients)?;
        let Self { schedule, ordered, input_weight, history, .. } = self;
        let History { gates, hidden, memory } = history;
        drop(memory);
        let dtype = gates.dtype();

        let wants_bias = gradients.wants(INPUT_BIAS) || gradients.wants(HIDDEN_BIAS);
        let bias = |rows: &Array| {
            rows.reduce(Scratch, Reduction::Sum, [1, rows.shape()[0], rows.row_len()])
        };
        let for_hidden_bias =
            for_hidden_product.as_ref().filter(|_| wants_bias).map(bias).transpose()?;
        gradients.write(HIDDEN_WEIGHT, |out, accumulate| {
            let states = schedule.previous_states();
            // If all sequences are equally long, these are the first rows, and need no copy.
            let previous = match (0..).zip(&states).all(|(place, &state)| place == state) {
                true => hidden.window(0, &[states.len(), hidden.row_len()]),
                false => hidden.gather(Scratch, dtype, &states)?,
            };
            let slots = schedule.tokens() - previous.shape()[0]..schedule.tokens();
            let incoming = for_hidden_product.as_ref().unwrap_or(&gates).row_matrix(slots);
            out.set_product(incoming.transpose(), previous.matrix(), accumulate)
        })?;
        drop((hidden, for_hidden_product));

        let add_biases = |rows: &Array, gradients: &mut Gradients<'_>| {
            if !wants_bias {
                return Ok(());
            }
            let for_input_bias = bias(rows)?;
            gradients
                .add(HIDDEN_BIAS, for_hidden_bias.unwrap_or_else(|| for_input_bias.clone()))?;
            gradients.add(INPUT_BIAS, for_input_bias)
        };
        match ordered {
            OrderedInput::OneHot(ids) if gradients.wants(INPUT_WEIGHT) => {
                let inputs = input_weight.load()?.row_len();
                let mut columns =
                    gates.new_empty(Scratch, F32, &[inputs, gates.row_len()])?.filled(0.0)?;
                RowGroups::new(&ids).add_to(&gates, &mut columns)?;
                // Summing these sums gives the same bias gradient, often from far fewer rows.
                add_biases(if inputs < ids.len() { &columns } else { &gates }, gradients)?;
                gradients.add(INPUT_WEIGHT, columns.transposed(Scratch, F32, [0, 1])?)
            }
            OrderedInput::OneHot(_) => add_biases(&gates, gradients),
            OrderedInput::Floats(mut input) => {
                add_biases(&gates, gradients)?;
                gradients.write(INPUT_WEIGHT, |out, accumulate| {
                    out.set_product(gates.matrix().transpose(), input.matrix(), accumulate)
                })?;
                if gradients.wants(INPUT) {
                    // The saved input is no longer needed, so its buffer takes its gradient.
                    let weight = load_whole(&input_weight, &gates)?;
                    input.set_product(gates.matrix(), weight.matrix(), false)?;
                    drop(weight);
                    gradients
                        .add(INPUT, input.gather(Scratch, dtype, &schedule.slot_of_token())?)?;
                }
                Ok(())
            }
        }
    }

    /// Goes back through the steps, turning the gates into the gradient of the input's product.
    /// Returns the gradient of the hidden state's product where that differs, as it does in a GRU.
    fn backward_through_time(
        &mut self,
        sequence: Option<Array>,
        [final_hidden, final_cell]: [Option<Array>; 2],
        gradients: &mut Gradients<'_>,
    ) -> Result<Option<Array>> {
        let Self { schedule, history: History { gates, hidden, memory }, .. } = self;
        let (backend, dtype, width) = (gates.backend(), gates.dtype(), hidden.row_len());
        let from_above = sequence
            .map(|rows| rows.gather(Scratch, dtype, &schedule.token_of_slot))
            .transpose()?;
        // A sequence's row keeps its final state's gradient until the steps reach its end.
        let mut examples = schedule.example_of_rank.clone();
        examples.resize(schedule.product_rows(examples.len()), NONE);
        let carried = |gradient: Option<Array>| match gradient {
            Some(gradient) => gradient.gather(Scratch, F32, &examples),
            None => hidden.new_empty(Scratch, F32, &[examples.len(), width])?.filled(0.0),
        };
        let mut for_hidden = {
            let _for_graphs = schedule.keeping_addresses();
            carried(final_hidden)?
        };
        // The gradient of the LSTM's cell, or of the GRU's hidden product.
        let mut cell_specific = match self.cell {
            Cell::Lstm => carried(final_cell)?,
            Cell::Gru => gates.new_empty(Scratch, dtype, gates.shape())?,
        };
        let for_graphs = schedule.keeping_addresses();
        let weights =
            StepWeights::new(self.hidden_weight.load_as(dtype)?, false, schedule.steps.len())?;
        let mut relay = Relay::new(schedule, gates)?;
        drop(for_graphs);
        // Products then add nothing to the rows of sequences whose ends have not been reached.
        relay.as_mut().map_or(Ok(()), |relay| relay.operand.fill(0.0))?;
        let accumulates = self.cell == Cell::Gru || relay.is_some();

        let recording = relay.as_ref().map(Relay::record);
        for (number, step) in schedule.steps.iter().enumerate().rev() {
            let running = 0..step.slots.len();
            let multiplied = 0..schedule.product_rows(running.end);
            let relayed = relay.as_mut().map(|relay| relay.operand.rows_mut(multiplied.clone()));
            let output_gradient = from_above.as_ref().map(|rows| rows.rows(step.slots.clone()));
            let for_product = match self.cell {
                Cell::Lstm => {
                    backend.lstm_step_backward(LstmStepBackward {
                        width,
                        gates: gates.rows_mut(step.slots.clone()),
                        previous_cell: step.previous.clone().map(|states| memory.rows(states)),
                        cell: memory.rows(step.states.clone()),
                        output_gradient,
                        hidden_gradient: for_hidden.rows_mut(running.clone()),
                        cell_gradient: cell_specific.rows_mut(running),
                        relay: relayed,
                    })?;
                    &*gates
                }
                Cell::Gru => {
                    backend.gru_step_backward(GruStepBackward {
                        width,
                        gates: gates.rows_mut(step.slots.clone()),
                        recurrent_gradient: cell_specific.rows_mut(step.slots.clone()),
                        previous_hidden: step.previous.clone().map(|states| hidden.rows(states)),
                        hidden_term: memory.rows(step.states.clone()),
                        output_gradient,
                        hidden_gradient: for_hidden.rows_mut(running),
                        relay: relayed,
                    })?;
                    &cell_specific
                }
            };
            if step.previous.is_some() {
                let left = match &relay {
                    Some(relay) => relay.operand.row_matrix(multiplied.clone()),
                    None => for_product.row_matrix(step.slots.clone()),
                };
                let upcoming = schedule.steps[..number].last().map_or([None; 3], |next| {
                    let of_slots = [Some(&*gates), from_above.as_ref()]
                        .map(|all| all.map(|all| all.rows(next.slots.clone())));
                    [of_slots[0], of_slots[1], next.previous.clone().map(|rows| memory.rows(rows))]
                });
                weights.multiply(left, for_hidden.rows_mut(multiplied), accumulates, upcoming)?;
            }
        }
        relay.zip(recording).map_or(Ok(()), |(relay, recording)| relay.run(recording))?;

        for (input, carried) in [(INITIAL_HIDDEN, &for_hidden), (INITIAL_CELL, &cell_specific)] {
            if gradients.wants(input) {
                gradients.add(input, carried.gather(Scratch, F32, &schedule.rank_of_example())?)?;
            }
        }
        Ok((self.cell == Cell::Gru).then_some(cell_specific))
    }
}
