//! The numbers of `transformers` and PyTorch, which `scripts/decoder_reference.py` stores.

use tealight::prelude::*;
use tealight::{AttentionOptions, GradientCheck, candle_core};

use super::{CausalBlock, WIDTH, blocks};
use crate::support::*;

const LENGTHS: [usize; 3] = [9, 1, 5];

fn stored(case: &str, name: &str) -> Result<Tensor> {
    let file = "tests/fixtures/pytorch/decoders.safetensors";
    let tensors = candle_core::safetensors::load(file, &candle_core::Device::Cpu)?;
    Tensor::from_candle(&tensors[&format!("{case}.{name}")])
}

fn packed(case: &str, name: &str, device: Device) -> Result<Tensor> {
    stored(case, name)?.to_device(device)?.with_rows(Rows::sequences(LENGTHS)?)?.tracked()
}

#[track_caller]
fn assert_stored(found: &Tensor, case: &str, name: &str) -> Result<()> {
    println!("{case}.{name}");
    assert_close(&found.to_vec()?, &stored(case, name)?.to_vec()?, 2e-5);
    Ok(())
}

/// Compares the output, and passes the stored gradient back through it.
fn compare_and_differentiate(output: &Tensor, case: &str) -> Result<()> {
    assert_stored(output, case, "output")?;
    output.mul(&stored(case, "upstream")?.to_device(output.device())?)?.sum_all()?.backward()
}

fn family(name: &str) -> Result<CausalBlock> {
    let attention = GroupedQueryAttention::new(WIDTH, 4, 2);
    let with_norms = |attention: GroupedQueryAttention, norm: fn(usize) -> RmsNorm| {
        attention.head_width(6).query_key_norms(norm(6), norm(6)).rotary(RotaryOptions::new(6))
    };
    let block = |attention| CausalBlock::new(attention, [WIDTH, 10]);
    Ok(match name {
        "llama" => {
            let frequencies = stored(name, "frequencies")?.to_vec()?;
            block(attention.rotary(RotaryOptions::new(4).frequencies(frequencies)))
        }
        "qwen2" => {
            block(attention.query_key_value_bias().rotary(RotaryOptions::new(4).base(100.0)))
        }
        "qwen3" => block(with_norms(attention, RmsNorm::new)),
        _ => {
            let norm = |width| RmsNorm::new(width).unit_offset();
            CausalBlock {
                attention_norm: norm(WIDTH),
                feed_forward_norm: norm(WIDTH),
                feed_forward: GatedFeedForward::new(WIDTH, 10).activation(Activation::GeluTanh),
                branch_norms: vec![norm(WIDTH), norm(WIDTH)],
                ..block(with_norms(attention, norm).window(3).scale(0.5))
            }
        }
    })
}

fn name_in_transformers(name: &str, has_branch_norms: bool) -> String {
    let second_norm =
        if has_branch_norms { "pre_feedforward_layernorm" } else { "post_attention_layernorm" };
    let (layer, kind) = name.rsplit_once('.').unwrap();
    let layer = match layer.split_once('.') {
        None if layer == "attention_norm" => "input_layernorm".into(),
        None => second_norm.into(),
        Some(("branch_norms", "0")) => "post_attention_layernorm".into(),
        Some(("branch_norms", _)) => "post_feedforward_layernorm".into(),
        Some(("feed_forward", part)) => format!("mlp.{part}_proj"),
        Some((_, part)) if part.ends_with("norm") => format!("self_attn.{}_norm", &part[..1]),
        Some((_, part)) => format!("self_attn.{}_proj", &part[..1]),
    };
    format!("{layer}.{kind}")
}

#[test]
fn blocks_have_the_outputs_and_gradients_of_llama_qwen_and_gemma() -> Result<()> {
    on_every_device(|device| {
        for case in ["llama", "qwen2", "qwen3", "gemma3_text"] {
            let block = prepared(family(case)?, device)?;
            let name =
                |own: &Parameter| name_in_transformers(&own.name(), !block.branch_norms.is_empty());
            for parameter in block.parameters() {
                parameter.set(&stored(case, &name(&parameter))?)?;
            }
            let input = packed(case, "input", device)?;
            compare_and_differentiate(&Pass::training(0, 0).run(|| block.forward(&input))?, case)?;

            assert_stored(&input.gradient().unwrap(), case, "input.gradient")?;
            for parameter in block.parameters() {
                assert_stored(
                    &parameter.gradient()?.unwrap(),
                    case,
                    &format!("{}.gradient", name(&parameter)),
                )?;
            }
        }
        Ok(())
    })
}

#[test]
fn a_bias_that_sequences_share_has_the_gradient_of_pytorch() -> Result<()> {
    on_every_device(|device| {
        let [queries, keys, values] =
            ["queries", "keys", "values"].map(|name| packed("bias", name, device).unwrap());
        let bias = stored("bias", "bias")?.to_device(device)?.tracked()?;
        let options = AttentionOptions::new(4).key_value_heads(2).scale(1.0);
        compare_and_differentiate(
            &queries.attention_with_bias(&keys, &values, &bias, options)?,
            "bias",
        )?;
        for (name, input) in
            [("queries", queries), ("keys", keys), ("values", values), ("bias", bias)]
        {
            assert_stored(&input.gradient().unwrap(), "bias", &format!("{name}.gradient"))?;
        }
        Ok(())
    })
}

#[test]
fn far_positions_turn_as_in_gpt_j() -> Result<()> {
    on_every_device(|device| {
        let tokens = stored("interleaved", "input")?
            .to_device(device)?
            .with_rows(Rows::sequences([1; 3])?)?;
        let options = RotaryOptions::new(10).partial(8).interleaved();
        assert_stored(&tokens.rotary_from(&options, &[0, 1000, 20_000])?, "interleaved", "output")
    })
}

#[test]
fn every_option_agrees_with_finite_differences() -> Result<()> {
    on_every_device(|device| {
        for block in blocks() {
            let (block, input) =
                (prepared(block, device)?, sequences(1, &[6, 0, 3], WIDTH, device)?);
            let check = GradientCheck::new().parameters(block.parameters()).samples(4);
            check.run(&[input], |inputs| block.forward(&inputs[0]))?;
        }
        Ok(())
    })
}
