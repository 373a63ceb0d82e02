//! A custom rule keeps the four promises.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tealight::prelude::*;
use tealight::{ErrorKind, MemoryLimit};

use super::rules::{Adafactor, Lamb, Lion, momentum, sketch};
use super::{DEEP_BYTES, built_in, data, deep, mixed, model, plain, resuming};
use crate::process::alone;
use crate::support::{WORDS, assert_close, assert_refused, devices, lines, weights};

/// Asserts that momentum written as a custom rule trains as the kernel does.
fn assert_same_as_built_in<M: Model>(
    build: impl Fn() -> M,
    data: &Dataset,
    options: impl Fn(Trainer<'_, M>) -> Trainer<'_, M>,
) -> Result<History> {
    let run = |algorithm: Algorithm| {
        let model = build();
        let trainer =
            Trainer::new(&model, algorithm.weight_decay(0.05)).batch_size(4).clip_norm(0.3);
        let history = options(trainer.progress(false)).fit_steps(data, 3)?;
        Result::<_>::Ok((weights(&model), history))
    };
    let (expected, found) = (run(Sgd::new(0.5).momentum(0.9).into())?, run(sketch(0.5, momentum))?);
    assert_close("the weights", &found.0, &expected.0, 1e-5);
    assert_eq!(found.1.skipped_updates(), expected.1.skipped_updates());
    Ok(found.1)
}

#[test]
fn a_rule_gets_sparse_and_factored_gradients_as_the_kernel_does() -> Result<()> {
    for device in devices() {
        assert_same_as_built_in(plain, &data(), |trainer| trainer.device(device))?;
        // Rows that are all updated, and a head that is wide enough for its gradient to be factors.
        let wide =
            || Sequential::new().add(Embedding::new(WORDS, 64)).add(SoftmaxHead::new(64, 1 << 14));
        assert_same_as_built_in(wide, &lines(&[2, 1]), |trainer| trainer.device(device))?;
    }
    Ok(())
}

#[test]
fn a_rule_never_sees_the_loss_scale_or_an_overflow() -> Result<()> {
    let inputs = Field::float_rows([30.0, -20.0], &[1])?;
    let data = Dataset::from_arrays([inputs], [Field::float_rows([9.0, -7.0], &[])?])?;
    let history = assert_same_as_built_in(
        || Dense::new(1, 1),
        &data,
        |trainer| trainer.task(Regression::new()).precision(Precision::MixedF16),
    )?;
    assert!(history.skipped_updates() > 0);
    Ok(())
}

#[test]
fn offload_micro_batches_and_workers_do_not_change_the_result() -> Result<()> {
    let expected = plain();
    mixed(&expected).fit(&data(), 2)?;
    for device in devices() {
        for offloaded in
            [model(|model| model.optimizer_offloaded()), model(|model| model.streamed())]
        {
            mixed(&offloaded).device(device).micro_batch(3).fit(&data(), 2)?;
            assert_close("offloaded", &weights(&offloaded), &weights(&expected), 1e-4);
        }
    }
    for (workers, shared) in [(2, plain()), (3, model(|model| model.streamed()))] {
        mixed(&shared).devices(vec![Device::cpu(); workers]).fit(&data(), 2)?;
        assert_close("workers", &weights(&shared), &weights(&expected), 1e-4);
    }
    Ok(())
}

#[test]
fn a_run_resumes_to_the_same_bits_and_only_with_the_same_rules() -> Result<()> {
    let lists = devices().into_iter().map(|device| vec![device]).chain([vec![Device::cpu(); 2]]);
    for list in lists {
        let (folder, unbroken) = (tempfile::tempdir()?, plain());
        mixed(&unbroken).devices(list.clone()).fit_steps(&data(), 5)?;
        let resume = |steps| {
            let model = plain();
            let mut trainer =
                mixed(&model).devices(list.clone()).checkpoints(resuming(folder.path()));
            trainer.fit_steps(&data(), steps).map(|_| weights(&model))
        };
        resume(2)?;
        assert_eq!(resume(5)?, weights(&unbroken));

        let other = plain();
        let mut trainer = built_in(&other)
            .group(ParameterGroup::named("0"), Algorithm::custom(Lamb, 0.01))
            .checkpoints(resuming(folder.path()));
        assert_refused(trainer.fit_steps(&data(), 6), &["`0.weight`", "from Lion", "to LAMB"]);
    }
    Ok(())
}

fn backward(model: &impl Layer, optimizer: &Optimizer, number: u64) -> Result<()> {
    let batch = data().batches(&Batching::examples(4), number as usize, 0)?.next().unwrap()?;
    let loss = Pass::training(0, number)
        .run(|| model.forward(&batch.input(0)?)?.cross_entropy(&batch.target(0)?))?;
    optimizer.backward(&loss, batch.tokens())
}

fn step(model: &impl Layer, optimizer: &mut Optimizer) -> Result<()> {
    backward(model, optimizer, optimizer.updates() as u64)?;
    optimizer.step().map(drop)
}

#[test]
fn an_optimizers_file_restores_rules_noise_and_the_average_and_refuses_others() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [model_file, optimizer_file] = ["model", "optimizer"].map(|name| folder.path().join(name));
    let start = |group| {
        let model = plain();
        model.prepare(Device::cpu(), 1);
        let noisy = sketch(0.1, |update, _| {
            let noise = Tensor::normal_noise(&Rows::examples(1), update.weights.shape())?;
            update.descend(&update.gradient.add(&noise.reshape(update.weights.shape())?)?)
        });
        let optimizer = Optimizer::new(noisy, model.parameters())
            .group(ParameterGroup::named(group), Algorithm::custom(Adafactor, 0.05))
            .ema(0.7);
        (model, optimizer)
    };
    let finish = |model: &Block<Sequential>, optimizer: &mut Optimizer| {
        (0..2).try_for_each(|_| step(model, optimizer))?;
        Result::<_>::Ok((optimizer.with_ema(|| Ok(weights(model)))?, weights(model)))
    };
    let (model, mut optimizer) = start("3");
    finish(&model, &mut optimizer)?;
    model.save(&model_file)?;
    optimizer.save(&optimizer_file)?;
    let unbroken = finish(&model, &mut optimizer)?;
    for (model, mut optimizer) in [start("3"), (model, optimizer)] {
        model.load(&model_file)?;
        optimizer.load(&optimizer_file)?;
        assert_eq!(finish(&model, &mut optimizer)?, unbroken);
    }

    let (model, mut other) = start("1");
    assert_refused(other.load(&optimizer_file), &["parameter 1 has Sketch", "Adafactor"]);
    let mut lion = Optimizer::new(Algorithm::custom(Lion, 0.1), model.parameters());
    assert_refused(lion.load(&optimizer_file), &["Adafactor (custom) with an EMA", "this is Lion"]);
    Ok(())
}

