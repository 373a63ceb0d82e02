//! Splits that would change the result are never planned, and are refused by name.

use tealight::candle_nn;
use tealight::prelude::*;

use crate::losses::{self, LossOf};
use crate::process::alone;
use crate::stages::{self, Gated, WIDTH};
use crate::support::{
    CLASSES, FEATURES, Loss, assert_close, assert_fails, rows_of_features, with_room,
};

const BATCH: usize = 24;

fn around(middle: impl Layer) -> Sequential {
    Sequential::new().add(Dense::new(FEATURES, WIDTH)).add(middle).add(Dense::new(WIDTH, CLASSES))
}

fn plain() -> Sequential {
    around(Lambda::new(Tensor::tanh))
}

fn trainer(model: &Sequential, loss: LossOf) -> Trainer<'_, Sequential> {
    let task = Loss(move |model: &Sequential, batch: &Batch| {
        loss(&model.forward(&batch.input(0)?)?, &model.parameters()[1].tensor(), batch)
    });
    Trainer::with_task(model, Adam::new(1e-2), task).batch_size(BATCH).progress(false)
}

/// No pass can be cut after a weight has gone to the host.
fn prevent_cuts(model: &Sequential) -> Result<()> {
    model.parameters()[0].tensor().to_vec().map(drop)
}

fn uncut(model: &Sequential, loss: LossOf) -> Trainer<'_, Sequential> {
    trainer(model, loss).task(Loss(move |model: &Sequential, batch: &Batch| {
        prevent_cuts(model)?;
        loss(&model.forward(&batch.input(0)?)?, &model.parameters()[1].tensor(), batch)
    }))
}

#[test]
fn a_refusal_names_the_op_and_the_layer() -> Result<()> {
    let (data, cross_entropy) = (rows_of_features(BATCH)?, losses::SEPARATE[0]);
    let gated = around(Gated::new(stages::mixing(0)?));
    let named = ["`mean` in layer `1.branch.0` (Lambda) mixes the examples"];
    assert_fails(uncut(&gated, cross_entropy).micro_batch(4).fit(&data, 1), &named);
    assert_fails(uncut(&gated, cross_entropy).devices([Device::cpu(); 2]).fit(&data, 1), &named);
    assert_fails(uncut(&gated, cross_entropy).micro_batch(4).evaluate(&data), &named);
    let at_once = Sequential::new().add(stages::mixing(0)?).add(Dense::new(FEATURES, CLASSES));
    assert_fails(trainer(&at_once, cross_entropy).micro_batch(4).predict(&data), &["`mean`"]);

    for (loss, words) in [
        (losses::MIXING[0], "`matmul` in code outside any layer mixes"),
        (losses::MIXING[1], "`matmul`"),
        (losses::MIXING[2], "`mean` in code outside any layer scales a sum"),
        (losses::MIXING[4], "divides by `batch.len()`"),
        (
            losses::MIXING[6],
            "`add` in code outside any layer gives a term that belongs to no example",
        ),
        (losses::MIXING[8], "`slice` in code outside any layer picks examples"),
    ] {
        assert_fails(uncut(&plain(), loss).micro_batch(4).fit(&data, 1), &["micro-batches", words]);
    }
    Ok(())
}

#[test]
fn a_refusal_names_the_term_that_mixes_wherever_it_stands() -> Result<()> {
    fn terms(output: &Tensor, batch: &Batch) -> Result<[Tensor; 2]> {
        let balance = output.softmax(1)?.mean(0)?.square()?.sum_all()?;
        Ok([output.cross_entropy(&batch.target(0)?)?, (batch.len() as f32 * balance)?])
    }
    let losses: [LossOf; 3] = [
        |output, _, batch| terms(output, batch).and_then(|[plain, balance]| plain + balance),
        |output, _, batch| terms(output, batch).and_then(|[plain, balance]| balance + plain),
        |output, _, batch| Tensor::stack(&terms(output, batch)?.each_ref(), 0)?.sum_all(),
    ];
    let data = rows_of_features(BATCH)?;
    for loss in losses {
        assert_fails(uncut(&plain(), loss).micro_batch(4).fit(&data, 1), &["`mean`"]);
    }
    Ok(())
}

