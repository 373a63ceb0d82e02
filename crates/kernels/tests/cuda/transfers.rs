//! Copies between the host and a card.

use std::thread;

use tealight_kernels::{Backend, DType, Result};

use crate::emulator::{assert_costs, with_and_without_counters};
use crate::process::alone;
use crate::support::{MIB, get, put, random};

with_and_without_counters!(an_upload_does_not_wait_yet_its_source_may_change);
fn an_upload_does_not_wait_yet_its_source_may_change() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let mut buffer = gpu.allocate(DType::F32, 3)?;

        assert_costs(&[("waits", 0), ("pageable_copies", 0)], || {
            let mut source = [0.0f32];
            for place in 0..3 {
                source[0] += 1.0;
                gpu.upload(source[..].into(), buffer.view_mut().slice(place..place + 1))?;
            }
            Ok(())
        })?;

        assert_eq!(get(&gpu, &buffer)?, [1.0, 2.0, 3.0]);
        Ok(())
    })
}

with_and_without_counters!(a_steady_step_waits_once_and_asks_the_driver_for_nothing);
fn a_steady_step_waits_once_and_asks_the_driver_for_nothing() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let step = |seed| {
            let sent = [1, 0, MIB + 3, 77].map(|len| random(seed, len));
            let buffers =
                sent.iter().map(|values| put(&gpu, values)).collect::<Result<Vec<_>>>()?;
            let mut received = sent.each_ref().map(|values| vec![0.0f32; values.len()]);
            // In reverse, so that a download lands where another view's upload was staged.
            let pairs = buffers.iter().zip(&mut received).rev();
            let mut copies: Vec<_> =
                pairs.map(|(from, to)| (from.view(), to[..].as_mut().into())).collect();
            gpu.download(&mut copies)?;
            assert!(received == sent);
            Ok(())
        };
        step(0)?;

        let bytes = 4 * (MIB + 81);
        let traffic = [("bytes_to_device", bytes), ("bytes_to_host", bytes)];
        assert_costs(&traffic, || step(1))?;
        assert_costs(&[("waits", 1), ("driver_allocations", 0), ("pageable_copies", 0)], || step(2))
    })
}

#[test]
fn a_large_transfer_passes_through_bounded_memory() -> Result<()> {
    let gpu = Backend::cuda(0)?;
    let sent: Vec<u32> = (0..17 * MIB as u32 + 5).collect();
    let mut received = vec![0u32; sent.len()];

    let buffer = put(&gpu, &sent)?;
    gpu.download(&mut [(buffer.view(), received.as_mut_slice().into())])?;

    assert!(received == sent);
    assert!(gpu.workspace_bytes() <= 64 * MIB);
    Ok(())
}

#[test]
fn threads_do_not_see_each_others_transfers() -> Result<()> {
    let gpu = &Backend::cuda(0)?;
    let round_trips = move |thread: u64| {
        for round in 0..50 {
            let sent = random(100 * thread + round, 1000);
            assert_eq!(get(gpu, &put(gpu, &sent)?)?, sent);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || round_trips(thread)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}
