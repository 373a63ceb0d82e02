//! The gates of LSTM and GRU cells, forward and backward.
//!
//! Each step is a few short loops over a block of one row. One loop with all of the formulas
//! would have too many pointers for the compiler to vectorise.

use std::{array, iter::zip, ops::Range};

use super::{
    convert::{slice, slice_mut},
    isa::vectorized,
    math::{flush, sigmoid, tanh},
    parallel::{for_rows, run},
    stage::{Stage, Staged, blocks, or_zeros},
};
use crate::{GateInputs, GruStep, GruStepBackward, LstmStep, LstmStepBackward, View, ViewMut};

/// Some columns of one row.
struct Block {
    row: usize,
    columns: Range<usize>,
    width: usize,
    gates: usize,
}

impl Block {
    /// Its elements in a whole state.
    fn in_state(&self) -> Range<usize> {
        run(self.row * self.width + self.columns.start, self.columns.len())
    }

    /// One gate's elements in a row of gates, or in a bias.
    fn in_row(&self, gate: usize) -> Range<usize> {
        run(gate * self.width + self.columns.start, self.columns.len())
    }

    /// One gate's elements among those of all rows.
    fn in_gates(&self, gate: usize) -> Range<usize> {
        self.in_row(self.row * self.gates + gate)
    }

    /// Each gate's part of a row of gates.
    fn open<'a, const GATES: usize>(
        &self,
        row: &'a mut ViewMut<'_>,
        stages: &'a mut [Stage; GATES],
        is_read: bool,
    ) -> [Staged<'a>; GATES] {
        let mut rest = row.reborrow();
        let mut open = |stage: &'a mut Stage| {
            stage.open(rest.take_front(self.width).slice(self.columns.clone()), is_read)
        };
        stages.each_mut().map(&mut open)
    }
}

fn stages<const COUNT: usize>() -> [Stage; COUNT] {
    [const { Stage::new() }; COUNT]
}

