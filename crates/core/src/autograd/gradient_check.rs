use crate::context::random::Key;
use crate::{Error, Parameter, Pass, Result, Tensor};

/// Compares a computation's gradients with finite differences, in a float32 training pass.
///
/// Keep the inputs small, near 1 in size, and away from kinks such as ReLU's zero.
///
/// ```
/// # use tealight_core::{GradientCheck, Tensor};
/// let x = Tensor::new([0.5, -1.0, 2.0], [3])?;
/// GradientCheck::new().run(&[x.clone()], |inputs| inputs[0].tanh()?.mul(&inputs[0]))?;
///
/// let wrong = |inputs: &[Tensor]| inputs[0].detach()?.mul(&inputs[0]);
/// assert!(GradientCheck::new().run(&[x], wrong).is_err());
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct GradientCheck {
    parameters: Vec<Parameter>,
    epsilon: f32,
    tolerance: f32,
    samples: usize,
}

impl Default for GradientCheck {
    fn default() -> Self {
        Self { parameters: Vec::new(), epsilon: 5e-3, tolerance: 2e-3, samples: 48 }
    }
}

impl GradientCheck {
    /// A check of the inputs' gradients.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also checks these parameters, unless frozen. Their values are kept and their gradients cleared.
    pub fn parameters(self, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        let trained = parameters.into_iter().filter(|parameter| !parameter.is_frozen());
        Self { parameters: trained.collect(), ..self }
    }

    /// How far each element is moved both ways. Default: 0.005.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// The allowed error beyond rounding, as a share of a tensor's largest gradient. Default: 0.002.
    pub fn tolerance(self, tolerance: f32) -> Self {
        Self { tolerance, ..self }
    }

    /// How many elements of each tensor are tried, at most. Default: 48.
    pub fn samples(self, samples: usize) -> Self {
        Self { samples, ..self }
    }

    /// Fails with the first element whose gradient is wrong. Inputs of ids are passed as they are.
    pub fn run(
        &self,
        inputs: &[Tensor],
        forward: impl Fn(&[Tensor]) -> Result<Tensor>,
    ) -> Result<()> {
        let pass = Pass::training(0, 0);
        let track = |input: &Tensor| {
            if input.dtype().is_float() { input.tracked() } else { Ok(input.clone()) }
        };
        let tracked: Vec<Tensor> = inputs.iter().map(track).collect::<Result<_>>()?;
        self.parameters.iter().for_each(Parameter::clear_gradient);
        let output = pass.run(|| forward(&tracked))?;

        // A plain sum would hide errors that cancel, such as any in a softmax.
        let weights = (0..output.element_count()).map(|index| Key::new(0).normal(index as u32));
        let weights = Vec::from_iter(weights);
        let on_device = Tensor::new(&weights, output.shape())?.to_device(output.device())?;
        output.mul(&on_device)?.sum_all()?.backward()?;
        let loss = |inputs: &[Tensor]| {
            let output = pass.run(|| forward(inputs)?.to_vec())?;
            let terms = output.iter().zip(&weights);
            Ok(terms.map(|(&value, &weight)| f64::from(value) * f64::from(weight)).sum())
        };
        let size = output.to_vec()?.iter().map(|value| value * value).sum::<f32>().sqrt();
        let rounding = 4.0 * f32::EPSILON * size / self.epsilon;

        for (index, input) in
            tracked.iter().enumerate().filter(|(_, input)| input.dtype().is_float())
        {
            self.compare(format!("input {index}"), input, input.gradient(), rounding, |moved| {
                loss(&[&inputs[..index], &[moved], &inputs[index + 1..]].concat())
            })?;
        }
        let gradients: Vec<_> =
            self.parameters.iter().map(Parameter::gradient).collect::<Result<_>>()?;
        self.parameters.iter().for_each(Parameter::clear_gradient);
        for (parameter, gradient) in self.parameters.iter().zip(gradients) {
            let original = parameter.tensor().detach()?;
            let name = format!("`{}`", parameter.name());
            let loss_with = |moved| parameter.set(&moved).and_then(|()| loss(inputs));
            let outcome = self.compare(name, &original, gradient, rounding, loss_with);
            parameter.set(&original).and(outcome)?;
        }
        Ok(())
    }

    fn compare(
        &self,
        name: String,
        tensor: &Tensor,
        gradient: Option<Tensor>,
        rounding: f32,
        loss_with: impl Fn(Tensor) -> Result<f64>,
    ) -> Result<()> {
        let values = tensor.to_vec()?;
        let gradient =
            gradient.map_or(Ok(vec![0.0; values.len()]), |gradient| gradient.to_vec())?;
        let largest = gradient.iter().fold(0.0, |most, value| value.abs().max(most));
        let allowed = self.tolerance * largest + rounding;
        for sample in 0..self.samples.min(values.len()) {
            let drawn = Key::new(sample as u64).words()[0] as usize % values.len();
            let index = if values.len() <= self.samples { sample } else { drawn };
            let moved = |step: f32| {
                let mut values = values.clone();
                values[index] += step;
                let moved = Tensor::new(values, tensor.shape())?.to_device(tensor.device())?;
                loss_with(moved.with_rows_unchecked(tensor.rows().cloned()))
            };
            let estimated = ((moved(self.epsilon)? - moved(-self.epsilon)?)
                / f64::from(2.0 * self.epsilon)) as f32;
            let is_close = (estimated - gradient[index]).abs() <= allowed;
            if !is_close {
                let computed = gradient[index];
                return Err(Error::WrongGradient { name, index, computed, estimated });
            }
        }
        Ok(())
    }
}
