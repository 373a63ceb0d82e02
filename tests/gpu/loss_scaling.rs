//! Dynamic loss scaling in f16.

use tealight::DType;
use tealight::prelude::*;
use tealight::train::Step;

use crate::support::{assert_close, card, weights};

const FIRST_SCALE: f64 = 32_768.0;

/// Each example's loss is multiplied by its factor, so a large one overflows that example alone.
type Factors = [f32; 4];
const NO_OVERFLOW: Factors = [0.1; 4];
const OVERFLOW_IN_THE_LAST: Factors = [0.1, 0.1, 0.1, 1e3];

/// A hand-written loop over a model with one layer on the CPU and one on the card.
struct Training {
    model: Sequential,
    optimizer: Optimizer,
    precision: Precision,
}

impl Training {
    fn new(
        precision: Precision,
        optimizer: impl FnOnce(Vec<Parameter>) -> Optimizer,
    ) -> Result<Self> {
        let model = Sequential::new().add(Dense::new(2, 4).on(Device::cpu())).add(Dense::new(4, 1));
        model.prepare(card()?, 0);
        Ok(Self { optimizer: optimizer(model.parameters()).precision(precision), model, precision })
    }

    fn warming_up() -> Result<Self> {
        Self::new(Precision::MixedF16, |parameters| {
            Optimizer::new(Adam::new(0.1), parameters).schedule(Schedule::constant().warm_up(4))
        })
    }

    fn step(&mut self, factors: Factors, micro_batch: usize) -> Result<Step> {
        let inputs = [[0.5, -1.0], [1.0, 0.25], [-0.5, 0.75], [1.0, 1.0]];
        for (inputs, factors) in inputs.chunks(micro_batch).zip(factors.chunks(micro_batch)) {
            let loss = Pass::training(0, 0).precision(self.precision).run(|| {
                let input = Tensor::new(inputs.as_flattened(), [inputs.len(), 2])?;
                let output = self.model.forward(&input)?.to_dtype(DType::F32)?;
                output.mul(&Tensor::new(factors, [factors.len(), 1])?)?.sum_all()
            })?;
            self.optimizer.backward(&loss, 4)?;
        }
        self.optimizer.step()
    }
}

#[test]
fn an_overflow_in_one_micro_batch_skips_the_whole_update_and_halves_the_scale() -> Result<()> {
    let mut training = Training::warming_up()?;
    let before = weights(&training.model)?;

    let step = training.step(OVERFLOW_IN_THE_LAST, 2)?;

    assert!(!step.is_applied);
    assert_eq!(weights(&training.model)?, before);
    assert_eq!(training.optimizer.loss_scale(), FIRST_SCALE / 2.0);
    for parameter in training.model.parameters() {
        assert!(parameter.gradient()?.is_none(), "{parameter:?} kept its gradient");
    }
    Ok(())
}

#[test]
fn a_skipped_update_in_warm_up_moves_neither_the_schedule_nor_the_count_of_adam() -> Result<()> {
    for micro_batch in [4, 2, 1] {
        let (mut undisturbed, mut disturbed) = (Training::warming_up()?, Training::warming_up()?);
        let mut rates = Vec::new();
        for factors in [NO_OVERFLOW, OVERFLOW_IN_THE_LAST, NO_OVERFLOW, NO_OVERFLOW] {
            let step = disturbed.step(factors, micro_batch)?;
            if step.is_applied {
                rates.push(step.learning_rate);
                undisturbed.step(factors, micro_batch)?;
            }
        }

        assert_eq!(rates, [0.25, 0.5, 0.75].map(|share| 0.1 * share));
        assert_eq!(disturbed.optimizer.updates(), 3);
        // Scaling by a power of two is exact.
        assert_eq!(weights(&disturbed.model)?, weights(&undisturbed.model)?);
    }
    Ok(())
}

#[test]
fn clipping_sees_unscaled_gradients() -> Result<()> {
    let norm_and_distance = |precision, limit| -> Result<[f32; 2]> {
        let mut training = Training::new(precision, |parameters| {
            Optimizer::new(Sgd::new(1.0), parameters).clip_norm(limit)
        })?;
        let before = weights(&training.model)?;
        let norm = training.step(NO_OVERFLOW, 2)?.gradient_norm as f32;
        let moves = weights(&training.model)?.into_iter().zip(before).map(|(new, old)| new - old);
        Ok([norm, moves.map(|step| step * step).sum::<f32>().sqrt()])
    };
    let [norm, _] = norm_and_distance(Precision::F32, f64::MAX)?;

    for (limit, distance) in [(2.0, 1.0), (0.5, 0.5)] {
        let found = norm_and_distance(Precision::MixedF16, limit * f64::from(norm))?;

        assert_close(&found.map(|length| length / norm), &[1.0, distance], 2e-3);
    }
    Ok(())
}

#[test]
#[ignore = "needs compute capability 7.0"]
fn the_trainer_counts_skipped_updates_apart_from_its_steps() -> Result<()> {
    struct LastScale(f64);
    impl Callback for LastScale {
        fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
            self.0 = run.optimizer().loss_scale();
            Ok(())
        }
    }
    let card = card()?;
    // The output's gradient is 2 × 100 × scale, which fits in f16 from a scale of 256 down.
    let example = Example::new(Field::floats([0.0]), Field::floats([100.0]));
    let data = Dataset::from_examples(vec![example; 4])?;
    let (model, mut scale) = (Dense::new(1, 1), LastScale(0.0));

    let history = Trainer::with_task(&model, Sgd::new(1e-3), Regression::new())
        .device(card)
        .precision(Precision::MixedF16)
        .batch_size(1)
        .callback(&mut scale)
        .progress(false)
        .fit_steps(&data, 2)?;

    assert_eq!((history.steps(), history.skipped_updates(), scale.0), (2, 7, 256.0));
    Ok(())
}
