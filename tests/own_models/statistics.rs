//! Running statistics move in any loop.

use tealight::candle_nn;
use tealight::prelude::*;

use crate::support::assert_close;

/// Batch normalisation of one feature, whose running mean takes a tenth of each batch's.
struct Norm(Sequential);

impl Norm {
    fn new(is_recomputed: bool) -> Result<Self> {
        let norm = Block::new(CandleLayer::new(|weights| candle_nn::batch_norm(1, 1e-5, weights))?);
        let model = Sequential::new().add(if is_recomputed { norm.recomputed() } else { norm });
        model.prepare(Device::cpu(), 0);
        Ok(Self(model))
    }

    /// Of a batch whose mean is 6.
    fn loss(&self, number: u64) -> Result<Tensor> {
        Pass::training(0, number)
            .run(|| self.0.forward(&Tensor::new([4.0, 8.0], [2, 1])?)?.sum_all())
    }

    fn running_mean(&self) -> Result<Vec<f32>> {
        let mut all = self.0.named_parameters().into_iter();
        all.find(|(name, _)| name.ends_with("running_mean")).unwrap().1.tensor().to_vec()
    }
}

const AFTER_TWO_BATCHES: [f32; 1] = [0.9 * 0.6 + 0.6];

#[test]
fn statistics_move_whichever_parameters_the_optimizer_holds() -> Result<()> {
    for (only_trainable, is_recomputed) in
        [(false, false), (true, false), (false, true), (true, true)]
    {
        let norm = Norm::new(is_recomputed)?;
        let held =
            norm.0.parameters().into_iter().filter(|own| !(only_trainable && own.is_frozen()));
        let mut optimizer = Optimizer::new(Sgd::new(0.1), held);
        for number in 0..2 {
            optimizer.backward(&norm.loss(number)?, 2)?;
            optimizer.step()?;
        }
        assert_close(&norm.running_mean()?, &AFTER_TWO_BATCHES);
    }
    Ok(())
}

#[test]
fn statistics_move_under_an_update_that_is_written_by_hand() -> Result<()> {
    let norm = Norm::new(false)?;
    let _unused = Optimizer::new(Sgd::new(0.1), norm.0.parameters());
    for number in 0..2 {
        let loss = norm.loss(number)?;
        norm.0.parameters().iter().for_each(Parameter::clear_gradient);
        loss.backward()?;
        for parameter in norm.0.parameters() {
            if let Some(gradient) = parameter.gradient()? {
                parameter.set(&parameter.tensor().detach()?.sub(&gradient.scale(0.1)?)?)?;
            }
        }
    }
    assert_close(&norm.running_mean()?, &AFTER_TWO_BATCHES);
    Ok(())
}

#[test]
fn statistics_move_in_training_passes_that_no_step_follows() -> Result<()> {
    let norm = Norm::new(false)?;
    (0..2).try_for_each(|number| norm.loss(number).map(drop))?;
    assert_close(&Pass::inference().run(|| norm.running_mean())?, &AFTER_TWO_BATCHES);
    Ok(())
}
