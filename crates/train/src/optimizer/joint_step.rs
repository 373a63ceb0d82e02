//! One step of the optimizers that share a loss.

use tealight_core::internal::{ParameterExt, measure};
use tealight_core::{ErrorKind, Result};

use super::{Optimizer, Step};

impl Optimizer {
    /// [`step`](Self::step) for optimizers whose gradients all come from the **first** one's
    /// [`backward`](Self::backward). They take its loss scale, and if one's gradients overflow, all
    /// skip the update. They update in turn, so one that fails or runs out of memory leaves those
    /// before it updated. [Groups](Self::group) in one optimizer have neither that limit nor
    /// separate clipping norms.
    ///
    /// ```
    /// # use tealight_core::{Initializer, Parameter};
    /// # use tealight_train::{Adam, Optimizer, Sgd};
    /// let [x, y] = [2.0, 3.0].map(|value| Parameter::new([1], Initializer::Constant(value)));
    /// let mut adam = Optimizer::new(Adam::new(0.1), [x.clone()]);
    /// let mut sgd = Optimizer::new(Sgd::new(0.5), [y.clone()]);
    ///
    /// adam.backward(&x.tensor().mul(&y.tensor())?, 1)?;
    /// Optimizer::step_together([&mut adam, &mut sgd])?;
    /// assert_eq!(y.tensor().to_scalar()?, 3.0 - 0.5 * 2.0);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn step_together<const COUNT: usize>(
        mut optimizers: [&mut Self; COUNT],
    ) -> Result<[Step; COUNT]> {
        let scaler = optimizers.first().and_then(|first| first.scaler());
        if scaler.is_none() && optimizers.iter().any(|optimizer| optimizer.scales_loss) {
            return Err(ErrorKind::Setting.error(
                "`step_together` takes the first optimizer's loss scale, so give the first one \
                 `precision(Precision::MixedF16)`",
            ));
        }
        let mut squares = Vec::new();
        for optimizer in &optimizers {
            optimizer.check()?;
            optimizer.expect_scaled_by(scaler)?;
            squares.push(measure(&optimizer.parameters, &[])?.squares);
        }
        share_loss_scale(&mut optimizers, 0);

        let mut steps = [Step { is_applied: false, gradient_norm: 0.0, learning_rate: 0.0 }; COUNT];
        let is_finite = |squares: &Vec<f64>| squares.iter().sum::<f64>().is_finite();
        let overflowed = squares.iter().position(|squares| !is_finite(squares));
        for (index, optimizer) in optimizers.iter_mut().enumerate() {
            steps[index] = match overflowed {
                None => optimizer.step_with(&squares[index])?,
                Some(_) => {
                    optimizer.clear_gradients();
                    Step { is_applied: false, ..optimizer.step_for(&squares[index])? }
                }
            };
        }
        if let Some(index) = overflowed {
            optimizers[index].step_with(&squares[index])?;
            share_loss_scale(&mut optimizers, index);
        }
        Ok(steps)
    }

    pub(super) fn scaler(&self) -> Option<u64> {
        self.scales_loss.then_some(self.number)
    }

    fn expect_scaled_by(&self, scaler: Option<u64>) -> Result<()> {
        let foreign =
            self.parameters.iter().find(|own| own.has_gradient() && own.scaler() != scaler);
        foreign.map_or(Ok(()), |parameter| {
            Err(ErrorKind::Model.error(format!(
                "the gradient of `{}` does not have this optimizer's loss scale. In float16, call \
                 `optimizer.backward` and not the tensor's own; for several optimizers on one loss, \
                 call the first one's and then `Optimizer::step_together`",
                parameter.name()
            )))
        })
    }
}

fn share_loss_scale(optimizers: &mut [&mut Optimizer], source: usize) {
    let Some(source) = optimizers.get(source) else { return };
    let shared = (source.scales_loss, source.counters.loss_scale);
    for optimizer in optimizers {
        (optimizer.scales_loss, optimizer.counters.loss_scale) = shared;
    }
}