#[test]
fn a_micro_batch_that_holds_the_batch_is_no_split() -> Result<()> {
    let data = rows_of_features(BATCH)?;
    let whole = trainer(&plain(), losses::triplets).micro_batch(BATCH).fit(&data, 2)?;
    assert_eq!(whole.losses(), trainer(&plain(), losses::triplets).fit(&data, 2)?.losses());
    Ok(())
}

#[test]
fn batch_norm_is_refused_in_groups_and_without_a_planner_but_splits_outside_training() -> Result<()>
{
    let norm = || CandleLayer::new(|weights| candle_nn::batch_norm(WIDTH, 1e-5, weights));
    let (data, loss) = (rows_of_features(BATCH)?, losses::SEPARATE[0]);
    let (model, grouped) = (around(norm()?), around(norm()?.examples_at_a_time(4)));
    let named = "`candle code` in layer `1` (CandleLayer) keeps statistics";
    assert_fails(uncut(&model, loss).planned(false).micro_batch(8).fit(&data, 1), &[named]);
    assert_fails(trainer(&grouped, loss).fit(&data, 1), &[named, "examples_at_a_time"]);
    let input = data.batches(&Batching::examples(8), 0, 0)?.next().unwrap()?.input(0)?;
    assert_fails(Pass::training(0, 0).run(|| grouped.forward(&input)), &[named]);

    let whole = trainer(&model, loss).predict(&data)?.to_vec()?;
    assert_close(&trainer(&model, loss).micro_batch(5).predict(&data)?.to_vec()?, &whole);
    Ok(())
}

#[test]
fn a_metric_that_mixes_is_refused_before_training_starts() -> Result<()> {
    struct SpreadInValidation;
    impl Task<Sequential> for SpreadInValidation {
        fn target_count(&self, batch: &Batch) -> Result<usize> {
            Ok(batch.len())
        }

        fn score(&self, model: &Sequential, batch: &Batch) -> Result<Score> {
            prevent_cuts(model)?;
            let output = model.forward(&batch.input(0)?)?;
            let score = Score::new(output.cross_entropy(&batch.target(0)?)?);
            Ok(if Pass::is_training() { score } else { score.metric("spread", output.max(0)?) })
        }
    }
    let (model, data) = (plain(), rows_of_features(BATCH)?);
    let mut trainer = trainer(&model, losses::SEPARATE[0]).task(SpreadInValidation).micro_batch(4);
    trainer.fit(&data, 1)?;
    let mut trainer = trainer.validation(&data);
    assert_fails(trainer.fit(&data, 1), &["`max`"]);
    assert_eq!(trainer.history().steps(), 1);
    Ok(())
}

#[test]
fn inputs_that_the_task_builds_itself_are_followed_too() -> Result<()> {
    let task = || {
        Loss(|model: &Sequential, batch: &Batch| {
            let doubled = batch.inputs()[0].as_floats().unwrap().iter().map(|value| 2.0 * value);
            let input = Tensor::new(Vec::from_iter(doubled), [batch.len(), FEATURES])?;
            model.forward(&input)?.powf(2.0)?.sum_all()
        })
    };
    let data = rows_of_features(BATCH)?;
    let fit = |model: Sequential, examples| {
        trainer(&model, losses::SEPARATE[0]).task(task()).micro_batch(examples).fit(&data, 2)
    };
    assert_close(fit(plain(), 5)?.losses(), fit(plain(), BATCH)?.losses());
    assert_fails(fit(around(Gated::new(stages::mixing(0)?)), 5), &["`mean`"]);
    Ok(())
}

#[test]
fn examples_without_targets_that_still_have_a_loss_keep_the_batch_whole() -> Result<()> {
    struct PartlyLabelled;
    impl Task<Sequential> for PartlyLabelled {
        fn target_count(&self, batch: &Batch) -> Result<usize> {
            Ok(crate::support::labels(batch).iter().filter(|&&label| label > 0).count())
        }

        fn score(&self, model: &Sequential, batch: &Batch) -> Result<Score> {
            prevent_cuts(model)?;
            Ok(Score::new(model.forward(&batch.input(0)?)?.powf(2.0)?.sum_all()?))
        }
    }
    let model = plain();
    let trainer = trainer(&model, losses::SEPARATE[0]).task(PartlyLabelled);
    assert_fails(
        trainer.micro_batch(8).fit(&rows_of_features(BATCH)?, 1),
        &["would change the result"],
    );
    Ok(())
}

