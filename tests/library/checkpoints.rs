//! Resuming, in one process. `tests/examples` kills real ones.

use std::fs;
use std::path::{Path, PathBuf};

use tealight::prelude::*;

use crate::support::{assert_close, assert_refused, devices, language_model, lines, weights};

const EPOCHS: usize = 3;
const STEPS_PER_EPOCH: usize = 4;

fn data() -> Dataset {
    lines(&[3, 8, 1, 5, 2, 6, 4, 7, 2, 5])
}

/// Records each step and epoch, and can fail before a step's checkpoint to simulate a crash.
#[derive(Default)]
struct Recorder {
    seen: String,
    crash_at: Option<usize>,
}

impl Callback for Recorder {
    fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.seen.push('.');
        let crashes = self.crash_at == Some(run.history().steps());
        if crashes { Err(Error::other("crash")) } else { Ok(()) }
    }

    fn after_epoch(&mut self, _: &mut Run<'_>) -> Result<()> {
        self.seen.push('|');
        Ok(())
    }

    fn state(&self) -> Option<String> {
        Some(self.seen.clone())
    }

    fn restore(&mut self, state: &str) -> Result<()> {
        self.seen = state.into();
        Ok(())
    }
}

/// A trainer with every feature that has state in a checkpoint.
fn trainer<'a>(
    model: &'a Sequential,
    folder: &Path,
    recorder: &'a mut Recorder,
) -> Trainer<'a, Sequential> {
    Trainer::new(model, Adam::new(0.05))
        .batch_size(3)
        .schedule(Schedule::cosine().warm_up(2))
        .validation(&lines(&[9, 9, 9, 9, 9, 9, 9]).map(|line| {
            let (inputs, targets) = line.into_fields();
            Example::from_fields(targets, inputs)
        }))
        .callback(recorder)
        .callback(EarlyStopping::new(9))
        .callback(ReduceOnPlateau::new(1))
        .checkpoints(resuming(folder))
        .progress(false)
}

fn resuming(folder: &Path) -> Checkpoints {
    Checkpoints::new(folder).every(1).resume(true).handle_signals(false)
}

fn crash(folder: &Path, step: usize, precision: Precision) {
    let (model, mut recorder) =
        (language_model(0.3), Recorder { crash_at: Some(step), ..Recorder::default() });
    assert_refused(
        trainer(&model, folder, &mut recorder).precision(precision).fit(&data(), EPOCHS),
        &["crash"],
    );
}

/// Finishes the run. Returns the losses, the final weights and the recorded events.
fn finish(folder: &Path, precision: Precision) -> Result<(Vec<f32>, Vec<f32>, String)> {
    let (model, mut recorder) = (language_model(0.3), Recorder::default());
    let history =
        trainer(&model, folder, &mut recorder).precision(precision).fit(&data(), EPOCHS)?;
    Ok((history.losses().to_vec(), weights(&model), recorder.seen))
}

fn checkpoint(folder: &Path, step: usize) -> PathBuf {
    folder.join(format!("checkpoints/step-{step:010}.safetensors"))
}

#[test]
fn a_crash_at_any_step_changes_no_bit() -> Result<()> {
    let last = EPOCHS * STEPS_PER_EPOCH;
    for precision in [Precision::F32, Precision::MixedF16] {
        let unbroken = tempfile::tempdir()?;
        let expected = finish(unbroken.path(), precision)?;
        assert_eq!(expected.2, "....|....|....|");
        for step in 1..=last {
            let folder = tempfile::tempdir()?;
            crash(folder.path(), step, precision);
            assert_eq!(finish(folder.path(), precision)?, expected, "step {step}");
            let [own, unbroken] =
                [&folder, &unbroken].map(|run| fs::read(checkpoint(run.path(), last)).unwrap());
            assert!(own == unbroken, "the checkpoints differ after a crash at step {step}");
        }
        assert_eq!(finish(unbroken.path(), precision)?, expected, "a finished run");
    }
    Ok(())
}

#[test]
fn a_crash_between_an_epochs_last_step_and_its_validation_closes_the_epoch_once() -> Result<()> {
    let (folder, model, mut recorder) =
        (tempfile::tempdir()?, language_model(0.3), Recorder::default());
    let mut failing =
        trainer(&model, folder.path(), &mut recorder).validator(|_, _| Err(Error::other("crash")));
    assert_refused(failing.fit(&data(), EPOCHS), &["crash"]);
    drop(failing);
    assert!(checkpoint(folder.path(), STEPS_PER_EPOCH).exists());
    assert_eq!(
        finish(folder.path(), Precision::F32)?,
        finish(tempfile::tempdir()?.path(), Precision::F32)?
    );
    Ok(())
}

#[test]
fn a_run_goes_on_with_another_device_and_micro_batch() -> Result<()> {
    let (expected, ..) = finish(tempfile::tempdir()?.path(), Precision::F32)?;
    for device in devices() {
        let (folder, model, mut recorder) =
            (tempfile::tempdir()?, language_model(0.3), Recorder::default());
        crash(folder.path(), 7, Precision::F32);
        let mut trainer =
            trainer(&model, folder.path(), &mut recorder).device(device).micro_batch(2);
        assert_close("losses", trainer.fit(&data(), EPOCHS)?.losses(), &expected, 1e-5);
    }
    Ok(())
}

