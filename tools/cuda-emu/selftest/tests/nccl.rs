//! Collectives between threads and between processes.

use std::{array, env, ffi::c_void, ptr, sync::Barrier, thread, time::Duration};

use candle_core::cuda::cudarc::{
    driver::{CudaSlice, CudaStream, DevicePtr},
    nccl::{self, Comm, ReduceOp, sys::ncclUniqueId},
};
use cuda_emu_selftest::*;

#[test]
fn cards_reduce_from_one_thread_or_several() {
    let ones = |comm: &Comm| comm.stream().clone_htod(&[1.0 + comm.rank() as f32; 5]).unwrap();
    let comms = Comm::from_devices(vec![new_stream(0), new_stream(1)]).unwrap();
    let mut parts: Vec<_> = comms.iter().map(ones).collect();
    nccl::group_start().unwrap();
    for (comm, part) in comms.iter().zip(&mut parts) {
        comm.all_reduce_in_place(part, &ReduceOp::Sum).unwrap();
        comm.all_reduce_in_place(part, &ReduceOp::Sum).unwrap();
    }
    nccl::group_end().unwrap();
    assert_eq!(comms[1].stream().clone_dtoh(&parts[1]).unwrap(), [6.0; 5]);

    let id = nccl::Id::new().unwrap();
    thread::scope(|scope| {
        for rank in 0..2 {
            scope.spawn(move || {
                let comm = Comm::from_rank(new_stream(rank), rank, 2, id).unwrap();
                let mut all = comm.stream().alloc_zeros::<f32>(10).unwrap();
                comm.all_gather(&ones(&comm), &mut all).unwrap();
                assert_eq!(comm.stream().clone_dtoh(&all).unwrap(), [[1.0; 5], [2.0; 5]].concat());
            });
        }
    });
}

/// A communicator of two ranks, from the library loaded at run time.
struct Pair(*mut c_void);

impl Pair {
    fn join(id: ncclUniqueId, rank: i32) -> Self {
        let init: extern "C" fn(&mut *mut c_void, i32, ncclUniqueId, i32) -> i32 =
            symbol("libnccl.so.2", "ncclCommInitRank");
        let mut comm = ptr::null_mut();
        assert_eq!(init(&mut comm, 2, id, rank), 0);
        Self(comm)
    }

    fn sum(&self, x: &CudaSlice<f32>, stream: &CudaStream) {
        let reduce: extern "C" fn(u64, u64, usize, i32, i32, *mut c_void, *mut c_void) -> i32 =
            symbol("libnccl.so.2", "ncclAllReduce");
        let address = x.device_ptr(stream).0;
        assert_eq!(reduce(address, address, x.len(), 7, 0, self.0, stream.cu_stream().cast()), 0);
    }
}

fn new_id() -> ncclUniqueId {
    nccl::result::get_uniqueid().unwrap()
}

#[test]
fn a_process_outlives_its_partner() {
    let stream = new_stream(0);
    let x = stream.clone_htod(&[1f32; 5]).unwrap();
    if let Ok(text) = env::var("UNIQUE_ID") {
        let bytes: Vec<_> = serde_json::from_str(&text).unwrap();
        Pair::join(ncclUniqueId { internal: array::from_fn(|i| bytes[i]) }, 1).sum(&x, &stream);
        return assert_eq!(stream.clone_dtoh(&x).unwrap(), [2.0; 5]);
    }
    let id = new_id();
    let mut partner = this_test(&[("UNIQUE_ID", &format!("{:?}", id.internal))]).spawn().unwrap();
    let pair = Pair::join(id, 0);
    (0..3).for_each(|_| pair.sum(&x, &stream));
    assert!(partner.wait().unwrap().success());
    let done = stream.record_event(None).unwrap();
    assert!((0..5).all(|_| !done.is_complete()));
    symbol::<extern "C" fn(*mut c_void) -> i32>("libnccl.so.2", "ncclCommAbort")(pair.0);
    stream.synchronize().unwrap();
}

#[test]
fn calls_keep_their_order_across_streams_and_need_no_host() {
    let (id, first_is_done) = (new_id(), &Barrier::new(2));
    thread::scope(|scope| {
        for rank in 0..2 {
            scope.spawn(move || {
                let streams = [(); 3].map(|()| new_stream(rank as usize));
                let parts = streams.each_ref().map(|stream| stream.clone_htod(&[1f32; 5]).unwrap());
                let pair = Pair::join(id, rank);
                thread::sleep(Duration::from_millis(50 * (1 - rank as u64)));
                parts.iter().for_each(|x| pair.sum(x, x.stream()));
                let check = || {
                    parts
                        .iter()
                        .rev()
                        .for_each(|x| assert_eq!(x.stream().clone_dtoh(x).unwrap(), [2.0; 5]))
                };
                if rank == 0 {
                    check();
                }
                first_is_done.wait();
                check();
            });
        }
    });
}

#[test]
fn joining_waits_for_every_rank() {
    if env::var("CUDA_EMU_NCCL_TIMEOUT").is_ok() {
        let _stream = new_stream(0);
        Pair::join(new_id(), 0);
        return;
    }
    let output = this_test(&[("CUDA_EMU_NCCL_TIMEOUT", "0")]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("rank 1 never came"), "{output:?}");
}
