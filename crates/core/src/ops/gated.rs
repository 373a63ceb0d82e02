//! The gate of a gated MLP. The tape keeps the two inputs, and the output is recomputed when needed.

use tealight_kernels::{Function, Gated, GatedBackward};

use super::{Activation, begin_op};
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::recomputable::Recomputable;
use crate::autograd::tape::Saved;
use crate::memory::array::Array;
use crate::{DType, Error, Result, Tensor};

const NAME: &str = "gated";

fn run(kind: MemoryKind, function: Function, gate: &Array, value: &Array) -> Result<Array> {
    let dtype = if gate.dtype() == value.dtype() { gate.dtype() } else { DType::F32 };
    let mut output = gate.new_empty(kind, dtype, gate.shape())?;
    let out = output.view_mut();
    gate.backend().gated(Gated { function, gate: gate.view(), value: value.view(), out })?;
    Ok(output)
}

impl Tensor {
    /// `activation(self) · value` in one pass, for equal shapes: SwiGLU with [`Activation::Silu`],
    /// and GeGLU with a GELU. Two float types give float32.
    ///
    /// ```
    /// # use tealight_core::{Activation, Tensor};
    /// let (gate, value) = (Tensor::new([-1.0, 2.0], [2])?, Tensor::new([5.0, 5.0], [2])?);
    /// assert_eq!(gate.gated(Activation::Relu, &value)?.to_vec()?, [0.0, 10.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn gated(&self, activation: Activation, value: &Self) -> Result<Self> {
        if self.shape() != value.shape() {
            let (own, other) = (self.shape(), value.shape());
            let problem = format!("takes equal shapes, but was given {own:?} and {other:?}");
            return Err(Error::shape(NAME, problem));
        }
        let (function, rows) = (activation.function(), self.rows().or(value.rows()).cloned());
        let (_span, op, operands) = begin_op(NAME, [self, value])?;
        let output = run(Activations, function, &operands[0].load()?, &operands[1].load()?)?;

        let (saved_gate, saved_value) = (operands[0].save()?, operands[1].save()?);
        let factor = saved_value.clone();
        let recompute = move |gate: Array| run(Scratch, function, &gate, &factor.load()?);
        let recomputable = (op.is_recorded() && !matches!(saved_value, Saved::Recomputable(_)))
            .then(|| Recomputable::new(&output, &saved_gate, recompute));
        let output = op.with_rows(rows).finish(output, move |incoming, gradients| {
            let (gate, value) = (saved_gate.load()?, saved_value.load()?);
            let mut for_gate = incoming.writable(Scratch)?;
            let mut for_value = value.new_empty(Scratch, value.dtype(), value.shape())?;
            gate.backend().gated_backward(GatedBackward {
                function,
                gate: gate.view(),
                value: value.view(),
                gradient: for_gate.view_mut(),
                value_gradient: for_value.view_mut(),
            })?;
            gradients.add(0, for_gate)?;
            gradients.add(1, for_value)
        })?;
        let output = output.with_recomputable(recomputable.flatten());
        Ok(output.traced(|| self.provenance(NAME).merged(value.provenance(NAME))))
    }
}
