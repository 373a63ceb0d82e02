//! Several workers in one process. Naming the CPU several times takes the path of several cards.

mod faults;
mod traffic;

use tealight::models::{Transformer, TransformerConfig};
use tealight::prelude::*;

use crate::support::{WORDS, assert_close, language_model, lines, random, weights};

/// In batches of 5, the last has fewer examples than three workers, and one has no target.
const LENGTHS: [usize; 12] = [3, 9, 1, 4, 0, 7, 2, 5, 6, 1, 8, 2];

fn cpus(count: usize) -> Vec<Device> {
    vec![Device::cpu(); count]
}

fn trainer<M: Model>(model: &M, workers: usize) -> Trainer<'_, M> {
    Trainer::new(model, AdamW::new(0.01))
        .devices(cpus(workers))
        .batch_size(5)
        .clip_norm(0.5)
        .progress(false)
}

/// Every loss of the run, and then those of its validations.
fn losses(history: &History) -> Vec<f32> {
    let validations = history.epochs().iter().filter_map(|epoch| epoch.validation());
    history
        .losses()
        .iter()
        .copied()
        .chain(validations.map(|metrics| metrics.loss() as f32))
        .collect()
}

/// Asserts that 2 and 3 workers, with and without sharding and micro-batches, train as one does.
fn assert_same_as_one_worker<M: Model>(build: impl Fn() -> M, data: &Dataset) -> Result<()> {
    let expected = trainer(&build(), 1).validation(data).fit(data, 3)?;
    for (workers, is_sharded, micro_batch) in
        [(2, false, None), (3, false, Some(1)), (2, true, Some(2)), (3, true, None)]
    {
        let model = build();
        let mut trainer = trainer(&model, workers).validation(data).micro_batch(micro_batch);
        if is_sharded {
            trainer = trainer.sharded_optimizer();
        }
        let history = trainer.fit(data, 3)?;

        assert_close(
            &format!("{workers} workers, sharded: {is_sharded}"),
            &losses(&history),
            &losses(&expected),
            1e-5,
        );
        assert_eq!(history.examples(), expected.examples());
    }
    Ok(())
}

#[test]
fn an_lstm_with_dropout_and_a_row_wise_table_trains_as_on_one_worker() -> Result<()> {
    assert_same_as_one_worker(|| language_model(0.3), &lines(&LENGTHS))
}

#[test]
fn pinned_recomputed_streamed_and_frozen_layers_train_as_on_one_worker() -> Result<()> {
    let build = || {
        Sequential::new()
            .add(CpuEmbedding::new(WORDS, 24))
            .add(Gru::new(24, 40).recomputed().examples_at_a_time(1))
            .add(Dense::new(40, 40).on(Device::cpu()))
            .add(Dense::new(40, 40).frozen())
            .add(Dropout::new(0.2))
            .add(Dense::new(40, 50).streamed())
            .add(SoftmaxHead::new(50, WORDS).optimizer_offloaded())
    };
    assert_same_as_one_worker(build, &lines(&LENGTHS))
}

#[test]
fn a_transformer_with_tied_weights_trains_as_on_one_worker() -> Result<()> {
    let config =
        TransformerConfig::tiny(WORDS).with_layers(2, 2).with_sizes(16, 2, 40).with_dropout(0.1);
    let ids = |count: usize, step: usize| {
        Field::id_sequence(Vec::from_iter((0..count).map(|at| (at * step % WORDS) as u32)))
    };
    let pair = |&length: &usize| {
        Example::from_fields([ids(length + 2, length), ids(length + 1, 3)], [ids(length + 1, 5)])
    };
    let data = Dataset::from_examples(LENGTHS.iter().map(pair))?;
    assert_same_as_one_worker(|| Transformer::new(&config).unwrap(), &data)
}

/// Uses one layer only in passes that hold a long line, and never uses the other.
#[derive(Module)]
struct Branching {
    body: Sequential,
    for_long_lines: Dense,
    unused: Dense,
    head: SoftmaxHead,
}

impl Layer for Branching {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let hidden = self.body.forward(ids)?;
        let lengths = Vec::from_iter(hidden.rows().unwrap().lengths());
        if lengths.iter().all(|&length| length < 9) {
            return self.head.forward(&hidden);
        }
        let marks = lengths.iter().flat_map(|&length| vec![f32::from(length >= 9); 6 * length]);
        let marks = Tensor::new(Vec::from_iter(marks), hidden.shape())?;
        self.head.forward(&hidden.add(&self.for_long_lines.forward(&hidden)?.mul(&marks)?)?)
    }
}

