//! Moving gradients and weights between the workers that train one model.
//!
//! Workers are threads of one process, each with a [`Replica`](crate::Replica) of the model's state, or processes.
//! All make the same collective calls in the same order, even after one of them has failed.

mod bucket_queue;
mod process_group;
mod reducer;
mod shards;
mod threads;
mod transport;
mod warm_up;

pub use process_group::{Endpoint, ProcessGroup};
pub use reducer::{GradientManifest, Reducer};
pub use shards::shard_owners;
pub use transport::{Bucket, Pending, Transport};
