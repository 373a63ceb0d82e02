//! Any candle function of several tensors as an op.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{CandleCache, CandleCall, NAME};
use crate::ops::op_device;
use crate::{Error, Pass, Result, Tensor};

type CandleResult = candle_core::Result<candle_core::Tensor>;
type Function = dyn Fn(&[candle_core::Tensor]) -> CandleResult + Send + Sync;
/// The inputs' indices in the order of a [`CandleCall`]'s operands, and how many hold examples.
type Order = (Vec<usize>, usize);

/// A candle function of floats and ids as an op, in float32, differentiated by candle.
///
/// It has the checks of a `CandleLayer`: a missing or wrong gradient and a result that changes from
/// call to call are errors, and mixing of examples is found. They are made once for each op, so
/// keep it in a field.
///
/// ```
/// # use tealight_core::{CandleOp, Tensor};
/// let pick = CandleOp::new(|x| x[0].gather(&x[1], 1));
/// let (scores, ids) = (Tensor::new([1.0, 2.0, 3.0, 4.0], [2, 2])?, Tensor::ids([1, 0], [2, 1])?);
/// assert_eq!(pick.apply(&[&scores, &ids])?.to_vec()?, [2.0, 3.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct CandleOp {
    function: Arc<Function>,
    caches: Arc<Mutex<HashMap<Order, Arc<CandleCache>>>>,
    is_trusted: bool,
}

impl CandleOp {
    /// `function` takes a copy of each input, on one device: floats as f32, and ids as u32.
    pub fn new(
        function: impl Fn(&[candle_core::Tensor]) -> CandleResult + Send + Sync + 'static,
    ) -> Self {
        Self { function: Arc::new(function), caches: Arc::default(), is_trusted: false }
    }

    /// Skips the comparison with finite differences, for a function that alters its gradient on
    /// purpose. A missing gradient is still an error.
    pub fn trust_gradients(self) -> Self {
        Self { is_trusted: true, ..self }
    }

    /// Runs the function. The output has the inputs' rows, if its first dimension is as long.
    pub fn apply(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        let lead = inputs.iter().position(|input| input.rows().is_some());
        let lead = lead.or_else(|| inputs.iter().position(|input| input.as_parameter().is_none()));
        let Some(&first) = inputs.get(lead.unwrap_or(0)) else {
            return Err(Error::shape(NAME, "takes at least one input, but was given none"));
        };
        let has_its_rows = |&index: &usize| {
            let input = inputs[index];
            input.shape().first() == first.shape().first()
                && input.rows().is_some() == first.rows().is_some()
                && (input.as_parameter().is_none() || index == lead.unwrap_or(0))
        };
        let (with_rows, others): (Vec<_>, Vec<_>) = (0..inputs.len()).partition(has_its_rows);
        let order = [&with_rows[..], &others].concat();
        let cache = self.caches.lock().entry((order.clone(), with_rows.len())).or_default().clone();

        let computation = |operands: &[candle_core::Tensor]| {
            let mut in_order = operands.to_vec();
            order.iter().zip(operands).for_each(|(&index, own)| in_order[index] = own.clone());
            (self.function)(&in_order)
        };
        let floats = Vec::from_iter(inputs.iter().copied().filter(|own| own.dtype().is_float()));
        let named = |&index: &usize| (format!("input {index}"), inputs[index].clone());
        let call = CandleCall {
            device: if floats.is_empty() { first.device() } else { op_device(&floats) },
            operands: order.iter().map(named).collect(),
            inputs: with_rows.len(),
            statistics: 0,
            computation: &computation,
            cache: &cache,
        };
        if Pass::is_training() {
            call.check_repeatable()?;
        }
        if !self.is_trusted {
            call.audit()?;
        }
        let (output, _) = call.run()?;
        match first.rows().filter(|rows| output.shape().first() == Some(&rows.row_count())) {
            Some(rows) => output.with_rows(rows.clone()),
            None => Ok(output),
        }
    }
}

impl fmt::Debug for CandleOp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CandleOp").finish_non_exhaustive()
    }
}
