//! The gates of LSTM and GRU cells, forward and backward.

use std::array;
use std::iter::zip;
use std::ops::Range;

use super::cast_buffer::{CastBlock, CastBuffer, blocks, or_zeros};
use super::convert::{copy, slice, slice_mut};
use super::isa::vectorized_slices;
use super::math::flush;
use super::parallel::{for_rows, run};
use crate::{
    GateInputs, GruStep, GruStepBackward, LstmStep, LstmStepBackward, OneHot, View, ViewMut,
};

/// Some columns of one row.
struct Block {
    row: usize,
    columns: Range<usize>,
    width: usize,
    gates: usize,
}

impl Block {
    /// The block's elements in a whole state.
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
    #[inline(always)]
    fn open<'a, const GATES: usize>(
        &self,
        row: &'a mut ViewMut<'_>,
        casts: &'a mut [CastBuffer],
        is_read: bool,
    ) -> [CastBlock<'a>; GATES] {
        let (mut rest, mut gates) = (row.reborrow(), [const { CastBlock::empty() }; GATES]);
        for (gate, cast) in zip(&mut gates, casts) {
            *gate = cast.open(rest.take_front(self.width).slice(self.columns.clone()), is_read);
        }
        gates
    }
}

/// Runs `work` on each block, with the block's whole row of each output. The first holds the gates.
fn for_blocks<const OUTPUTS: usize, const CASTS: usize>(
    width: usize,
    gates: usize,
    mut outputs: [ViewMut<'_>; OUTPUTS],
    work: impl Fn(Block, &mut [ViewMut<'_>; OUTPUTS], &mut [CastBuffer; CASTS]) + Sync,
) {
    let rows = outputs[0].view().len() / (gates * width);
    let widths = outputs.each_ref().map(|output| output.view().len() / rows.max(1));
    let split_off =
        |rows: &Range<usize>| array::from_fn(|at| outputs[at].take_front(rows.len() * widths[at]));
    for_rows(rows, gates * width, split_off, |rows, mut outputs: [ViewMut<'_>; OUTPUTS]| {
        let casts = &mut [const { CastBuffer::new() }; CASTS];
        for row in rows {
            let mut outputs = array::from_fn(|at| outputs[at].take_front(widths[at]));
            for columns in blocks(width) {
                work(Block { row, columns, width, gates }, &mut outputs, casts);
            }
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
    one_hot: Option<OneHot<'a>>,
}

impl<'a> Addends<'a> {
    fn split(inputs: GateInputs<'a>) -> (ViewMut<'a>, Self) {
        let [input_bias, hidden_bias] = [inputs.input_bias, inputs.hidden_bias].map(slice);
        let GateInputs { gates, recurrent, one_hot, .. } = inputs;
        (gates, Self { recurrent, input_bias, hidden_bias, one_hot })
    }

    /// Before a row's first block, fills its gates from the table of a one-hot input.
    fn look_up(&self, block: &Block, gates: &mut ViewMut<'_>) {
        if let Some(OneHot { table, ids }) = self.one_hot.filter(|_| block.columns.start == 0) {
            let len = gates.view().len();
            copy(table.slice(run(ids[block.row] as usize * len, len)), gates.reborrow());
        }
    }

    /// One gate's input bias, recurrent product and hidden bias.
    fn of(&self, block: &Block, gate: usize) -> [&[f32]; 3] {
        let recurrent = or_zeros(self.recurrent, block.in_gates(gate));
        [&self.input_bias[block.in_row(gate)], recurrent, &self.hidden_bias[block.in_row(gate)]]
    }

    /// Adds the other terms to the input's product for a gate, and applies the sigmoid.
    fn sigmoid(&self, block: &Block, gate: usize, sum: &mut [f32]) {
        let [bias, recurrent, hidden_bias] = self.of(block, gate);
        vectorized_slices!(|math, at| mut sum; bias, recurrent, hidden_bias => {
            sum[at] = math.sigmoid((sum[at] + bias[at]) + (recurrent[at] + hidden_bias[at]));
        });
    }
}

fn copy_to_relay(values: View<'_>, relay: Option<ViewMut<'_>>) {
    if let Some(bytes) = relay.and_then(|relay| relay.slice(0..values.len()).host_bytes()) {
        bytes.copy_from_slice(values.host_bytes().unwrap_or_default());
    }
}

pub(super) fn lstm_step(args: LstmStep<'_>) {
    let LstmStep { width, inputs, previous_cell, cell, mut hidden, relay } = args;
    let (gates, addends) = Addends::split(inputs);
    for_blocks(
        width,
        4,
        [gates, cell, hidden.reborrow()],
        |block, [gates, cell, hidden], casts| {
            let [gate_casts @ .., cast]: &mut [CastBuffer; 5] = casts;
            addends.look_up(&block, gates);
            let [input, forget, candidate, output] = &mut block.open(gates, gate_casts, true);
            addends.sigmoid(&block, 0, input);
            addends.sigmoid(&block, 1, forget);
            addends.sigmoid(&block, 3, output);
            let [bias, recurrent, hidden_bias] = addends.of(&block, 2);
            let previous = or_zeros(previous_cell, block.in_state());
            let (cell, hidden) =
                (floats(cell, &block), &mut cast.write(hidden, block.columns.clone()));

            vectorized_slices!(|math, at| mut candidate; bias, recurrent, hidden_bias => {
                candidate[at] =
                    math.tanh((candidate[at] + bias[at]) + (recurrent[at] + hidden_bias[at]));
            });
            vectorized_slices!(|math, at|
                mut cell, mut hidden; input, forget, candidate, output, previous
            => {
                cell[at] = forget[at] * previous[at] + input[at] * candidate[at];
                hidden[at] = output[at] * math.tanh(cell[at]);
            });
        },
    );
    copy_to_relay(hidden.view(), relay);
}

pub(super) fn lstm_step_backward(mut args: LstmStepBackward<'_>) {
    let LstmStepBackward { previous_cell, output_gradient, .. } = args;
    let [cell, hidden_gradient] = [args.cell, args.hidden_gradient.view()].map(slice::<f32>);
    let outputs = [args.gates.reborrow(), args.cell_gradient];
    for_blocks(args.width, 4, outputs, |block, [gates, cell_gradient], casts| {
        let [gate_casts @ .., cast]: &mut [CastBuffer; 5] = casts;
        let [input, forget, candidate, output] = &mut block.open(gates, gate_casts, true);
        let from_above = cast.read_or_zeros(output_gradient, block.in_state());
        let (from_next, cell) = (&hidden_gradient[block.in_state()], &cell[block.in_state()]);
        let previous = or_zeros(previous_cell, block.in_state());
        let gradient = floats(cell_gradient, &block);

        vectorized_slices!(|math, at|
            mut input, mut forget, mut candidate, mut output, mut gradient;
            from_above, from_next, cell, previous
        => {
            let (tanh_cell, proposed) = (math.tanh(cell[at]), candidate[at]);
            let (i, f, o, before) = (input[at], forget[at], output[at], previous[at]);
            let via_output = (from_above[at] + from_next[at]) * o;
            let total = gradient[at] + via_output * (1.0 - tanh_cell * tanh_cell);
            let (via_input, kept) = (total * i, flush(total * f));
            input[at] = flush(via_input * proposed * (1.0 - i));
            forget[at] = flush(kept * before * (1.0 - f));
            candidate[at] = flush(via_input * (1.0 - proposed * proposed));
            output[at] = flush(via_output * tanh_cell * (1.0 - o));
            gradient[at] = kept;
        });
    });
    if args.relay.is_some() {
        slice_mut::<f32>(args.hidden_gradient).fill(0.0);
    }
    copy_to_relay(args.gates.view(), args.relay);
}

pub(super) fn gru_step(args: GruStep<'_>) {
    let GruStep { width, inputs, previous_hidden, hidden_term, mut hidden, relay } = args;
    let (gates, addends) = Addends::split(inputs);
    let outputs = [gates, hidden_term, hidden.reborrow()];
    for_blocks(width, 3, outputs, |block, [gates, hidden_term, hidden], casts| {
        let [gate_casts @ .., previous_cast, cast]: &mut [CastBuffer; 5] = casts;
        addends.look_up(&block, gates);
        let [reset, update, candidate] = &mut block.open(gates, gate_casts, true);
        addends.sigmoid(&block, 0, reset);
        addends.sigmoid(&block, 1, update);
        let [bias, recurrent, hidden_bias] = addends.of(&block, 2);
        let previous = previous_cast.read_or_zeros(previous_hidden, block.in_state());
        let hidden_term = floats(hidden_term, &block);
        let hidden = &mut cast.write(hidden, block.columns.clone());

        vectorized_slices!(|_, at| mut hidden_term; recurrent, hidden_bias => {
            hidden_term[at] = recurrent[at] + hidden_bias[at];
        });
        vectorized_slices!(|math, at|
            mut candidate, mut hidden; bias, reset, hidden_term, update, previous
        => {
            candidate[at] = math.tanh(candidate[at] + bias[at] + reset[at] * hidden_term[at]);
            hidden[at] = (1.0 - update[at]) * candidate[at] + update[at] * previous[at];
        });
    });
    copy_to_relay(hidden.view(), relay);
}

pub(super) fn gru_step_backward(mut args: GruStepBackward<'_>) {
    let GruStepBackward { previous_hidden, output_gradient, .. } = args;
    let hidden_term = slice::<f32>(args.hidden_term);
    let outputs = [args.gates, args.recurrent_gradient.reborrow(), args.hidden_gradient];
    for_blocks(args.width, 3, outputs, |block, [gates, for_product, hidden_gradient], casts| {
        let [gate_casts @ .., above_cast, previous_cast]: &mut [CastBuffer; 8] = casts;
        let (gate_casts, product_casts) = gate_casts.split_at_mut(3);
        let [reset, update, candidate] = &mut block.open(gates, gate_casts, true);
        let [hidden_reset, hidden_update, hidden_new] =
            &mut block.open(for_product, product_casts, false);
        let from_above = above_cast.read_or_zeros(output_gradient, block.in_state());
        let previous = previous_cast.read_or_zeros(previous_hidden, block.in_state());
        let (gradient, hidden_term) =
            (floats(hidden_gradient, &block), &hidden_term[block.in_state()]);

        vectorized_slices!(|_, at|
            mut reset, mut update, mut candidate, mut hidden_reset, mut hidden_update, mut hidden_new,
            mut gradient; from_above, previous, hidden_term
        => {
            let (total, kept, proposed) = (gradient[at] + from_above[at], update[at], candidate[at]);
            gradient[at] = flush(total * kept);
            update[at] = flush(total * (previous[at] - proposed) * kept * (1.0 - kept));
            candidate[at] = flush(total * (1.0 - kept) * (1.0 - proposed * proposed));
            hidden_new[at] = flush(candidate[at] * reset[at]);
            reset[at] = flush(hidden_new[at] * hidden_term[at] * (1.0 - reset[at]));
            (hidden_reset[at], hidden_update[at]) = (reset[at], update[at]);
        });
    });
    copy_to_relay(args.recurrent_gradient.view(), args.relay);
}
