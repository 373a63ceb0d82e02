//! Runs the table of ops over devices and precisions.

mod elementwise;
mod images;
mod indexing;
pub mod pytorch;
mod table;
mod transformer;

use table::{Input, Row};
use tealight::candle_core::DType::F64;
use tealight::candle_core::{self};
use tealight::prelude::*;
use tealight::{DType, GradientCheck};

use crate::support::{assert_close, assert_refused, devices, random};

/// Each precision with its tolerance: a few roundings of its type.
const PRECISIONS: [(Precision, f32); 3] =
    [(Precision::F32, 2e-6), (Precision::MixedF16, 4e-3), (Precision::MixedBf16, 3e-2)];

fn inputs_of(inputs: &[Input], device: Device, dtype: DType) -> Result<Vec<Tensor>> {
    let place = |floats: Tensor| floats.to_dtype(dtype)?.to_device(device);
    let make = |(seed, input): (u64, &Input)| match *input {
        Input::Floats(shape) => place(random(shape, seed)),
        Input::Positive(shape) => place(random(shape, seed).abs()?.affine(1.0, 0.5)?),
        Input::Sequences(lengths, width) => place(crate::support::sequences(lengths, width, seed)),
        Input::Ids(ids) => Tensor::ids(ids, [ids.len()]),
    };
    (0..).zip(inputs).map(make).collect()
}

fn reference_of(row: &Row, inputs: &[Tensor]) -> Result<candle_core::Tensor> {
    let exact = |input: &Tensor| {
        let values = input.to_device(Device::cpu())?.to_candle()?;
        Ok(if input.dtype().is_float() { values.to_dtype(F64)? } else { values })
    };
    Ok((row.reference)(&inputs.iter().map(exact).collect::<Result<Vec<_>>>()?)?)
}

/// The gradient of each float input, for an uneven weighting of the outputs.
fn gradients_of(row: &Row, inputs: &[Tensor], precision: Precision) -> Result<Vec<Vec<f32>>> {
    let track =
        |input: &Tensor| if input.dtype().is_float() { input.tracked() } else { Ok(input.clone()) };
    let inputs: Vec<Tensor> = inputs.iter().map(track).collect::<Result<_>>()?;
    let output = Pass::training(0, 0).precision(precision).run(|| (row.run)(&inputs))?;
    output.mul(&random(output.shape(), 99))?.sum_all()?.backward()?;
    inputs.iter().filter_map(Tensor::gradient).map(|gradient| gradient.to_vec()).collect()
}

/// Calls `check` for every sample of every op, on every device.
fn for_each_sample(check: impl Fn(&Row, &[Input], Device, &str) -> Result<()>) {
    for row in table::rows() {
        for (sample, inputs) in row.samples.iter().enumerate() {
            for device in devices() {
                let what = format!("{}, sample {sample}, on {device}", row.name);
                check(&row, inputs, device, &what)
                    .unwrap_or_else(|error| panic!("{what}: {error}"));
            }
        }
    }
}

#[test]
fn every_op_gives_the_values_of_its_reference() {
    for_each_sample(|row, inputs, device, what| {
        PRECISIONS.into_iter().try_for_each(|(precision, tolerance)| {
            let inputs = inputs_of(inputs, device, precision.dtype())?;
            let output = Pass::inference().precision(precision).run(|| (row.run)(&inputs))?;
            let expected = reference_of(row, &inputs)?;
            assert_eq!((output.shape(), output.device()), (expected.dims(), device), "{what}");
            let expected = expected.flatten_all()?.to_dtype(candle_core::DType::F32)?.to_vec1()?;
            assert_close(&format!("{what}, {precision}"), &output.to_vec()?, &expected, tolerance);
            Ok(())
        })
    });
}

#[test]
fn every_gradient_agrees_with_finite_differences() {
    for_each_sample(|row, inputs, device, _| {
        GradientCheck::new().samples(16).run(&inputs_of(inputs, device, DType::F32)?, row.run)
    });
}

#[test]
fn every_gradient_in_16_bits_is_near_that_in_32() {
    for_each_sample(|row, inputs, device, what| {
        PRECISIONS[1..].iter().try_for_each(|&(precision, tolerance)| {
            let narrow = inputs_of(inputs, device, precision.dtype())?;
            let widen = |input: &Tensor| match input.dtype().is_float() {
                true => input.to_dtype(DType::F32),
                false => Ok(input.clone()),
            };
            let wide: Vec<Tensor> = narrow.iter().map(widen).collect::<Result<_>>()?;
            let found = gradients_of(row, &narrow, precision)?;
            let expected = gradients_of(row, &wide, Precision::F32)?;
            assert_close(
                &format!("{what}, {precision}"),
                &found.concat(),
                &expected.concat(),
                tolerance,
            );
            Ok(())
        })
    });
}

#[test]
fn every_op_refuses_what_it_cannot_take() -> Result<()> {
    for row in table::rows() {
        for (inputs, reason) in &row.refusals {
            for device in devices() {
                assert_refused((row.run)(&inputs_of(inputs, device, DType::F32)?), &[reason]);
            }
        }
    }
    Ok(())
}

#[test]
fn a_value_used_twice_gets_both_gradients() -> Result<()> {
    let x = Tensor::new([2.0, -3.0], [2])?.tracked()?;
    let square = x.mul(&x)?;
    square.add(&square)?.add(&x)?.sum_all()?.backward()?;
    assert_eq!(x.gradient().unwrap().to_vec()?, [9.0, -11.0]);
    Ok(())
}

#[test]
fn a_very_long_chain_neither_overflows_the_stack_nor_loses_its_gradient() -> Result<()> {
    let x = Tensor::new([1.0], [1])?.tracked()?;
    let chain = || (0..100_000).try_fold(x.clone(), |value, _| value.affine(1.0, 1.0));
    drop(chain()?);
    chain()?.backward()?;
    assert_eq!(x.gradient().unwrap().to_vec()?, [1.0]);
    Ok(())
}

#[test]
fn a_backward_pass_that_cannot_be_right_is_an_error() -> Result<()> {
    let weight = Parameter::new([2], Initializer::Constant(1.0));
    let loss = || weight.tensor().mul(&weight.tensor())?.sum_all();

    let used = loss()?;
    used.backward()?;
    assert_refused(used.backward(), &["already run"]);
    assert_refused(Pass::inference().run(loss)?.backward(), &["no gradient"]);
    let stale = loss()?;
    weight.set(&Tensor::new([5.0, 5.0], [2])?)?;
    assert_refused(stale.backward(), &["changed between"]);
    Ok(())
}
