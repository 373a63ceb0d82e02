//! Gradients against finite differences and across precisions, with dropout on.

use tealight::prelude::*;
use tealight::{AttentionOptions, DType, GradientCheck};

use crate::support::*;

fn check_layer(layer: impl Layer, device: Device) -> Result<()> {
    let layer = prepared(layer, device)?;
    let check = GradientCheck::new().parameters(layer.parameters()).samples(12);
    check.run(&[sequences(1, &[3, 0, 5], 6, device)?], |inputs| layer.forward(&inputs[0]))
}

#[test]
fn attention_passes_gradients_to_queries_keys_and_values() -> Result<()> {
    on_every_device(|device| {
        let lengths = [[3, 2, 0, 4], [5, 0, 2, 2], [5, 0, 2, 2]];
        let inputs = (0..).zip(lengths).map(|(seed, lengths)| sequences(seed, &lengths, 6, device));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        for options in [AttentionOptions::new(2), AttentionOptions::new(3).causal().dropout(0.3)] {
            GradientCheck::new().run(&inputs, |all| all[0].attention(&all[1], &all[2], options))?;
        }
        Ok(())
    })
}

#[test]
fn one_tensor_may_be_queries_keys_and_values() -> Result<()> {
    on_every_device(|device| {
        let input = random(1, &[2, 3, 4], device)?.with_rows(Rows::examples(2))?;
        let options = AttentionOptions::new(2).dropout(0.3);
        GradientCheck::new().run(&[input], |all| all[0].attention(&all[0], &all[0], options))
    })
}

#[test]
fn a_norm_passes_gradients_to_its_branch_residual_weight_and_bias() -> Result<()> {
    on_every_device(|device| {
        let [branch, residual] = [1, 2].map(|seed| sequences(seed, &[2, 3], 5, device));
        let inputs = [branch?, residual?, random(3, &[5], device)?, random(4, &[5], device)?];
        let check = GradientCheck::new();
        check.run(&inputs, |all| all[0].layer_norm(&all[2], &all[3], 1e-5))?;
        check.run(&inputs, |all| all[0].add_layer_norm(0.3, &all[1], &all[2], &all[3], 1e-5))?;
        check.run(&inputs, |all| all[0].add_layer_norm(0.0, &all[0], &all[2], &all[3], 1e-5))
    })
}

#[test]
fn every_layer_has_the_gradients_of_its_output() -> Result<()> {
    on_every_device(|device| {
        check_layer(LayerNorm::new(6), device)?;
        check_layer(FeedForward::new(6, 10).dropout(0.2), device)?;
        check_layer(MultiHeadAttention::new(6, 2).dropout(0.2).causal(), device)?;
        check_layer(every_dropout(EncoderBlock::new(6, 2, 10)), device)?;
        check_layer(every_dropout(EncoderBlock::new(6, 3, 10).pre_norm().causal()), device)
    })
}

#[test]
fn cross_attention_passes_gradients_through_a_padded_memory() -> Result<()> {
    on_every_device(|device| {
        let layer = prepared(MultiHeadAttention::new(4, 2).dropout(0.2), device)?;
        let padding = Tensor::ids([0, 0, 1, 1, 0, 1], [2, 3])?;
        let inputs = [sequences(1, &[2, 4], 4, device)?, random(2, &[2, 3, 4], device)?];
        let check = GradientCheck::new().parameters(layer.parameters()).samples(24);
        check.run(&inputs, |all| layer.attend(&all[0], &all[1].without_padding(&padding)?))?;
        check.run(&inputs[1..], |all| layer.forward_padded(&all[0], &padding))
    })
}

#[test]
fn gradients_pass_through_frozen_parts() -> Result<()> {
    on_every_device(|device| {
        let block = || every_dropout(EncoderBlock::new(6, 2, 10));
        check_layer(Sequential::new().add(block().frozen()).add(block()), device)?;

        let after_frozen = Sequential::new().add(LayerNorm::new(6).frozen()).add(block());
        let (model, input) = (prepared(after_frozen, device)?, sequences(1, &[4], 6, device)?);
        let check = GradientCheck::new().parameters(model.parameters()).samples(6);
        check.run(&[], |_| model.forward(&input))
    })
}

#[test]
fn a_mixed_block_keeps_its_inputs_type_and_is_near_the_float32_gradient() -> Result<()> {
    on_every_device(|device| {
        let block = || every_dropout(EncoderBlock::new(16, 2, 24));
        let model = prepared(Sequential::new().add(block()).add(block().pre_norm()), device)?;
        let gradient = |precision, dtype| {
            let input = sequences(1, &[9, 20], 16, device)?.to_dtype(dtype)?;
            let output = Pass::training(0, 0).precision(precision).run(|| model.forward(&input))?;
            assert_eq!(output.dtype(), dtype);
            output.mul(&random(2, output.shape(), device)?)?.sum_all()?.backward()?;
            take_gradients(&model)
        };
        let exact = gradient(Precision::F32, DType::F32)?;
        // Eight roundings of the type.
        for (precision, share) in [(Precision::MixedF16, 4e-3), (Precision::MixedBf16, 3e-2)] {
            assert_close(&gradient(precision, precision.dtype())?, &exact, share);
            assert_close(&gradient(precision, DType::F32)?, &exact, share);
        }
        Ok(())
    })
}
