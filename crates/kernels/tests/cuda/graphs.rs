//! Recordings, and the graphs that they become.

use std::thread;

use tealight_kernels::*;

use crate::emulator::{
    Counters, assert_costs, assert_counters, emulated, with_and_without_counters,
};
use crate::process::{alone, is_alone, output_alone};
use crate::support::{assert_says, get, put};

const ADDITIONS: usize = 4;

/// `total += one × one`
fn add(gpu: &Backend, one: &Buffer, total: ViewMut<'_>) -> Result<()> {
    let one = Matrix::new(one.view(), 1, 1);
    gpu.product(Product { accumulate: true, ..Product::new(one, one, total) })
}

fn count_in(gpu: &Backend, one: &Buffer, totals: &mut Buffer, place: usize) -> Result<()> {
    let recording = gpu.record();
    (0..ADDITIONS).try_for_each(|_| add(gpu, one, totals.view_mut().slice(place..place + 1)))?;
    recording.run(None)
}

fn costs(calls: usize, graphs: usize) -> [(&'static str, usize); 4] {
    [("blas_calls", calls), ("graph_launches", graphs), ("waits", 0), ("allocations", 0)]
}

with_and_without_counters!(the_same_calls_become_one_launch_and_other_addresses_do_not);
fn the_same_calls_become_one_launch_and_other_addresses_do_not() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let (one, mut totals) = (put(&gpu, &[1.0f32])?, put(&gpu, &[0.0f32; 2])?);

        assert_costs(&costs(ADDITIONS, 0), || count_in(&gpu, &one, &mut totals, 0))?;
        assert_costs(&costs(0, 1), || count_in(&gpu, &one, &mut totals, 0))?;
        assert_costs(&costs(ADDITIONS, 0), || count_in(&gpu, &one, &mut totals, 1))?;
        assert_costs(&costs(0, 1), || count_in(&gpu, &one, &mut totals, 0))?;
        gpu.release()?;
        assert_costs(&costs(ADDITIONS, 0), || count_in(&gpu, &one, &mut totals, 0))?;

        assert_eq!(get(&gpu, &totals)?, [16.0, 4.0]);
        Ok(())
    })
}

with_and_without_counters!(a_few_graphs_serve_time_loops_of_any_rows_addresses_and_length);
fn a_few_graphs_serve_time_loops_of_any_rows_addresses_and_length() -> Result<()> {
    const ROWS: usize = 3;
    /// The hidden states of an LSTM of one unit. Its first steps have all rows, and the others one.
    fn states(device: &Backend, fixed: &mut [Buffer; 4], steps: usize) -> Result<Vec<f32>> {
        let [weight, relay, recurrent, table] = fixed;
        let inputs = Vec::from_iter((0..4 * ROWS * steps).map(|at| (at as f32).sin()));
        let (mut gates, mut cell) = (put(device, &inputs)?, put(device, &[0f32; ROWS])?);
        let mut hidden = put(device, &vec![0f32; ROWS * steps])?;
        device.fill(Fill { out: recurrent.view_mut(), value: 0.0 })?;
        let recording = device.record();
        for step in 0..steps {
            let (first, rows) = (step * ROWS, if step < steps / 2 { ROWS } else { 1 });
            let inputs = GateInputs {
                one_hot: None,
                gates: gates.view_mut().slice(4 * first..4 * (first + rows)),
                recurrent: Some(recurrent.view().slice(0..4 * rows)),
                input_bias: weight.view(),
                hidden_bias: weight.view(),
            };
            let (cell, hidden) =
                (cell.view_mut().slice(0..rows), hidden.view_mut().slice(first..first + rows));
            device.lstm_step(LstmStep {
                width: 1,
                inputs,
                previous_cell: None,
                cell,
                hidden,
                relay: Some(relay.view_mut()),
            })?;
            let (left, right) =
                (Matrix::new(relay.view(), ROWS, 1), Matrix::new(weight.view(), 1, 4));
            device.product(Product::new(left, right, recurrent.view_mut()))?;
        }
        recording.run(Some(table.view_mut()))?;
        get(device, &hidden)
    }
    alone(&[], || {
        let devices = [Backend::cuda(0)?, Backend::cpu()];
        let fixed = |device: &Backend| -> Result<_> {
            let [relay, recurrent] = [ROWS, 4 * ROWS].map(|len| device.allocate(DType::F32, len));
            let table = device.allocate(DType::U32, STEP_TABLE_LEN)?;
            Ok([put(device, &[0.5f32, -1.0, 2.0, 0.25])?, relay?, recurrent?, table])
        };
        let (mut on_card, mut on_cpu) = (fixed(&devices[0])?, fixed(&devices[1])?);
        states(&devices[0], &mut on_card, 127)?;

        for (steps, graphs) in [(5, 2), (16, 1), (201, 5), (7, 3)] {
            let expected = states(&devices[1], &mut on_cpu, steps)?;
            assert_costs(
                &[("launches", 0), ("blas_calls", 0), ("graph_launches", graphs)],
                || {
                    let found = states(&devices[0], &mut on_card, steps)?;
                    assert!(
                        found.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-5),
                        "{steps}"
                    );
                    Ok(())
                },
            )?;
        }
        Ok(())
    })
}

