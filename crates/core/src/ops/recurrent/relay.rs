//! What lets a few CUDA graphs serve the time loops of all batches.
//!
//! A graph holds its products' addresses and sizes. So each step's kernel also writes its result to
//! one small array, which every product reads, with its rows rounded up. The kernels find their own
//! rows and addresses in a table on the card.

use tealight_kernels::{Recording, STEP_TABLE_LEN};

use super::schedule::Schedule;
use crate::MemoryKind::Scratch;
use crate::context::scope::Scope;
use crate::memory::array::Array;
use crate::{DType, Entered, Result};

pub(super) struct Relay {
    /// The left operand of every product.
    pub operand: Array,
    table: Array,
}

impl Schedule {
    /// Until the result is dropped, new arrays have the same addresses in every batch, if graphs
    /// need that. Their sizes must not depend on the sequences' lengths.
    pub fn keeping_addresses(&self) -> Entered {
        Scope::change(|scope| scope.keeps_addresses = self.is_recorded)
    }
}

impl Relay {
    /// `None` unless the loop is recorded. The operand has the type and the width of `rows`.
    pub fn new(schedule: &Schedule, rows: &Array) -> Result<Option<Self>> {
        if !schedule.is_recorded {
            return Ok(None);
        }
        let shape = [schedule.product_rows(schedule.examples()), rows.row_len()];
        let operand = rows.new_empty(Scratch, rows.dtype(), &shape)?;
        let table = rows.new_empty(Scratch, DType::U32, &[STEP_TABLE_LEN])?;
        Ok(Some(Self { operand, table }))
    }

    pub fn record(&self) -> Recording<'static> {
        self.table.backend().record()
    }

    pub fn run(mut self, recording: Recording<'_>) -> Result<()> {
        Ok(recording.run(Some(self.table.view_mut()))?)
    }
}
