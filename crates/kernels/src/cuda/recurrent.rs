//! The launches of `device/recurrent.cu`.

use super::Gpu;
use super::launch::{Grid, Pointer, Type};
use super::module::EntryPoint;
use super::recording::Call;
use super::stream::Stream;
use crate::{GateInputs, GruStep, GruStepBackward, LstmStep, LstmStepBackward, Result, View};

/// The launch of one time step.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Forward(EntryPoint, Parameters<7>),
    Backward(EntryPoint, Parameters<6>),
}

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub(super) struct Parameters<const ARRAYS: usize> {
    rows: usize,
    width: usize,
    stored: Type,
    arrays: [Pointer; ARRAYS],
}

impl<const ARRAYS: usize> Parameters<ARRAYS> {
    /// The first array is the gates, which are `count` times as wide as a state.
    fn new(count: usize, width: usize, arrays: [Option<View<'_>>; ARRAYS]) -> Self {
        let gates = arrays[0].expect("every step has gates");
        let (rows, stored) = (gates.len() / (count * width), gates.dtype().into());
        Self { rows, width, stored, arrays: arrays.map(Pointer::from) }
    }

    fn grid(&self) -> Grid {
        Grid::over(self.rows * self.width)
    }
}

impl Step {
    /// # Safety
    /// Its arrays must still be on this card.
    pub unsafe fn issue(&self, gpu: &Gpu, stream: &Stream) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match self {
                Self::Forward(kernel, step) => gpu.launch_on(stream, *kernel, step.grid(), step),
                Self::Backward(kernel, step) => gpu.launch_on(stream, *kernel, step.grid(), step),
            }
        }
    }
}

/// A forward step's arrays: the four of [`GateInputs`], then the cell's three states.
fn forward<'a>(
    inputs: GateInputs<'a>,
    previous: Option<View<'a>>,
    [memory, hidden]: [View<'a>; 2],
) -> [Option<View<'a>>; 7] {
    let GateInputs { gates, recurrent, input_bias, hidden_bias } = inputs;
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
    let step = Step::Forward(EntryPoint::lstm_step, Parameters::new(4, args.width, arrays));
    // SAFETY: the arrays are checked, and in the order of `LstmStep` on the device.
    unsafe { Call::Step(step).submit(gpu, &arrays) }
}

pub(super) fn lstm_step_backward(gpu: &Gpu, args: LstmStepBackward<'_>) -> Result<()> {
    let arrays = [
        Some(args.gates.view()),
        args.previous_cell,
        Some(args.cell),
        args.output_gradient,
        Some(args.hidden_gradient),
        Some(args.cell_gradient.view()),
    ];
    let step =
        Step::Backward(EntryPoint::lstm_step_backward, Parameters::new(4, args.width, arrays));
    // SAFETY: the arrays are checked, and in the order of `LstmStepBackward` on the device.
    unsafe { Call::Step(step).submit(gpu, &arrays) }
}

pub(super) fn gru_step(gpu: &Gpu, args: GruStep<'_>) -> Result<()> {
    let states = [args.hidden_term.view(), args.hidden.view()];
    let arrays = forward(args.inputs, args.previous_hidden, states);
    let step = Step::Forward(EntryPoint::gru_step, Parameters::new(3, args.width, arrays));
    // SAFETY: the arrays are checked, and in the order of `GruStep` on the device.
    unsafe { Call::Step(step).submit(gpu, &arrays) }
}

pub(super) fn gru_step_backward(gpu: &Gpu, args: GruStepBackward<'_>) -> Result<()> {
    let arrays = [
        Some(args.gates.view()),
        Some(args.recurrent_gradient.view()),
        args.previous_hidden,
        Some(args.hidden_term),
        args.output_gradient,
        Some(args.hidden_gradient.view()),
    ];
    let step =
        Step::Backward(EntryPoint::gru_step_backward, Parameters::new(3, args.width, arrays));
    // SAFETY: the arrays are checked, and in the order of `GruStepBackward` on the device.
    unsafe { Call::Step(step).submit(gpu, &arrays) }
}
