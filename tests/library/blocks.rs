//! A struct of a user's own gets every memory technique, and the same gradients.

use tealight::GradientCheck;
use tealight::prelude::*;

use crate::support::{assert_close, assert_refused, devices, random, sequences, take_gradients};

const WIDTH: usize = 5;

#[derive(Module)]
struct Mixer {
    memory: Gru,
    dropout: Dropout,
    opening: Dense,
    gain: Parameter,
}

impl Mixer {
    fn new() -> Self {
        Self {
            memory: Gru::new(WIDTH, WIDTH),
            dropout: Dropout::new(0.4),
            opening: Dense::new(WIDTH, WIDTH),
            gain: Parameter::new([WIDTH], Initializer::Uniform(0.5, 1.5)),
        }
    }
}

impl Layer for Mixer {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let remembered = self.dropout.forward(&self.memory.forward(input)?)?;
        let opening = self.dropout.forward(&self.opening.forward(input)?.sigmoid()?)?;
        remembered.mul(&opening)?.mul(&self.gain.tensor())?.add(input)
    }
}

/// Calls one block twice, so that each call must find its own dropout masks again.
#[derive(Module)]
struct Twice {
    mixer: Block<Mixer>,
}

impl Layer for Twice {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.mixer.forward(&self.mixer.forward(input)?)
    }
}

/// The output, the input's gradient and the weights' gradients.
fn results(mixer: Block<Mixer>, device: Device) -> Result<[Vec<f32>; 3]> {
    let model = Twice { mixer };
    model.prepare(device, 3);
    let input = sequences(&[3, 1, 0, 6, 2], WIDTH, 0).tracked()?;
    let output = Pass::training(3, 8).device(device).run(|| model.forward(&input))?;
    output.mul(&random(output.shape(), 1))?.sum_all()?.backward()?;
    Ok([output.to_vec()?, input.gradient().unwrap().to_vec()?, take_gradients(&model)])
}

#[test]
fn a_block_that_is_recomputed_or_fed_in_groups_gives_the_same_gradients() -> Result<()> {
    let expected = results(Block::new(Mixer::new()), Device::cpu())?;
    for device in devices() {
        for (way, mixer) in [
            ("plain", Block::new(Mixer::new())),
            ("recomputed", Mixer::new().recomputed()),
            ("two at a time", Mixer::new().examples_at_a_time(2)),
            ("both", Mixer::new().recomputed().examples_at_a_time(2)),
            ("pinned to the CPU", Mixer::new().on(Device::cpu()).recomputed()),
        ] {
            for (found, expected) in results(mixer, device)?.iter().zip(&expected) {
                assert_close(&format!("{way} on {device}"), found, expected, 1e-5);
            }
        }
    }
    Ok(())
}

#[test]
fn the_public_check_takes_a_layer_with_dropout_and_notices_a_wrong_gradient() -> Result<()> {
    let (mixer, input) = (Mixer::new().recomputed(), [sequences(&[3, 2], WIDTH, 0)]);
    let check = GradientCheck::new().parameters(mixer.parameters());
    check.run(&input, |input| mixer.forward(&input[0]))?;

    let gain = &mixer.module().gain;
    let forgetful = |input: &[Tensor]| mixer.forward(&input[0])?.mul(&gain.tensor().detach()?);
    assert_refused(check.run(&input, forgetful), &["finite differences"]);
    Ok(())
}

#[test]
fn dropout_masks_differ_by_layer_call_example_and_batch() -> Result<()> {
    let model = Sequential::new().add(Dropout::new(0.25)).add(Dropout::new(0.25));
    model.prepare(Device::cpu(), 0);
    let ones = Tensor::full(1.0, [2, 4000], Device::cpu())?.with_rows(Rows::examples(2))?;
    let mut masks = Vec::new();
    for batch in 0..2 {
        Pass::training(0, batch).run(|| {
            for layer in [0, 0, 1] {
                let both = model.layers()[layer].forward(&ones)?.to_vec()?;
                masks.extend(both.chunks(4000).map(<[f32]>::to_vec));
            }
            Ok(())
        })?;
    }
    for (index, mask) in masks.iter().enumerate() {
        assert!((mask.iter().sum::<f32>() / 4000.0 - 1.0).abs() < 0.04);
        for other in &masks[..index] {
            let both_dropped = mask.iter().zip(other).filter(|(a, b)| **a + **b == 0.0).count();
            assert!(both_dropped.abs_diff(4000 / 16) < 70, "{both_dropped}");
        }
    }
    assert_eq!(Pass::inference().run(|| model.forward(&ones))?.to_vec()?, ones.to_vec()?);
    Ok(())
}

#[test]
fn dropout_says_how_to_put_lost_rows_back() -> Result<()> {
    let (dropout, input) = (Dropout::new(0.5), sequences(&[2, 1], 3, 0));
    let lost = input.transpose(0, 1)?;
    let pass = Pass::training(0, 0);
    assert_refused(pass.run(|| dropout.forward(&lost)), &["Dropout", ".with_rows_of(&input)"]);
    pass.run(|| dropout.forward(&lost.clone().with_rows_of(&input)?))?;
    assert_refused(dropout.forward(&input), &["Pass::training"]);
    Ok(())
}

#[test]
fn parameters_are_named_by_their_fields() {
    let model = Twice { mixer: Mixer::new().recomputed() };
    let names = Vec::from_iter(model.named_parameters().into_iter().map(|(name, _)| name));
    assert_eq!(names[0], "mixer.memory.weight_ih_l0");
    assert_eq!(names[4..], ["mixer.opening.weight", "mixer.opening.bias", "mixer.gain"]);
}
