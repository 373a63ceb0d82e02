//! How every job trains, unless its user says otherwise.

use crate::Module;
use crate::train::{AdamW, Schedule, Task, Trainer};

/// AdamW with decay on matrices, a warm-up over the first tenth, a linear fall, and clipping.
pub(super) fn trainer<'a, M: Module>(
    model: &'a M,
    task: impl Task<M> + 'a,
    learning_rate: f64,
) -> Trainer<'a, M> {
    Trainer::with_task(model, algorithm(learning_rate), task)
        .schedule(Schedule::linear().warm_up_share(0.1))
        .clip_norm(1.0)
}

pub(super) fn algorithm(learning_rate: f64) -> AdamW {
    AdamW::new(learning_rate).weight_decay(0.01).decay_vectors(false)
}

/// Enough epochs to see about 3,000 examples, from 1 to 5.
pub(super) fn epochs(examples: usize) -> usize {
    3_000usize.div_ceil(examples.max(1)).min(5)
}
