//! Recordings, and the graphs that they become.

use std::thread;

use tealight_kernels::*;

use crate::emulator::{assert_costs, assert_counters, emulated, with_and_without_counters};
use crate::process::alone;
use crate::support::{assert_says, get, put};

const ADDITIONS: usize = 3;

/// `total += one × one`
fn add(gpu: &Backend, one: &Buffer, total: ViewMut<'_>) -> Result<()> {
    let one = Matrix::new(one.view(), 1, 1);
    gpu.product(Product { accumulate: true, ..Product::new(one, one, total) })
}

fn count_in(gpu: &Backend, one: &Buffer, totals: &mut Buffer, place: usize) -> Result<()> {
    let recording = gpu.record();
    (0..ADDITIONS).try_for_each(|_| add(gpu, one, totals.view_mut().slice(place..place + 1)))?;
    recording.run()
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

        assert_eq!(get(&gpu, &totals)?, [12.0, 3.0]);
        Ok(())
    })
}

with_and_without_counters!(old_graphs_are_forgotten_and_captures_that_do_not_pay_become_rare);
fn old_graphs_are_forgotten_and_captures_that_do_not_pay_become_rare() -> Result<()> {
    alone(&[], || {
        let gpu = Backend::cuda(0)?;
        let (one, mut totals) = (put(&gpu, &[1.0f32])?, put(&gpu, &[0.0f32; 200])?);

        for place in (0..200).chain([0]).flat_map(|place| [place; 2]) {
            count_in(&gpu, &one, &mut totals, place)?;
        }

        assert_counters(&[("graph_launches", 64)]);
        assert_eq!(get(&gpu, &totals)?, [&[12.0][..], &[6.0; 199]].concat());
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
                assert_eq!(worker.join().unwrap()?, [200.0]);
            }
            assert_counters(&[("graph_launches", 2 * 49)]);
            Ok(())
        })
    })
}
