//! An adapter's term is added inside a product, which in float32 must change no bit.

use tealight::prelude::*;

use crate::library_support::{assert_close, devices, random};

fn take_gradient(parameter: &Parameter) -> Result<Vec<f32>> {
    let gradient = parameter.gradient()?.unwrap().to_vec();
    parameter.clear_gradient();
    gradient
}

fn distance(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| (left - right).powi(2)).sum::<f32>().sqrt()
}

#[test]
fn an_adapted_layer_gives_the_values_and_gradients_of_the_plain_ops() -> Result<()> {
    let cases = [
        (Precision::F32, 3),
        (Precision::F32, 300),
        (Precision::MixedF16, 5),
        (Precision::MixedF16, 70),
    ];
    for device in devices() {
        for (precision, rank) in cases {
            let dense = Dense::new(301, 21);
            Lora::new(rank).alpha(0.25 * rank as f32).apply(&dense)?;
            dense.prepare(device, 0);
            let adapter = Vec::from_iter(dense.parameters().into_iter().skip(2));
            let (down, up) = (&adapter[0], &adapter[1]);
            up.set(&random(&[21, rank], 1))?;
            let run = |precision, forward: &dyn Fn(&Tensor) -> Result<Tensor>| {
                Pass::training(0, 0).device(device).precision(precision).run(|| {
                    let input = random(&[2, 15, 301], 2).to_device(device)?.tracked()?;
                    let output = forward(&input)?;
                    output.mul(&random(&[2, 15, 21], 3))?.sum_all()?.backward()?;
                    let for_input = input.gradient().unwrap().to_vec()?;
                    Ok([output.to_vec()?, for_input, take_gradient(down)?, take_gradient(up)?])
                })
            };
            // The CPU adds a term of low rank inside the layer's own product, and so before the bias.
            let is_folded = device.is_cpu() && rank <= 64;
            let plain = |input: &Tensor| {
                let (weight, bias) = (dense.weight().tensor(), dense.bias().unwrap().tensor());
                let base = input.linear(&weight, Some(&bias).filter(|_| !is_folded), None)?;
                let narrow = input.linear(&down.tensor(), None, None)?.scale(0.25)?;
                let sum = base.add(&narrow.linear(&up.tensor(), None, None)?)?;
                if is_folded { sum.add(&bias) } else { Ok(sum) }
            };

            let name = format!("{precision:?}, rank {rank}");
            let found = run(precision, &|input| dense.forward(input))?;
            let expected = run(precision, &plain)?;
            let exact = run(Precision::F32, &plain)?;
            for ((found, expected), exact) in found.iter().zip(&expected).zip(&exact) {
                if is_folded && precision != Precision::F32 {
                    // It leaves out some of the plain ops' roundings to 16 bits.
                    assert!(distance(found, exact) <= 1.1 * distance(expected, exact), "{name}");
                } else {
                    assert_close(&name, found, expected, if device.is_cpu() { 0.0 } else { 1e-6 });
                }
            }
        }
    }
    Ok(())
}

#[test]
fn in_sixteen_bits_any_number_of_rows_predicts_what_training_computes() -> Result<()> {
    let dense = Dense::new(300, 70);
    Lora::new(7).apply(&dense)?;
    dense.prepare(Device::cpu(), 0);
    // A term this small is lost if it is added to a rounded output.
    dense.parameters()[3].set(&random(&[70, 7], 1).scale(1e-3)?)?;
    for precision in [Precision::MixedF16, Precision::MixedBf16] {
        for rows in [1, 16, 24, 25, 60] {
            let [trained, predicted] = [Pass::training(0, 0), Pass::inference()].map(|pass| {
                let pass = pass.device(Device::cpu()).precision(precision);
                pass.run(|| dense.forward(&random(&[rows, 300], 2))?.to_vec())
            });
            assert_close(&format!("{precision:?}, {rows} rows"), &predicted?, &trained?, 0.0);
        }
    }
    Ok(())
}

#[test]
fn an_adapted_layer_that_is_trained_whole_has_every_gradient() -> Result<()> {
    let dense = Dense::new(7, 5);
    Lora::new(3).alpha(3.0).apply(&dense)?;
    dense.prepare(Device::cpu(), 0);
    let all = dense.parameters();
    all.iter().for_each(|own| own.set_frozen(false));
    all[3].set(&random(&[5, 3], 1))?;
    let run = |forward: &dyn Fn(&Tensor) -> Result<Tensor>| {
        forward(&random(&[11, 7], 2))?.mul(&random(&[11, 5], 3))?.sum_all()?.backward()?;
        Ok::<_, Error>(all.iter().map(take_gradient).collect::<Result<Vec<_>>>()?.concat())
    };
    let [weight, bias, down, up] = [0, 1, 2, 3].map(|at| all[at].tensor());
    let merged = |input: &Tensor| input.linear(&weight.add(&up.matmul(&down)?)?, Some(&bias), None);
    assert_close("gradients", &run(&|input| dense.forward(input))?, &run(&merged)?, 1e-5);
    Ok(())
}
