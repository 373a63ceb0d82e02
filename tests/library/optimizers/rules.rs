//! Four optimizers as a user writes them.

use tealight::prelude::*;

fn norm(x: &Tensor) -> Result<Tensor> {
    x.mul(x)?.sum_all()?.sqrt()
}

/// `old` moved by `rate` towards `new`.
fn lerp(old: &Tensor, new: &Tensor, rate: f32) -> Result<Tensor> {
    old.scale(1.0 - rate)?.add(&new.scale(rate)?)
}

pub struct Muon;

impl UpdateRule for Muon {
    fn name(&self) -> &str {
        "Muon"
    }

    fn state_shapes(&self, shape: &[usize]) -> Vec<Vec<usize>> {
        vec![shape.to_vec()]
    }

    fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
        state[0] = state[0].scale(0.95)?.add(&update.gradient)?;
        let mut x = state[0].div(&norm(&state[0])?.affine(1.0, 1e-7)?)?;
        for _ in 0..5 {
            let gram = x.matmul(&x.transpose(0, 1)?)?;
            let factor = gram.scale(-4.775)?.add(&gram.matmul(&gram)?.scale(2.0315)?)?;
            x = x.scale(3.4445)?.add(&factor.matmul(&x)?)?;
        }
        update.descend(&x)
    }
}

pub struct Lion;

impl UpdateRule for Lion {
    fn name(&self) -> &str {
        "Lion"
    }

    fn state_shapes(&self, shape: &[usize]) -> Vec<Vec<usize>> {
        vec![shape.to_vec()]
    }

    fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
        let blend = lerp(&state[0], &update.gradient, 0.1)?;
        state[0] = lerp(&state[0], &update.gradient, 0.01)?;
        update.descend(&blend.div(&blend.abs()?.affine(1.0, 1e-30)?)?)
    }
}

pub struct Lamb;

impl UpdateRule for Lamb {
    fn name(&self) -> &str {
        "LAMB"
    }

    fn state_shapes(&self, shape: &[usize]) -> Vec<Vec<usize>> {
        vec![shape.to_vec(); 2]
    }

    fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
        let Update { weights, gradient, step, .. } = update;
        state[0] = lerp(&state[0], gradient, 0.1)?;
        state[1] = lerp(&state[1], &gradient.mul(gradient)?, 0.01)?;
        let unbiased =
            |at: usize, beta: f32| state[at].scale(1.0 / (1.0 - beta.powi(*step as i32)));
        let adam = unbiased(0, 0.9)?.div(&unbiased(1, 0.99)?.sqrt()?.affine(1.0, 1e-6)?)?;
        let direction = adam.add(&weights.scale(0.01)?)?;
        update.descend(&direction.mul(&norm(weights)?.div(&norm(&direction)?)?)?)
    }
}

/// PyTorch's, whose state for a matrix is one column and one row.
pub struct Adafactor;

impl UpdateRule for Adafactor {
    fn name(&self) -> &str {
        "Adafactor"
    }

    fn state_shapes(&self, shape: &[usize]) -> Vec<Vec<usize>> {
        match *shape {
            [rows, columns] => vec![vec![rows, 1], vec![1, columns]],
            _ => vec![shape.to_vec()],
        }
    }

    fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
        let at_least = |x: Tensor, floor: f32| x.affine(1.0, -floor)?.relu()?.affine(1.0, floor);
        let rms = |x: &Tensor| x.mul(x)?.mean_all()?.sqrt();
        let (squares, rate) = (update.gradient.powf(2.0)?, (update.step as f32).powf(-0.8));
        let variance = if let [rows, columns] = state {
            *rows = lerp(rows, &squares.mean(1)?.unsqueeze(1)?, rate)?;
            *columns = lerp(columns, &squares.mean(0)?.unsqueeze(0)?, rate)?;
            rows.matmul(columns)?.div(&at_least(rows.mean_all()?, f32::EPSILON)?)?
        } else {
            state[0] = lerp(&state[0], &squares, rate)?;
            state[0].clone()
        };
        let direction = update.gradient.div(&at_least(variance, f32::EPSILON.powi(2))?.sqrt()?)?;
        let size = at_least(rms(&update.weights)?, 1e-3)?.div(&at_least(rms(&direction)?, 1.0)?)?;
        update.descend(&direction.mul(&size)?)
    }
}

/// A rule from a function, with one state of the weights' shape.
pub struct Sketch<F>(pub F);

impl<F> UpdateRule for Sketch<F>
where
    F: Fn(&Update, &mut [Tensor]) -> Result<Tensor> + Send + Sync + 'static,
{
    fn name(&self) -> &str {
        "Sketch"
    }

    fn state_shapes(&self, shape: &[usize]) -> Vec<Vec<usize>> {
        vec![shape.to_vec()]
    }

    fn update(&self, update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
        self.0(update, state)
    }
}

pub fn sketch(
    learning_rate: f64,
    rule: impl Fn(&Update, &mut [Tensor]) -> Result<Tensor> + Send + Sync + 'static,
) -> Algorithm {
    Algorithm::custom(Sketch(rule), learning_rate)
}

/// The built-in `Sgd::new(..).momentum(0.9)`, written out.
pub fn momentum(update: &Update, state: &mut [Tensor]) -> Result<Tensor> {
    state[0] = state[0].scale(0.9)?.add(&update.gradient)?;
    update.descend(&state[0])
}
