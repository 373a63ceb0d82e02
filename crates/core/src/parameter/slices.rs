//! The slices in which streamed weights go to a card, each fetched ahead of its use:
//! all weights that are in their file, and other matrices that are too large to be prefetched whole.

use std::ops::Range;
use std::sync::Arc;

use super::in_file::gpu_slice_height;
use super::store::{HostSlice, OVERLAPPED_ELEMENTS, StoreLocation, transfer};
use super::{Parameter, State};
use crate::DType::F32;
use crate::MemoryKind::Scratch;
use crate::memory::array::{Array, for_each_chunk};
use crate::{DType, Device, Result};

/// Some rows of a parameter. Equal slices have the same bytes.
#[derive(Clone, PartialEq)]
pub(super) struct Slice {
    /// The parameter's address.
    pub tensor: usize,
    pub rows: Range<usize>,
    pub device: Device,
    pub is_on_disk: bool,
    is_in_file: bool,
    version: u64,
}

impl Parameter {
    /// The rows in each slice, if the weights come in slices. It depends only on their shape.
    pub(crate) fn streamed_height(&self) -> Option<usize> {
        self.streamed_height_in(&self.state())
    }

    /// One of those slices, as `dtype`.
    pub(crate) fn load_slice(&self, rows: Range<usize>, dtype: DType) -> Result<Array> {
        let (_layer, mut state) = self.begin_dense_read()?;
        let (backed, shape) = (self.settle_for_op(&mut state)?, self.shape_of_rows(rows.len()));
        let slice = self.slice_in(&state, rows.start).filter(|slice| slice.rows == rows);
        let is_whole_on_card = state.storage.device_copy.is_some();
        let fetchable = state.storage.prefetch_group.clone().zip(slice);
        drop(state);
        let Some((group, slice)) = fetchable.filter(|_| !is_whole_on_card) else {
            return self.load_for_product(rows, dtype);
        };
        let stored = group.fetch(self, slice)?;
        let values = match backed {
            Some(backed) => backed.decode(stored, self.elements_of(&rows), dtype)?,
            None => stored,
        };
        Ok(values.cast(Scratch, dtype)?.reshaped(&shape))
    }

    /// All slices of this height, joined as float32.
    pub(super) fn load_slices(&self, height: usize) -> Result<Array> {
        let rows = self.shape()[0];
        if rows <= height {
            return self.load_slice(0..rows, F32);
        }
        let mut all = Array::new(self.device(), Scratch, F32, self.shape())?;
        for_each_chunk(rows, height, |rows| {
            let slice = self.load_slice(rows.clone(), F32)?;
            transfer(slice.view(), slice.device(), all.rows_mut(rows), slice.device())
        })?;
        Ok(all)
    }

    /// The slice that starts at this row, if there is one.
    pub(super) fn slice_from(&self, first_row: usize) -> Option<Slice> {
        self.slice_in(&self.state(), first_row)
    }

    /// Starts bringing a slice to the host, as it is stored.
    pub(super) fn begin_slice(&self, slice: &Slice) -> Result<HostSlice> {
        let ((_layer, mut state), elements) = (self.enter(), self.elements_of(&slice.rows));
        match self.settle(&mut state)? {
            Some(backed) => backed.begin_read(elements),
            None => self.with_store(&mut state, |store| store.begin_read(elements)),
        }
    }

    /// The card, and the most that a slice takes there and on the host.
    pub(super) fn slice_bytes(&self) -> Option<(Device, usize, usize)> {
        let state = self.state();
        let slice = self.slice_in(&state, 0)?;
        let elements = self.elements_of(&slice.rows).len();
        let (stored, scratch) = match self.unwidened(&state) {
            Some(backed) => backed.read_bytes(elements),
            None => (elements * F32.bytes(), 0),
        };
        Some((slice.device, stored, if slice.is_on_disk { stored + scratch } else { 0 }))
    }

    pub(super) fn streamed_height_in(&self, state: &State) -> Option<usize> {
        let (placement, group) = (state.storage.placement, state.storage.prefetch_group.as_ref()?);
        let is_large = self.element_count() > OVERLAPPED_ELEMENTS && self.shape().len() == 2;
        let is_sliced = self.unwidened(state).is_some() || (is_large && !group.stays_whole());
        let goes_to_card = placement.is_streamed() && !placement.device.is_cpu();
        (is_sliced && goes_to_card && !placement.is_borrowed() && self.element_count() > 0)
            .then(|| gpu_slice_height(self.shape()[0], self.row_len()))
    }

    fn slice_in(&self, state: &State, first_row: usize) -> Option<Slice> {
        let (height, rows) = (self.streamed_height_in(state)?, self.shape()[0]);
        (first_row < rows).then(|| Slice {
            tensor: Arc::as_ptr(&self.0).addr(),
            rows: first_row..rows.min(first_row + height),
            device: state.device(),
            is_on_disk: state.storage.placement.location() == StoreLocation::Disk,
            is_in_file: self.unwidened(state).is_some(),
            version: state.storage.version(),
        })
    }

    pub(super) fn elements_of(&self, rows: &Range<usize>) -> Range<usize> {
        rows.start * self.row_len()..rows.end * self.row_len()
    }
}
