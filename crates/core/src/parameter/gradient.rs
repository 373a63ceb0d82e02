//! A parameter's gradient, which for an embedding is only the rows that a batch touched.

use std::ops::Range;

use tealight_kernels::{NONE, Transfer};

use super::{Factors, Groups, Parameter, State, values::OVERLAPPED_ELEMENTS};
use crate::{
    DType::F32,
    Device,
    MemoryKind::{Gradients, Scratch},
    Result,
    memory::array::Array,
    parameter::store::{Home, PendingDownload, Store, runs_of},
};

pub(crate) enum Gradient {
    Dense(Array),
    Rows {
        /// Strictly rising.
        ids: Vec<u32>,
        values: Array,
    },
    Factors(Factors),
    /// A dense one on its way to the host.
    Leaving(Transfer, Array),
    /// A dense one beside streamed weights.
    Resting(Store),
}

impl Gradient {
    /// The elements, if they are formed and on the parameter's device.
    pub fn on_device(&self) -> Option<&Array> {
        match self {
            Self::Dense(values) | Self::Rows { values, .. } | Self::Leaving(_, values) => {
                Some(values)
            }
            Self::Factors(_) | Self::Resting(_) => None,
        }
    }

    pub fn to_dense(&self, shape: &[usize], device: Device) -> Result<Array> {
        match self {
            Self::Dense(values) | Self::Leaving(_, values) => Ok(values.clone()),
            Self::Rows { ids, values } => {
                values.gather(Gradients, F32, &places_in(ids, 0..shape[0] as u32))
            }
            Self::Factors(factors) => factors.product(shape),
            Self::Resting(store) => store.fetch(0, shape, device, Gradients),
        }
    }

    pub(super) fn into_store(self, shape: &[usize], home: Home) -> Result<Store> {
        match self {
            Self::Resting(store) => Ok(store),
            Self::Dense(values) => Store::of(&values, home, Gradients),
            Self::Factors(factors) => Store::of(&factors.product(shape)?, home, Gradients),
            Self::Leaving(transfer, values) => {
                let mut resting = Array::new(Device::cpu(), Gradients, F32, shape)?;
                values.backend().finish_download(transfer, resting.view_mut())?;
                Ok(Store::Memory(resting))
            }
            Self::Rows { ids, values } => {
                let mut store = Store::zeros(home, Gradients, shape)?;
                add_rows(&mut store, &ids, &values).map(|()| store)
            }
        }
    }
}

/// Adds one row of `rows` to each row of a resting table that `ids` name.
fn add_rows(table: &mut Store, ids: &[u32], rows: &Array) -> Result<()> {
    let mut sums = table.gather(ids, rows.row_len())?;
    sums.assign(&rows.to_device(Scratch, Device::cpu())?, true)?;
    table.write_runs(&runs_of(ids, rows.row_len()), sums.view(), Device::cpu())
}

/// Where each of `wanted` stands in the sorted `ids`.
pub(super) fn places_in(ids: &[u32], wanted: impl IntoIterator<Item = u32>) -> Vec<u32> {
    wanted.into_iter().map(|id| ids.binary_search(&id).map_or(NONE, |place| place as u32)).collect()
}

impl Parameter {
    /// Takes out the whole gradient to be added to, or a new array, and says which.
    pub(crate) fn open_gradient(&self) -> Result<(Array, bool)> {
        self.arrive()?;
        let _owner = self.enter();
        let gradient = self.state().gradient.take();
        Ok(match gradient {
            None => (Array::new(self.device(), Gradients, F32, self.shape())?, false),
            Some(Gradient::Dense(values)) => (values.writable(Gradients)?, true),
            Some(other) => {
                let values = other.to_dense(self.shape(), self.device())?;
                drop(other);
                (values.writable(Gradients)?, true)
            }
        })
    }

    pub(crate) fn add_gradient(&self, gradient: Array) -> Result<()> {
        self.arrive()?;
        let mut total = gradient.reshaped(self.shape());
        if self.has_gradient() || total.kind() != Gradients {
            let (mut opened, accumulate) = self.open_gradient()?;
            opened.assign(&total.to_device(Scratch, self.device())?, accumulate)?;
            total = opened;
        }
        self.state().gradient = Some(Gradient::Dense(total));
        Ok(())
    }

