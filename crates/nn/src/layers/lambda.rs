use tealight_core::internal::LayerIdentity;
use tealight_core::{Result, Tensor};

use crate::{Layer, Module};

type Function = dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync;

/// A function without parameters as a layer, such as an activation.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::{Lambda, Layer, Sequential};
/// let model = Sequential::new()
///     .add(Lambda::new(Tensor::flatten))
///     .add(Lambda::new(|input| input.relu()?.scale(2.0)));
/// let output = model.forward(&Tensor::new([-1.0, 3.0], [1, 2, 1])?)?;
/// assert_eq!((output.shape(), output.to_vec()?), (&[1, 2][..], vec![0.0, 6.0]));
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Module)]
pub struct Lambda {
    #[module(skip)]
    function: Box<Function>,
    identity: LayerIdentity,
}

impl Lambda {
    /// A trainer refuses a trainable parameter that `function` captures, as it would be neither
    /// trained nor saved. For weights, derive [`Module`](trait@Module) on a struct.
    pub fn new(function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Self {
        Self { function: Box::new(function), identity: LayerIdentity::new("Lambda") }
    }
}

impl Layer for Lambda {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let _layer = self.identity.enter();
        (self.function)(input)
    }
}
