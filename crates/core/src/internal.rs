//! What only tealight's other crates use. Any release may change it.

pub use tealight_kernels::{Collective, Rule, Work};

pub use crate::{
    autograd::{
        mixing::{GroupCheck, Mixing, Total, Tracer, as_batch_field, results_differ},
        pass::{trainer_pass, unrecorded_pass},
        recompute::{Forward, in_groups, observe_block, recompute},
    },
    context::{
        dry_run::{BlockCall, Cost, DryRun, DryRunReport},
        layer_name::{LayerIdentity, new_layer_name},
        observer::{Observation, Observer},
        replica::{PerReplica, Replica},
        scope::Entered,
        span::{OpRecord, Span},
    },
    memory::{Footprint, PoolLimit, RunLimit, obtainable_bytes, take_recent_footprint},
    ops::{CandleCache, CandleCall, Cell, Recurrence, RecurrentOutput, expect_logits},
    parameter::{
        OptimizerClaim, ParameterExt, backward_with_scaler,
        store::{Residence, Tier, set_prefetch_order, spill_folder, spill_room_bytes},
        update::{Measured, ParameterUpdate, commit, measure},
    },
    sync::{
        Bucket, Endpoint, GradientManifest, Pending, ProcessGroup, Reducer, Transport, shard_owners,
    },
};
