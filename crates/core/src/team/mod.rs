//! Several workers that train one model, each on its share of a batch.
//!
//! Workers are threads of one process, each with a [`Replica`] of the model's state, or processes.
//! All make the same collective calls in the same order, whatever has gone wrong for one of them.

mod convoy;
mod crew;
mod exchange;
mod link;
mod replica;
mod shards;
mod threads;

pub use crew::{Crew, Worker};
pub use exchange::{Exchange, Holdings};
pub use link::{Bucket, Link, Pending};
pub use replica::{PerReplica, Replica};
pub use shards::keepers;
