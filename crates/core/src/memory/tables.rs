//! Tables of indices that many ops of a pass need, and that are uploaded once.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::array::Array;
use crate::MemoryKind::Activations;
use crate::context::threads::is_forked;
use crate::context::{self, dry_run};
use crate::{Device, Result};

/// Enough for the sequences of an encoder and a decoder. Generation has new tables for each token.
const MOST_TABLES: usize = 8;

struct Table {
    dry_run: u64,
    values: Vec<u32>,
    array: Array,
}

impl Array {
    /// These indices on a device, shared with other ops of the running pass that ask for the same.
    pub fn table(device: Device, values: &[u32]) -> Result<Self> {
        let upload = || Self::from_slice(device, Activations, values);
        // Which of several threads asks first depends on timing, and the memory peak must not.
        let Some(cell) = context::with(|state| state.tables.clone()).filter(|_| !is_forked())
        else {
            return upload();
        };
        let (mut tables, dry_run) =
            (cell.get::<Mutex<VecDeque<Table>>>().lock(), dry_run::number());
        let is_wanted = |own: &Table| {
            own.dry_run == dry_run && own.array.device() == device && own.values == values
        };
        let table = match tables.iter().position(is_wanted).and_then(|at| tables.remove(at)) {
            Some(table) => table,
            None => Table { dry_run, values: values.into(), array: upload()? },
        };
        let array = table.array.clone();
        tables.push_front(table);
        tables.truncate(MOST_TABLES);
        Ok(array)
    }
}
