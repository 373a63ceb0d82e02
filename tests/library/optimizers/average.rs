//! The moving average of the weights.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tealight::MemoryLimit;
use tealight::prelude::*;
use tealight::train::MODEL_FILE;

use super::{DEEP_BYTES, built_in, data, deep, mixed, model, plain, resuming};
use crate::process::alone;
use crate::support::{assert_close, assert_refused, devices, lines, weights};

const DECAY: f32 = 0.75;

/// Averages a run's weights with a plain loop.
#[derive(Default)]
struct PlainAverage(Vec<f32>);

impl Callback for PlainAverage {
    fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
        let parameters = run.model().parameters();
        let now = Vec::from_iter(parameters.iter().flat_map(|own| own.tensor().to_vec().unwrap()));
        let old = if self.0.is_empty() { &now } else { &self.0 };
        self.0 = old.iter().zip(&now).map(|(old, new)| DECAY * old + (1.0 - DECAY) * new).collect();
        Ok(())
    }
}

fn averaging<M: Model>(model: &M) -> Trainer<'_, M> {
    built_in(model).ema(DECAY.into()).validation(&data())
}

#[test]
fn the_average_is_validated_and_saved_and_leaves_the_training_as_it_was() -> Result<()> {
    let (folder, mut expected) = (tempfile::tempdir()?, PlainAverage::default());
    let without = built_in(&plain()).callback(&mut expected).fit(&data(), 2)?;
    let (model, saved) = (plain(), plain());
    let history = averaging(&model).checkpoints(resuming(folder.path())).fit(&data(), 2)?;
    assert_eq!(history.losses(), without.losses());
    assert_close("the average", &weights(&model), &expected.0, 1e-6);

    saved.load(folder.path().join(MODEL_FILE))?;
    assert_eq!(weights(&saved), weights(&model));
    let loss = built_in(&saved).evaluate(&data())?.loss();
    assert_eq!(history.epochs()[1].validation().map(Metrics::loss), Some(loss));
    assert_eq!(history.validation().map(Metrics::loss), Some(loss));
    Ok(())
}

#[test]
fn offload_workers_and_sharding_do_not_change_the_average() -> Result<()> {
    let mut expected = PlainAverage::default();
    built_in(&plain()).callback(&mut expected).fit(&data(), 2)?;
    for device in devices() {
        for model in
            [plain(), model(|model| model.optimizer_offloaded()), model(|model| model.streamed())]
        {
            averaging(&model).device(device).fit(&data(), 2)?;
            assert_close("offloaded", &weights(&model), &expected.0, 1e-4);
        }
    }
    let [whole, sharded] = [plain(), plain()];
    averaging(&whole).devices([Device::cpu(); 2]).fit(&data(), 2)?;
    averaging(&sharded).devices([Device::cpu(); 3]).sharded_optimizer().fit(&data(), 2)?;
    assert_close("two workers", &weights(&whole), &expected.0, 1e-4);
    assert_close("sharded", &weights(&sharded), &expected.0, 1e-4);
    Ok(())
}

#[test]
fn a_resumed_or_continued_run_gives_the_same_bits() -> Result<()> {
    let lists = devices().into_iter().map(|device| (vec![device], false));
    for (list, keeps_best) in lists.chain([(vec![Device::cpu(); 2], true)]) {
        let [unbroken, continued, first, second, third] = [(); 5].map(|()| plain());
        let trainer = |model| {
            let trainer = mixed(model).ema(0.75).validation(&data()).devices(list.clone());
            // The highest loss is the first epoch's, so the run ends with other weights than its last.
            if keeps_best { trainer.keep_best(Monitor::highest("loss")) } else { trainer }
        };
        let expected = trainer(&unbroken).fit_steps(&data(), 9)?;

        let (folder, mut again) = (tempfile::tempdir()?, trainer(&continued));
        again.fit_steps(&data(), 6)?;
        assert_eq!(again.fit_steps(&data(), 3)?.losses(), expected.losses());
        for (model, steps) in [(&first, 3), (&second, 5), (&third, 9)] {
            let history =
                trainer(model).checkpoints(resuming(folder.path())).fit_steps(&data(), steps)?;
            assert_eq!(history.losses(), &expected.losses()[..steps]);
        }
        assert_eq!(
            [weights(&continued), weights(&third)],
            [weights(&unbroken), weights(&unbroken)]
        );
        let mut without = mixed(&first).checkpoints(resuming(folder.path()));
        assert_refused(without.fit(&data(), 4), &["the EMA", "absent"]);
    }
    Ok(())
}