with_and_without_counters!(old_graphs_are_forgotten_and_captures_that_do_not_pay_become_rare);
fn old_graphs_are_forgotten_and_captures_that_do_not_pay_become_rare() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let (one, mut totals) = (put(&gpu, &[1.0f32])?, put(&gpu, &[0.0f32; 300])?);

        for place in (0..300).chain([0]).flat_map(|place| [place; 2]) {
            count_in(&gpu, &one, &mut totals, place)?;
        }

        assert_counters(&[("graph_launches", 256)]);
        assert_eq!(get(&gpu, &totals)?, [&[16.0][..], &[8.0; 299]].concat());
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn the_environment_turns_graphs_off() -> Result<()> {
    emulated(&[("TEALIGHT_CUDA_GRAPHS", "0")], || {
        let gpu = Backend::cuda(0)?;
        let (one, mut total) = (put(&gpu, &[1.0f32])?, put(&gpu, &[0.0f32])?);
        assert_costs(&costs(3 * ADDITIONS, 0), || {
            (0..3).try_for_each(|_| count_in(&gpu, &one, &mut total, 0))
        })
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_capture_that_other_code_breaks_is_tried_again() -> Result<()> {
    emulated(&[("CUDA_EMU_BREAK_CAPTURES", "2")], || {
        let gpu = Backend::cuda(0)?;
        let (one, mut total) = (put(&gpu, &[1.0f32])?, put(&gpu, &[0.0f32])?);
        assert_costs(&costs(3 * ADDITIONS, 2), || {
            (0..5).try_for_each(|_| count_in(&gpu, &one, &mut total, 0))
        })?;
        assert_eq!(get(&gpu, &total)?, [5.0 * ADDITIONS as f32]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn captures_that_keep_failing_end_with_one_warning() -> Result<()> {
    if !is_alone() {
        Counters::now();
        let output = output_alone(&[("CUDA_EMU_BREAK_CAPTURES", "4")]);
        assert_eq!(output.matches("goes on without CUDA graphs").count(), 1, "{output}");
        return Ok(());
    }
    let gpu = Backend::cuda(0)?;
    let (one, mut total) = (put(&gpu, &[1.0f32])?, put(&gpu, &[0.0f32])?);
    assert_costs(&costs(9 * ADDITIONS, 0), || {
        (0..9).try_for_each(|_| count_in(&gpu, &one, &mut total, 0))
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_graph_takes_no_memory_for_its_products() -> Result<()> {
    emulated(&[], || {
        let gpu = Backend::cuda(0)?;
        let (one, mut total) = (put(&gpu, &[1.0f32])?, put(&gpu, &[0.0f32])?);
        assert_costs(&[("bytes", 0), ("graph_launches", 2)], || {
            (0..3).try_for_each(|_| count_in(&gpu, &one, &mut total, 0))
        })
    })
}

#[test]
fn no_graph_uses_a_workspace_that_was_replaced() -> Result<()> {
    let gpu = Backend::cuda(0)?;
    let (one, mut total) = (put(&gpu, &[1.0f32])?, put(&gpu, &[0.0f32])?);
    for bytes in [1 << 20, 1 << 16, 0] {
        gpu.set_blas_workspace(bytes)?;
        // The emulator stops the process at a product whose workspace has been freed.
        (0..3).try_for_each(|_| count_in(&gpu, &one, &mut total, 0))?;
    }
    assert_eq!(get(&gpu, &total)?, [9.0 * ADDITIONS as f32]);
    Ok(())
}

#[test]
fn a_recording_refuses_other_work_and_runs_nothing_if_dropped() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let (one, mut total) = (put(&gpu, &[1.0f32])?, put(&gpu, &[0.0f32])?);

        let recording = gpu.record();
        add(&gpu, &one, total.view_mut())?;
        assert_says(gpu.fill(Fill { out: total.view_mut(), value: 5.0 }), &["recording"]);
        assert_says(get(&gpu, &total), &["recording"]);
        drop(recording);

        assert_eq!(get(&gpu, &total)?, [0.0]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn threads_record_side_by_side_on_one_card_and_on_two() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "64,64")], || {
        let cards = [Backend::cuda(0)?, Backend::cuda(1)?];
        let count = |gpu: &Backend| {
            let (one, mut total) = (put(gpu, &[1.0f32])?, put(gpu, &[0.0f32])?);
            for _ in 0..50 {
                count_in(gpu, &one, &mut total, 0)?;
                add(gpu, &one, total.view_mut())?;
            }
            get(gpu, &total)
        };
        thread::scope(|scope| {
            for worker in [0, 0, 1].map(|card| &cards[card]).map(|gpu| scope.spawn(|| count(gpu))) {
                assert_eq!(worker.join().unwrap()?, [250.0]);
            }
            assert_counters(&[("graph_launches", 2 * 49)]);
            Ok(())
        })
    })
}
