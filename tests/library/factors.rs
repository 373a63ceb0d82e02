//! A wide head's gradient, kept as factors, against that of a plain product.

use tealight::prelude::*;
use tealight::{IGNORED_LABEL, Initializer};
use tealight_core::internal::ParameterExt;

use crate::support::{assert_close, assert_refused, devices, random};

const WIDTH: usize = 131;
/// Just enough classes for the gradient to be kept as factors.
const CLASSES: usize = 8009;

/// `Tensor::logits`, or a product that builds the logits and the whole gradient.
type Head = fn(&Tensor, &Tensor) -> Result<Tensor>;
const FACTORED: Head = |input, weight| input.logits(weight, None);
const PLAIN: Head = |input, weight| input.linear(weight, None, None);

fn weight(classes: usize, device: Device) -> Result<Parameter> {
    let weight = Parameter::new([classes, WIDTH], Initializer::ZEROS);
    weight.place(device);
    weight.set(&random(&[classes, WIDTH], 0).scale(0.1)?).map(|()| weight)
}

fn loss(head: Head, input: &Tensor, weight: &Parameter) -> Result<Tensor> {
    let (tokens, last) = (input.shape()[0], weight.shape()[0] as u32 - 1);
    let labels = [last, 7, IGNORED_LABEL, 7, 0].into_iter().cycle().take(tokens);
    head(input, &weight.tensor())?.cross_entropy(&Tensor::ids(Vec::from_iter(labels), [tokens])?)
}

/// Asserts that both heads have the same norms in two clipped steps, and move the weights alike.
fn assert_same_steps(classes: usize, device: Device, tokens: usize) -> Result<()> {
    let train = |head, device| {
        let weight = weight(classes, device)?;
        let before = weight.tensor().to_vec()?;
        let descent = Optimizer::new(Sgd::new(1.0).momentum(0.9), [weight.clone()]);
        let mut optimizer = descent.clip_norm(2.0);
        let mut norms = Vec::new();
        for _ in 0..2 {
            pass(tokens)(head, &weight)?;
            norms.push(optimizer.step()?.gradient_norm as f32);
        }
        let moves = weight.tensor().to_vec()?.into_iter().zip(before).map(|(now, then)| now - then);
        Result::<_>::Ok((norms, Vec::from_iter(moves)))
    };
    let (found, expected) = (train(FACTORED, device)?, train(PLAIN, Device::cpu())?);
    assert!(expected.0[0] > 2.0, "nothing was clipped");
    // cuBLAS may add a Gram matrix's terms one by one. Beside the label's square, those of the other
    // classes then round away: 1 / `classes` of the sum, and half that of the norm.
    let tolerance = if device.is_cpu() { 1e-5 } else { 0.5 / classes as f32 };
    assert_close("norms", &found.0, &expected.0, tolerance);
    assert_close("moves", &found.1, &expected.1, tolerance);
    Ok(())
}

fn pass(tokens: usize) -> impl Fn(Head, &Parameter) -> Result<()> {
    move |head, weight| loss(head, &random(&[tokens, WIDTH], 1), weight)?.backward()
}

#[test]
fn factors_give_the_norm_and_the_steps_of_the_whole_gradient() -> Result<()> {
    devices().into_iter().try_for_each(|device| assert_same_steps(CLASSES, device, 5))?;
    // The logits are two tiles.
    assert_same_steps(34_003, Device::cpu(), 31)
}

#[test]
fn a_second_pass_or_another_use_of_the_weights_adds_to_the_factors() -> Result<()> {
    let input = random(&[5, WIDTH], 1);
    let ids = Tensor::ids([3, 3, 8000], [3])?;
    type Backward<'a> = &'a dyn Fn(Head, &Parameter) -> Result<()>;
    let others: [Backward<'_>; 3] = [
        &pass(2),
        &|_, weight| weight.tensor().look_up(&ids)?.sum_all()?.backward(),
        &|_, weight| weight.tensor().slice(0, 5..9)?.sum_all()?.backward(),
    ];
    for (device, other) in
        devices().into_iter().flat_map(|device| others.map(|other| (device, other)))
    {
        let gradients = |head, device| {
            let weight = weight(CLASSES, device)?;
            loss(head, &input, &weight)?.backward()?;
            let first = weight.gradient()?.unwrap().to_vec()?;
            other(head, &weight)?;
            Result::<_>::Ok([first, weight.gradient()?.unwrap().to_vec()?].concat())
        };
        let (found, expected) = (gradients(FACTORED, device)?, gradients(PLAIN, Device::cpu())?);
        assert_close("gradients", &found, &expected, 1e-5);
    }
    Ok(())
}

#[test]
fn offloaded_state_8_bit_state_and_streaming_give_the_same_step() -> Result<()> {
    type Offload = fn(Block<SoftmaxHead>) -> Block<SoftmaxHead>;
    let (input, labels) = (random(&[3, WIDTH], 1), Tensor::ids([0, 7, 8008], [3])?);
    let step = |device, offload: Offload, has_8_bits| {
        let head = offload(Block::new(SoftmaxHead::new(WIDTH, CLASSES)));
        head.prepare(device, 0);
        let descent = Optimizer::new(Sgd::new(1.0).momentum(0.9), head.parameters());
        head.forward(&input)?.cross_entropy(&labels)?.backward()?;
        descent.eight_bit_state(has_8_bits).step()?;
        head.parameters()[0].tensor().to_vec()
    };
    let expected = step(Device::cpu(), |head| head, false)?;
    let ways: [(Offload, bool); 3] = [
        (|head| head, true),
        (|head| head.optimizer_offloaded(), false),
        (|head| head.streamed(), false),
    ];
    for device in devices() {
        for (offload, has_8_bits) in ways {
            assert_close("weights", &step(device, offload, has_8_bits)?, &expected, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn an_overflow_in_either_factor_or_in_their_product_changes_no_weight() -> Result<()> {
    for device in devices() {
        let weight = weight(CLASSES, device)?;
        let before = weight.tensor().to_vec()?;
        let mut optimizer = Optimizer::new(Adam::new(0.1), [weight.clone()]);
        for [input_scale, loss_scale] in [[f32::NAN, 1.0], [1.0, f32::INFINITY], [1e15, 1e15]] {
            let input = random(&[2, WIDTH], 1).scale(input_scale)?;
            loss(FACTORED, &input, &weight)?.scale(loss_scale)?.backward()?;
            assert_refused(optimizer.step(), &["NaN or infinite"]);
        }
        assert!(weight.tensor().to_vec()? == before);
    }
    Ok(())
}

#[test]
fn factors_that_cancel_have_a_norm_of_nearly_zero() -> Result<()> {
    for device in devices() {
        let weight = weight(CLASSES, device)?;
        weight.set(&Tensor::full(0.0, [CLASSES, WIDTH], device)?)?;
        let row = random(&[1, WIDTH], 1);
        let input =
            Tensor::concatenate(&[&row.scale(0.3)?, &row.scale(0.7)?, &row.scale(-1.0)?], 0)?;
        FACTORED(&input, &weight.tensor())?
            .cross_entropy(&Tensor::ids([4; 3], [3])?)?
            .backward()?;

        let step = Optimizer::new(Sgd::new(1.0), [weight]).step()?;

        assert!(step.is_applied && step.gradient_norm < 0.01, "{step:?}");
    }
    Ok(())
}