fn layered() -> Sequential {
    let block = || FeedForward::new(FEATURES, 2048);
    Sequential::new().add(block()).add(block()).add(Dense::new(FEATURES, CLASSES))
}

fn wide() -> Sequential {
    let tower = Sequential::new().add(Dense::new(FEATURES, 4096).activation(Activation::Gelu));
    Sequential::new().add(tower.add(Dense::new(4096, CLASSES)))
}

#[test]
fn under_a_tight_budget_a_loss_that_mixes_gets_the_whole_batch_result() -> Result<()> {
    alone(&[], || {
        let (data, loss) = (rows_of_features(256)?, losses::in_batch_negatives as LossOf);
        let expected = trainer(&layered(), loss).batch_size(256).micro_batch(256).fit(&data, 3)?;
        let model = layered();
        let mut tight = trainer(&model, loss).batch_size(256);
        assert_close(with_room(2 << 20, || tight.fit(&data, 3))?.losses(), expected.losses());
        let plan = tight.current_plan().unwrap().measures().join("; ");
        assert!(plan.contains("at a time") && !plan.contains("each pass"), "{plan}");
        Ok(())
    })
}

#[test]
fn evaluation_under_a_budget_gives_a_mixing_loss_of_the_whole_batch_or_says_why_not() -> Result<()>
{
    alone(&[], || {
        let data = rows_of_features(256)?;
        let first = Dense::new(FEATURES, 4096).activation(Activation::Gelu);
        let model = Sequential::new().add(first).add(Dense::new(4096, CLASSES));
        let trainer = || trainer(&model, losses::in_batch_negatives).batch_size(256);
        let evaluate = || Ok([trainer().evaluate(&data)?.loss() as f32]);
        let expected = [trainer().micro_batch(256).evaluate(&data)?.loss() as f32];
        assert_eq!(evaluate()?, expected);
        assert_close(&with_room(2 << 20, evaluate)?, &expected);
        assert_fails(with_room(200 << 10, evaluate), &["stay whole", "`matmul`"]);
        Ok(())
    })
}

#[test]
fn validation_data_without_targets_is_planned_for() -> Result<()> {
    alone(&[], || {
        let example = |at: usize| Example::unlabelled(Field::floats([at as f32 / 256.0; FEATURES]));
        let (data, model) = (Dataset::from_examples((0..256).map(example))?, wide());
        let task = Loss(|model: &Sequential, batch: &Batch| {
            loss::squared_error(
                &model.forward(&batch.input(0)?)?,
                &batch.input(0)?.slice(1, 0..CLASSES)?,
            )
        });
        let trainer = Trainer::with_task(&model, Adam::new(1e-3), task).batch_size(256);
        let mut trainer = trainer.validation(&data.take(8)).progress(false);
        with_room(3 << 20, || trainer.fit(&data, 2))?;
        assert!(trainer.current_plan().is_some_and(|plan| !plan.measures().is_empty()));
        Ok(())
    })
}

#[test]
fn a_hand_written_loop_can_say_where_its_micro_batch_starts() -> Result<()> {
    let noise = |examples: std::ops::Range<usize>| {
        let pass = Pass::training(3, 0).examples(examples.clone());
        pass.run(|| Tensor::normal_noise(&Rows::examples(examples.len()), [2])?.to_vec())
    };
    assert_eq!([noise(0..3)?, noise(3..5)?].concat(), noise(0..5)?);
    Ok(())
}

#[test]
fn mixing_that_starts_late_is_found_in_its_first_step() -> Result<()> {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    let data = rows_of_features(256)?;
    let fit = |micro_batch: Option<usize>| {
        let (model, has_begun) = (layered(), AtomicBool::new(false));
        let task = Loss(|model: &Sequential, batch: &Batch| {
            let output = model.forward(&batch.input(0)?)?;
            let output =
                if has_begun.load(Relaxed) { output.sub(&output.mean(0)?)? } else { output };
            output.cross_entropy(&batch.target(0)?)
        });
        let trainer = Trainer::with_task(&model, Sgd::new(0.1), task).batch_size(256);
        let mut trainer = trainer.micro_batch(micro_batch).progress(false);
        trainer.fit(&data, 1)?;
        let was_cut = trainer.current_plan().unwrap().measures().concat().contains("each pass");
        has_begun.store(true, Relaxed);
        Ok((trainer.fit(&data, 2)?, was_cut))
    };
    alone(&[], || {
        let (planned, was_cut) = with_room(2 << 20, || fit(None))?;
        assert!(was_cut);
        assert_close(planned.losses(), fit(Some(256))?.0.losses());
        assert_fails(fit(Some(8)), &["micro-batches", "`mean`"]);
        Ok(())
    })
}

