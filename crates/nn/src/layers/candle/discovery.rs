//! Finds a candle module's parameters by recording what it requests from a `VarBuilder`.

use std::sync::Arc;

use candle_core::{DType, Device, Shape, Tensor};
use candle_nn::init::NormalOrUniform;
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use parking_lot::Mutex;
use tealight_core::{Initializer, Parameter, Result};

type Found = Vec<(String, Parameter)>;

pub(super) fn parameters_of<M>(
    build: &impl Fn(VarBuilder<'static>) -> candle_core::Result<M>,
) -> Result<Found> {
    let found = Arc::default();
    let recorder = Box::new(Recorder(Arc::clone(&found)));
    build(VarBuilder::from_backend(recorder, DType::F32, Device::Cpu))?;
    Ok(std::mem::take(&mut found.lock()))
}

struct Recorder(Arc<Mutex<Found>>);

impl SimpleBackend for Recorder {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        let mut found = self.0.lock();
        if !found.iter().any(|(known, _)| known == name) {
            found.push((name.into(), Parameter::new(shape.dims(), initializer(init, &shape))));
        }
        // A broadcast scalar, so that building a model allocates nothing.
        Tensor::zeros((), dtype, device)?.broadcast_as(shape)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> candle_core::Result<Tensor> {
        candle_core::bail!("`{name}` was asked for without a shape. Use `get` or `get_with_hints`")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}

/// The same distribution from tealight's generator, since candle's cannot be seeded on the CPU.
fn initializer(init: Init, shape: &Shape) -> Initializer {
    match init {
        Init::Const(value) => Initializer::Constant(value as f32),
        Init::Randn { mean, stdev } => Initializer::Normal(mean as f32, stdev as f32),
        Init::Uniform { lo, up } => Initializer::Uniform(lo as f32, up as f32),
        Init::Kaiming { dist, fan, non_linearity } => {
            let deviation = (non_linearity.gain() / (fan.for_shape(shape) as f64).sqrt()) as f32;
            let bound = 3f32.sqrt() * deviation;
            match dist {
                NormalOrUniform::Normal => Initializer::Normal(0.0, deviation),
                NormalOrUniform::Uniform => Initializer::Uniform(-bound, bound),
            }
        }
    }
}
