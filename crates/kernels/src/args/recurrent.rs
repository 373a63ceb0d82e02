//! One time step of a recurrent layer, for `rows` sequences, with PyTorch's formulas and gate order.
//!
//! `gates` sets the stored type, `T`. A state that is `None` is zeros.
//!
//! A `relay` has at least `rows` rows of `T`. Its first rows receive a copy of what the next product
//! multiplies, so that every step's product can have the same operands.

use super::{Check, KernelArgs};
use crate::DType::F32;
use crate::{Location, Result, View, ViewMut};

/// The u32 elements of the table in which a card keeps recorded steps' arguments.
pub const STEP_TABLE_LEN: usize = 2816;

/// The terms that LSTM and GRU cells add up before their activations.
pub struct GateInputs<'a> {
    /// `[rows, gates × width]` of `T`. Holds the input's product, and receives the activated gates.
    pub gates: ViewMut<'a>,
    /// The previous hidden state's product, `[rows, gates × width]` of float32.
    pub recurrent: Option<View<'a>>,
    /// `[gates × width]` of float32.
    pub input_bias: View<'a>,
    /// `[gates × width]` of float32.
    pub hidden_bias: View<'a>,
    /// Only the CPU takes this. It replaces what `gates` holds.
    pub one_hot: Option<OneHot<'a>>,
}

/// A one-hot input, whose product is a row of a table.
#[derive(Clone, Copy)]
pub struct OneHot<'a> {
    /// `[inputs, gates × width]` of `T`.
    pub table: View<'a>,
    /// `[rows]`, each below `inputs`.
    pub ids: &'a [u32],
}

impl GateInputs<'_> {
    /// Returns the number of elements in a state.
    fn check(&self, check: Check, gates: usize, width: usize) -> Result<usize> {
        let len = check_gates(check, &self.gates, gates, width)?;
        if let Some(OneHot { table, ids }) = self.one_hot {
            check.that(table.location() == Location::Cpu, "only the CPU takes a one-hot input")?;
            check.typed("table", table, self.gates.view().dtype(), table.len())?;
            let inputs = check.rows("table", table, gates * width)?;
            let fits = ids.len() * width == len && ids.iter().all(|&id| (id as usize) < inputs);
            check.that(fits, "each row needs an id that is in the table")?;
        }
        check.optional("recurrent", self.recurrent, F32, gates * len)?;
        check.typed("input_bias", self.input_bias, F32, gates * width)?;
        check.typed("hidden_bias", self.hidden_bias, F32, gates * width).map(|()| len)
    }
}

fn check_gates(check: Check, view: &ViewMut<'_>, gates: usize, width: usize) -> Result<usize> {
    let len = check.rows("gates", view, check.count(&[gates, width])?)? * width;
    check.floats("gates", view, gates * len).map(|()| len)
}

fn check_relay(
    check: Check,
    relay: &Option<ViewMut<'_>>,
    gates: View<'_>,
    len: usize,
) -> Result<()> {
    let Some(relay) = relay else { return Ok(()) };
    check.typed("relay", relay, gates.dtype(), relay.view().len().max(len))
}

/// `cell = f·previous_cell + i·g` and `hidden = o·tanh(cell)`, with gates `i, f, g, o`.
pub struct LstmStep<'a> {
    pub width: usize,
    pub inputs: GateInputs<'a>,
    /// `[rows, width]` of float32.
    pub previous_cell: Option<View<'a>>,
    /// `[rows, width]` of float32.
    pub cell: ViewMut<'a>,
    /// `[rows, width]` of `T`.
    pub hidden: ViewMut<'a>,
    /// For `hidden`.
    pub relay: Option<ViewMut<'a>>,
}

impl KernelArgs for LstmStep<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let len = self.inputs.check(check, 4, self.width)?;
        check.optional("previous_cell", self.previous_cell, F32, len)?;
        check.typed("cell", &self.cell, F32, len)?;
        check_relay(check, &self.relay, self.inputs.gates.view(), len)?;
        check.typed("hidden", &self.hidden, self.inputs.gates.view().dtype(), len)
    }
}

