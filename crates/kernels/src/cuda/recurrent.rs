//! The launches of `device/recurrent.cu`.

use super::{
    Gpu,
    launch::{Grid, Pointer, Type},
    module::Kernel,
};
use crate::{GateInputs, GruStep, GruStepBackward, LstmStep, LstmStepBackward, Result, ViewMut};

#[repr(C)]
struct Step {
    rows: usize,
    width: usize,
    stored: Type,
}

impl Step {
    fn new(gates: &ViewMut<'_>, gate_count: usize, width: usize) -> Self {
        let gates = gates.view();
        Self { rows: gates.len() / (gate_count * width), width, stored: gates.dtype().into() }
    }

    /// # Safety
    /// The arrays must have passed the kernel's check, and come in the order of its struct.
    unsafe fn launch<Arrays>(self, gpu: &Gpu, kernel: Kernel, arrays: Arrays) -> Result<()> {
        #[repr(C)]
        struct Parameters<Arrays>(Step, Arrays);
        let grid = Grid::over(self.rows * self.width);
        // SAFETY: as the caller promises.
        unsafe { gpu.launch(kernel, grid, &Parameters(self, arrays)) }
    }
}

/// A forward step's arrays: the gates' inputs, and three of the cell's own.
#[repr(C)]
struct Forward([Pointer; 4], [Pointer; 3]);

impl Forward {
    fn new(inputs: GateInputs<'_>, states: [Pointer; 3]) -> Self {
        let GateInputs { gates, recurrent, input_bias, hidden_bias } = inputs;
        Self([gates.into(), recurrent.into(), input_bias.into(), hidden_bias.into()], states)
    }
}

pub(super) fn lstm_step(gpu: &Gpu, args: LstmStep<'_>) -> Result<()> {
    let step = Step::new(&args.inputs.gates, 4, args.width);
    let states = [args.previous_cell.into(), args.cell.into(), args.hidden.into()];
    // SAFETY: the arrays are checked, and in the order of `LstmStep` on the device.
    unsafe { step.launch(gpu, Kernel::LstmStep, Forward::new(args.inputs, states)) }
}

pub(super) fn lstm_step_backward(gpu: &Gpu, args: LstmStepBackward<'_>) -> Result<()> {
    let step = Step::new(&args.gates, 4, args.width);
    let arrays: [Pointer; 6] = [
        args.gates.into(),
        args.previous_cell.into(),
        args.cell.into(),
        args.output_gradient.into(),
        args.hidden_gradient.into(),
        args.cell_gradient.into(),
    ];
    // SAFETY: the arrays are checked, and in the order of `LstmStepBackward` on the device.
    unsafe { step.launch(gpu, Kernel::LstmStepBackward, arrays) }
}

pub(super) fn gru_step(gpu: &Gpu, args: GruStep<'_>) -> Result<()> {
    let step = Step::new(&args.inputs.gates, 3, args.width);
    let states = [args.previous_hidden.into(), args.recalled.into(), args.hidden.into()];
    // SAFETY: the arrays are checked, and in the order of `GruStep` on the device.
    unsafe { step.launch(gpu, Kernel::GruStep, Forward::new(args.inputs, states)) }
}

pub(super) fn gru_step_backward(gpu: &Gpu, args: GruStepBackward<'_>) -> Result<()> {
    let step = Step::new(&args.gates, 3, args.width);
    let arrays: [Pointer; 6] = [
        args.gates.into(),
        args.recurrent_gradient.into(),
        args.previous_hidden.into(),
        args.recalled.into(),
        args.output_gradient.into(),
        args.hidden_gradient.into(),
    ];
    // SAFETY: the arrays are checked, and in the order of `GruStepBackward` on the device.
    unsafe { step.launch(gpu, Kernel::GruStepBackward, arrays) }
}
