//! Summing the rows that share an id, which is the gradient of a lookup.

use tealight_kernels::SumRows;

use crate::DType::F32;
use crate::memory::array::Array;
use crate::{MemoryKind, Result};

/// Rows grouped by their id. Sorting on the host fixes the order of the sums on every device.
pub(crate) struct RowGroups {
    /// Each group's id, in increasing order.
    pub(super) ids: Vec<u32>,
    /// The rows, group after group.
    members: Vec<u32>,
    /// Where each group starts in `members`, and where the last one ends.
    starts: Vec<u32>,
}

impl RowGroups {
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
        self.sum_into(source, &self.ids, table, true)
    }

    /// The sum of each group's rows, in a new array whose `shape` has one row for each group.
    pub(super) fn sums(&self, source: &Array, kind: MemoryKind, shape: &[usize]) -> Result<Array> {
        let (mut sums, targets) = (source.new_empty(kind, F32, shape)?, 0..self.ids.len() as u32);
        self.sum_into(source, &Vec::from_iter(targets), &mut sums, false).map(|()| sums)
    }

    /// Writes or adds the sum of each group to the row of `out` that `targets` gives for it.
    pub(super) fn sum_into(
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
