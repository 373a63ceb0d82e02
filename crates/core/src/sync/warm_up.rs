//! NCCL allocates an algorithm's buffers at its first use. Using each one now makes them part of
//! what a plan finds taken.

use std::iter::zip;
use std::sync::Arc;

use tealight_kernels::{Buffer, Collective, CollectiveCall, Communicator};

use super::shards::MOST_BUCKET_ELEMENTS;
use crate::{DType, Device, Result};

/// Only an all-reduce has several algorithms, between which NCCL chooses by size.
const CALLS: [(Collective, usize); 5] = [
    (Collective::AllReduce, 1),
    (Collective::AllReduce, MOST_BUCKET_ELEMENTS / 32),
    (Collective::AllReduce, MOST_BUCKET_ELEMENTS),
    (Collective::Reduce(0), 1),
    (Collective::Broadcast(0), 1),
];

/// A full bucket on each of this process's cards. No budget applies yet, and the values do not matter.
pub(super) struct WarmUp(Vec<Device>, Vec<Buffer>);

impl WarmUp {
    pub fn new(devices: &[Device]) -> Result<Self> {
        let bucket =
            |own: &Device| Ok(own.real_backend()?.allocate(DType::F32, MOST_BUCKET_ELEMENTS)?);
        Ok(Self(devices.into(), devices.iter().map(bucket).collect::<Result<_>>()?))
    }

    /// All processes of the group must call this.
    pub fn run(self, communicators: &[Arc<Communicator>]) -> Result<()> {
        let Self(devices, mut buckets) = self;
        for (collective, len) in CALLS {
            let calls = zip(communicators, &mut buckets)
                .map(|(own, bucket)| own.prepare(bucket.view_mut().slice(0..len)))
                .collect::<tealight_kernels::Result<Vec<_>>>()?;
            CollectiveCall::launch(collective, &Vec::from_iter(&calls))?;
        }
        drop(buckets);
        devices.into_iter().try_for_each(Device::release)
    }
}
