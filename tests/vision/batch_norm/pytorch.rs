//! Two steps of each layer, as `scripts/norm_fixtures.py` has saved them from PyTorch.

use std::collections::HashMap;

use tealight::candle_core;
use tealight::prelude::*;

use super::fused::Stem;
use super::support::{assert_close, devices};

type Forward<'a> = &'a dyn Fn(Tensor, &Tensor) -> Result<Tensor>;

/// Checks the outputs, all gradients and the running statistics of the case `name`, in training and
/// then in inference. `forward` is given the input and the residual.
fn assert_as_in_pytorch(name: &str, model: &impl Module, forward: Forward<'_>) -> Result<()> {
    let path = std::env::current_dir()?.join("tests/fixtures/pytorch/norms.safetensors");
    let stored: HashMap<_, _> = candle_core::safetensors::load(path, &candle_core::Device::Cpu)?;
    let find =
        |part: &str| stored.get(&format!("{name}/{part}")).map(Tensor::from_candle).transpose();
    let tensor =
        |part: &str| Ok::<_, Error>(find(part)?.unwrap_or_else(|| panic!("{name}/{part}")));
    let precisions = [(Precision::F32, 2e-5), (Precision::MixedF16, 2e-2)];
    for (device, (precision, tolerance)) in
        devices().into_iter().flat_map(|own| precisions.map(|it| (own, it)))
    {
        let check = |found: Option<Tensor>, part: &str| {
            let Some(expected) = find(part)? else { return Ok(()) };
            let found = found.unwrap_or_else(|| panic!("no {part}")).to_vec()?;
            assert_close(&found, &expected.to_vec()?, tolerance, &(name, part, device, precision));
            Ok::<_, Error>(())
        };
        model.prepare(device, 0);
        for (name, parameter) in model.named_parameters() {
            parameter.set(&tensor(&format!("start/{name}"))?)?;
            parameter.clear_gradient();
        }
        let passes = [Pass::training(0, 0), Pass::training(0, 1), Pass::inference()];
        for (step, pass) in passes.into_iter().enumerate() {
            let at = |part: &str| format!("{step}/{part}");
            let [input, residual] =
                [tensor(&at("input"))?.tracked()?, tensor("residual")?.tracked()?];
            let (output, loss) = pass.device(device).precision(precision).run(|| {
                let place = |own: &Tensor| own.to_device(device)?.to_dtype(precision.dtype());
                let output = forward(place(&input)?, &place(&residual)?)?;
                Ok((
                    output.detach()?,
                    output.to_dtype(DType::F32)?.mul(&tensor("above")?)?.sum_all()?,
                ))
            })?;
            check(Some(output), &at("output"))?;
            if step < 2 {
                loss.backward()?;
            }
            check(input.gradient(), &at("input.grad"))?;
            check(residual.gradient(), &at("residual.grad"))?;
        }
        for (name, parameter) in model.named_parameters() {
            check(Some(parameter.tensor()), &format!("end/{name}"))?;
            // The norm cancels that bias, so both its gradients are nothing but rounding.
            if name != "conv.bias" {
                check(parameter.gradient()?, &format!("end/{name}.grad"))?;
            }
        }
    }
    Ok(())
}

#[test]
fn batch_norm_is_pytorchs_in_every_rank() -> Result<()> {
    let norm = BatchNorm::new(3);
    assert_as_in_pytorch("features", &norm, &|input, _| norm.forward(&input))?;
    let norm = BatchNorm::new(3).momentum(0.3).epsilon(0.01);
    assert_as_in_pytorch("sequences", &norm, &|input, _| {
        norm.fused().activation(Activation::Silu).forward(input)
    })?;
    let norm = BatchNorm::new(3);
    assert_as_in_pytorch("images", &norm, &|input, residual| {
        norm.fused().residual(residual).activation(Activation::Relu).forward(input)
    })
}

#[test]
fn frozen_statistics_are_pytorchs_evaluation_mode() -> Result<()> {
    let norm = BatchNorm::new(3).statistics(BatchStatistics::Frozen);
    assert_as_in_pytorch("frozen", &norm, &|input, residual| {
        norm.fused().residual(residual).activation(Activation::Tanh).forward(input)
    })
}

#[test]
fn groups_of_examples_are_pytorchs_batch_norm_of_each_with_the_mean_of_their_statistics()
-> Result<()> {
    let norm = BatchNorm::new(3).statistics(BatchStatistics::Groups(2));
    assert_as_in_pytorch("ghost", &norm, &|input, _| {
        norm.fused().activation(Activation::Relu).forward(input)
    })
}

#[test]
fn group_norm_is_pytorchs() -> Result<()> {
    let norm = GroupNorm::new(2, 6);
    assert_as_in_pytorch("groups", &norm, &|input, residual| {
        norm.fused().residual(residual).activation(Activation::Gelu).forward(input)
    })
}

/// The norm's weights are positive, negative and zero, and most windows have equal values.
#[test]
fn a_fused_stem_breaks_ties_as_pytorch_does() -> Result<()> {
    let stem = Stem::new(Conv2d::new(2, 4, 3).stride(2).padding(1), BatchStatistics::WholeBatch);
    assert_as_in_pytorch("stem", &stem, &|input, _| stem.forward(&input))
}
