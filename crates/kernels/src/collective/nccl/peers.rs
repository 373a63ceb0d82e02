//! Lets the cards of one process reach each other's buffers.
//!
//! Within a process NCCL may read and write a peer's buffer directly. The peer access that NCCL
//! enables does not cover the driver's memory pools, from which all of tealight's buffers come.

use std::ffi::c_int;
use std::mem;

use cudarc::driver::result::device;
use cudarc::driver::sys;

use crate::cuda::status::Status;
use crate::{Backend, Result};

/// `CU_MEM_LOCATION_TYPE_DEVICE`
const ON_CARD: c_int = 1;
/// `CU_MEM_ACCESS_FLAGS_PROT_READWRITE`
const READ_AND_WRITE: c_int = 3;

/// Gives each card access to the pools of the cards that it can reach directly.
pub(super) fn open_pools(backends: &[&Backend]) -> Result<()> {
    let context = |backend: &&Backend| {
        Ok(backend.candle_device().as_cuda_device()?.cuda_stream().context().clone())
    };
    let contexts = backends.iter().map(context).collect::<Result<Vec<_>>>()?;
    for owner in contexts.iter().filter(|context| context.has_async_alloc()) {
        let (owner, cards) =
            (owner.cu_device(), contexts.iter().map(|context| context.cu_device()));
        for peer in cards.filter(|&peer| peer != owner) {
            open_pool(owner, peer)?;
        }
    }
    Ok(())
}

fn open_pool(owner: sys::CUdevice, peer: sys::CUdevice) -> Result<()> {
    let mut can_reach = 0;
    // SAFETY: the pointer is to a local, and the handles came from the driver.
    unsafe { sys::cuDeviceCanAccessPeer(&raw mut can_reach, peer, owner) }
        .result()
        .named("cuDeviceCanAccessPeer")?;
    if can_reach == 0 {
        return Ok(());
    }
    // SAFETY: the descriptor is these three integers in every toolkit, though cudarc's names for
    // them vary. The driver reads it during the call.
    unsafe {
        let access =
            mem::transmute::<[c_int; 3], sys::CUmemAccessDesc>([ON_CARD, peer, READ_AND_WRITE]);
        let pool = device::get_mem_pool(owner).named("cuDeviceGetMemPool")?;
        sys::cuMemPoolSetAccess(pool, &raw const access, 1).result().named("cuMemPoolSetAccess")
    }
}
