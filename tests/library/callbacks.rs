use std::cell::Cell;
use std::fs;

use tealight::prelude::*;

use crate::support::{assert_refused, language_model, lines, weights};

/// A trainer whose validation losses are these, one for each epoch.
fn scripted<'a>(model: &'a Sequential, losses: &'a [f64]) -> Trainer<'a, Sequential> {
    let epoch = Cell::new(0);
    Trainer::new(model, Sgd::new(1.0)).progress(false).validator(move |_, _| {
        let loss = losses[epoch.replace(epoch.get() + 1).min(losses.len() - 1)];
        Ok(Metrics::from_means(1, [("loss", loss)]))
    })
}

fn weights_after(epochs: usize) -> Result<Vec<f32>> {
    let model = language_model(0.0);
    scripted(&model, &[0.0]).fit(&lines(&[5]), epochs)?;
    Ok(weights(&model))
}

#[test]
fn early_stopping_waits_and_then_restores_the_best_weights() -> Result<()> {
    let (model, mut stopping) = (language_model(0.0), EarlyStopping::new(2));
    let losses = [5.0, 6.0, 3.0, 3.0, 4.0, 1.0];
    let history = scripted(&model, &losses).callback(&mut stopping).fit(&lines(&[5]), 20)?;
    assert_eq!((history.epochs().len(), stopping.best_epoch()), (5, Some(3)));
    assert_eq!(weights(&model), weights_after(3)?);
    Ok(())
}

#[test]
fn keep_best_saves_the_best_epoch_and_the_log_has_every_epoch() -> Result<()> {
    let (model, folder) = (language_model(0.0), tempfile::tempdir()?);
    let (best, log) = (folder.path().join("best.safetensors"), folder.path().join("log.csv"));
    let trainer = scripted(&model, &[5.0, 2.0, 3.0]).callback(KeepBest::new(&best));
    trainer.callback(CsvLog::new(&log)).fit(&lines(&[5]), 3)?;

    model.load(&best)?;
    assert_eq!(weights(&model), weights_after(2)?);
    let log = fs::read_to_string(log)?;
    let rows = Vec::from_iter(log.lines());
    assert_eq!(
        rows[0],
        "epoch,steps,learning_rate,training_loss,training_accuracy,validation_loss"
    );
    assert!(rows.len() == 4 && rows[2].starts_with("2,2,1,") && rows[2].ends_with(",2"), "{log}");
    Ok(())
}

#[test]
fn a_plateau_lowers_the_rate_down_to_its_floor() -> Result<()> {
    let model = language_model(0.0);
    let plateau = ReduceOnPlateau::new(2).factor(0.5).lowest_rate(0.375);
    let history = scripted(&model, &[1.0]).callback(plateau).fit(&lines(&[5]), 8)?;
    let rates = Vec::from_iter(history.epochs().iter().map(|epoch| epoch.learning_rate()));
    assert_eq!(rates, [1.0, 1.0, 1.0, 0.5, 0.5, 0.375, 0.375, 0.375]);
    Ok(())
}

#[test]
fn an_unknown_metric_is_refused_with_the_known_ones() {
    let model = language_model(0.0);
    let stopping = EarlyStopping::new(1).monitor(Monitor::highest("f1"));
    assert_refused(
        scripted(&model, &[1.0]).callback(stopping).fit(&lines(&[5]), 2),
        &["\"f1\"", "loss"],
    );
}

struct StopAt(usize);

impl Callback for StopAt {
    fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
        if run.history().steps() == self.0 {
            run.stop();
        }
        Ok(())
    }
}

#[test]
fn a_users_callback_can_stop_in_the_middle_of_an_epoch() -> Result<()> {
    let model = language_model(0.0);
    let history =
        scripted(&model, &[1.0]).batch_size(1).callback(StopAt(4)).fit(&lines(&[2; 3]), 9)?;
    assert_eq!((history.steps(), history.epochs().len()), (4, 1));
    Ok(())
}
