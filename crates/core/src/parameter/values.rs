//! A parameter's values: how they first appear, where they rest, and how they visit.

use std::{ops::Range, sync::Arc};

use tealight_kernels::Transfer;

use super::{Parameter, State};
use crate::{
    DType::{self, F32},
    Device, Initializer,
    MemoryKind::{Activations, Scratch},
    Result,
    context::dry_run,
    memory::Storage,
    memory::array::Array,
    parameter::store::{Home, Store},
};

/// The largest array that travels beside the arithmetic, through pinned memory of its own.
pub(super) const OVERLAPPED_ELEMENTS: usize = 4 << 20;

/// Fills a slice with the elements from an index on.
pub type Source = Arc<dyn Fn(usize, &mut [f32]) -> Result<()> + Send + Sync>;

/// A copy of streamed weights on their device, or of some of their rows.
pub(super) struct DeviceCopy {
    arriving: Option<Transfer>,
    values: Array,
    rows: Option<Range<usize>>,
}

impl DeviceCopy {
    /// Starts the transfer of some rows of weights that rest on the host, or of all.
    fn send(resting: &Array, rows: Option<Range<usize>>, device: Device) -> Result<Self> {
        let (mut shape, mut source) = (resting.shape().to_vec(), resting.view());
        if let Some(rows) = &rows {
            (shape[0], source) = (rows.len(), resting.rows(rows.clone()));
        }
        let mut values = Array::new(device, Scratch, F32, &shape)?;
        let transfer = values.backend().begin_upload(source, values.view_mut())?;
        Ok(Self { arriving: Some(transfer), values, rows })
    }

    fn arrived(&mut self) -> Result<&Array> {
        let backend = self.values.backend();
        self.arriving.take().map_or(Ok(()), |transfer| backend.finish_upload(transfer))?;
        Ok(&self.values)
    }
}

impl State {
    pub fn home(&self) -> Home {
        self.residence.weights.home(self.device)
    }

    pub fn is_streamed(&self) -> bool {
        self.home() != Home::Memory(self.device)
    }

    /// Copies into values that are [writable](Parameter::make_writable).
    pub fn overwrite(&mut self, source: &Array) -> Result<()> {
        self.version += 1;
        self.values
            .as_mut()
            .map_or(Ok(()), |values| values.write(0, source.view(), source.device()))
    }

    fn arrived(&mut self) -> Result<Option<&Array>> {
        let whole = self.visitor.as_mut().filter(|visitor| visitor.rows.is_none());
        whole.map(DeviceCopy::arrived).transpose()
    }
}

impl Parameter {
    /// The values, on the parameter's device.
    pub(crate) fn load(&self) -> Result<Array> {
        self.arrive()?;
        let (_owner, mut state) = (self.enter(), self.state());
        state.is_multiplied = true;
        state.note_use();
        if let Some(values) = state.arrived()? {
            return Ok(values.clone());
        }
        let device = state.device;
        let values =
            self.with_values(&mut state, |values| values.fetch(0, self.shape(), device, Scratch))?;
        state.visitor = state.is_streamed().then(|| DeviceCopy {
            arriving: None,
            values: values.clone(),
            rows: None,
        });
        Ok(values)
    }

    /// A range of the first dimension. Of streamed weights, only that range travels, and on a card
    /// the next range of its size sets out.
    pub(crate) fn load_rows(&self, rows: Range<usize>) -> Result<Array> {
        self.arrive()?;
        let (_owner, mut state) = (self.enter(), self.state());
        state.is_multiplied = true;
        state.note_use();
        let (start, shape) =
            (rows.start * self.row_len(), [&[rows.len()], &self.shape()[1..]].concat());
        if let Some(values) = state.arrived()? {
            return Ok(values.window(start, &shape));
        }
        let device = state.device;
        let sent = state.visitor.take().filter(|visitor| visitor.rows.as_ref() == Some(&rows));
        let next = rows.end..self.shape()[0].min(rows.end + rows.len());
        let is_followed = !device.is_cpu() && !next.is_empty();
        let values;
        (values, state.visitor) = self.with_values(&mut state, |resting| {
            let values = match sent {
                Some(mut visitor) => visitor.arrived()?.clone(),
                None => resting.fetch(start, &shape, device, Scratch)?,
            };
            let on_host = resting.on(Device::cpu()).filter(|_| is_followed);
            Ok((values, on_host.map(|all| DeviceCopy::send(all, Some(next), device)).transpose()?))
        })?;
        Ok(values)
    }

    /// The rows that `ids` name, as `dtype`. Of streamed weights, only those travel.
    pub(crate) fn gather(&self, ids: &[u32], dtype: DType) -> Result<Array> {
        let mut state = self.state();
        state.is_looked_up = true;
        state.note_use();
        let device = state.device;
        self.with_values(&mut state, |values| match values.on(device) {
            Some(table) => table.gather(Activations, dtype, ids),
            None => values
                .gather(ids, self.row_len())?
                .cast(Scratch, dtype)?
                .to_device(Activations, device),
        })
    }

    /// Replaces ids by the rows that were looked up longest ago. No batch has a larger gradient.
    pub(crate) fn spread(&self, ids: &mut [u32]) {
        let mut state = self.state();
        for id in ids {
            *id = state.next_row as u32;
            state.next_row = (state.next_row + 1) % self.shape()[0];
        }
    }