#[test]
fn without_a_cut_every_loss_that_mixes_is_refused_even_one_example_at_a_time() -> Result<()> {
    let data = rows_of_features(BATCH)?;
    for loss in losses::MIXING {
        assert_fails(
            uncut(&plain(), loss).micro_batch(1).fit(&data, 1),
            &["would change the result"],
        );
    }
    Ok(())
}

#[test]
fn large_targets_hide_no_mixing_and_cause_no_refusal() -> Result<()> {
    let inputs = Vec::from_iter((0..BATCH * FEATURES).map(|at| (at as f32).sin()));
    let prices = Vec::from_iter((0..BATCH * CLASSES).map(|at| 2e6 + 1e6 * (at as f32).cos()));
    let data = Dataset::from_arrays(
        [Field::float_rows(inputs, &[FEATURES])?],
        [Field::float_rows(prices, &[CLASSES])?],
    )?;
    let centred: LossOf = |output, _, batch| {
        let prices = batch.targets()[0].as_floats().unwrap();
        let mean = prices.iter().sum::<f32>() / prices.len() as f32;
        loss::squared_error(output, &batch.target(0)?.affine(1e-6, -1e-6 * mean)?)
    };
    assert_fails(uncut(&plain(), centred).micro_batch(3).fit(&data, 1), &["on the host"]);
    let plain_error: LossOf =
        |output, _, batch| loss::squared_error(&output.affine(1e6, 2e6)?, &batch.target(0)?);
    assert_eq!(trainer(&plain(), plain_error).micro_batch(3).fit(&data, 1)?.steps(), 1);
    Ok(())
}

#[test]
fn side_effects_that_depend_on_the_split_are_refused() -> Result<()> {
    let data = rows_of_features(BATCH)?;
    let fit = |effect: fn(&Parameter, &Tensor) -> Result<()>| {
        let model = plain();
        let task = Loss(move |model: &Sequential, batch: &Batch| {
            prevent_cuts(model)?;
            let output = model.forward(&batch.input(0)?)?;
            effect(&model.parameters()[3], &output)?;
            output.cross_entropy(&batch.target(0)?)
        });
        Trainer::with_task(&model, Sgd::new(0.1), task).micro_batch(4).progress(false).fit(&data, 1)
    };
    let keeps_first_row = |bias: &Parameter, output: &Tensor| {
        bias.set_at_next_step(&Tensor::new(&output.to_vec()?[..CLASSES], [CLASSES])?)
    };
    assert_fails(fit(keeps_first_row), &["`set_at_next_step`", "keeps statistics"]);
    let clears = |bias: &Parameter, _: &Tensor| {
        bias.clear_gradient();
        Ok(())
    };
    assert_fails(fit(clears), &["`clear_gradient`"]);
    Ok(())
}

#[test]
fn workers_refuse_a_count_of_targets_that_does_not_add_up() -> Result<()> {
    struct AtLeastOne;
    impl Task<Sequential> for AtLeastOne {
        fn target_count(&self, batch: &Batch) -> Result<usize> {
            Ok(crate::support::labels(batch).iter().filter(|&&label| label > 0).count().max(1))
        }

        fn score(&self, model: &Sequential, batch: &Batch) -> Result<Score> {
            prevent_cuts(model)?;
            Ok(Score::new(model.forward(&batch.input(0)?)?.cross_entropy(&batch.target(0)?)?))
        }
    }
    let (model, data) = (plain(), rows_of_features(BATCH)?);
    let trainer = || trainer(&model, losses::SEPARATE[0]).task(AtLeastOne);
    assert_fails(trainer().devices([Device::cpu(); 2]).fit(&data, 1), &["`target_count`"]);
    assert_eq!(trainer().micro_batch(4).fit(&data, 1)?.steps(), 1);
    Ok(())
}
