//! How ops have used a parameter, for the planner and for gradient synchronization.

use crate::autograd::tape::next_number;

#[derive(Default)]
pub(crate) struct Usage {
    /// A lower bound on the numbers of the ops that have used the parameter in this pass.
    first_op: Option<u64>,
    /// Whether rows have been looked up by id.
    pub(super) has_lookup: bool,
    /// Whether the weights have been read in any other way.
    pub(super) has_dense_read: bool,
    /// Whether `linear` has read them while they were in their file.
    pub has_linear: bool,
    /// The row that a dry run looks up next.
    next_row: usize,
}

impl Usage {
    pub fn begin_pass(&mut self) {
        self.first_op = None;
    }

    /// Notes that the op about to be recorded may add to the gradient.
    pub fn note_op(&mut self) {
        self.first_op.get_or_insert_with(next_number);
    }

    /// Whether the gradient is complete, when the backward pass is about to run op `next_op`.
    pub fn is_gradient_complete(&self, next_op: u64) -> bool {
        self.first_op.is_none_or(|first| first > next_op)
    }

    /// Replaces `ids` by the table's least recently used rows, so that a dry run has the largest
    /// gradient that any batch of this size can have.
    pub fn make_ids_worst_case(&mut self, ids: &mut [u32], table_rows: usize) {
        for id in ids {
            *id = self.next_row as u32;
            self.next_row = (self.next_row + 1) % table_rows;
        }
    }
}
