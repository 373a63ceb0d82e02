//! Taking a card's memory, running out of it, and giving it back.

use tealight_kernels::{Backend, DType, Error, Fill, Result, cards};

use crate::emulator::{
    assert_costs, assert_counters, emulated, fail_allocation, set_busy, with_and_without_counters,
};
use crate::process::alone;
use crate::support::{MIB, get, put};

fn hold_and_drop(gpu: &Backend, bytes: usize) -> Result<()> {
    drop(gpu.allocate(DType::F32, bytes / 4)?);
    gpu.download(&mut [])
}

#[test]
fn running_out_is_an_error_and_work_goes_on() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let kept = put(&gpu, &[1.0f32, 2.0])?;
        let whole_card = cards()?[0].total_bytes;

        for (len, request) in [(whole_card / 4, whole_card), (usize::MAX / 2, usize::MAX)] {
            let error = gpu.allocate(DType::F32, len).unwrap_err();
            assert!(matches!(error, Error::OutOfMemory { bytes } if bytes == request), "{error}");
        }

        assert_eq!(get(&gpu, &kept)?, [1.0, 2.0]);
        assert_eq!(get(&gpu, &put(&gpu, &[3.0f32])?)?, [3.0]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_failure_at_any_allocation_leaks_nothing_and_leaves_no_trace() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        let step = || {
            let buffers = [put(&gpu, &[1.0f32])?, put(&gpu, &[2.0f32])?, put(&gpu, &[3.0f32])?];
            buffers.iter().map(|buffer| get(&gpu, buffer)).collect::<Result<Vec<_>>>()
        };
        for nth in 1..=3 {
            fail_allocation(nth);

            assert!(matches!(step(), Err(Error::OutOfMemory { bytes: 4 })));
            assert_counters(&[("bytes", 0)]);
            assert_eq!(step()?, [[1.0], [2.0], [3.0]]);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn memory_that_others_give_back_can_be_taken() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "64")], || {
        let gpu = Backend::cuda(0)?;

        set_busy(0, 60 * MIB);
        assert!(matches!(hold_and_drop(&gpu, 8 * MIB), Err(Error::OutOfMemory { .. })));

        set_busy(0, 0);
        hold_and_drop(&gpu, 8 * MIB)
    })
}

#[test]
#[ignore = "needs the emulator"]
fn small_blocks_that_were_just_freed_make_room_for_a_large_one() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "8")], || {
        let gpu = Backend::cuda(0)?;
        drop((0..6).map(|_| gpu.allocate(DType::F32, MIB / 4)).collect::<Result<Vec<_>>>()?);

        hold_and_drop(&gpu, 6 * MIB)
    })
}

#[test]
#[ignore = "needs the emulator"]
fn freed_memory_is_reused_across_waits() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        hold_and_drop(&gpu, 8 * MIB)?;

        assert_costs(&[("driver_allocations", 0)], || hold_and_drop(&gpu, 8 * MIB))
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_limit_bounds_idle_memory_until_it_is_lifted() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;

        gpu.limit_cache(Some(40 * MIB))?;
        hold_and_drop(&gpu, 40 * MIB)?;
        assert_counters(&[("reserved_bytes", 32 * MIB)]);

        gpu.limit_cache(None)?;
        hold_and_drop(&gpu, 40 * MIB)?;
        assert_counters(&[("reserved_bytes", 64 * MIB)]);
        Ok(())
    })
}

with_and_without_counters!(release_gives_everything_back_and_work_goes_on);
fn release_gives_everything_back_and_work_goes_on() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        drop(put(&gpu, &vec![1.0f32; MIB])?);
        assert!(gpu.workspace_bytes() >= 4 * MIB);

        gpu.release()?;

        assert_eq!(gpu.workspace_bytes(), 0);
        assert_counters(&[("bytes", 0), ("reserved_bytes", 0)]);
        assert_eq!(get(&gpu, &put(&gpu, &[3.0f32])?)?, [3.0]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn dropping_the_backend_gives_everything_back() -> Result<()> {
    emulated(&[], || {
        hold_and_drop(&Backend::cuda(0)?, 8 * MIB)?;

        assert_counters(&[("bytes", 0), ("reserved_bytes", 0)]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn the_context_is_not_charged_for_buffers() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        let _held = gpu.allocate(DType::F32, MIB)?;

        // An emulated context costs nothing.
        assert_eq!(gpu.context_bytes(), Some(0));
        Ok(())
    })
}

#[test]
fn an_empty_buffer_works_like_any_other() -> Result<()> {
    let gpu = Backend::cuda(0)?;
    let mut empty = put::<f32>(&gpu, &[])?;

    gpu.fill(Fill { out: empty.view_mut(), value: 1.0 })?;

    assert!(get(&gpu, &empty)?.is_empty());
    assert_eq!(gpu.copy_to_candle(empty.view())?.dims(), [0]);
    Ok(())
}

with_and_without_counters!(candle_works_in_the_same_queue_without_a_wait);
fn candle_works_in_the_same_queue_without_a_wait() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        assert_costs(&[("waits", 1)], || {
            let doubled = (gpu.copy_to_candle(put(&gpu, &[1.0f32, 2.0, 3.0])?.view())? * 2.0)?;
            let mut tail = gpu.allocate(DType::F32, 2)?;
            gpu.copy_from_candle(&doubled.narrow(0, 1, 2)?, tail.view_mut())?;

            assert!(doubled.device().same_device(&gpu.candle_device()));
            assert_eq!(get(&gpu, &tail)?, [4.0, 6.0]);
            Ok(())
        })
    })
}