#[test]
fn a_damaged_checkpoint_falls_back_to_the_previous_checkpoint() -> Result<()> {
    let expected = finish(tempfile::tempdir()?.path(), Precision::F32)?;
    let damages: [fn(&mut Vec<u8>); 5] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() - 1),
        |bytes| bytes[..8].fill(0xff),
        |bytes| bytes[200] ^= 1,
        |bytes| *bytes.last_mut().unwrap() ^= 1,
    ];
    for damage in damages {
        let folder = tempfile::tempdir()?;
        crash(folder.path(), 7, Precision::F32);
        let newest = checkpoint(folder.path(), 6);
        let mut bytes = fs::read(&newest)?;
        damage(&mut bytes);
        fs::write(&newest, bytes)?;
        assert_eq!(finish(folder.path(), Precision::F32)?, expected);
        assert!(newest.with_added_extension("damaged").exists());
    }
    Ok(())
}

#[test]
fn only_the_last_few_are_kept_and_with_none_good_the_run_does_not_restart_unasked() -> Result<()> {
    let folder = tempfile::tempdir()?;
    crash(folder.path(), 7, Precision::F32);
    assert_eq!(fs::read_dir(folder.path().join("checkpoints"))?.count(), 3);
    (4..=6).try_for_each(|step| fs::write(checkpoint(folder.path(), step), "rubbish"))?;
    assert_refused(finish(folder.path(), Precision::F32), &["no good checkpoint", "--overwrite"]);
    Ok(())
}

#[test]
fn a_resume_with_anything_essential_changed_says_what() -> Result<()> {
    let (folder, model, mut recorder) =
        (tempfile::tempdir()?, language_model(0.3), Recorder::default());
    let folder = folder.path();
    crash(folder, 3, Precision::F32);
    let other_data = lines(&[3, 8, 1, 5, 2, 6, 4, 7, 2, 6]);
    assert_refused(
        trainer(&model, folder, &mut recorder).fit(&other_data, EPOCHS),
        &["training data has changed"],
    );
    assert_refused(
        trainer(&model, folder, &mut recorder).batch_size(4).fit(&data(), EPOCHS),
        &["3 examples", "4 examples"],
    );
    assert_refused(trainer(&model, folder, &mut recorder).seed(1).fit(&data(), EPOCHS), &["seed"]);
    assert_refused(
        trainer(&language_model(0.1), folder, &mut recorder).fit(&data(), EPOCHS),
        &["layer `2`"],
    );
    Ok(())
}

#[test]
fn a_folder_has_one_run_and_keeps_its_results_unless_asked() -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, language_model(0.0));
    let new_run = |options: Checkpoints| {
        Trainer::new(&model, Sgd::new(0.1))
            .checkpoints(options.handle_signals(false))
            .progress(false)
    };
    let mut first = new_run(Checkpoints::new(folder.path()));
    first.fit(&data(), 5)?;
    assert_refused(new_run(resuming(folder.path())).fit(&data(), 1), &["another run"]);
    drop(first);

    assert_refused(
        new_run(Checkpoints::new(folder.path())).fit(&data(), 1),
        &["earlier run", "--resume"],
    );
    assert!(checkpoint(folder.path(), 5).exists());
    new_run(Checkpoints::new(folder.path()).overwrite(true)).fit(&data(), 1)?;
    assert!(checkpoint(folder.path(), 1).exists() && !checkpoint(folder.path(), 5).exists());
    Ok(())
}

#[test]
fn an_averaged_run_ends_with_the_mean_of_its_last_checkpoints() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let fit = |steps, checkpoints: Option<Checkpoints>| -> Result<_> {
        let model = language_model(0.3);
        let mut trainer = Trainer::new(&model, Adam::new(0.05)).validation(&data()).progress(false);
        if let Some(checkpoints) = checkpoints {
            trainer = trainer.checkpoints(checkpoints);
        }
        let history = trainer.fit_steps(&data(), steps)?;
        assert_eq!(history.validation(), Some(&trainer.evaluate(&data())?));
        Ok(weights(&model))
    };
    let mean_after = |steps: &[usize]| {
        let runs = Vec::from_iter(steps.iter().map(|&steps| fit(steps, None).unwrap()));
        let mean = |index: usize| runs.iter().map(|run| run[index] / runs.len() as f32).sum();
        Vec::from_iter((0..runs[0].len()).map(mean))
    };
    let averaging = || Some(resuming(folder.path()).average(4));

    assert_close("too few", &fit(2, averaging())?, &mean_after(&[1, 2]), 1e-6);
    assert_close("resumed", &fit(6, averaging())?, &mean_after(&[3, 4, 5, 6]), 1e-6);
    fs::write(folder.path().join("checkpoints/step-0000000004.safetensors"), "damaged").unwrap();
    let finished = fit(6, averaging())?;
    assert_close("one damaged", &finished, &mean_after(&[3, 5, 6]), 1e-6);
    let saved = language_model(0.3);
    saved.load(folder.path().join("model.safetensors"))?;
    assert_eq!(weights(&saved), finished);
    Ok(())
}