#[test]
fn a_failing_rule_changes_nothing_and_the_step_can_be_repeated() -> Result<()> {
    type Fault = fn(&Update, &mut [Tensor]) -> Result<Tensor>;
    let faults: [(Fault, &[&str]); 5] = [
        (|_, _| Err("out of ideas".into()), &["out of ideas"]),
        (|update, _| update.weights.sum_all(), &["Sketch gave [] for `3.bias`, which is [13]"]),
        (|update, _| update.weights.scale(f32::NAN), &["Sketch gave NaN", "`3.bias`"]),
        (|_, _| Tensor::ids([0; WORDS], [WORDS]), &["floats"]),
        (
            |update, state| {
                state[0]
                    .affine(0.0, f32::INFINITY)
                    .map(|own| state[0] = own)
                    .map(|()| update.weights.clone())
            },
            &["infinity for state 0 of `3.bias`"],
        ),
    ];
    for device in devices() {
        let run = |faults: &[(Fault, &[&str])]| {
            let (model, fault) = (plain(), Arc::new(std::sync::Mutex::new(None::<Fault>)));
            model.prepare(device, 0);
            let due = fault.clone();
            // Only the last parameter fails, after all the others have their proposals.
            let rule = sketch(0.5, move |update, state| match *due.lock().unwrap() {
                Some(fault) if update.weights.shape() == [WORDS] => fault(update, state),
                _ => momentum(update, state),
            });
            let mut optimizer = Optimizer::new(rule, model.parameters())
                .group(ParameterGroup::named("1"), Adam::new(0.1))
                .ema(0.5);
            step(&model, &mut optimizer)?;
            backward(&model, &optimizer, 1)?;
            for (faulty, parts) in faults {
                *fault.lock().unwrap() = Some(*faulty);
                assert_refused(optimizer.step(), parts);
            }
            *fault.lock().unwrap() = None;
            optimizer.step()?;
            Result::<_>::Ok((optimizer.with_ema(|| Ok(weights(&model)))?, weights(&model)))
        };
        assert_eq!(run(&faults)?, run(&[])?);
    }
    Ok(())
}

#[test]
fn a_rule_that_fails_in_one_worker_changes_no_weight_in_any() -> Result<()> {
    let (model, is_broken) = (plain(), Arc::new(AtomicBool::new(false)));
    let flag = is_broken.clone();
    let rule = sketch(0.5, move |update, state| match flag.load(Ordering::SeqCst) {
        true => Err("broken".into()),
        false => momentum(update, state),
    });
    let mut trainer =
        built_in(&model).group(ParameterGroup::named("3.bias"), rule).devices([Device::cpu(); 2]);
    trainer.fit_steps(&data(), 1)?;
    let before = weights(&model);
    is_broken.store(true, Ordering::SeqCst);
    assert_refused(trainer.fit_steps(&data(), 1), &["broken"]);
    assert_eq!(weights(&model), before);
    Ok(())
}

#[test]
fn state_that_cannot_follow_a_row_wise_table_is_refused() {
    let model = plain();
    let mut trainer = Trainer::new(&model, Algorithm::custom(Adafactor, 0.1)).progress(false);
    assert_refused(trainer.fit(&data(), 1), &["`0.weight`", "row-wise", "Adafactor", "[13, 1]"]);
}

#[test]
fn running_out_of_memory_in_a_rule_changes_nothing_and_the_planner_makes_room() -> Result<()> {
    alone(&[], || {
        let run = |model: &Sequential, is_planned| {
            let trainer = Trainer::new(model, sketch(0.1, momentum)).ema(0.5).planned(is_planned);
            trainer.progress(false).fit_steps(&lines(&[2, 1]), 2)
        };
        let roomy = deep();
        run(&roomy, true)?;
        let (first, last) = (deep(), weights(&roomy));
        drop(roomy);
        first.prepare(Device::cpu(), 0);
        let before = weights(&first);

        // Room for the weights, their gradients and the state, but not for the proposals.
        Device::cpu().limit_memory(Some(MemoryLimit::bytes(DEEP_BYTES * 7 / 2)))?;
        assert_eq!(run(&first, false).map(drop).unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(weights(&first), before);
        let history = run(&first, true)?;
        assert_eq!((history.recoveries(), weights(&first)), (0, last));
        Ok(())
    })
}
