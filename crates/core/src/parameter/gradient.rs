//! A parameter's gradient, in each of the forms that it takes, and how ops add to it.

use std::ops::Range;

use tealight_kernels::NONE;

use super::storage::Placement;
use super::store::{OVERLAPPED_ELEMENTS, PendingDownload, Store, StoreLocation, runs_of};
use super::{Factors, Parameter, ParameterExt, RowGroups};
use crate::DType::F32;
use crate::MemoryKind::{Gradients, Scratch};
use crate::memory::array::Array;
use crate::{Device, Result};

pub(crate) enum Gradient {
    Dense(Array),
    /// Only the rows that a batch looked up. The ids are strictly increasing.
    Rows {
        ids: Vec<u32>,
        values: Array,
    },
    Factors(Factors),
    /// A dense gradient that is being copied to the host.
    Downloading(PendingDownload),
    /// A dense gradient that is stored in the same tier as its streamed weights.
    Offloaded(Store),
}

impl Gradient {
    /// The elements, if they are computed and on the parameter's device.
    pub(super) fn on_device(&self) -> Option<&Array> {
        match self {
            Self::Dense(values) | Self::Rows { values, .. } => Some(values),
            Self::Downloading(download) => Some(&download.values),
            Self::Factors(_) | Self::Offloaded(_) => None,
        }
    }

    pub(super) fn to_dense(&self, shape: &[usize], device: Device) -> Result<Array> {
        match self {
            Self::Dense(values) => Ok(values.clone()),
            Self::Rows { ids, values } => {
                values.gather(Gradients, F32, &positions_in(ids, 0..shape[0] as u32))
            }
            Self::Factors(factors) => factors.product(shape),
            Self::Downloading(download) => Ok(download.values.clone()),
            Self::Offloaded(store) => store.fetch(0, shape, device, Gradients),
        }
    }

    fn into_store(self, shape: &[usize], location: StoreLocation) -> Result<Store> {
        match self {
            Self::Dense(values) => Store::of(&values, location, Gradients),
            Self::Rows { ids, values } => {
                let mut store = Store::zeros(location, Gradients, shape)?;
                add_rows(&mut store, &ids, &values).map(|()| store)
            }
            Self::Factors(factors) => Store::of(&factors.product(shape)?, location, Gradients),
            Self::Downloading(download) => {
                let mut store = Store::Memory(Array::new(Device::cpu(), Gradients, F32, shape)?);
                download.finish(&mut store, 0).map(|()| store)
            }
            Self::Offloaded(store) => Ok(store),
        }
    }
}

/// Adds each of `rows` to the row of an offloaded `table` that its id names.
fn add_rows(table: &mut Store, ids: &[u32], rows: &Array) -> Result<()> {
    let mut sums = table.gather(ids, rows.row_len())?;
    sums.assign(&rows.to_device(Scratch, Device::cpu())?, true)?;
    table.write_runs(&runs_of(ids, rows.row_len()), sums.view(), Device::cpu())
}

/// The position of each of `wanted` in the sorted `ids`, or [`NONE`].
fn positions_in(ids: &[u32], wanted: impl IntoIterator<Item = u32>) -> Vec<u32> {
    wanted.into_iter().map(|id| ids.binary_search(&id).map_or(NONE, |at| at as u32)).collect()
}

/// The gradient since the last step, with the loss scale that it carries.
#[derive(Default)]
pub(crate) struct Accumulator {
    sum: Option<Gradient>,
    scaler: Option<u64>,
}

impl Accumulator {
    /// The scaler of a sum of gradients with different loss scales. No optimizer has this number.
    const MIXED_SCALERS: u64 = u64::MAX;

    pub fn get(&self) -> Option<&Gradient> {
        self.sum.as_ref()
    }

    pub fn take(&mut self) -> Option<Gradient> {
        self.sum.take()
    }

    /// The number of the optimizer whose loss scale the gradient carries, if it is scaled.
    pub fn scaler(&self) -> Option<u64> {
        self.scaler
    }

    /// Notes that the running backward pass is about to add to the gradient.
    pub fn note_scaler(&mut self) {
        let scaler = crate::context::with(|state| state.loss_scaler);
        let is_mixed = self.sum.is_some() && self.scaler != scaler;
        self.scaler = if is_mixed { Some(Self::MIXED_SCALERS) } else { scaler };
    }

    /// Replaces the gradient by its dense form, if `is_due` says so.
    pub fn densify_if(
        &mut self,
        shape: &[usize],
        device: Device,
        is_due: impl Fn(&Gradient) -> bool,
    ) -> Result<()> {
        if let Some(gradient) = self.get().filter(|gradient| is_due(gradient)) {
            self.sum = Some(Gradient::Dense(gradient.to_dense(shape, device)?));
        }
        Ok(())
    }