    /// Makes sure that the values exist and can be changed in place.
    pub(crate) fn make_writable(&self) -> Result<()> {
        let (_owner, mut state) = (self.enter(), self.state());
        state.visitor = None;
        if let Store::Memory(values) = self.settled(&mut state)?
            && !values.is_writable()
        {
            *values = values.copy(self.0.kind, F32)?;
        }
        Ok(())
    }

    pub(super) fn arrive(&self) -> Result<()> {
        let stop = self.state().stop.clone();
        stop.map_or(Ok(()), |stop| stop.arrive())
    }

    /// Starts the transfer of weights that will be wanted next.
    pub(crate) fn send_ahead(&self) -> Result<()> {
        let (_owner, mut state) = (self.enter(), self.state());
        let is_wanted = state.visitor.is_none() && state.is_streamed() && !state.is_table;
        match state.values.as_ref().filter(|values| is_wanted && values.home() == state.home()) {
            Some(Store::Disk(extent)) => extent.read_ahead(),
            Some(Store::Memory(resting)) if resting.len() <= OVERLAPPED_ELEMENTS => {
                state.visitor = Some(DeviceCopy::send(resting, None, state.device)?);
            }
            _ => {}
        }
        Ok(())
    }

    /// The values at their home, to which they are moved or at which they are made.
    pub(super) fn settled<'a>(&self, state: &'a mut State) -> Result<&'a mut Store> {
        let home = state.home();
        if state.values.as_ref().is_none_or(|values| values.home() != home) {
            let mut values = Store::new(home, self.0.kind, F32, self.shape())?;
            match (&state.values, &state.source) {
                (Some(elsewhere), _) => values.copy_from(elsewhere),
                (None, Some(source)) => values.write_pieces(&**source),
                (None, None) => self.initialise(&mut values, state),
            }?;
            (state.values, state.source) = (Some(values), None);
        }
        Ok(state.values.as_mut().expect("just made"))
    }

    fn initialise(&self, values: &mut Store, state: &State) -> Result<()> {
        match (self.0.initializer, &mut *values) {
            // Left untouched, the rows of optimizer state that no batch names never become resident.
            (Initializer::Constant(0.0), Store::Memory(array)) if array.device().is_cpu() => Ok(()),
            (Initializer::Constant(value), Store::Memory(array)) => array.fill(value),
            (initializer, _) => {
                let _room = Storage::reserve(
                    Device::cpu(),
                    Scratch,
                    initializer.scratch_bytes(self.shape()),
                )?;
                let mut fill =
                    (!dry_run::is_running()).then(|| initializer.pieces(state.key, self.shape()));
                values.write_pieces(|_, piece| {
                    fill.iter_mut().for_each(|fill| fill(piece));
                    Ok(())
                })
            }
        }
    }
}

/// What tealight's other crates need to save, load and move parameters.
#[doc(hidden)]
impl Parameter {
    /// Makes the values, or moves them to where they belong, now and not on their next use.
    pub fn materialize(&self) -> Result<()> {
        self.with_values(&mut self.state(), |_| Ok(()))
    }

    /// Whether the values have been made or read.
    pub fn has_values(&self) -> bool {
        self.state().values.is_some()
    }

    /// The device whose memory the values take now.
    pub fn occupied_device(&self) -> Option<Device> {
        match self.state().values.as_ref()?.home() {
            Home::Memory(device) => Some(device),
            Home::Disk => None,
        }
    }

    /// Whether the values are higher up than they belong, so that settling them frees memory.
    pub fn is_due_to_descend(&self) -> bool {
        let state = self.state();
        match (state.values.as_ref().map(Store::home), state.home()) {
            (Some(Home::Memory(_)), Home::Disk) => true,
            (Some(Home::Memory(now)), Home::Memory(home)) => home.is_cpu() && !now.is_cpu(),
            _ => false,
        }
    }

    /// Takes the values from `source`: on first use if there are none yet, so that they go straight
    /// to wherever a plan puts them.
    pub fn set_source(&self, source: Source) -> Result<()> {
        if self.state().values.is_some() {
            self.make_writable()?;
        }
        let (_owner, mut state) = (self.enter(), self.state());
        state.version += 1;
        state.was_loaded = true;
        match &mut state.values {
            Some(values) => values.write_pieces(&*source),
            None => {
                state.source = Some(source);
                Ok(())
            }
        }
    }

    /// Shows the values to `read` in order, a few MiB at a time, from wherever they are.
    pub fn read_pieces(&self, mut read: impl FnMut(&[f32]) -> Result<()>) -> Result<()> {
        let (_owner, mut state) = (self.enter(), self.state());
        let mut show =
            |_, piece: tealight_kernels::View<'_>| piece.on_host().map_or(Ok(()), &mut read);
        match (&state.values, &state.source) {
            (Some(values), _) => values.read_pieces(show),
            (None, Some(source)) => crate::parameter::store::through_host(
                F32,
                self.element_count(),
                |range, mut piece| {
                    piece
                        .reborrow()
                        .on_host()
                        .map_or(Ok(()), |floats| source(range.start, floats))?;
                    show(range.start, piece.view())
                },
            ),
            (None, None) => self.settled(&mut state)?.read_pieces(show),
        }
    }

    /// Takes on the values of another parameter of the same shape, a few MiB at a time.
    pub fn copy_from(&self, other: &Self) -> Result<()> {
        self.make_writable()?;
        let mut state = self.state();
        state.version += 1;
        let (values, mut start) = (self.settled(&mut state)?, 0);
        other.read_pieces(|piece| {
            start += piece.len();
            values.write(start - piece.len(), piece.into(), Device::cpu())
        })
    }
}
