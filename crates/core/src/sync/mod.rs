//! Several workers that train one model, each on its share of a batch.
//!
//! Workers are threads of one process, each with a [`Replica`](crate::Replica) of the model's state, or processes.
//! All make the same collective calls in the same order, whatever has gone wrong for one of them.

mod bucket_queue;
mod gradient_sync;
mod process_group;
mod shards;
mod threads;
mod transport;

pub use gradient_sync::{GradientManifest, GradientSync};
pub use process_group::{ProcessGroup, Worker};
pub use shards::shard_owners;
pub use transport::{Bucket, Pending, Transport};