#[test]
fn an_attachment_is_there_for_the_run_that_resumes() -> Result<()> {
    let (folder, model) = (tempfile::tempdir().unwrap(), language_model(0.0));
    let checkpoints = resuming(folder.path());
    assert_eq!(checkpoints.attached("words")?, None);
    let attaching = checkpoints.clone().attach("words", "{\"é\": 1}\n");
    Trainer::new(&model, Adam::new(0.05)).checkpoints(attaching).progress(false).fit(&data(), 1)?;

    assert_eq!(checkpoints.attached("words")?.as_deref(), Some("{\"é\": 1}\n"));
    assert_eq!(checkpoints.resume(false).attached("words")?, None);
    Ok(())
}

#[test]
fn a_damaged_attachment_falls_back_to_the_previous_checkpoint() -> Result<()> {
    let (folder, model) = (tempfile::tempdir().unwrap(), language_model(0.0));
    let checkpoints = resuming(folder.path()).attach("words", "wick");
    let trainer = Trainer::new(&model, Adam::new(0.05)).checkpoints(checkpoints.clone());
    trainer.progress(false).fit(&data(), 3)?;
    assert_eq!(checkpoints.attached("words")?.as_deref(), Some("wick"));

    let mut bytes = fs::read(checkpoint(folder.path(), 3))?;
    let place = bytes.windows(4).position(|word| word == b"wick").unwrap();
    bytes[place] = b'k';
    fs::write(checkpoint(folder.path(), 3), bytes)?;
    assert_eq!(checkpoints.attached("words")?.as_deref(), Some("wick"));
    Ok(())
}

#[test]
fn checkpoints_between_the_regular_ones_are_never_averaged() -> Result<()> {
    const STEPS: usize = 18;
    let mean = |stops: &[usize], every: Option<usize>| -> Result<_> {
        let (folder, mut last) = (tempfile::tempdir()?, Vec::new());
        // A run that ends within an epoch leaves a checkpoint as a signal or the clock would.
        for &steps in stops.iter().chain(&[STEPS]) {
            let model = language_model(0.3);
            let trainer = Trainer::new(&model, Adam::new(0.05)).batch_size(3).progress(false);
            let checkpoints = resuming(folder.path()).every(every).average(4);
            trainer.checkpoints(checkpoints).fit_steps(&data(), steps)?;
            last = weights(&model);
        }
        Ok(last)
    };
    for every in [None, Some(7)] {
        assert_eq!(mean(&Vec::from_iter(9..STEPS), every)?, mean(&[], every)?);
    }
    assert_ne!(mean(&[], Some(7))?, mean(&[], None)?);
    Ok(())
}

#[test]
fn a_trainer_replaces_no_file_of_the_users() -> Result<()> {
    for name in ["model.safetensors", "best.safetensors", "log.csv", "page.html"] {
        let (folder, model) = (tempfile::tempdir()?, language_model(0.0));
        let folder = folder.path();
        fs::write(folder.join(name), "mine")?;
        let mut trainer = Trainer::new(&model, Sgd::new(0.1))
            .checkpoints(resuming(folder).overwrite(true))
            .callback(KeepBest::new(folder.join("best.safetensors")))
            .callback(CsvLog::new(folder.join("log.csv")))
            .html_report(folder.join("page.html"))
            .progress(false);
        assert_refused(trainer.fit(&data(), 1), &[name, "tealight did not write"]);
        assert_eq!((trainer.history().steps(), fs::read(folder.join(name))?), (0, "mine".into()));
    }
    Ok(())
}

#[test]
fn a_program_may_save_over_its_runs_model_and_go_on() -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, language_model(0.0));
    let fit = |epochs| {
        let trainer = Trainer::new(&model, Sgd::new(0.1)).checkpoints(resuming(folder.path()));
        trainer.progress(false).fit(&data(), epochs)
    };
    fit(1)?;
    language_model(0.0).save(folder.path().join("model.safetensors"))?;
    assert_eq!(fit(2)?.steps(), 2);
    Ok(())
}

#[test]
fn the_plan_of_a_run_that_resumes_is_the_one_that_it_remembers() -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, language_model(0.0));
    let trainer = |resumes| {
        let checkpoints = resuming(folder.path()).resume(resumes);
        Trainer::new(&model, Sgd::new(0.1)).checkpoints(checkpoints).progress(false)
    };
    trainer(true).fit(&data(), 1)?;
    // Only a new run would keep a copy of its best weights.
    let plan = |trainer: Trainer<'_, _>| -> Result<_> {
        Ok(trainer.validation(&data()).plan(&data())?.to_string())
    };
    let weights_row =
        |plan: String| plan.lines().find(|row| row.contains("weights")).map(String::from);
    let [resumed, new] = [true, false].map(|own| plan(trainer(own).keep_best(Monitor::default())));
    let plain = weights_row(plan(trainer(true))?);
    assert!(weights_row(resumed?) == plain && weights_row(new?) != plain);
    Ok(())
}
