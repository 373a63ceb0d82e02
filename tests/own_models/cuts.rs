//! Batches whose examples mix are split up to the op that mixes them, and give the whole batch's result.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tealight::loss::in_batch_contrastive;
use tealight::prelude::*;
use tealight::{CustomOp, GradientCheck, candle_nn};

use crate::losses;
use crate::process::alone;
use crate::support::{
    CLASSES, FEATURES, Loss, assert_close, assert_fails, difference, rows_of_features, with_room,
};

const WORDS: u32 = 30;
const RATE: f64 = 0.1;

type Split<M> = for<'a> fn(Trainer<'a, M>) -> Trainer<'a, M>;

fn splits<M: Module>() -> [Split<M>; 4] {
    [
        |trainer| trainer.micro_batch(1),
        |trainer| trainer.planned(false).micro_batch(5),
        |trainer| trainer.devices([Device::cpu(); 2]),
        |trainer| trainer.devices([Device::cpu(); 3]).micro_batch(2),
    ]
}

fn weights(model: &impl Module) -> Result<Vec<f32>> {
    let all = model.parameters().into_iter().map(|own| own.tensor().to_vec());
    Ok(all.collect::<Result<Vec<_>>>()?.concat())
}

/// The losses of an epoch, how far it moves each weight and statistic, and then the evaluation's loss.
fn results<M: Module>(model: &M, trainer: Trainer<'_, M>, data: &Dataset) -> Result<[Vec<f32>; 3]> {
    let mut trainer = trainer.progress(false);
    drop(trainer.summary());
    let before = weights(model)?;
    let losses = trainer.fit(data, 1)?.losses().to_vec();
    let moved = weights(model)?.iter().zip(before).map(|(now, before)| now - before).collect();
    Ok([losses, moved, vec![trainer.evaluate(data)?.loss() as f32]])
}

#[track_caller]
fn assert_same(found: &[Vec<f32>; 3], expected: &[Vec<f32>; 3]) {
    let shares = [0, 1, 2].map(|part| difference(&found[part], &expected[part]));
    assert!(shares.iter().all(|&share| share <= 1e-4), "off by {shares:?}");
}

#[derive(Module)]
struct Towers {
    left: Block<Sequential>,
    right: Block<Sequential>,
    sharpness: Parameter,
}

impl Towers {
    fn new(width: usize) -> Self {
        let tower = || {
            Sequential::new()
                .add(Embedding::new(WORDS as usize, 8).initializer(Initializer::Normal(0.0, 1.0)))
                .add(Dense::new(8, width).activation(Activation::Gelu))
                .add(Dropout::new(0.2))
                .add(Dense::new(width, 8))
                .add(Lambda::new(Tensor::mean_sequences))
        };
        let sharpness = Parameter::new([1], Initializer::Constant(0.5));
        Self { left: Block::new(tower()), right: Block::new(tower()), sharpness }
    }

    fn trainer(&self, score: ScoreOf) -> Trainer<'_, Self> {
        Trainer::with_task(self, Sgd::new(RATE), Matching(score)).batch_size(12).progress(false)
    }
}

type ScoreOf = fn(&Towers, &Batch) -> Result<Score>;

struct Matching(ScoreOf);

impl Task<Towers> for Matching {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(batch.len())
    }

    fn score(&self, model: &Towers, batch: &Batch) -> Result<Score> {
        self.0(model, batch)
    }
}

fn sides(model: &Towers, batch: &Batch) -> Result<[Tensor; 2]> {
    Ok([model.left.forward(&batch.input(0)?)?, model.right.forward(&batch.input(1)?)?])
}

fn contrastive(model: &Towers, batch: &Batch) -> Result<Score> {
    let [left, right] = sides(model, batch)?;
    in_batch_contrastive(&left, &right, 0.5).map(Score::new)
}

/// A function of a weight and the labels come before the towers. One tower ends in an op of the
/// user's own, and the other has no gradient.
fn with_learnt_temperature(model: &Towers, batch: &Batch) -> Result<Score> {
    let sharpness = model.sharpness.tensor().exp()?;
    let labels = Tensor::arange(0..batch.len())?;
    let halved = CustomOp::new("halved", |x| x[0].tanh(), |_, back| Ok(vec![back.scale(0.5)?]));
    let left = halved.apply(&[&model.left.forward(&batch.input(0)?)?])?;
    let teacher = model.right.forward(&batch.input(1)?)?.detach()?;
    let logits = left.matmul(&teacher.tanh()?.transpose(0, 1)?)?.mul(&sharpness)?;
    let classified = logits.classify(&labels, Default::default())?;
    let loss = classified.loss.add(&model.sharpness.tensor().powf(2.0)?.sum_all()?)?;
    Ok(Score::new(loss).metric("accuracy", classified.correct))
}

