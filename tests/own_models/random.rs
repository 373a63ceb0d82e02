//! Random models and losses under random splits, against one pass over the whole batch.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::prelude::*;
use tealight::train::TrainError;

use crate::losses::{self, LossOf};
use crate::process::alone;
use crate::stages::{self, Gated, WIDTH};
use crate::support::{CLASSES, Loss, difference, with_room};

const WORDS: usize = 20;
const STEPS: usize = 3;
const RATE: f64 = 0.05;

#[derive(Module)]
struct Net {
    embedding: Embedding,
    body: Sequential,
    /// So wide that activations are most of the memory, and a budget has to split them.
    wide: FeedForward,
    head: Dense,
    /// At zero, so that a penalty on it is zero at first.
    offset: Parameter,
}

impl Layer for Net {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let tokens = self.wide.forward(&self.body.forward(&self.embedding.forward(ids)?)?)?;
        self.head.forward(&tokens.mean_sequences()?)?.add(&self.offset.tensor())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Split {
    Examples(usize),
    Tokens(usize),
    Workers(usize),
    Unplanned(usize),
    Groups(usize),
    /// The room, in hundredths of what whole batches take.
    Budget(usize),
}

struct Case {
    seed: u64,
    data: Dataset,
    split: Split,
    /// Each stage's kind, whether it mixes, and whether it is behind a gate.
    stages: Vec<(usize, bool, bool)>,
    loss: usize,
    loss_mixes: bool,
}

/// Each step's loss, how far each parameter has moved, the evaluation's loss, and the answers.
type Results = Vec<Vec<f32>>;

impl Case {
    fn new(seed: u64) -> Result<Self> {
        let mut random = StdRng::seed_from_u64(seed);
        let example = |random: &mut StdRng| {
            let ids = (0..random.random_range(2..9)).map(|_| random.random_range(0..WORDS as u32));
            Example::new(
                Field::id_sequence(Vec::from_iter(ids)),
                Field::id(random.random_range(0..CLASSES as u32)),
            )
        };
        let examples =
            Vec::from_iter((0..random.random_range(7..20)).map(|_| example(&mut random)));
        let split = match random.random_range(0..7) {
            0 => Split::Examples(random.random_range(1..6)),
            1 => Split::Tokens(random.random_range(1..14)),
            2 => Split::Workers(random.random_range(2..4)),
            3 => Split::Unplanned(random.random_range(1..6)),
            4 => Split::Groups(random.random_range(1..6)),
            _ => Split::Budget(random.random_range(35..90)),
        };
        let stage = |random: &mut StdRng, mixes: bool| {
            let kinds = if mixes { stages::MIXING_KINDS } else { stages::SEPARATE_KINDS };
            (random.random_range(0..kinds), mixes, random.random_bool(0.5))
        };
        let mut stages =
            Vec::from_iter((0..random.random_range(1..4)).map(|_| stage(&mut random, false)));
        let (model_mixes, loss_mixes) = (seed % 4 == 1, seed % 4 == 3);
        if model_mixes {
            stages.insert(random.random_range(0..=stages.len()), stage(&mut random, true));
        }
        let loss = random.random_range(0..losses_that(loss_mixes).len());
        Ok(Self { seed, data: Dataset::from_examples(examples)?, split, stages, loss, loss_mixes })
    }

    fn model_mixes(&self) -> bool {
        self.stages.iter().any(|(_, mixes, _)| *mixes)
    }

    fn may_be_refused(&self) -> bool {
        self.model_mixes() && matches!(self.split, Split::Groups(_))
    }

    fn model(&self, groups: Option<usize>) -> Result<Net> {
        let mut body = Sequential::new();
        for &(kind, mixes, is_gated) in &self.stages {
            let stage = if mixes { stages::mixing(kind)? } else { stages::separate(kind)? };
            let stage = if is_gated { Sequential::new().add(Gated::new(stage)) } else { stage };
            body = body.add(groups.into_iter().fold(Block::new(stage), Block::examples_at_a_time));
        }
        Ok(Net {
            embedding: Embedding::new(WORDS, WIDTH).initializer(Initializer::Normal(0.0, 1.0)),
            body,
            wide: FeedForward::new(WIDTH, 512),
            head: Dense::new(WIDTH, CLASSES),
            offset: Parameter::new([CLASSES], Initializer::ZEROS),
        })
    }

    fn score(&self, model: &Net, batch: &Batch) -> Result<Tensor> {
        losses_that(self.loss_mixes)[self.loss](
            &model.forward(&batch.input(0)?)?,
            &model.offset.tensor(),
            batch,
        )
    }

