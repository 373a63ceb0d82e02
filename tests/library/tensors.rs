//! Tensors as a program handles them: operators, ids, random numbers and printing.

use serde::Deserialize;
use tealight::prelude::*;
use tealight_core::internal::{DryRun, Tracer};

use crate::ops::pytorch::{Stored, fixture};
use crate::support::{assert_refused, devices, random};

#[test]
fn operators_take_every_mix_and_the_methods_still_borrow() -> Result<()> {
    let (a, b) = (Tensor::new([1.0, 2.0], [2])?, Tensor::new([3.0, 5.0], [2])?);

    assert_eq!(
        a.add(&b)?.sub(&a.mul(&b)?)?.add(&a.div(&a)?)?.add(&a.neg()?)?.to_vec()?,
        [1.0, -4.0]
    );
    assert_eq!((&a * 2.0 + &b)?.to_vec()?, [5.0, 9.0]);
    assert_eq!((&a - &b * 2.0)?.to_vec()?, [-5.0, -8.0]);
    assert_eq!((10.0 / &b - a.square()?)?.to_vec()?[1], -2.0);
    assert_eq!((-&a / (1.0 - &b)?)?.to_vec()?, [0.5, 0.5]);
    assert_refused(&a + a.reshape([3]) + &b, &["reshape", "[3] of [2]"]);
    assert_eq!((a * b)?.to_vec()?, [3.0, 10.0]);
    Ok(())
}

#[test]
fn the_manual_on_tensors_gives_what_it_says() -> Result<()> {
    let x = Tensor::new([-1.0, 0.5, 4.0], [3])?;
    let y = (&x * 2.0 + x.square()?)?;
    let roots = x.ge(0.0)?.where_cond(x.sqrt()?, 0.0)?;
    assert_eq!(y.to_string(), "tensor([-1.0000,  1.2500, 24.0000])");
    assert_eq!(format!("{roots:.2}"), "tensor([0.00, 0.71, 2.00])");

    let tokens = Tensor::ids([5, 8, 2, 7, 3, 0], [2, 3])?;
    let next = tokens.narrow(1, 1, 2)?;
    let labels = next.masked_fill(&next.eq(0)?, tealight::IGNORED_LABEL)?;
    assert_eq!(labels.to_ids()?, [8, 2, 3, tealight::IGNORED_LABEL]);
    Ok(())
}

#[test]
fn numbers_and_masks_leave_16_bits_as_they_are() -> Result<()> {
    for device in devices() {
        let x = Tensor::new([0.1, 6e4], [2])?.to_dtype(DType::F16)?.to_device(device)?;
        let mask = Tensor::ids([0, 1], [2])?;
        let results = [&x / 1e5, x.maximum(1.0), x.masked_fill(&mask, 2.0), x.pad(0, 1, 0, 0.0)];
        for result in results {
            assert_eq!(result.map(|own| (own.dtype(), own.device()))?, (DType::F16, device));
        }
        assert!(((&x / 1e5)?.to_vec()?[1] - 0.6).abs() < 1e-3);
        assert_eq!(x.eq(0.1)?.to_vec()?, [1.0, 0.0]);
    }
    Ok(())
}

#[test]
fn what_cannot_be_an_id_or_a_size_is_refused() -> Result<()> {
    let (ids, x, cpu) = (Tensor::ids([0, 3], [2])?, random(&[2, 3], 0), Device::cpu());
    for bad in [-1.0, f32::NAN, 5e9, f32::INFINITY] {
        assert_refused(Tensor::new([bad], [1])?.long(), &["long", &bad.to_string()]);
    }
    assert_refused(&ids - 1, &["sub", "0 and 1"]);
    assert_refused(&ids * u32::MAX, &["mul", "outside"]);
    assert_refused(ids.one_hot(3), &["found the id 3"]);
    assert_refused(ids.pad(0, 1, 1, 0.5), &["pad", "0.5"]);
    assert_refused(Tensor::concatenate(&[&ids, &ids.float()?], 0), &["floats"]);
    assert_refused(x.gt(&ids), &["gt", "[2, 3] with [2]"]);
    assert_refused(x.permute([1, 1]), &["permute", "[1, 1]"]);
    assert_refused(x.split(0, 1), &["split", "[2, 3]"]);
    assert_refused(x.chunk(0, 1), &["chunk", "[2, 3]"]);
    assert_refused(x.narrow(1, usize::MAX, 2), &["narrow", "[2, 3]"]);
    assert_refused(x.clamp(f32::NAN, 1.0), &["clamp"]);
    assert_refused(x.repeat([usize::MAX, 2]), &["repeat", "too large"]);
    assert_refused(x.pad(1, usize::MAX, 1, 0.0), &["pad", "too large"]);
    assert_refused(loss::huber(&x, &x, 0.0), &["delta"]);
    assert_refused(Tensor::arange_step(0.0, 1.0, 0.0, cpu), &["arange_step"]);
    assert_refused(Tensor::eye(usize::MAX, cpu), &[]);
    assert_refused(ids.one_hot(usize::MAX), &[]);
    assert_refused(Tensor::random_ids(&Rows::examples(1), [], 4..4), &["random_ids", "4..4"]);
    Ok(())
}

