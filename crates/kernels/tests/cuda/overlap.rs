//! Transfers that run beside the kernels.
//!
//! By default the emulator runs a stream as late as it may, so a missing wait gives wrong data.

use std::thread;

use tealight_kernels::{Backend, Buffer, DType, Error, Fill, Matrix, Product, Result, Transfer};

use crate::emulator::{
    assert_costs, assert_counters, emulated, fail_allocation, set_busy, with_and_without_counters,
};
use crate::process::alone;
use crate::support::{MIB, get, put, random};

fn begin_put(gpu: &Backend, values: &[f32]) -> Result<(Transfer, Buffer)> {
    let mut buffer = gpu.allocate(DType::F32, values.len())?;
    Ok((gpu.begin_upload(values.into(), buffer.view_mut())?, buffer))
}

fn finish_get(gpu: &Backend, transfer: Transfer, len: usize) -> Result<Vec<f32>> {
    let mut values = vec![0.0f32; len];
    gpu.finish_download(transfer, values.as_mut_slice().into())?;
    Ok(values)
}

fn fill(gpu: &Backend, buffer: &mut Buffer, value: f32) -> Result<()> {
    gpu.fill(Fill { out: buffer.view_mut(), value })
}

/// Arithmetic, which a fill is not.
fn multiply(gpu: &Backend, buffer: &Buffer) -> Result<()> {
    let (first, mut out) = (Matrix::new(buffer.view(), 1, 1), gpu.allocate(DType::F32, 1)?);
    gpu.product(Product::new(first, first, out.view_mut()))
}

fn round_trip(gpu: &Backend, seed: u64, len: usize) -> Result<()> {
    let sent = random(seed, len);
    let (upload, buffer) = begin_put(gpu, &sent)?;
    gpu.finish_upload(upload)?;
    assert!(finish_get(gpu, gpu.begin_download(buffer.view())?, len)? == sent);
    Ok(())
}

with_and_without_counters!(an_upload_follows_earlier_work_and_the_host_never_waits);
fn an_upload_follows_earlier_work_and_the_host_never_waits() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let mut buffer = gpu.allocate(DType::F32, 3)?;

        assert_costs(&[("waits", 0), ("pageable_copies", 0)], || {
            fill(&gpu, &mut buffer, -1.0)?;
            let mut source = [0.0f32];
            for place in 0..2 {
                source[0] += 1.0;
                let out = buffer.view_mut().slice(place..place + 1);
                gpu.finish_upload(gpu.begin_upload(source[..].into(), out)?)?;
            }
            Ok(())
        })?;

        assert_eq!(get(&gpu, &buffer)?, [1.0, 2.0, -1.0]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn kernels_do_not_wait_for_an_upload_until_it_is_finished() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        let mut other = gpu.allocate(DType::F32, 1)?;
        let (upload, buffer) = begin_put(&gpu, &[1.0])?;

        fill(&gpu, &mut other, 2.0)?;
        assert_eq!(get(&gpu, &other)?, [2.0]);

        // A wait counts only if it covers work that no earlier wait did.
        gpu.finish_upload(upload)?;
        assert_costs(&[("waits", 1)], || gpu.download(&mut []))?;
        assert_eq!(get(&gpu, &buffer)?, [1.0]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_copy_stalls_the_kernels_unless_one_was_queued_before_they_wait_for_it() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        let stalls = |copies: usize| [("stalling_copies", copies), ("stalling_bytes", 8 * copies)];
        let upload = |overlaps: bool| {
            let ((upload, buffer), other) =
                (begin_put(&gpu, &[1.0; 2])?, gpu.allocate(DType::F32, 1)?);
            overlaps.then(|| multiply(&gpu, &other)).transpose()?;
            gpu.finish_upload(upload)?;
            multiply(&gpu, &buffer)
        };

        assert_costs(&stalls(1), || multiply(&gpu, &put(&gpu, &[1.0f32; 2])?))?;
        assert_costs(&stalls(1), || upload(false))?;
        assert_costs(&stalls(0), || upload(true))
    })
}

#[test]
#[ignore = "needs the emulator"]
fn uploads_still_overlap_when_the_host_is_far_ahead_of_the_card() -> Result<()> {
    emulated(&[], || {
        let (gpu, values) = (Backend::cuda(0)?, vec![1.0; 6 * MIB]);
        let other = gpu.allocate(DType::F32, 1)?;
        // The third of these needs more pinned memory than the first two have left.
        let uploads = (0..2).map(|_| begin_put(&gpu, &values)).collect::<Result<Vec<_>>>()?;
        multiply(&gpu, &other)?;
        drop(uploads);

        assert_costs(&[("stalling_copies", 0)], || {
            let _third = begin_put(&gpu, &values)?;
            multiply(&gpu, &other)
        })
    })
}

