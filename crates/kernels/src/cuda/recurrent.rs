//! The launches of `device/recurrent.cu`.

use super::{
    Gpu,
    launch::{Grid, Pointer, Type},
    module::Kernel,
    recording::Call,
    stream::Stream,
};
use crate::{GateInputs, GruStep, GruStepBackward, LstmStep, LstmStepBackward, Result, ViewMut};

/// The launch of one time step.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Step(Kernel, Parameters);

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct Parameters {
    rows: usize,
    width: usize,
    stored: Type,
    /// A backward step reads only six.
    arrays: [Pointer; 7],
}

impl Step {
    fn new(kernel: Kernel, gates: &ViewMut<'_>, gate_count: usize, width: usize) -> Self {
        let gates = gates.view();
        let (rows, stored) = (gates.len() / (gate_count * width), gates.dtype().into());
        Self(kernel, Parameters { rows, width, stored, arrays: Default::default() })
    }

    /// # Safety
    /// The arrays must have passed the kernel's check, and come in the order of its struct.
    unsafe fn launch(mut self, gpu: &Gpu, arrays: &[Pointer]) -> Result<()> {
        self.1.arrays[..arrays.len()].copy_from_slice(arrays);
        // SAFETY: as the caller promises.
        unsafe { Call::Step(self).make(gpu) }
    }

    /// # Safety
    /// Its arrays must still be on this card.
    pub unsafe fn issue(&self, gpu: &Gpu, stream: &Stream) -> Result<()> {
        let Self(kernel, parameters) = self;
        let grid = Grid::over(parameters.rows * parameters.width);
        // SAFETY: as the caller promises.
        unsafe { gpu.launch_on(stream, *kernel, grid, parameters) }
    }
}

/// A forward step's arrays: the gates' inputs, and three of the cell's own.
fn forward(inputs: GateInputs<'_>, [previous, memory, hidden]: [Pointer; 3]) -> [Pointer; 7] {
    let GateInputs { gates, recurrent, input_bias, hidden_bias } = inputs;
    [
        gates.into(),
        recurrent.into(),
        input_bias.into(),
        hidden_bias.into(),
        previous,
        memory,
        hidden,
    ]
}

pub(super) fn lstm_step(gpu: &Gpu, args: LstmStep<'_>) -> Result<()> {
    let step = Step::new(Kernel::LstmStep, &args.inputs.gates, 4, args.width);
    let states = [args.previous_cell.into(), args.cell.into(), args.hidden.into()];
    // SAFETY: the arrays are checked, and in the order of `LstmStep` on the device.
    unsafe { step.launch(gpu, &forward(args.inputs, states)) }
}

pub(super) fn lstm_step_backward(gpu: &Gpu, args: LstmStepBackward<'_>) -> Result<()> {
    let step = Step::new(Kernel::LstmStepBackward, &args.gates, 4, args.width);
    let arrays: [Pointer; 6] = [
        args.gates.into(),
        args.previous_cell.into(),
        args.cell.into(),
        args.output_gradient.into(),
        args.hidden_gradient.into(),
        args.cell_gradient.into(),
    ];
    // SAFETY: the arrays are checked, and in the order of `LstmStepBackward` on the device.
    unsafe { step.launch(gpu, &arrays) }
}

pub(super) fn gru_step(gpu: &Gpu, args: GruStep<'_>) -> Result<()> {
    let step = Step::new(Kernel::GruStep, &args.inputs.gates, 3, args.width);
    let states = [args.previous_hidden.into(), args.recalled.into(), args.hidden.into()];
    // SAFETY: the arrays are checked, and in the order of `GruStep` on the device.
    unsafe { step.launch(gpu, &forward(args.inputs, states)) }
}

pub(super) fn gru_step_backward(gpu: &Gpu, args: GruStepBackward<'_>) -> Result<()> {
    let step = Step::new(Kernel::GruStepBackward, &args.gates, 3, args.width);
    let arrays: [Pointer; 6] = [
        args.gates.into(),
        args.recurrent_gradient.into(),
        args.previous_hidden.into(),
        args.recalled.into(),
        args.output_gradient.into(),
        args.hidden_gradient.into(),
    ];
    // SAFETY: the arrays are checked, and in the order of `GruStepBackward` on the device.
    unsafe { step.launch(gpu, &arrays) }
}