fn pairs(count: u32) -> Result<Dataset> {
    let side = |at: u32| {
        Field::id_sequence(Vec::from_iter((0..(at + 1) % 7).map(|t| (at * 7 + t * t * at) % WORDS)))
    };
    let example = |at| Example::from_fields([side(at), side(at + 1)], [Field::id(0)]);
    Ok(Dataset::from_examples((0..count).map(example))?)
}

#[test]
fn two_towers_give_the_whole_batch_result_in_every_split() -> Result<()> {
    // The last batch has fewer examples than there are workers.
    let data = pairs(26)?;
    for score in [contrastive, with_learnt_temperature] {
        let model = Towers::new(16);
        let whole = results(&model, model.trainer(score), &data)?;
        for split in splits() {
            let model = Towers::new(16);
            assert_same(&results(&model, split(model.trainer(score)), &data)?, &whole);
        }
    }
    Ok(())
}

/// A sum over examples, and a `term` of the embeddings that depends on the step.
fn with_late_term(
    model: &Towers,
    batch: &Batch,
    term: fn(&Tensor, usize) -> Result<Tensor>,
) -> Result<Score> {
    let [left, right] = sides(model, batch)?;
    let sum = left.sub(&right)?.square()?.sum_all()?;
    sum.add(&term(&left.add(&right)?.affine(1.0, 1.0)?, Pass::current_step())?).map(Score::new)
}

#[test]
fn a_term_that_mixes_only_in_later_steps_gives_the_whole_batch_result() -> Result<()> {
    let scores: [fn(&Towers, &Batch) -> Result<Score>; 4] = [
        |model, batch| {
            with_late_term(model, batch, |x, step| x.square()?.mean_all()?.scale(step as f32))
        },
        |model, batch| {
            with_late_term(
                model,
                batch,
                |x, step| if step >= 2 { x.mean_all() } else { x.sum_all() },
            )
        },
        // In none of the steps that are checked before the run.
        |model, batch| {
            with_late_term(model, batch, |x, step| {
                x.square()?.mean_all()?.scale(f32::from(step == 3))
            })
        },
        |model, batch| {
            with_late_term(model, batch, |x, step| {
                let squares = || x.to_vec().map(|all| all.iter().map(|x| x * x).sum::<f32>());
                let total = if step >= 2 { squares()? } else { 0.0 };
                x.scale(1.0 / (1.0 + total))?.square()?.sum_all()
            })
        },
    ];
    let data = pairs(30)?;
    for score in scores {
        let model = Towers::new(8);
        let whole = results(&model, model.trainer(score).batch_size(6), &data)?;
        for split in splits() {
            let model = Towers::new(8);
            assert_same(
                &results(&model, split(model.trainer(score).batch_size(6)), &data)?,
                &whole,
            );
        }
    }
    Ok(())
}

#[test]
fn a_refused_evaluation_leaves_predictions_alone() -> Result<()> {
    let (model, data) = (Dense::new(FEATURES, CLASSES), rows_of_features(8)?);
    let loss = |model: &Dense, batch: &Batch| {
        let input = batch.input(0)?;
        model.forward(&input.sub(&input.mean(0)?)?)?.sum_all()
    };
    let mut trainer = Trainer::with_task(&model, Sgd::new(RATE), Loss(loss)).micro_batch(3);

    assert_fails(trainer.evaluate(&data), &["`mean`"]);
    assert_eq!(trainer.predict(&data)?.shape(), [8, CLASSES]);
    assert_fails(trainer.evaluate(&data), &["`mean`"]);
    Ok(())
}

#[test]
fn metrics_count_once_among_workers() -> Result<()> {
    let (model, data) = (Towers::new(16), pairs(26)?);
    let whole = model.trainer(with_learnt_temperature).evaluate(&data)?;
    let shared =
        model.trainer(with_learnt_temperature).devices([Device::cpu(); 3]).evaluate(&data)?;
    assert_eq!((shared.targets(), shared.accuracy()), (26, whole.accuracy()));
    Ok(())
}

