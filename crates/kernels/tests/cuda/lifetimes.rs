//! Buffers that are dropped while a transfer, a recording or a collective still points into them.
//!
//! The emulator stops the process at any use of memory that has been freed.

use std::sync::Arc;

use tealight_kernels::*;

use crate::emulator::{assert_counters, emulated, with_and_without_counters};
use crate::process::alone;
use crate::support::{MIB, get, put};

with_and_without_counters!(a_download_keeps_its_source_with_and_without_pinned_memory);
fn a_download_keeps_its_source_with_and_without_pinned_memory() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        // The second is larger than all the pinned memory that transfers share.
        for len in [3, 16 * MIB + 1] {
            let source = put(&gpu, &vec![7.0f32; len])?;
            let download = gpu.begin_download(source.view())?;
            assert!(source.is_busy());
            drop(source);
            let _next = put(&gpu, &[0.0f32; 3])?;

            let mut values = vec![0.0f32; len];
            gpu.finish_download(download, values.as_mut_slice().into())?;
            assert!(values.iter().all(|&value| value == 7.0));
        }
        gpu.release()?;
        assert_counters(&[("bytes", 0)]);
        Ok(())
    })
}

with_and_without_counters!(an_upload_never_writes_into_the_next_buffer);
fn an_upload_never_writes_into_the_next_buffer() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        for ends_in_a_recording in [false, true] {
            let mut target = gpu.allocate(DType::F32, 3)?;
            let upload = gpu.begin_upload([7.0f32; 3][..].into(), target.view_mut())?;
            drop(target);
            let next = put(&gpu, &[1.0f32; 3])?;

            let recording = ends_in_a_recording.then(|| gpu.record());
            drop(upload);
            drop(recording);

            assert_eq!(get(&gpu, &next)?, [1.0; 3]);
            gpu.release()?;
        }
        gpu.release()?;
        assert_counters(&[("bytes", 0)]);
        Ok(())
    })
}

with_and_without_counters!(a_recording_keeps_the_buffers_of_its_calls_until_they_are_queued);
fn a_recording_keeps_the_buffers_of_its_calls_until_they_are_queued() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let (three, mut square) = (put(&gpu, &[3.0f32])?, put(&gpu, &[0.0f32])?);
        let (mut gates, bias) = (put(&gpu, &[0.0f32; 4])?, put(&gpu, &[0.0f32; 4])?);
        let (mut cell, mut hidden) = (put(&gpu, &[0.0f32])?, put(&gpu, &[0.0f32])?);

        let recording = gpu.record();
        let matrix = Matrix::new(three.view(), 1, 1);
        gpu.product(Product::new(matrix, matrix, square.view_mut()))?;
        let (input_bias, hidden_bias) = (bias.view(), bias.view());
        gpu.lstm_step(LstmStep {
            width: 1,
            inputs: GateInputs {
                one_hot: None,
                gates: gates.view_mut(),
                recurrent: None,
                input_bias,
                hidden_bias,
            },
            previous_cell: Some(square.view()),
            cell: cell.view_mut(),
            hidden: hidden.view_mut(),
            relay: None,
        })?;
        drop((three, square, gates, bias, hidden));
        assert!(cell.is_busy());
        recording.run(None)?;

        // The forget gate is at a half, and the input adds nothing.
        assert_eq!(get(&gpu, &cell)?, [4.5]);
        assert!(!cell.is_busy());
        drop(cell);
        gpu.release()?;
        assert_counters(&[("bytes", 0)]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_collective_keeps_its_buffer() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "64,64")], || {
        let cards = [Backend::cuda(0)?, Backend::cuda(1)?];
        let ends =
            Vec::from_iter(Communicator::among(&cards.each_ref())?.into_iter().map(Arc::new));
        let (mut dropped, mut kept) = (put(&cards[0], &[1.0f32])?, put(&cards[1], &[2.0f32])?);
        let calls = [ends[0].prepare(dropped.view_mut())?, ends[1].prepare(kept.view_mut())?];
        drop(dropped);

        CollectiveCall::launch(Collective::AllReduce, &calls.each_ref())?;
        drop(calls);

        assert_eq!(get(&cards[1], &kept)?, [3.0]);
        cards[0].release()?;
        assert_counters(&[("bytes", 0)]);
        Ok(())
    })
}
