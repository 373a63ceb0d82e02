//! The launches of `device/recurrent.cu`.

use super::Gpu;
use super::launch::{Grid, Pointer, Type, parameters};
use super::module::EntryPoint;
use super::recording::Call;
use super::stream::Stream;
use crate::{
    GateInputs, GruStep, GruStepBackward, LstmStep, LstmStepBackward, Result, View, ViewMut,
};

/// A step's struct on the device: its rows, width, type and relay, and then seven arrays.
pub(super) type Arguments = [u64; 11];

/// The launch of one time step.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Step {
    kernel: EntryPoint,
    blocks: usize,
    /// Where the kernel finds its arguments, unless it is given them.
    in_table: Pointer,
    pub arguments: Arguments,
}

impl Step {
    /// The same launch, reading its arguments at this address.
    pub fn reading(self, in_table: Pointer) -> Self {
        Self { in_table, arguments: Arguments::default(), ..self }
    }

    /// # Safety
    /// Its arrays must still be on this card, and so must its arguments if it reads them there.
    pub unsafe fn issue(&self, gpu: &Gpu, stream: &Stream) -> Result<()> {
        let Self { kernel, blocks, in_table, arguments } = *self;
        let parameters = parameters! { in_table: Pointer, arguments: Arguments };
        // SAFETY: as the caller promises.
        unsafe { gpu.launch_on(stream, kernel, Grid(blocks, 1), &parameters) }
    }
}

/// A step's sizes, in multiples of its width.
struct Widths {
    gates: usize,
    relay: usize,
}

/// # Safety
/// The views must be checked, and in the order of the kernel's struct. The first is the gates.
unsafe fn submit(
    gpu: &Gpu,
    kernel: EntryPoint,
    (width, widths): (usize, Widths),
    relay: Option<ViewMut<'_>>,
    arrays: [Option<View<'_>>; 7],
) -> Result<()> {
    let (gates, relay) = (arrays[0].expect("every step has gates"), relay.map(ViewMut::into_view));
    let rows = gates.len() / (widths.gates * width);
    // A relay's size stays the same while the rows change, and so then does the grid.
    let Grid(blocks, _) = Grid::over(relay.map_or(rows * width, |all| all.len() / widths.relay));
    let views: [_; 8] = std::array::from_fn(|at| if at == 0 { relay } else { arrays[at - 1] });
    let mut arguments = Arguments::default();
    arguments[..3].copy_from_slice(&[rows as u64, width as u64, Type::from(gates.dtype()) as u64]);
    arguments[3..].copy_from_slice(&views.map(|view| Pointer::from(view).0));
    let step = Step { kernel, blocks, in_table: Pointer::default(), arguments };
    // SAFETY: as the caller promises.
    unsafe { Call::Step(step).submit(gpu, &views) }
}

/// A forward step's arrays: the four of [`GateInputs`], then the cell's three states.
fn forward<'a>(
    inputs: GateInputs<'a>,
    previous: Option<View<'a>>,
    [memory, hidden]: [View<'a>; 2],
) -> [Option<View<'a>>; 7] {
    let GateInputs { gates, recurrent, input_bias, hidden_bias, .. } = inputs;
    [
        Some(gates.into_view()),
        recurrent,
        Some(input_bias),
        Some(hidden_bias),
        previous,
        Some(memory),
        Some(hidden),
    ]
}

pub(super) fn lstm_step(gpu: &Gpu, args: LstmStep<'_>) -> Result<()> {
    let arrays = forward(args.inputs, args.previous_cell, [args.cell.view(), args.hidden.view()]);
    let sizes = (args.width, Widths { gates: 4, relay: 1 });
    // SAFETY: the arrays are checked, and in the order of `LstmStep` on the device.
    unsafe { submit(gpu, EntryPoint::lstm_step, sizes, args.relay, arrays) }
}

pub(super) fn lstm_step_backward(gpu: &Gpu, args: LstmStepBackward<'_>) -> Result<()> {
    let arrays = [
        Some(args.gates.view()),
        args.previous_cell,
        Some(args.cell),
        args.output_gradient,
        Some(args.hidden_gradient.view()),
        Some(args.cell_gradient.view()),
        None,
    ];
    let sizes = (args.width, Widths { gates: 4, relay: 4 });
    // SAFETY: the arrays are checked, and in the order of `LstmStepBackward` on the device.
    unsafe { submit(gpu, EntryPoint::lstm_step_backward, sizes, args.relay, arrays) }
}

pub(super) fn gru_step(gpu: &Gpu, args: GruStep<'_>) -> Result<()> {
    let states = [args.hidden_term.view(), args.hidden.view()];
    let arrays = forward(args.inputs, args.previous_hidden, states);
    let sizes = (args.width, Widths { gates: 3, relay: 1 });
    // SAFETY: the arrays are checked, and in the order of `GruStep` on the device.
    unsafe { submit(gpu, EntryPoint::gru_step, sizes, args.relay, arrays) }
}

pub(super) fn gru_step_backward(gpu: &Gpu, args: GruStepBackward<'_>) -> Result<()> {
    let arrays = [
        Some(args.gates.view()),
        Some(args.recurrent_gradient.view()),
        args.previous_hidden,
        Some(args.hidden_term),
        args.output_gradient,
        Some(args.hidden_gradient.view()),
        None,
    ];
    let sizes = (args.width, Widths { gates: 3, relay: 3 });
    // SAFETY: the arrays are checked, and in the order of `GruStepBackward` on the device.
    unsafe { submit(gpu, EntryPoint::gru_step_backward, sizes, args.relay, arrays) }
}