#[test]
fn a_layer_that_only_some_shares_use_or_none_trains_as_on_one_worker() -> Result<()> {
    let build = || Branching {
        body: Sequential::new().add(Embedding::new(WORDS, 6)),
        for_long_lines: Dense::new(6, 6),
        unused: Dense::new(6, 6),
        head: SoftmaxHead::new(6, WORDS),
    };
    assert_same_as_one_worker(build, &lines(&LENGTHS))?;

    let (trained, fresh) = (build(), build());
    trainer(&trained, 2).fit(&lines(&LENGTHS), 1)?;
    fresh.prepare(Device::cpu(), 0);
    assert_eq!(weights(&trained.unused), weights(&fresh.unused), "weight decay has touched it");
    Ok(())
}

#[test]
fn validation_counts_five_examples_on_two_workers_and_one_on_three_once() -> Result<()> {
    for (lengths, workers) in [(&[1, 2, 3, 4, 5][..], 2), (&[4], 3)] {
        let (model, data) = (language_model(0.3), lines(lengths));
        let [one, several] =
            [1, workers].map(|workers| trainer(&model, workers).evaluate(&data).unwrap());

        assert_eq!(several.targets(), lengths.iter().sum::<usize>() as u64);
        assert_eq!(several.accuracy(), one.accuracy());
        assert!((several.loss() - one.loss()).abs() < 1e-6);
    }
    Ok(())
}

#[test]
fn a_sharded_run_resumes_exactly_and_on_any_number_of_workers() -> Result<()> {
    let (data, folder) = (lines(&LENGTHS), tempfile::tempdir().unwrap());
    let run = |name: &str, workers, steps| {
        let model = language_model(0.3);
        let checkpoints =
            Checkpoints::new(folder.path().join(name)).resume(true).handle_signals(false);
        let history = trainer(&model, workers)
            .sharded_optimizer()
            .checkpoints(checkpoints)
            .fit_steps(&data, steps)?;
        Result::<_>::Ok((history.losses().to_vec(), weights(&model)))
    };
    let unbroken = run("unbroken", 3, 9)?;

    run("same", 3, 4)?;
    assert_eq!(run("same", 3, 9)?, unbroken);
    for (workers, steps) in [(3, 2), (1, 4), (2, 7)] {
        run("changing", workers, steps)?;
    }
    assert_close("losses", &run("changing", 3, 9)?.0, &unbroken.0, 1e-5);
    Ok(())
}

#[test]
fn weights_that_are_set_or_frozen_between_steps_reach_every_worker() -> Result<()> {
    let run = |workers| {
        let (model, data) = (language_model(0.0), lines(&LENGTHS));
        let mut trainer = trainer(&model, workers);
        trainer.fit_steps(&data, 2)?;
        let [table, recurrent, ..] = &model.parameters()[..] else { unreachable!() };
        table.set(&random(table.shape(), 1))?;
        recurrent.set_frozen(true);
        Result::<_>::Ok(
            [trainer.fit_steps(&data, 3)?.losses(), &[trainer.evaluate(&data)?.loss() as f32]]
                .concat(),
        )
    };
    assert_close("losses", &run(3)?, &run(1)?, 1e-5);
    Ok(())
}

#[test]
fn all_workers_evaluate_with_the_same_running_statistics() -> Result<()> {
    /// Keeps a mean of its weight, and scales by that outside training.
    #[derive(Module)]
    struct Averaged {
        weight: Parameter,
        mean: Parameter,
    }
    impl Layer for Averaged {
        fn forward(&self, input: &Tensor) -> Result<Tensor> {
            if !Pass::is_training() {
                return input.mul(&self.mean.tensor());
            }
            self.mean
                .set_at_next_step(&self.mean.tensor().add(&self.weight.tensor())?.scale(0.5)?)?;
            input.mul(&self.weight.tensor())
        }
    }
    let [weight, mean] = [1.0, 0.0].map(|value| Parameter::new([4], Initializer::Constant(value)));
    mean.set_frozen(true);
    let averaged = Averaged { weight, mean };
    let model = Sequential::new().add(Dense::new(3, 4)).add(averaged).add(SoftmaxHead::new(4, 2));
    let features = Field::float_rows(random(&[24, 3], 0).to_vec()?, &[3])?;
    let data = Dataset::from_arrays([features], [Field::id_rows([0, 1].repeat(12))])?;

    let history = trainer(&model, 2).batch_size(8).validation(&data).fit(&data, 2)?;

    let alone = trainer(&model, 1).evaluate(&data)?;
    assert!((history.validation().unwrap().loss() - alone.loss()).abs() < 1e-6);
    Ok(())
}

#[test]
fn workers_need_no_planner() -> Result<()> {
    let run = |workers| {
        let model = language_model(0.3);
        trainer(&model, workers)
            .planned(false)
            .fit_steps(&lines(&LENGTHS), 2)
            .map(|history| losses(&history))
    };
    let expected = run(1)?;
    // Which thread first reaches the update differs from run to run.
    for _ in 0..20 {
        assert_close("losses", &run(3)?, &expected, 1e-5);
    }
    Ok(())
}