    /// Moves the gradient of streamed weights to their tier, unless it is only a few rows.
    pub(super) fn offload(&mut self, shape: &[usize], placement: Placement) -> Result<()> {
        let is_due =
            |sum: &mut Gradient| placement.is_streamed() && !matches!(sum, Gradient::Rows { .. });
        if let Some(gradient) = self.sum.take_if(is_due) {
            self.sum = Some(Gradient::Offloaded(gradient.into_store(shape, placement.location())?));
        }
        Ok(())
    }
}

impl Parameter {
    pub(crate) fn set_gradient(&self, gradient: Gradient) {
        self.state().gradient.sum = Some(gradient);
    }

    /// Takes out the gradient as a dense array that a kernel can add to. The flag is false if there
    /// was no gradient, in which case the array's values are unspecified.
    pub(crate) fn open_gradient(&self) -> Result<(Array, bool)> {
        self.activate_prefetch_group()?;
        let (_layer, mut state) = self.enter();
        let Some(gradient) = state.gradient.take() else {
            return Ok((Array::new(state.device(), Gradients, F32, self.shape())?, false));
        };
        let values = gradient.to_dense(self.shape(), state.device())?;
        // A dense gradient shares its buffer with `values`, which would force a copy.
        drop(gradient);
        Ok((values.writable(Gradients)?, true))
    }

    pub(crate) fn add_gradient(&self, gradient: Array) -> Result<()> {
        self.activate_prefetch_group()?;
        let mut total = gradient.reshaped(self.shape());
        if self.has_gradient() || total.kind() != Gradients {
            let (mut opened, accumulate) = self.open_gradient()?;
            opened.assign(&total.to_device(Scratch, self.device())?, accumulate)?;
            total = opened;
        }
        self.set_gradient(Gradient::Dense(total));
        Ok(())
    }

    /// Adds each row of `source` to the gradient's row that its id names.
    pub(crate) fn add_gradient_rows(&self, groups: &RowGroups, source: &Array) -> Result<()> {
        self.multiply_factors()?;
        let (_layer, mut state) = self.enter();
        let sums = |kind| groups.sums(source, kind, &self.shape_of_rows(groups.ids.len()));
        // The rows of a large batch may be most of the table, which is on disk for lack of room.
        let goes_to_disk = state.storage.placement.location() == StoreLocation::Disk
            && !state.identity.options.is_row_wise;
        state.gradient.sum = Some(match state.gradient.take() {
            None if goes_to_disk => {
                let mut store = Store::zeros(StoreLocation::Disk, Gradients, self.shape())?;
                add_rows(&mut store, &groups.ids, &sums(Scratch)?)?;
                Gradient::Offloaded(store)
            }
            None => Gradient::Rows { ids: groups.ids.clone(), values: sums(Gradients)? },
            Some(Gradient::Dense(values)) => {
                let mut values = values.writable(Gradients)?;
                groups.add_to(source, &mut values)?;
                Gradient::Dense(values)
            }
            Some(Gradient::Rows { ids: old_ids, values }) => {
                let mut ids = [&old_ids[..], &groups.ids].concat();
                ids.sort_unstable();
                ids.dedup();
                let old_rows = positions_in(&old_ids, ids.iter().copied());
                let new_rows = positions_in(&ids, groups.ids.iter().copied());
                let mut values = values.gather(Gradients, F32, &old_rows)?;
                groups.sum_into(source, &new_rows, &mut values, true)?;
                Gradient::Rows { ids, values }
            }
            Some(other) => {
                let mut store =
                    other.into_store(self.shape(), state.storage.placement.location())?;
                add_rows(&mut store, &groups.ids, &sums(Scratch)?)?;
                Gradient::Offloaded(store)
            }
        });
        Ok(())
    }

    /// Frees the device's copy of streamed weights and starts offloading their gradient. Returns true
    /// if that copy is in flight; call again to finish it.
    pub(super) fn evict(&self) -> Result<bool> {
        let (_layer, mut state) = self.enter();
        state.storage.device_copy = None;
        let placement = state.storage.placement;
        let goes_to_host = placement.is_streamed() && placement.location() != StoreLocation::Disk;
        match state.gradient.get() {
            Some(Gradient::Dense(values))
                if goes_to_host && values.len() <= OVERLAPPED_ELEMENTS =>
            {
                let download = PendingDownload::begin(values.clone(), placement.location())?;
                state.gradient.sum = Some(Gradient::Downloading(download));
                Ok(true)
            }
            _ => state.gradient.offload(self.shape(), placement).map(|()| false),
        }
    }