#[test]
fn random_numbers_are_uniform_and_follow_the_example_and_the_batch() -> Result<()> {
    let draw = |batch, rows: Rows| {
        Pass::training(7, batch).run(|| {
            let ids = Tensor::random_ids(&rows, [], 2..7)?;
            Ok::<_, Error>((ids.to_ids()?, Tensor::uniform_noise(&rows, [])?.to_vec()?))
        })
    };
    let (ids, floats) = draw(0, Rows::examples(2000))?;
    let part = draw(0, Rows::examples(9).starting_at(30))?;

    assert_eq!((&part.0[..], &part.1[..]), (&ids[30..39], &floats[30..39]));
    assert_ne!(draw(1, Rows::examples(9).starting_at(30))?.0, part.0);
    // Each fifth expects 400, with a standard deviation of 18.
    for fifth in 0..5 {
        let of_ids = ids.iter().filter(|&&id| id == fifth + 2).count();
        let of_floats = floats.iter().filter(|&&own| (own * 5.0) as u32 == fifth).count();
        assert!(of_ids.abs_diff(400) < 70 && of_floats.abs_diff(400) < 70, "{of_ids} {of_floats}");
    }
    assert!(ids.iter().all(|id| (2..7).contains(id)));
    Ok(())
}

#[derive(Deserialize)]
struct Printed {
    first: Stored,
    shape: Vec<usize>,
    text: String,
}

#[test]
fn a_tensor_prints_as_in_pytorch() -> Result<()> {
    for Printed { first, shape, text } in fixture("printed") {
        for device in devices() {
            let (first, count) = (first.tensor(device)?, shape.iter().product::<usize>());
            let tensor = first.repeat([count])?.narrow(0, 0, count)?.reshape(&shape)?;
            let printed = tensor.to_string().replace(&format!(", device={device}"), "");
            assert_eq!(printed, text);
        }
    }
    let half = Tensor::new([1.0, 2.0], [2])?.to_dtype(DType::BF16)?;
    assert_eq!(format!("{half:?}"), "tensor([1., 2.], shape=[2], dtype=bf16, device=cpu)");
    Ok(())
}

#[test]
fn weights_and_lazy_logits_print_their_values() -> Result<()> {
    let weight = Parameter::new([150, 8], Initializer::Constant(0.0));
    weight.set(&random(&[150, 8], 1))?;
    let logits = random(&[9, 8], 2).logits(&weight.tensor(), None)?;
    for tensor in [weight.tensor(), logits] {
        let printed = format!("{tensor:.2}");
        assert_eq!(printed, format!("{:.2}", Tensor::new(tensor.to_vec()?, tensor.shape())?));
    }
    Ok(())
}

#[test]
fn printing_in_a_dry_run_costs_nothing() -> Result<()> {
    let run = DryRun::begin();
    let weight = Parameter::new([5, 3], Initializer::Constant(1.0));
    let logits = random(&[2, 3], 0).logits(&weight.tensor(), None)?;
    run.take_cost();

    assert_eq!(Tracer::default().run(|| logits.to_string()), "tensor(..., shape=[2, 5])");
    assert!(run.take_cost().work.values().all(|work| work.calls == 0.0 && work.bytes == 0.0));
    Ok(())
}
