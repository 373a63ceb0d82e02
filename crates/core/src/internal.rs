//! What only tealight's other crates use. Any release may change it.

pub use tealight_kernels::{Collective, Rule, Work};

pub use crate::autograd::cut::{Boundary, Cut, CutMissed, as_one_step, count_block};
pub use crate::autograd::mixing::{
    GroupCheck, Mixing, Total, Tracer, as_batch_field, results_differ,
};
pub use crate::autograd::pass::{
    noting_step_reads, probing_pass, repeated_pass, trainer_pass, unrecorded_pass,
};
pub use crate::autograd::recompute::{Forward, in_groups, observe_block, recompute};
pub use crate::context::dry_run::{BlockCall, Cost, DryRun, DryRunReport};
pub use crate::context::layer_name::{LayerIdentity, new_layer_name};
pub use crate::context::observer::{Observation, Observer};
pub use crate::context::replica::{PerReplica, Replica};
pub use crate::context::scope::{Entered, expect_pass};
pub use crate::context::span::{OpRecord, Span};
pub use crate::memory::{
    CardBudget, Footprint, PoolLimit, Reservation, RunLimit, diagnostics, obtainable_bytes,
    take_recent_footprint,
};
pub use crate::ops::{
    CandleCache, CandleCall, Cell, Recurrence, RecurrentOutput, adapted_linear, add_linear,
    expect_logits,
};
pub use crate::ops::{ChannelNorm, ConvOperands, RunningStatistics, Statistics};
pub use crate::ops::{Epilogue, LeftOut, SharedPrefixes, cross_entropy_without, project_heads};
pub use crate::parameter::store::{
    FileTensor, Residence, StreamedLayer, Tier, WeightFile, set_prefetch_order, spill_folder,
    spill_room_bytes,
};
pub use crate::parameter::update::{
    AverageUpdate, Changes, CustomUpdate, Measured, ParameterUpdate, PendingAverages, commit,
    measure, swap_averages,
};
pub use crate::parameter::{
    NarrowedWeights, OptimizerClaim, ParameterExt, TrainingLock, backward_with_scaler,
};
pub use crate::parameter::{discard_step, discard_unheld_statistics};
pub use crate::sync::{
    Bucket, Endpoint, GradientManifest, Pending, ProcessGroup, Reducer, Transport, shard_owners,
};