#[test]
fn blocks_before_the_cut_may_be_recomputed_grouped_and_streamed() -> Result<()> {
    let (model, data) = (Towers::new(16), pairs(24)?);
    let whole = results(&model, model.trainer(contrastive), &data)?;
    let Towers { left, right, sharpness } = Towers::new(16);
    let (left, right) = (left.recomputed().examples_at_a_time(2), right.streamed());
    let model = Towers { left, right, sharpness };
    assert_same(&results(&model, model.trainer(contrastive).micro_batch(5), &data)?, &whole);
    Ok(())
}

#[test]
fn a_cut_in_16_bits_differs_only_by_their_rounding() -> Result<()> {
    let data = pairs(24)?;
    for precision in [Precision::MixedBf16, Precision::MixedF16] {
        let run = |split: Split<Towers>| {
            let model = Towers::new(16);
            results(&model, split(model.trainer(contrastive).precision(precision)), &data)
        };
        let whole = run(|trainer| trainer)?;
        for split in [splits()[1], splits()[2]] {
            let found = run(split)?;
            // One step of bfloat16 is 2⁻⁸.
            assert!((0..3).all(|part| difference(&found[part], &whole[part]) < 1.0 / 128.0));
        }
    }
    Ok(())
}

#[test]
fn the_planner_cuts_only_when_memory_is_short_and_then_needs_a_tenth() -> Result<()> {
    alone(&[], || {
        let data = pairs(128)?;
        let run = |workers: usize| {
            let model = Towers::new(512);
            let trainer = model.trainer(contrastive).batch_size(128);
            let mut trainer = trainer.devices(vec![Device::cpu(); workers]);
            let plan = trainer.plan(&data)?.measures().join("; ");
            assert!(!plan.contains("cpu:"), "the workers' plans differ: {plan}");
            Ok((results(&model, trainer, &data)?, plan))
        };
        let (whole, plan) = run(1)?;
        assert_eq!(plan, "");
        let weight_bytes = 4 * Towers::new(512).parameter_count();
        let tenth = (Device::cpu().memory().peak_bytes - 2 * weight_bytes) / 10;
        let (found, plan) = with_room(2 * weight_bytes + tenth, || run(1))?;
        assert!(plan.contains("until examples mix"), "{plan}");
        assert_same(&found, &whole);
        // Each worker has weights, gradients and two buckets.
        let (found, plan) = with_room(8 * weight_bytes + 2 * tenth, || run(2))?;
        assert!(plan.contains("until examples mix"), "{plan}");
        assert_same(&found, &whole);
        Ok(())
    })
}

#[test]
fn a_run_with_a_planned_cut_resumes_to_the_same_bits() -> Result<()> {
    alone(&[], || {
        let (data, folder) = (pairs(128)?, tempfile::tempdir()?);
        let run = |steps: usize, name: &str| {
            let model = Towers::new(512);
            let checkpoints = Checkpoints::new(folder.path().join(name)).resume(true);
            let mut trainer = model.trainer(contrastive).batch_size(64).checkpoints(checkpoints);
            with_room(500 << 10, || trainer.fit_steps(&data, steps))?;
            assert!(trainer.current_plan().unwrap().measures()[0].contains("until examples mix"));
            weights(&model)
        };
        run(1, "stopped")?;
        assert_eq!(run(3, "stopped")?, run(3, "straight")?);
        Ok(())
    })
}

#[test]
fn every_loss_that_mixes_gives_the_whole_batch_result_in_every_split() -> Result<()> {
    let data = rows_of_features(12)?;
    for loss in losses::MIXING {
        let run = |split: Split<Sequential>| {
            let hidden = Dense::new(FEATURES, 6).activation(Activation::Tanh);
            let model = Sequential::new().add(hidden).add(Dense::new(6, CLASSES));
            let task = Loss(move |model: &Sequential, batch: &Batch| {
                loss(&model.forward(&batch.input(0)?)?, &model.parameters()[0].tensor(), batch)
            });
            results(&model, split(Trainer::with_task(&model, Sgd::new(RATE), task)), &data)
        };
        let whole = run(|trainer| trainer)?;
        for split in [splits()[0], splits()[3]] {
            assert_same(&run(split)?, &whole);
        }
    }
    Ok(())
}

