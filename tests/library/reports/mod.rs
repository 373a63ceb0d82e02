//! The page of `Trainer::html_report`.

mod browser;

use std::cell::Cell;
use std::fs;
use std::path::Path;

use tealight::prelude::*;
use tealight::{MemoryKind, Phase, Profiler};

use crate::process::alone;
use crate::support::{assert_refused, devices, language_model, lines, weights};

fn watched<'a, M: Model>(model: &'a M, folder: &Path) -> Trainer<'a, M> {
    let trainer = Trainer::new(model, Adam::new(0.01)).batch_size(2).progress(false);
    trainer.tensorboard(folder).html_report(folder.join("report.html"))
}

fn page(folder: &Path) -> String {
    fs::read_to_string(folder.join("report.html")).unwrap()
}

#[track_caller]
fn assert_shows(folder: &Path, parts: &[&str]) {
    let page = page(folder);
    assert!(parts.iter().all(|part| page.contains(part)), "{parts:?} not in: {page}");
    for shape in page.split(" d=\"M").skip(1) {
        let numbers = shape.split_once('h').unwrap().0.split_whitespace();
        assert!(numbers.map(str::parse::<u16>).all(|at| at.is_ok_and(|at| at <= 1000)), "{shape}");
    }
}

#[test]
fn a_report_changes_no_result_and_takes_nothing_from_a_users_profiler() -> Result<()> {
    alone(&[], || {
        for device in devices() {
            let ([plain, reported], data) =
                ([(); 2].map(|()| language_model(0.2)), lines(&[3; 20]));
            let trainer = Trainer::new(&plain, Adam::new(0.01)).batch_size(2).progress(false);
            trainer.device(device).fit_steps(&data, 12)?;
            let (folder, profiler) = (tempfile::tempdir()?, Profiler::start()?);
            watched(&reported, folder.path()).device(device).fit_steps(&data, 12)?;
            let profile = profiler.finish();

            assert_eq!(weights(&reported), weights(&plain));
            let is_lstm = |op, phase| (op, phase) == ("recurrence", Phase::Backward);
            let lstm = profile.ops().iter().find(|cost| is_lstm(cost.op, cost.phase)).unwrap();
            assert_eq!((profile.steps(), lstm.calls), (11, 11));
            let title = format!("{device}, within one step");
            assert_shows(folder.path(), &["3 profiled steps", "1 (Lstm)", "recurrence", &title]);
        }
        Ok(())
    })
}

#[test]
fn of_several_workers_the_first_ones_ops_are_shown() -> Result<()> {
    let (model, folder) = (language_model(0.0), tempfile::tempdir()?);
    watched(&model, folder.path()).devices([Device::cpu(); 2]).fit_steps(&lines(&[3; 8]), 4)?;
    assert_shows(folder.path(), &["workers</th><td>2<", "1 (Lstm)", "forward"]);
    Ok(())
}

#[test]
fn the_peak_is_the_ledgers_although_it_passes_within_a_step() -> Result<()> {
    alone(&[], || {
        let (model, folder) = (language_model(0.0), tempfile::tempdir()?);
        watched(&model, folder.path()).fit_steps(&lines(&[300; 4]), 6)?;
        let memory = Device::cpu().memory();

        assert_eq!(memory.bytes_of(MemoryKind::Activations), 0);
        let peak = format!("on cpu</dt><dd>{}</dd>", tealight::Bytes(memory.peak_bytes));
        assert_shows(folder.path(), &[&peak, "activations, up to"]);
        Ok(())
    })
}

#[test]
fn a_run_without_steps_and_one_that_fails_have_a_page() -> Result<()> {
    let (model, data, folder) = (language_model(0.0), lines(&[3; 4]), tempfile::tempdir()?);
    watched(&model, folder.path()).validation(&data).fit_steps(&data, 0)?;
    assert_shows(folder.path(), &["Finished after 0 steps", "validation accuracy", "Lstm"]);

    let mut trainer = watched(&model, folder.path()).validator(|_, _| Err(Error::other("no luck")));
    assert_refused(trainer.fit(&data, 1), &["no luck"]);
    assert_shows(folder.path(), &["Failed after 2 steps", "no luck", "recurrence"]);
    Ok(())
}

#[test]
fn values_that_are_not_finite_are_counted_and_not_drawn() -> Result<()> {
    let (model, folder) = (language_model(0.0), tempfile::tempdir()?);
    let (values, epoch) = ([1.0, f64::NAN, -3e140, f64::INFINITY, 0.0], Cell::new(0));
    let mut trainer = watched(&model, folder.path()).validator(move |_, _| {
        let loss = values[epoch.replace(epoch.get() + 1)];
        Ok(Metrics::from_means(1, [("loss", loss), ("never", f64::NAN)]))
    });
    trainer.fit(&lines(&[3]), values.len())?;
    assert_shows(folder.path(), &["(2 not finite)", "(5 not finite)", ">NaN<", ">inf<"]);
    Ok(())
}

#[test]
fn a_resumed_run_has_whole_curves_and_a_finished_one_keeps_its_page() -> Result<()> {
    let (data, folder) = (lines(&[3; 8]), tempfile::tempdir()?);
    let run = |steps| {
        let (model, checkpoints) =
            (language_model(0.0), Checkpoints::new(folder.path()).resume(true));
        watched(&model, folder.path()).checkpoints(checkpoints).fit_steps(&data, steps)
    };
    run(6)?;
    let losses = run(15)?.losses().to_vec();
    let curve = format!("training goes from {:.3} to {:.3}", losses[0], losses[14]);
    assert_shows(folder.path(), &[&curve, "resumed at step 6", "Slowest ops"]);

    let before = page(folder.path());
    run(15)?;
    assert!(page(folder.path()) == before);
    Ok(())
}

#[test]
fn the_page_does_not_grow_with_the_run() -> Result<()> {
    let (model, folder) = (SoftmaxHead::new(1, 2), tempfile::tempdir()?);
    let inputs = Field::float_rows([0., 1., 2., 3., 4.], &[1])?;
    let data = Dataset::from_arrays([inputs], [Field::id_rows([0, 1, 0, 1, 1])])?;
    let mut trainer = watched(&model, folder.path()).validation(&data).schedule(Schedule::linear());
    trainer.fit(&data, 1500)?;
    assert_shows(folder.path(), &["4,500 steps", "mean and range of 19", "one in 8 epochs"]);
    assert!(page(folder.path()).len() < 120_000);
    Ok(())
}

#[test]
fn a_report_that_cannot_be_written_does_not_stop_the_run() -> Result<()> {
    let (model, file) = (language_model(0.0), tempfile::NamedTempFile::new()?);
    assert_eq!(watched(&model, file.path()).fit(&lines(&[3; 8]), 2)?.steps(), 8);
    Ok(())
}
