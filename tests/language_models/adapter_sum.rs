//! An adapter's term is added inside its product, which must change no bit.

use tealight::prelude::*;

use crate::library_support::{assert_close, devices, random};

fn take_gradient(parameter: &Parameter) -> Result<Vec<f32>> {
    let gradient = parameter.gradient()?.unwrap().to_vec();
    parameter.clear_gradient();
    gradient
}

#[test]
fn an_adapted_layer_gives_the_values_and_gradients_of_the_plain_ops() -> Result<()> {
    let cases = [(Precision::F32, 3), (Precision::F32, 300), (Precision::MixedF16, 5)];
    for device in devices() {
        for (precision, rank) in cases {
            let dense = Dense::new(301, 21);
            Lora::new(rank).alpha(0.25 * rank as f32).apply(&dense)?;
            dense.prepare(device, 0);
            let adapter = Vec::from_iter(dense.parameters().into_iter().skip(2));
            let (down, up) = (&adapter[0], &adapter[1]);
            up.set(&random(&[21, rank], 1))?;
            let run = |forward: &dyn Fn(&Tensor) -> Result<Tensor>| {
                Pass::training(0, 0).device(device).precision(precision).run(|| {
                    let input = random(&[2, 15, 301], 2).to_device(device)?.tracked()?;
                    let output = forward(&input)?;
                    output.mul(&random(&[2, 15, 21], 3))?.sum_all()?.backward()?;
                    let for_input = input.gradient().unwrap().to_vec()?;
                    Ok([output.to_vec()?, for_input, take_gradient(down)?, take_gradient(up)?])
                })
            };

            let found = run(&|input| dense.forward(input))?;
            let expected = run(&|input| {
                let bias = dense.bias().map(Parameter::tensor);
                let base = input.linear(&dense.weight().tensor(), bias.as_ref(), None)?;
                let narrow = input.linear(&down.tensor(), None, None)?.scale(0.25)?;
                base.add(&narrow.linear(&up.tensor(), None, None)?)
            })?;
            for (found, expected) in found.iter().zip(&expected) {
                let tolerance = if device.is_cpu() { 0.0 } else { 1e-6 };
                assert_close(&format!("{precision:?}, rank {rank}"), found, expected, tolerance);
            }
        }
    }
    Ok(())
}