with_and_without_counters!(a_download_waits_for_earlier_work_and_for_none_that_is_later);
fn a_download_waits_for_earlier_work_and_for_none_that_is_later() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let (mut buffer, mut other) = (put(&gpu, &[0.0f32; 2])?, put(&gpu, &[0.0f32])?);

        assert_costs(&[("waits", 1), ("pageable_copies", 0)], || {
            fill(&gpu, &mut buffer, 1.0)?;
            let download = gpu.begin_download(buffer.view())?;
            fill(&gpu, &mut other, 2.0)?;
            assert_eq!(finish_get(&gpu, download, 2)?, [1.0, 1.0]);
            Ok(())
        })?;

        assert_costs(&[("waits", 1)], || gpu.download(&mut []))
    })
}

with_and_without_counters!(a_steady_step_asks_the_driver_for_nothing);
fn a_steady_step_asks_the_driver_for_nothing() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let step =
            |seed| [MIB + 3, 0, 77].into_iter().try_for_each(|len| round_trip(&gpu, seed, len));
        // How many blocks a step needs at once depends on when its copies run, so make enough.
        round_trip(&gpu, 0, 4 * MIB)?;
        gpu.download(&mut [])?;

        let bytes = 4 * (MIB + 80);
        assert_costs(&[("bytes_to_device", bytes), ("bytes_to_host", bytes)], || step(1))?;
        assert_costs(&[("driver_allocations", 0), ("pageable_copies", 0)], || step(2))
    })
}

#[test]
fn later_work_cannot_overtake_a_dropped_transfer() -> Result<()> {
    let gpu = Backend::cuda(0)?;
    let (upload, mut buffer) = begin_put(&gpu, &[1.0; 2])?;

    drop(upload);
    gpu.fill(Fill { out: buffer.view_mut().slice(0..1), value: 2.0 })?;
    assert_eq!(get(&gpu, &buffer)?, [2.0, 1.0]);

    // The emulator stops the process at a copy from memory that has been freed.
    drop(gpu.begin_download(buffer.view())?);
    drop(buffer);
    gpu.download(&mut [])?;
    round_trip(&gpu, 0, 5)
}

with_and_without_counters!(without_room_transfers_take_the_ordinary_way);
fn without_room_transfers_take_the_ordinary_way() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let large = put(&gpu, &vec![7.0f32; 4 * MIB])?;
        gpu.release()?;
        let held = (0..4).map(|_| gpu.begin_download(large.view())).collect::<Result<Vec<_>>>()?;
        assert_eq!(gpu.workspace_bytes(), 64 * MIB);

        assert_costs(&[("pageable_copies", 0)], || round_trip(&gpu, 0, 1000))?;

        // One block for the ordinary way.
        assert_eq!(gpu.workspace_bytes(), 66 * MIB);
        for download in held {
            assert!(finish_get(&gpu, download, 4 * MIB)?.iter().all(|&value| value == 7.0));
        }
        Ok(())
    })
}

with_and_without_counters!(release_frees_all_but_what_is_in_flight);
fn release_frees_all_but_what_is_in_flight() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let (upload, buffer) = begin_put(&gpu, &vec![3.0; MIB])?;
        gpu.finish_upload(upload)?;
        let download = gpu.begin_download(buffer.view().slice(0..1))?;

        gpu.release()?;
        assert_eq!(gpu.workspace_bytes(), MIB);
        assert_eq!(finish_get(&gpu, download, 1)?, [3.0]);

        drop(buffer);
        gpu.release()?;
        assert_eq!(gpu.workspace_bytes(), 0);
        assert_counters(&[("bytes", 0), ("reserved_bytes", 0)]);
        round_trip(&gpu, 0, 5)
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_failed_allocation_with_transfers_in_flight_leaks_nothing() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        for nth in 1..=3 {
            fail_allocation(nth);

            let step = (0..3).map(|_| begin_put(&gpu, &[1.0])).collect::<Result<Vec<_>>>();

            assert!(matches!(step, Err(Error::OutOfMemory { bytes: 4 })));
            gpu.release()?;
            assert_eq!(gpu.workspace_bytes(), 0);
            assert_counters(&[("bytes", 0)]);
            round_trip(&gpu, nth, 5)?;
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_transfer_may_outlive_its_backend_on_another_thread() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "64,64")], || {
        let in_flight = begin_put(&Backend::cuda(1)?, &[1.0])?;

        thread::spawn(move || drop(in_flight)).join().unwrap();

        assert_counters(&[("contexts", 0)]);
        Ok(())
    })
}

#[test]
fn threads_do_not_see_each_others_transfers() -> Result<()> {
    let gpu = &Backend::cuda(0)?;
    let work =
        move |thread: u64| (0..50).try_for_each(|at| round_trip(gpu, 100 * thread + at, 999));
    thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || work(thread)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn all_but_what_others_hold_is_obtainable() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "64")], || {
        let gpu = Backend::cuda(0)?;
        let _held = put(&gpu, &vec![0.0f32; MIB])?;
        drop(gpu.allocate(DType::F32, MIB)?);

        assert_costs(&[("waits", 0), ("contexts", 0)], || {
            assert_eq!(gpu.obtainable_bytes()?, Some(64 * MIB));
            set_busy(0, 40 * MIB);
            assert_eq!(gpu.obtainable_bytes()?, Some(24 * MIB));
            Ok(())
        })
    })
}
