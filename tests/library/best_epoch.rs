//! `Trainer::keep_best`.

use std::path::Path;

use tealight::prelude::*;

use crate::support::{assert_close, language_model, lines, weights};

const EPOCHS: usize = 12;
const STEPS_PER_EPOCH: usize = 2;

/// The lines are random, so the validation loss soon rises.
fn data() -> (Dataset, Dataset) {
    lines(&[7, 8, 6, 9, 8, 7, 9, 6]).split(0.25)
}

fn plain(model: &Sequential) -> Trainer<'_, Sequential> {
    Trainer::new(model, Adam::new(0.05)).batch_size(3).validation(&data().1).progress(false)
}

fn keeping(model: &Sequential) -> Trainer<'_, Sequential> {
    plain(model).keep_best(Monitor::default())
}

fn resuming(folder: &Path) -> Checkpoints {
    Checkpoints::new(folder).resume(true).handle_signals(false)
}

fn weights_after(steps: usize) -> Result<Vec<f32>> {
    let model = language_model(0.3);
    plain(&model).fit_steps(&data().0, steps)?;
    Ok(weights(&model))
}

fn lowest(history: &History) -> usize {
    let loss = |epoch: usize| history.epochs()[epoch - 1].validation().unwrap().loss();
    (1..=history.epochs().len()).min_by(|&one, &other| loss(one).total_cmp(&loss(other))).unwrap()
}

#[test]
fn the_model_its_file_and_the_validation_are_the_best_epochs() -> Result<()> {
    let (model, folder) = (language_model(0.3), tempfile::tempdir()?);
    let history = keeping(&model).checkpoints(resuming(folder.path())).fit(&data().0, EPOCHS)?;
    let best = lowest(&history);
    assert!(best < EPOCHS / 2 && history.best_epoch() == Some(best));
    assert_eq!(history.validation(), history.epochs()[best - 1].validation());

    let saved = language_model(0.3);
    saved.load(folder.path().join("model.safetensors"))?;
    assert_eq!(weights(&model), weights_after(best * STEPS_PER_EPOCH)?);
    assert_eq!(weights(&saved), weights(&model));
    Ok(())
}

#[test]
fn going_on_after_any_step_gives_the_unbroken_runs_bits() -> Result<()> {
    let (unbroken, steps) = (language_model(0.3), EPOCHS * STEPS_PER_EPOCH);
    let expected = keeping(&unbroken).fit_steps(&data().0, steps)?;
    let (folder, refitted) = (tempfile::tempdir()?, language_model(0.3));
    let mut trainer = keeping(&refitted);
    for step in 1..=steps {
        let resumed = language_model(0.3);
        let history =
            keeping(&resumed).checkpoints(resuming(folder.path())).fit_steps(&data().0, step)?;
        assert_eq!(history.losses(), &expected.losses()[..step]);
        assert_eq!(trainer.fit_steps(&data().0, 1)?.losses(), history.losses());
        assert_eq!(weights(&resumed), weights(&refitted));
    }
    assert_eq!(weights(&refitted), weights(&unbroken));
    Ok(())
}

#[test]
fn steps_after_the_last_epoch_count_if_they_are_better() -> Result<()> {
    for (monitor, kept) in [(Monitor::lowest("loss"), 3), (Monitor::highest("loss"), 2)] {
        let model = language_model(0.3);
        // On the training data the loss falls.
        plain(&model).validation(&data().0).keep_best(monitor).fit_steps(&data().0, 3)?;
        assert_eq!(weights(&model), weights_after(kept)?);
    }
    Ok(())
}

#[test]
fn without_validation_or_begun_without_it_a_run_ends_with_its_last_weights() -> Result<()> {
    let (last, model) = (weights_after(EPOCHS * STEPS_PER_EPOCH)?, language_model(0.3));
    keeping(&model).validation(&data().1.take(0)).fit(&data().0, EPOCHS)?;
    assert_eq!(weights(&model), last);

    let folder = tempfile::tempdir()?;
    plain(&language_model(0.3)).checkpoints(resuming(folder.path())).fit(&data().0, 1)?;
    for epochs in [EPOCHS / 2, EPOCHS] {
        keeping(&model).checkpoints(resuming(folder.path())).fit(&data().0, epochs)?;
    }
    assert_eq!(weights(&model), last);
    Ok(())
}

#[test]
fn a_mean_that_is_asked_for_takes_its_place_and_the_best_epoch_is_still_there() -> Result<()> {
    let [kept, other] = [tempfile::tempdir()?, tempfile::tempdir()?];
    let [model, mean] = [language_model(0.3), language_model(0.3)];
    keeping(&model).checkpoints(resuming(kept.path()).average(3)).fit(&data().0, EPOCHS)?;
    plain(&mean).checkpoints(resuming(other.path()).average(3)).fit(&data().0, EPOCHS)?;
    assert_eq!(weights(&model), weights(&mean));

    let history = keeping(&model).checkpoints(resuming(kept.path())).fit(&data().0, EPOCHS)?;
    assert_eq!(weights(&model), weights_after(lowest(&history) * STEPS_PER_EPOCH)?);
    Ok(())
}

#[test]
fn several_workers_keep_the_same_epoch_and_go_on_from_the_last() -> Result<()> {
    let [alone, shared] = [language_model(0.3), language_model(0.3)];
    let expected = keeping(&alone).fit(&data().0, EPOCHS)?;
    let mut trainer = keeping(&shared).devices([Device::cpu(); 2]).sharded_optimizer();
    trainer.fit(&data().0, EPOCHS / 2)?;
    let history = trainer.fit(&data().0, EPOCHS / 2)?;

    assert_close("losses", history.losses(), expected.losses(), 1e-4);
    assert_close("weights", &weights(&shared), &weights(&alone), 1e-4);
    assert_eq!(history.validation(), history.epochs()[lowest(&expected) - 1].validation());
    Ok(())
}
