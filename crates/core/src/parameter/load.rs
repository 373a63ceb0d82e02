//! Bringing a parameter's values to its device for an op.

use std::ops::Range;

use super::state::StateGuard;
use super::storage::WeightStorage;
use super::store::{DeviceCopy, OVERLAPPED_ELEMENTS, Store};
use super::{Parameter, State};
use crate::MemoryKind::{Activations, Scratch};
use crate::context::dry_run::{self, DryRun};
use crate::context::random::Key;
use crate::context::scope::Entered;
use crate::memory::array::Array;
use crate::{DType, Device, Result};

impl Parameter {
    /// The values, on the parameter's device. A copy of streamed weights stays there for the next op.
    pub(crate) fn load(&self) -> Result<Array> {
        let (_layer, mut state) = self.begin_dense_read()?;
        if let Some(backed) = self.settle_for_op(&mut state)? {
            if let Some(height) = self.streamed_height_in(&state) {
                drop(state);
                return self.load_slices(height);
            }
            let values = backed.fetch(0..self.element_count(), state.device(), DType::F32)?;
            return Ok(values.cast(Scratch, DType::F32)?.reshaped(self.shape()));
        }
        if let Some(copy) = state.storage.device_copy.as_mut().filter(|copy| copy.rows.is_none()) {
            return copy.finish();
        }
        let device = state.device();
        let values =
            self.with_store(&mut state, |store| store.fetch(0, self.shape(), device, Scratch))?;
        state.storage.device_copy =
            state.storage.placement.is_streamed().then(|| DeviceCopy::finished(values.clone()));
        Ok(values)
    }

    /// A range of the first dimension. Of streamed weights only that range is copied, and on a card
    /// the next range of the same size is prefetched.
    pub(crate) fn load_rows(&self, rows: Range<usize>) -> Result<Array> {
        self.load_stored_rows(rows, DType::F32)?.cast(Scratch, DType::F32)
    }

    /// [`load_rows`](Self::load_rows) in the type that they are stored in. NF4 becomes `dtype`.
    pub(super) fn load_stored_rows(&self, rows: Range<usize>, dtype: DType) -> Result<Array> {
        let (_layer, mut state) = self.begin_dense_read()?;
        let (start, shape) = (rows.start * self.row_len(), self.shape_of_rows(rows.len()));
        if let Some(backed) = self.settle_for_op(&mut state)? {
            let elements = start..rows.end * self.row_len();
            backed.read_ahead_of(&elements);
            return Ok(backed.fetch(elements, state.device(), dtype)?.reshaped(&shape));
        }
        if let Some(copy) = state.storage.device_copy.as_mut().filter(|copy| copy.rows.is_none()) {
            return Ok(copy.finish()?.window(start, &shape));
        }
        let device = state.device();
        let prefetched =
            state.storage.device_copy.take().filter(|copy| copy.rows == Some(rows.clone()));
        let next = rows.end..self.shape()[0].min(rows.end + rows.len());
        let prefetches = !device.is_cpu() && !next.is_empty();
        let values;
        (values, state.storage.device_copy) = self.with_store(&mut state, |store| {
            let values = match prefetched {
                Some(mut copy) => copy.finish()?,
                None => store.fetch(start, &shape, device, Scratch)?,
            };
            let on_host = store.on(Device::cpu()).filter(|_| prefetches);
            Ok((values, on_host.map(|all| DeviceCopy::begin(all, Some(next), device)).transpose()?))
        })?;
        Ok(values)
    }

    /// The rows that `ids` name, as `dtype`. Of streamed weights only those rows are copied.
    pub(crate) fn gather(&self, ids: &[u32], dtype: DType) -> Result<Array> {
        let mut state = self.state();
        state.usage.has_lookup = true;
        state.usage.note_op();
        let device = state.device();
        if let Some(backed) = self.settle_for_op(&mut state)? {
            return backed.gather(ids, self.row_len(), device, dtype);
        }
        self.with_store(&mut state, |store| match store.on(device) {
            Some(table) => table.gather(Activations, dtype, ids),
            None => {
                let rows = store.gather(ids, self.row_len())?.cast(Scratch, dtype)?;
                rows.to_device(Activations, device)
            }
        })
    }

    /// Makes sure that the values exist and can be changed in place without allocating.
    pub(crate) fn make_writable(&self) -> Result<()> {
        let (_layer, mut state) = self.enter();
        let key = state.identity.key();
        state.storage.make_writable(&self.0.definition, key)
    }

    /// Makes the values writable, and has `change` write to them.
    pub(super) fn change_store(&self, change: impl FnOnce(&mut Store) -> Result<()>) -> Result<()> {
        self.make_writable()?;
        self.state().storage.store_mut().map_or(Ok(()), change)
    }

    /// Starts fetching streamed weights that will be used next.
    pub(super) fn prefetch(&self) -> Result<()> {
        let (_layer, mut state) = self.enter();
        let (placement, is_table) = (state.storage.placement, state.identity.options.is_table);
        let is_wanted = state.storage.device_copy.is_none() && placement.is_streamed() && !is_table;
        let is_wanted = is_wanted && self.streamed_height_in(&state).is_none();
        if let Some(backed) = self.unwidened(&state).filter(|_| is_wanted) {
            backed.read_ahead();
            return Ok(());
        }
        let storage = &mut state.storage;
        match storage.store().filter(|store| is_wanted && store.location() == placement.location())
        {
            Some(Store::Disk(extent)) => extent.read_ahead(),
            Some(Store::Memory(values)) if values.len() <= OVERLAPPED_ELEMENTS => {
                storage.device_copy = Some(DeviceCopy::begin(values, None, placement.device)?);
            }
            _ => {}
        }
        Ok(())
    }

    /// Tells the prefetch order that the pass has reached this parameter.
    pub(super) fn activate_prefetch_group(&self) -> Result<()> {
        let group = self.state().storage.prefetch_group.clone();
        group.map_or(Ok(()), |group| group.activate())
    }

    pub(super) fn begin_dense_read(&self) -> Result<(Option<Entered>, StateGuard<'_>)> {
        self.activate_prefetch_group()?;
        let (layer, mut state) = self.enter();
        state.usage.has_dense_read = true;
        state.usage.note_op();
        Ok((layer, state))
    }

    /// Materializes the values as float32, and passes them to `read`.
    pub(super) fn with_store<T>(
        &self,
        state: &mut State,
        read: impl FnOnce(&Store) -> Result<T>,
    ) -> Result<T> {
        self.with_storage(
            state,
            |storage, key| storage.materialize(&self.0.definition, key).map(drop),
            |storage, ()| read(storage.store().expect("just stored")),
        )
    }

    /// Has `prepare` put the values in place, and then calls `read`. Borrowed values are the first
    /// replica's, which is also the only replica whose dry run counts them.
    pub(super) fn with_storage<P, T>(
        &self,
        state: &mut State,
        prepare: impl FnOnce(&mut WeightStorage, Key) -> Result<P>,
        read: impl FnOnce(&WeightStorage, P) -> Result<T>,
    ) -> Result<T> {
        let (layer, is_borrowed) = (state.identity.enter(), state.storage.placement.is_borrowed());
        let mut first = (is_borrowed && !dry_run::is_running()).then(|| self.0.states.first());
        let State { identity, storage, .. } = first.as_deref_mut().unwrap_or(state);
        let prepared = match is_borrowed && dry_run::is_running() {
            true => DryRun::uncounted(|| prepare(storage, identity.key()))?,
            false => prepare(storage, identity.key())?,
        };
        drop(layer);
        read(storage, prepared)
    }
}