/// The backward pass of [`LstmStep`]. All but `gates` are `[rows, width]`.
pub struct LstmStepBackward<'a> {
    pub width: usize,
    /// Holds the activated gates, and receives the gradient before their activations.
    pub gates: ViewMut<'a>,
    /// Float32.
    pub previous_cell: Option<View<'a>>,
    /// Float32.
    pub cell: View<'a>,
    /// The part of the hidden state's gradient that comes from the layer above, of `T`.
    pub output_gradient: Option<View<'a>>,
    /// The part of that gradient that comes from the next step, of float32.
    /// With a relay it is set to zero, for the product to add to.
    pub hidden_gradient: ViewMut<'a>,
    /// Float32. Holds the gradient of `cell` from the next step, and receives that of `previous_cell`.
    pub cell_gradient: ViewMut<'a>,
    /// For `gates`.
    pub relay: Option<ViewMut<'a>>,
}

impl KernelArgs for LstmStepBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let len = check_gates(check, &self.gates, 4, self.width)?;
        check.optional("previous_cell", self.previous_cell, F32, len)?;
        check.typed("cell", self.cell, F32, len)?;
        check.optional("output_gradient", self.output_gradient, self.gates.view().dtype(), len)?;
        check.typed("hidden_gradient", &self.hidden_gradient, F32, len)?;
        check_relay(check, &self.relay, self.gates.view(), 4 * len)?;
        check.typed("cell_gradient", &self.cell_gradient, F32, len)
    }
}

/// `hidden = (1 − z)·n + z·previous_hidden`, with gates `r, z, n`.
///
/// `n = tanh(input's product + input_bias + r·hidden_term)`, where `hidden_term` is the third part of
/// `recurrent + hidden_bias`.
pub struct GruStep<'a> {
    pub width: usize,
    pub inputs: GateInputs<'a>,
    /// `[rows, width]` of `T`.
    pub previous_hidden: Option<View<'a>>,
    /// `[rows, width]` of float32.
    pub hidden_term: ViewMut<'a>,
    /// `[rows, width]` of `T`.
    pub hidden: ViewMut<'a>,
    /// For `hidden`.
    pub relay: Option<ViewMut<'a>>,
}

impl KernelArgs for GruStep<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let len = self.inputs.check(check, 3, self.width)?;
        let dtype = self.inputs.gates.view().dtype();
        check.optional("previous_hidden", self.previous_hidden, dtype, len)?;
        check.typed("hidden_term", &self.hidden_term, F32, len)?;
        check_relay(check, &self.relay, self.inputs.gates.view(), len)?;
        check.typed("hidden", &self.hidden, dtype, len)
    }
}

/// The backward pass of [`GruStep`]. All but the gates are `[rows, width]`.
pub struct GruStepBackward<'a> {
    pub width: usize,
    /// Holds the activated gates, and receives the gradient of the input's product.
    pub gates: ViewMut<'a>,
    /// Receives the gradient of the previous hidden state's product; shaped and typed as `gates`.
    pub recurrent_gradient: ViewMut<'a>,
    /// Of `T`.
    pub previous_hidden: Option<View<'a>>,
    /// Float32.
    pub hidden_term: View<'a>,
    /// The part of the hidden state's gradient that comes from the layer above, of `T`.
    pub output_gradient: Option<View<'a>>,
    /// Float32. Holds the hidden state's gradient from the next step. Receives the part of
    /// `previous_hidden`'s gradient that passes through `z` and not through the product.
    pub hidden_gradient: ViewMut<'a>,
    /// For `recurrent_gradient`.
    pub relay: Option<ViewMut<'a>>,
}

impl KernelArgs for GruStepBackward<'_> {
    fn check(&self, check: Check) -> Result<()> {
        let len = check_gates(check, &self.gates, 3, self.width)?;
        let dtype = self.gates.view().dtype();
        check.typed("recurrent_gradient", &self.recurrent_gradient, dtype, 3 * len)?;
        check.optional("previous_hidden", self.previous_hidden, dtype, len)?;
        check.typed("hidden_term", self.hidden_term, F32, len)?;
        check_relay(check, &self.relay, self.gates.view(), 3 * len)?;
        check.optional("output_gradient", self.output_gradient, dtype, len)?;
        check.typed("hidden_gradient", &self.hidden_gradient, F32, len)
    }
}
