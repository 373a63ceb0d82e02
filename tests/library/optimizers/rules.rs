//! Four optimizers as a user writes them.

use tealight::prelude::*;

fn norm(x: &Tensor) -> Result<Tensor> {
    x.square()?.sum_all()?.sqrt()
}

/// `old` moved by `rate` towards `new`.
fn lerp(old: &Tensor, new: &Tensor, rate: f32) -> Result<Tensor> {
    old + rate * (new - old)?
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
        state[0] = (0.95 * &state[0] + &update.gradient)?;
        let mut x = (&state[0] / (norm(&state[0])? + 1e-7))?;
        for _ in 0..5 {
            let gram = x.matmul(&x.transpose(0, 1)?)?;
            let factor = (2.0315 * gram.matmul(&gram)? - (4.775 * gram)?)?;
            x = (3.4445 * &x + factor.matmul(&x)?)?;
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
        update.descend(&blend.sign()?)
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
        state[1] = lerp(&state[1], &gradient.square()?, 0.01)?;
        let unbiased = |at: usize, beta: f32| &state[at] / (1.0 - beta.powi(*step as i32));
        let adam = (unbiased(0, 0.9)? / (unbiased(1, 0.99)?.sqrt()? + 1e-6))?;
        let direction = (adam + 0.01 * weights)?;
        update.descend(&(&direction * norm(weights)? / norm(&direction)?)?)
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
        let rms = |x: &Tensor| x.square()?.mean_all()?.sqrt();
        let (squares, rate) = (update.gradient.square()?, (update.step as f32).powf(-0.8));
        let variance = if let [rows, columns] = state {
            *rows = lerp(rows, &squares.mean(1)?.unsqueeze(1)?, rate)?;
            *columns = lerp(columns, &squares.mean(0)?.unsqueeze(0)?, rate)?;
            (rows.matmul(columns)? / rows.mean_all()?.maximum(f32::EPSILON))?
        } else {
            state[0] = lerp(&state[0], &squares, rate)?;
            state[0].clone()
        };
        let direction = (&update.gradient * variance.maximum(f32::EPSILON.powi(2))?.rsqrt())?;
        let size = rms(&update.weights)?.maximum(1e-3)? / rms(&direction)?.maximum(1.0);
        update.descend(&(direction * size)?)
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
