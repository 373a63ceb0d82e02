//! A parameter's gradient, which for an embedding is only the rows that a batch touched.

use tealight_kernels::{NONE, SumRows};

use crate::{
    DType::F32,
    MemoryKind::{Gradients, Scratch},
    Parameter, Result,
    array::Array,
};

pub(crate) enum Gradient {
    Dense(Array),
    Rows {
        /// Strictly rising.
        ids: Vec<u32>,
        values: Array,
    },
}

impl Gradient {
    pub fn values(&self) -> &Array {
        match self {
            Self::Dense(values) | Self::Rows { values, .. } => values,
        }
    }

    pub fn to_dense(&self, shape: &[usize]) -> Result<Array> {
        match self {
            Self::Dense(values) => Ok(values.clone()),
            Self::Rows { ids, values } => {
                values.gather(Gradients, F32, &places_in(ids, 0..shape[0] as u32))
            }
        }
    }
}

/// Where each of `wanted` stands in the sorted `ids`.
fn places_in(ids: &[u32], wanted: impl IntoIterator<Item = u32>) -> Vec<u32> {
    wanted.into_iter().map(|id| ids.binary_search(&id).map_or(NONE, |place| place as u32)).collect()
}

/// Rows grouped by their id. Sorting on the host fixes the order of the sums on every device.
pub(crate) struct Groups {
    ids: Vec<u32>,
    members: Vec<u32>,
    starts: Vec<u32>,
}

impl Groups {
    pub fn new(row_ids: &[u32]) -> Self {
        let id_of = |row: &u32| row_ids[*row as usize];
        let mut members: Vec<u32> = (0..row_ids.len() as u32).collect();
        members.sort_by_key(id_of);
        let (mut ids, mut starts) = (Vec::new(), vec![0]);
        for group in members.chunk_by(|a, b| id_of(a) == id_of(b)) {
            ids.push(id_of(&group[0]));
            starts.push(starts[starts.len() - 1] + group.len() as u32);
        }
        Self { ids, members, starts }
    }

    /// Adds each row of `source` to the row of `table` that its id names.
    pub fn add_to(&self, source: &Array, table: &mut Array) -> Result<()> {
        self.sum(source, &self.ids, table, true)
    }

    fn sum(
        &self,
        source: &Array,
        targets: &[u32],
        out: &mut Array,
        accumulate: bool,
    ) -> Result<()> {
        if source.len() == 0 {
            return Ok(());
        }
        let indices =
            Array::indices(source.device(), &[&self.members, &self.starts, targets].concat())?;
        let (starts, targets) = (self.members.len(), self.members.len() + self.starts.len());
        Ok(source.backend().sum_rows(SumRows {
            width: out.row_len(),
            source: source.view(),
            members: indices.rows(0..starts),
            starts: indices.rows(starts..targets),
            targets: indices.rows(targets..indices.len()),
            out: out.view_mut(),
            accumulate,
        })?)
    }
}

impl Parameter {
    /// Takes out the whole gradient to be added to, or a new array, and says which.
    pub(crate) fn open_gradient(&self) -> Result<(Array, bool)> {
        let _owner = self.enter();
        let gradient = self.state().gradient.take();
        Ok(match gradient {
            None => (Array::new(self.device(), Gradients, F32, self.shape())?, false),
            Some(Gradient::Dense(values)) => (values.writable(Gradients)?, true),
            Some(rows) => (rows.to_dense(self.shape())?, true),
        })
    }

    pub(crate) fn add_gradient(&self, gradient: Array) -> Result<()> {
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
            None => {
                let ids = groups.ids.clone();
                let shape = [&[ids.len()], &self.shape()[1..]].concat();
                let mut values = source.sibling(Gradients, F32, &shape)?;
                groups.sum(source, &Vec::from_iter(0..ids.len() as u32), &mut values, false)?;
                Gradient::Rows { ids, values }
            }
        };
        self.state().gradient = Some(gradient);
        Ok(())
    }
}