/// Runs `work` on each block, with the block's whole row of each output. The first holds the gates.
fn for_blocks<const OUTPUTS: usize>(
    width: usize,
    gates: usize,
    mut outputs: [ViewMut<'_>; OUTPUTS],
    work: impl Fn(Block, &mut [ViewMut<'_>; OUTPUTS]) + Sync,
) {
    let rows = outputs[0].view().len() / (gates * width);
    let widths = outputs.each_ref().map(|output| output.view().len() / rows.max(1));
    let cut =
        |rows: &Range<usize>| array::from_fn(|at| outputs[at].take_front(rows.len() * widths[at]));
    for_rows(rows, gates * width, cut, |rows, mut outputs: [ViewMut<'_>; OUTPUTS]| {
        for row in rows {
            let mut outputs = array::from_fn(|at| outputs[at].take_front(widths[at]));
            blocks(width)
                .for_each(|columns| work(Block { row, columns, width, gates }, &mut outputs));
        }
    });
}

/// A block of a row of float32.
fn floats<'a>(row: &'a mut ViewMut<'_>, block: &Block) -> &'a mut [f32] {
    &mut slice_mut(row.reborrow())[block.columns.clone()]
}

/// [`GateInputs`] without the gates.
struct Addends<'a> {
    recurrent: Option<View<'a>>,
    input_bias: &'a [f32],
    hidden_bias: &'a [f32],
}

impl<'a> Addends<'a> {
    fn split(inputs: GateInputs<'a>) -> (ViewMut<'a>, Self) {
        let [input_bias, hidden_bias] = [inputs.input_bias, inputs.hidden_bias].map(slice);
        (inputs.gates, Self { recurrent: inputs.recurrent, input_bias, hidden_bias })
    }

    /// The input's bias, and the recurrent product with its bias, for each column of one gate.
    #[inline(always)]
    fn of(
        &self,
        block: &Block,
        gate: usize,
    ) -> impl Iterator<Item = (&f32, (&f32, &f32))> + use<'_> {
        let recurrent = or_zeros(self.recurrent, block.in_gates(gate));
        let hidden = zip(recurrent, &self.hidden_bias[block.in_row(gate)]);
        zip(&self.input_bias[block.in_row(gate)], hidden)
    }

    fn sigmoid(&self, block: &Block, gate: usize, values: &mut [f32]) {
        let addends = self.of(block, gate);
        vectorized!(for (value, (bias, (recurrent, hidden_bias))) in zip(values, addends) {
            *value = sigmoid((*value + bias) + (recurrent + hidden_bias));
        });
    }

    fn tanh(&self, block: &Block, gate: usize, values: &mut [f32]) {
        let addends = self.of(block, gate);
        vectorized!(for (value, (bias, (recurrent, hidden_bias))) in zip(values, addends) {
            *value = tanh((*value + bias) + (recurrent + hidden_bias));
        });
    }
}

/// Runs the body for each place `at` in slices that are all as long as the first.
macro_rules! columns {
    ($at:ident in $(mut $written:ident),+; $($read:ident),* => $body:block) => {{
        let len = [$($written.len()),+][0];
        $(let $written = &mut $written[..];)+
        $(let $read = &$read[..];)*
        vectorized!({
            $(let $written = &mut $written[..len];)+
            $(let $read = &$read[..len];)*
            for $at in 0..len $body
        })
    }};
}

pub(super) fn lstm_step(LstmStep { width, inputs, previous_cell, cell, hidden }: LstmStep<'_>) {
    let (gates, addends) = Addends::split(inputs);
    for_blocks(width, 4, [gates, cell, hidden], |block, [gates, cell, hidden]| {
        let (mut stages, mut stage) = (stages(), Stage::new());
        let [input, forget, candidate, output] = &mut block.open(gates, &mut stages, true);
        addends.sigmoid(&block, 0, input);
        addends.sigmoid(&block, 1, forget);
        addends.tanh(&block, 2, candidate);
        addends.sigmoid(&block, 3, output);

        let previous = or_zeros(previous_cell, block.in_state());
        let (cell, mut hidden) = (floats(cell, &block), stage.write(hidden, block.columns.clone()));
        columns!(at in mut cell; input, forget, candidate, previous => {
            cell[at] = forget[at] * previous[at] + input[at] * candidate[at];
        });
        columns!(at in mut hidden; output, cell => {
            hidden[at] = output[at] * tanh(cell[at]);
        });
    });
}

pub(super) fn lstm_step_backward(args: LstmStepBackward<'_>) {
    let LstmStepBackward { previous_cell, output_gradient, .. } = args;
    let [cell, hidden_gradient] = [args.cell, args.hidden_gradient].map(slice::<f32>);
    for_blocks(args.width, 4, [args.gates, args.cell_gradient], |block, [gates, cell_gradient]| {
        let (mut stages, mut stage) = (stages(), Stage::new());
        let [input, forget, candidate, output] = &mut block.open(gates, &mut stages, true);
        let from_above = stage.read_or_zeros(output_gradient, block.in_state());
        let (from_next, cell) = (&hidden_gradient[block.in_state()], &cell[block.in_state()]);
        let previous = or_zeros(previous_cell, block.in_state());
        let gradient = floats(cell_gradient, &block);

        columns!(at in mut output, mut gradient; from_above, from_next, cell => {
            let (through, squashed) = ((from_above[at] + from_next[at]) * output[at], tanh(cell[at]));
            gradient[at] += through * (1.0 - squashed * squashed);
            output[at] = flush(through * squashed * (1.0 - output[at]));
        });
        columns!(at in mut input, mut candidate; gradient => {
            let (through, proposed) = (gradient[at] * input[at], candidate[at]);
            candidate[at] = flush(through * (1.0 - proposed * proposed));
            input[at] = flush(through * proposed * (1.0 - input[at]));
        });
        columns!(at in mut forget, mut gradient; previous => {
            let through = flush(gradient[at] * forget[at]);
            forget[at] = flush(through * previous[at] * (1.0 - forget[at]));
            gradient[at] = through;
        });
    });
}

pub(super) fn gru_step(GruStep { width, inputs, previous_hidden, recalled, hidden }: GruStep<'_>) {
    let (gates, addends) = Addends::split(inputs);
    for_blocks(width, 3, [gates, recalled, hidden], |block, [gates, recalled, hidden]| {
        let (mut gate_stages, [previous_stage, stage]) = (stages(), &mut stages());
        let [reset, keep, candidate] = &mut block.open(gates, &mut gate_stages, true);
        addends.sigmoid(&block, 0, reset);
        addends.sigmoid(&block, 1, keep);

        let recurrent = or_zeros(addends.recurrent, block.in_gates(2));
        let bias = &addends.input_bias[block.in_row(2)];
        let hidden_bias = &addends.hidden_bias[block.in_row(2)];
        let previous = previous_stage.read_or_zeros(previous_hidden, block.in_state());
        let recalled = floats(recalled, &block);
        let mut hidden = stage.write(hidden, block.columns.clone());
        columns!(at in mut recalled; recurrent, hidden_bias => {
            recalled[at] = recurrent[at] + hidden_bias[at];
        });
        columns!(at in mut candidate; bias, reset, recalled => {
            candidate[at] = tanh(candidate[at] + bias[at] + reset[at] * recalled[at]);
        });
        columns!(at in mut hidden; keep, candidate, previous => {
            hidden[at] = (1.0 - keep[at]) * candidate[at] + keep[at] * previous[at];
        });
    });
}

pub(super) fn gru_step_backward(args: GruStepBackward<'_>) {
    let GruStepBackward { previous_hidden, output_gradient, .. } = args;
    let recalled = slice::<f32>(args.recalled);
    let outputs = [args.gates, args.recurrent_gradient, args.hidden_gradient];
    for_blocks(args.width, 3, outputs, |block, [gates, recurrent_gradient, hidden_gradient]| {
        let (mut gate_stages, mut recurrent_stages) = (stages(), stages());
        let [above_stage, previous_stage] = &mut stages();
        let [reset, keep, candidate] = &mut block.open(gates, &mut gate_stages, true);
        let [recurrent_reset, recurrent_keep, recalled_gradient] =
            &mut block.open(recurrent_gradient, &mut recurrent_stages, false);
        let from_above = above_stage.read_or_zeros(output_gradient, block.in_state());
        let previous = previous_stage.read_or_zeros(previous_hidden, block.in_state());
        let (gradient, recalled) = (floats(hidden_gradient, &block), &recalled[block.in_state()]);

        columns!(at in mut keep, mut candidate, mut gradient; from_above, previous => {
            let (total, kept, proposed) = (gradient[at] + from_above[at], keep[at], candidate[at]);
            gradient[at] = flush(total * kept);
            keep[at] = flush(total * (previous[at] - proposed) * kept * (1.0 - kept));
            candidate[at] = flush(total * (1.0 - kept) * (1.0 - proposed * proposed));
        });
        columns!(at in mut reset, mut recalled_gradient; candidate, recalled => {
            let through = flush(candidate[at] * reset[at]);
            reset[at] = flush(through * recalled[at] * (1.0 - reset[at]));
            recalled_gradient[at] = through;
        });
        recurrent_reset.copy_from_slice(reset);
        recurrent_keep.copy_from_slice(keep);
    });
}