    /// By a loop of one's own, which never splits.
    fn whole(&self) -> Result<Results> {
        let model = self.model(None)?;
        model.prepare(Device::cpu(), self.seed);
        let (before, count) = (weights(&model)?, self.data.len().unwrap());
        let batch =
            self.data.batches(&Batching::examples(count).shuffle(false), 0, 0)?.next().unwrap()?;
        let mut optimizer = Optimizer::new(Sgd::new(RATE), model.parameters()).clip_norm(1.0);
        let mut losses = Vec::new();
        for step in 0..STEPS as u64 {
            let loss = Pass::training(self.seed, step).run(|| self.score(&model, &batch))?;
            losses.push(loss.to_scalar()? / count as f32);
            optimizer.backward(&loss, count)?;
            optimizer.step()?;
        }
        let evaluated =
            Pass::inference().run(|| self.score(&model, &batch)?.to_scalar())? / count as f32;
        let answers = Pass::inference().run(|| model.forward(&batch.input(0)?)?.to_vec())?;
        Ok(vec![losses, moved(&model, &before)?, vec![evaluated], answers])
    }

    /// Also gives the plan.
    fn split(&self) -> Result<(Results, String)> {
        let groups = if let Split::Groups(examples) = self.split { Some(examples) } else { None };
        let model = self.model(groups)?;
        let task = Loss(|model: &Net, batch: &Batch| self.score(model, batch));
        let trainer =
            Trainer::with_task(&model, Sgd::new(RATE), task).seed(self.seed).clip_norm(1.0);
        let trainer = trainer.batch_size(self.data.len().unwrap()).shuffle(false).progress(false);
        let mut trainer = match self.split {
            Split::Examples(examples) => trainer.micro_batch(examples),
            Split::Tokens(tokens) => trainer.micro_batch_tokens(tokens),
            Split::Workers(count) => trainer.devices(vec![Device::cpu(); count]),
            Split::Unplanned(examples) => trainer.planned(false).micro_batch(examples),
            Split::Groups(_) | Split::Budget(_) => trainer,
        };
        drop(trainer.summary());
        let before = weights(&model)?;
        let mut run = || {
            let losses = trainer.fit(&self.data, STEPS)?.losses().to_vec();
            let plan = trainer.current_plan().map(|plan| plan.measures().join("; "));
            let (evaluated, answers) =
                (trainer.evaluate(&self.data)?.loss(), trainer.predict(&self.data)?);
            let results =
                vec![losses, moved(&model, &before)?, vec![evaluated as f32], answers.to_vec()?];
            Ok((results, plan.unwrap_or_default()))
        };
        match self.split {
            Split::Budget(share) => with_room(self.whole_bytes()? * share / 100, run),
            _ => run(),
        }
    }

    fn whole_bytes(&self) -> Result<usize> {
        let tokens: usize =
            self.data.batches(&Batching::examples(64), 0, 0)?.next().unwrap()?.tokens();
        // The wide layer's values and their gradient, and all weights with theirs.
        Ok(4 * (3 * 512 * tokens + 3 * self.model(None)?.parameter_count()))
    }
}

fn losses_that(mix: bool) -> &'static [LossOf] {
    if mix { &losses::MIXING } else { &losses::SEPARATE }
}

fn weights(model: &Net) -> Result<Vec<f32>> {
    let all: Vec<_> =
        model.parameters().iter().map(|own| own.tensor().to_vec()).collect::<Result<_>>()?;
    Ok(all.concat())
}

fn moved(model: &Net, before: &[f32]) -> Result<Vec<f32>> {
    Ok(weights(model)?.iter().zip(before).map(|(now, before)| now - before).collect())
}

#[test]
fn every_split_gives_the_whole_batch_result_or_is_refused_for_a_reason() -> Result<()> {
    alone(&[], || {
        let (mut refused, mut cut_by_planner, mut faults) = (0, 0, Vec::new());
        let cases =
            std::env::var("TEALIGHT_FUZZ_CASES").map_or(200, |cases| cases.parse().unwrap());
        for seed in 0..cases {
            let case = Case::new(seed)?;
            let named = format!(
                "case {seed}, {:?}, stages {:?}, loss {}",
                case.split, case.stages, case.loss
            );
            let is_too_small = |error: &Error| {
                matches!(case.split, Split::Budget(_))
                    && matches!(error.downcast_ref(), Some(TrainError::DoesNotFit { .. }))
                    && (case.model_mixes()
                        || case.loss_mixes
                        || !error.to_string().contains("stay whole"))
            };
            match (case.whole()?, case.split()) {
                (whole, Ok((split, plan))) => {
                    let is_split =
                        plan.contains("each pass") || plan.contains("until examples mix");
                    cut_by_planner += usize::from(is_split);
                    for (part, (split, whole)) in split.iter().zip(&whole).enumerate() {
                        let share = difference(split, whole);
                        faults.extend(
                            (share > 1e-4).then(|| {
                                format!("{named}, {plan}: result {part} is off by {share}")
                            }),
                        );
                    }
                }
                (_, Err(Error::InexactSplit { .. })) if case.may_be_refused() => refused += 1,
                (_, Err(error)) if is_too_small(&error) => {}
                (_, Err(error)) => faults.push(format!("{named}: {error}")),
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        println!("{refused} refused, and {cut_by_planner} cut by the planner");
        assert!(refused > 0 && cut_by_planner > cases as usize / 20);
        Ok(())
    })
}
