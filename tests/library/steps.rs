//! Tasks and layers know the step.

use std::collections::BTreeSet;
use std::sync::Mutex;

use tealight::prelude::*;

use crate::support::{assert_close, devices, random, weights};

const STEPS: usize = 6;

fn data() -> Result<Dataset> {
    let column = |seed| Field::float_rows(random(&[8, 2], seed).to_vec().unwrap(), &[2]);
    Ok(Dataset::from_arrays([column(1)?], [column(2)?])?)
}

fn model(anneal: impl Fn() -> f32 + Send + Sync + 'static) -> Sequential {
    let annealed = Lambda::new(move |x| x.scale(1.0 + anneal())?.tanh());
    let body = Sequential::new().add(Dense::new(2, 3)).add(annealed);
    Sequential::new().add(body.recomputed()).add(Dense::new(3, 2))
}

fn progress() -> f32 {
    Pass::current_step() as f32 / Pass::run_steps().unwrap_or(1) as f32
}

fn loss(model: &Sequential, batch: &Batch, weight: f32) -> Result<Tensor> {
    let output = model.forward(&batch.input(0)?)?;
    loss::squared_error(&output, &batch.target(0)?)?.add(&output.abs()?.sum_all()?.scale(weight)?)
}

/// Records whether each pass trains, with its step and the run's length.
#[derive(Default)]
struct Annealed(Mutex<BTreeSet<(bool, usize, Option<usize>)>>);

impl Task<Sequential> for &Annealed {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(batch.len())
    }

    fn score(&self, model: &Sequential, batch: &Batch) -> Result<Score> {
        let (step, steps) =
            Pass::inference().run(|| Ok((Pass::current_step(), Pass::run_steps())))?;
        self.0.lock().unwrap().insert((Pass::is_training(), step, steps));
        Ok(Score::new(loss(model, batch, progress())?))
    }
}

fn trainer<'a>(model: &'a Sequential, task: &'a Annealed) -> Trainer<'a, Sequential> {
    Trainer::with_task(model, Sgd::new(0.1), task).batch_size(4).shuffle(false).progress(false)
}

#[test]
fn an_annealed_loss_and_layer_train_as_a_loop_that_counts_for_itself() -> Result<()> {
    static SHARE: Mutex<f32> = Mutex::new(0.0);
    let (by_hand, data) = (model(|| *SHARE.lock().unwrap()), data()?);
    by_hand.prepare(Device::cpu(), 0);
    let mut optimizer = Optimizer::new(Sgd::new(0.1), by_hand.parameters());
    let batches: Vec<_> =
        data.batches(&Batching::examples(4).shuffle(false), 0, 0)?.collect::<Result<_, _>>()?;
    for step in 0..STEPS {
        let share = step as f32 / STEPS as f32;
        *SHARE.lock().unwrap() = share;
        let sum =
            Pass::training(0, step as u64).run(|| loss(&by_hand, &batches[step % 2], share))?;
        optimizer.backward(&sum, 4)?;
        optimizer.step()?;
    }

    let alone = devices().into_iter().map(|device| vec![device]);
    for devices in alone.chain([vec![Device::cpu(); 2]]) {
        let (model, task) = (model(progress), Annealed::default());
        trainer(&model, &task).devices(devices).micro_batch(1).fit(&data, STEPS / 2)?;
        assert_close("weights", &weights(&model), &weights(&by_hand), 1e-5);
    }
    Ok(())
}

struct CrashAt(usize);

impl Callback for CrashAt {
    fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
        if run.history().steps() == self.0 { Err("crash".into()) } else { Ok(()) }
    }
}

#[test]
fn an_annealed_run_resumes_exactly_and_evaluation_sees_the_updates_so_far() -> Result<()> {
    let (data, folders) = (data()?, [tempfile::tempdir()?, tempfile::tempdir()?]);
    let run = |folder: usize, crash_at| {
        let (model, task) = (model(progress), Annealed::default());
        let outcome = trainer(&model, &task)
            .validation(&data)
            .callback(CrashAt(crash_at))
            .checkpoints(Checkpoints::new(folders[folder].path()).resume(true))
            .fit(&data, STEPS / 2);
        outcome.map(|history| (history.epochs().to_vec(), weights(&model), task.0))
    };
    let (epochs, expected, _) = run(0, 0)?;
    assert!(run(1, 3).is_err());
    let (resumed_epochs, resumed, seen) = run(1, 0)?;
    assert_eq!((resumed_epochs, resumed), (epochs, expected));

    // The resumed run is planned at step 2, and also traced at the run's first and last step.
    let evaluated = [0, 2, 4, 5, 6].map(|step| (false, step, Some(STEPS)));
    let trained = [0, 2, 3, 4, 5].map(|step| (true, step, Some(STEPS)));
    assert_eq!(seen.into_inner().unwrap(), evaluated.into_iter().chain(trained).collect());
    Ok(())
}

#[test]
fn outside_a_trainer_the_step_is_the_one_that_is_given() -> Result<()> {
    let seen = || Ok((Pass::current_step(), Pass::run_steps()));
    assert_eq!(Pass::inference().run(seen)?, (0, None));
    assert_eq!(Pass::training(0, 4).run(seen)?, (4, None));
    assert_eq!(Pass::training(0, 4).step(2, 9).run(seen)?, (2, Some(9)));
    let model = Dense::new(1, 1);
    assert_eq!(Predictor::new(&model).step(7, 9).run(|_| seen())?, (7, Some(9)));
    Ok(())
}