#[test]
fn running_statistics_and_later_layers_count_the_batch_once() -> Result<()> {
    let data = rows_of_features(64)?;
    let run = |split: Split<Sequential>| {
        let norm = CandleLayer::new(|weights| candle_nn::batch_norm(6, 1e-3, weights))?;
        let inner = Sequential::new().add(Dense::new(6, 6)).add(Dropout::new(0.3)).add(norm);
        let model = Sequential::new()
            .add(Dense::new(FEATURES, 6).activation(Activation::Tanh))
            .add(inner.recomputed())
            .add(Dropout::new(0.3))
            .add(SoftmaxHead::new(6, CLASSES));
        results(&model, split(Trainer::new(&model, Sgd::new(RATE))), &data)
    };
    let whole = run(|trainer| trainer)?;
    splits().into_iter().try_for_each(|split| run(split).map(|found| assert_same(&found, &whole)))
}

#[test]
fn ops_that_change_before_the_cut_are_refused_or_planned_for_again() -> Result<()> {
    alone(&[], || {
        let data = rows_of_features(128)?;
        let fit = |micro_batch: Option<usize>, is_in_block: bool| {
            static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
            fn late(x: &Tensor) -> Result<Tensor> {
                if HAS_BEGUN.load(Relaxed) { x.sub(&x.mean(0)?) } else { Ok(x.clone()) }
            }
            let model = Sequential::new()
                .add(Dense::new(FEATURES, FEATURES))
                .add(Lambda::new(move |x| if is_in_block { late(x) } else { Ok(x.clone()) }))
                .add(FeedForward::new(FEATURES, 2048));
            let task = Loss(|model: &Sequential, batch: &Batch| {
                let input = if is_in_block { batch.input(0)? } else { late(&batch.input(0)?)? };
                let output = model.forward(&input)?;
                in_batch_contrastive(&output, &output.tanh()?, 0.5)
            });
            let trainer = Trainer::with_task(&model, Sgd::new(RATE), task).batch_size(128);
            let mut trainer = trainer.micro_batch(micro_batch).progress(false);
            HAS_BEGUN.store(false, Relaxed);
            trainer.fit(&data, 1)?;
            HAS_BEGUN.store(true, Relaxed);
            Ok(trainer.fit(&data, 2)?.losses().to_vec())
        };
        for is_in_block in [false, true] {
            let planned = with_room(1 << 20, || fit(None, is_in_block))?;
            assert_close(&planned, &fit(Some(128), is_in_block)?);
            assert_fails(fit(Some(8), is_in_block), &["micro-batches", "`logits`", "ops before"]);
        }
        Ok(())
    })
}

#[test]
fn the_contrastive_loss_is_the_cross_entropy_of_the_cosines() -> Result<()> {
    let rows = |count: usize, phase: f32| {
        Vec::from_iter(
            (0..3 * count).map(|at| (1.7 * at as f32 + phase).sin() * (1 + at % 4) as f32),
        )
    };
    let (queries, keys) = (rows(5, 0.3), rows(7, 1.1));
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(a * b)).sum::<f64>();
    let logit = |a: &[f32], b: &[f32]| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt() / 0.25;
    let of_pair = |(query, own): (&[f32], &[f32])| {
        keys.chunks(3).map(|key| logit(query, key).exp()).sum::<f64>().ln() - logit(query, own)
    };
    let expected: f64 = queries.chunks(3).zip(keys.chunks(3)).map(of_pair).sum();

    let (queries, keys) = (Tensor::new(&queries, [5, 3])?, Tensor::new(&keys, [7, 3])?);
    assert_close(&in_batch_contrastive(&queries, &keys, 0.25)?.to_vec()?, &[expected as f32]);
    let loss = |own: &[Tensor]| in_batch_contrastive(&own[0], &own[1], 0.25);
    GradientCheck::new().run(&[queries.clone(), keys.clone()], loss)?;
    let zeros = Tensor::new([0.0; 6], [2, 3])?;
    assert_close(&in_batch_contrastive(&zeros, &zeros, 0.25)?.to_vec()?, &[2.0 * 2f32.ln()]);
    let named = ["in_batch_contrastive", "[7, 3]", "[5, 3]"];
    assert_fails(in_batch_contrastive(&keys, &queries, 0.25), &named);
    assert_fails(in_batch_contrastive(&queries, &keys, 0.0), &["temperature"]);
    Ok(())
}