#[test]
fn a_stop_during_validation_leaves_the_trained_weights_in_the_model_and_the_checkpoint()
-> Result<()> {
    let (folder, [trained, unbroken, stopped, resumed]) =
        (tempfile::tempdir()?, [(); 4].map(|()| plain()));
    built_in(&trained).fit(&data(), 1)?;
    averaging(&unbroken).fit(&data(), 2)?;

    let flag = Arc::new(AtomicBool::new(false));
    let mut trainer = averaging(&stopped).stop_flag(flag.clone()).further_metrics(|_, _| {
        flag.store(true, Ordering::SeqCst);
        Ok(Metrics::default())
    });
    trainer = trainer.checkpoints(resuming(folder.path()));
    assert_refused(trainer.fit(&data(), 2), &["stopped after step 3"]);
    drop(trainer);
    assert_eq!(weights(&stopped), weights(&trained));
    averaging(&resumed).checkpoints(resuming(folder.path())).fit(&data(), 2)?;
    assert_eq!(weights(&resumed), weights(&unbroken));
    Ok(())
}

#[test]
fn weights_that_are_set_after_a_run_are_the_ones_that_train_on() -> Result<()> {
    let model = plain();
    let mut trainer = averaging(&model).learning_rate(0.0);
    trainer.fit(&data(), 1)?;
    for parameter in model.parameters() {
        parameter.set(&Tensor::full(0.5, parameter.shape(), Device::cpu())?)?;
    }
    trainer.fit(&data(), 1)?;
    assert_eq!(weights(&model), vec![0.5; model.parameter_count()]);
    Ok(())
}

#[test]
fn a_parameter_is_averaged_over_the_steps_that_give_it_no_gradient() -> Result<()> {
    let [early, late] = [8.0, 8.0].map(|value| Parameter::new([1], Initializer::Constant(value)));
    let mut optimizer = Optimizer::new(Sgd::new(4.0), [early.clone(), late.clone()]).ema(0.5);
    for parameter in [&early, &early, &late] {
        optimizer.backward(&parameter.tensor(), 1)?;
        optimizer.step()?;
    }
    let values = || Ok([early.tensor().to_scalar()?, late.tensor().to_scalar()?]);
    // After each step `early` was 4, 0 and 0, and `late` was 8, 8 and 4.
    assert_eq!(optimizer.with_ema(values)?, [1.0, 6.0]);
    assert_refused(optimizer.with_ema::<()>(|| Err("no disk".into())), &["no disk"]);
    assert_eq!(values()?, [0.0, 4.0]);

    assert_refused(optimizer.ema(1.0).step(), &["decay", "below 1"]);
    assert_refused(Optimizer::new(Sgd::new(1.0), []).with_ema(|| Ok(())), &[".ema(decay)"]);
    Ok(())
}

#[test]
fn the_planner_offloads_the_average_when_memory_is_short() -> Result<()> {
    alone(&[], || {
        let run = || {
            let (model, data) = (deep(), lines(&[2, 1]));
            let mut trainer =
                Trainer::new(&model, Sgd::new(0.1)).ema(0.5).validation(&data).progress(false);
            assert_eq!(trainer.fit_steps(&data, 3)?.recoveries(), 0);
            Result::<_>::Ok((
                trainer.current_plan().unwrap().measures().join("; "),
                weights(&model),
            ))
        };
        let (_, expected) = run()?;
        // Plain descent has no state, so only the average can be what leaves.
        Device::cpu().limit_memory(Some(MemoryLimit::bytes(DEEP_BYTES * 27 / 10)))?;
        let (plan, found) = run()?;
        assert!(plan.contains("optimizer state on disk") && !plan.contains("streamed"), "{plan}");
        assert_eq!(found, expected);
        Ok(())
    })
}
