//! 16-bit copies of the weights on a card, made by one kernel for all passes of a step.

use std::collections::BTreeMap;

use super::Parameter;
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{DType, Precision, Result};

/// Each copy is aligned as a buffer of its own would be, since that can decide cuBLAS's algorithm.
const ALIGNED_ELEMENTS: usize = 128;

/// Keeps the copies until it is dropped. Without them, each product converts its weight itself, to
/// the same bits.
pub struct NarrowedWeights(Vec<Parameter>);

impl NarrowedWeights {
    /// Copies those of `parameters` that are stored on a card, and that products have asked for in
    /// this precision, in any run or dry run.
    pub fn new(parameters: &[Parameter], precision: Precision) -> Result<Self> {
        let (dtype, mut kept) = (precision.dtype(), Self(Vec::new()));
        let mut by_device = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for own in parameters.iter().filter(|own| *own.0.narrowed_to.lock() == Some(dtype)) {
            if own.is_stored_on_card() {
                let mut state = own.state();
                let device = state.device();
                let values = own.with_store(&mut state, |store| Ok(store.on(device).cloned()))?;
                let (owners, sources) = by_device.entry(device).or_default();
                owners.extend(values.is_some().then_some(own));
                sources.extend(values);
            }
        }
        // The graphs of recurrent layers hold their weights' addresses.
        let _graphs = Scope::change(|scope| scope.keeps_addresses = true);
        for (owners, sources) in by_device.into_values() {
            let copies = Array::cast_together(&sources, dtype, ALIGNED_ELEMENTS)?;
            for (own, copy) in owners.into_iter().zip(copies) {
                let storage = &mut own.state().storage;
                storage.narrowed = Some((storage.version(), copy));
                kept.0.push(own.clone());
            }
        }
        Ok(kept)
    }
}

impl Drop for NarrowedWeights {
    fn drop(&mut self) {
        self.0.iter().for_each(|own| own.state().storage.narrowed = None);
    }
}

impl Parameter {
    /// Whether ops find the float32 values on a card, without a transfer.
    pub(crate) fn is_stored_on_card(&self) -> bool {
        let state = self.state();
        let placement = state.storage.placement;
        let is_elsewhere = placement.is_streamed() || placement.is_borrowed();
        !placement.device.is_cpu() && !is_elsewhere && self.unwidened(&state).is_none()
    }

    /// The step's copy in this type, if there is one and the weights have not changed since.
    pub(crate) fn narrowed(&self, dtype: DType) -> Result<Option<Array>> {
        if dtype == DType::F32 {
            return Ok(None);
        }
        *self.0.narrowed_to.lock() = Some(dtype);
        let state = self.state();
        let current = state.storage.narrowed.as_ref().filter(|(version, copy)| {
            *version == state.storage.version()
                && (copy.dtype(), copy.device()) == (dtype, state.device())
        });
        let Some(copy) = current.map(|(_, copy)| copy.clone()) else { return Ok(None) };
        drop(state);
        self.begin_dense_read().map(|_| Some(copy))
    }
}