    /// Adds each row of `source` to the gradient's row that its id names.
    pub(crate) fn add_gradient_rows(&self, groups: &Groups, source: &Array) -> Result<()> {
        self.multiply_factors()?;
        let _owner = self.enter();
        let earlier = self.state().gradient.take();
        let gradient = match earlier {
            Some(Gradient::Dense(values)) => {
                let mut values = values.writable(Gradients)?;
                groups.add_to(source, &mut values)?;
                Gradient::Dense(values)
            }
            Some(Gradient::Rows { ids: earlier_ids, values }) => {
                let mut ids = [&earlier_ids[..], &groups.ids].concat();
                ids.sort_unstable();
                ids.dedup();
                let places = places_in(&earlier_ids, ids.iter().copied());
                let mut values = values.gather(Gradients, F32, &places)?;
                groups.sum(
                    source,
                    &places_in(&ids, groups.ids.iter().copied()),
                    &mut values,
                    true,
                )?;
                Gradient::Rows { ids, values }
            }
            Some(resting) => {
                let home = self.state().home();
                let mut store = resting.into_store(self.shape(), home)?;
                add_rows(
                    &mut store,
                    &groups.ids,
                    &groups.sums(source, Scratch, &self.shape()[1..])?,
                )?;
                Gradient::Resting(store)
            }
            None => {
                let values = groups.sums(source, Gradients, &self.shape()[1..])?;
                Gradient::Rows { ids: groups.ids.clone(), values }
            }
        };
        self.state().gradient = Some(gradient);
        Ok(())
    }

    /// Sends the visiting weights and gradient away. Returns whether the gradient is still on its
    /// way, in which case the next call sees it home.
    pub(crate) fn begin_leaving(&self) -> Result<bool> {
        let (_owner, mut state) = (self.enter(), self.state());
        state.visitor = None;
        let goes_by_bus = state.is_streamed() && state.home() != Home::Disk;
        match &state.gradient {
            Some(Gradient::Dense(values)) if goes_by_bus && values.len() <= OVERLAPPED_ELEMENTS => {
                let transfer = values.backend().begin_download(values.view())?;
                state.gradient = Some(Gradient::Leaving(transfer, values.clone()));
                Ok(true)
            }
            _ => state.rest_gradient(self.shape()).map(|()| false),
        }
    }

    /// Takes out the gradient of streamed weights, to be added to a few rows at a time.
    pub(crate) fn open_sliced_gradient(&self) -> Result<SlicedGradient> {
        let (_owner, mut state) = (self.enter(), self.state());
        let (home, accumulate) = (state.home(), state.gradient.is_some());
        let store = match state.gradient.take() {
            Some(gradient) => gradient.into_store(self.shape(), home)?,
            None => Store::new(home, Gradients, F32, self.shape())?,
        };
        Ok(SlicedGradient { parameter: self.clone(), store, accumulate, leaving: None })
    }
}

impl State {
    /// Brings the whole gradient of streamed weights to rest beside them.
    pub fn rest_gradient(&mut self, shape: &[usize]) -> Result<()> {
        let (home, is_streamed) = (self.home(), self.is_streamed());
        let is_visiting =
            |gradient: &mut Gradient| is_streamed && !matches!(gradient, Gradient::Rows { .. });
        if let Some(gradient) = self.gradient.take_if(is_visiting) {
            self.gradient = Some(Gradient::Resting(gradient.into_store(shape, home)?));
        }
        Ok(())
    }
}

/// A resting gradient whose every row is opened and closed once.
pub(crate) struct SlicedGradient {
    parameter: Parameter,
    store: Store,
    /// Whether it holds a gradient already, and not unspecified values.
    pub accumulate: bool,
    /// The last slice, which travels while the next is computed, and its first element.
    leaving: Option<(PendingDownload, usize)>,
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
        let departure = PendingDownload::begin(rows, self.store.home())?;
        if !departure.has_left() {
            return departure.arrive(&mut self.store, start);
        }
        let earlier = self.leaving.replace((departure, start));
        earlier.map_or(Ok(()), |(earlier, start)| earlier.arrive(&mut self.store, start))
    }

    pub fn finish(mut self) -> Result<()> {
        self.leaving.map_or(Ok(()), |(last, start)| last.arrive(&mut self.store, start))?;
        self.parameter.state().gradient = Some(Gradient::Resting(self.store));
        Ok(())
    }
}