    /// Takes out the gradient of streamed weights, to be added to a few rows at a time.
    pub(crate) fn open_sliced_gradient(&self) -> Result<SlicedGradient> {
        let (_layer, mut state) = self.enter();
        let location = state.storage.placement.location();
        let (store, accumulate) = match state.gradient.take() {
            Some(gradient) => (gradient.into_store(self.shape(), location)?, true),
            None => (Store::new(location, Gradients, F32, self.shape())?, false),
        };
        Ok(SlicedGradient { parameter: self.clone(), store, accumulate, in_flight: None })
    }

    /// The ids of the gradient's rows, unless it is dense.
    pub(crate) fn gradient_rows(&self) -> Option<Vec<u32>> {
        match self.state().gradient.get() {
            Some(Gradient::Rows { ids, .. }) => Some(ids.clone()),
            _ => None,
        }
    }

    /// Takes out the gradient to be summed between workers: the rows that `ids` name, or else all of
    /// it. What this worker has no gradient for is zero.
    pub(crate) fn take_gradient(&self, ids: Option<&[u32]>) -> Result<Store> {
        let (_layer, mut state) = self.enter();
        let (shape, placement) = (self.shape(), state.storage.placement);
        let zeros =
            |shape: &[usize]| Array::new(placement.device, Gradients, F32, shape)?.filled(0.0);
        let values = match (state.gradient.take(), ids) {
            (Some(Gradient::Rows { ids: own, values }), Some(ids)) => {
                values.gather(Gradients, F32, &positions_in(&own, ids.iter().copied()))?
            }
            (_, Some(ids)) => zeros(&self.shape_of_rows(ids.len()))?,
            (Some(gradient), None) if placement.is_streamed() => {
                return gradient.into_store(shape, placement.location());
            }
            (None, None) if placement.is_streamed() => {
                return Store::zeros(placement.location(), Gradients, shape);
            }
            (Some(gradient), None) => gradient.to_dense(shape, placement.device)?,
            (None, None) => zeros(shape)?,
        };
        values.writable(Gradients).map(Store::Memory)
    }

    /// Puts back what [`take_gradient`](Self::take_gradient) returned for the same ids.
    pub(crate) fn put_gradient(&self, gradient: Store, ids: Option<Vec<u32>>) {
        self.set_gradient(match (gradient, ids) {
            (Store::Memory(values), Some(ids)) => Gradient::Rows { ids, values },
            (Store::Memory(values), None) if !self.is_streamed() => Gradient::Dense(values),
            (store, _) => Gradient::Offloaded(store),
        });
    }
}

/// An offloaded gradient, of which every row is opened and closed once, a slice at a time.
pub(crate) struct SlicedGradient {
    parameter: Parameter,
    store: Store,
    /// Whether the store holds a gradient already. Otherwise its values are unspecified.
    pub accumulate: bool,
    /// The last slice, which is downloaded while the next is computed, and its first element's index.
    in_flight: Option<(PendingDownload, usize)>,
}

impl SlicedGradient {
    pub fn open(&self, rows: Range<usize>) -> Result<Array> {
        let (device, width) = (self.parameter.device(), self.parameter.row_len());
        match self.accumulate {
            true => self.store.fetch(rows.start * width, &[rows.len(), width], device, Gradients),
            false => Array::new(device, Gradients, F32, &[rows.len(), width]),
        }
    }

    pub fn close(&mut self, first_row: usize, rows: Array) -> Result<()> {
        let start = first_row * rows.row_len();
        let download = PendingDownload::begin(rows, self.store.location())?;
        let due = match download.transfer.is_some() {
            true => self.in_flight.replace((download, start)),
            false => Some((download, start)),
        };
        due.map_or(Ok(()), |(download, start)| download.finish(&mut self.store, start))
    }

    pub fn finish(mut self) -> Result<()> {
        self.in_flight.map_or(Ok(()), |(last, start)| last.finish(&mut self.store, start))?;
        self.parameter.set_gradient(Gradient::Offloaded(self.store));
        Ok(())
    }
}

/// Runs a backward pass. `scaler` is the optimizer's number, if that optimizer scales losses.
pub fn backward_with_scaler(
    scaler: Option<u64>,
    backward: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let _scaler = crate::context::replace(|state| &mut state.loss_scaler, scaler);
    let _awaits_step = crate::context::replace(|state| &mut state.is_optimizers_backward, true);
    backward()
}
