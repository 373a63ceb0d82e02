//! Bad input names the layer and the cause.

use tealight::AttentionOptions;
use tealight::prelude::*;

use crate::support::*;

#[test]
fn heads_that_do_not_divide_the_width_are_refused() -> Result<()> {
    on_every_device(|device| {
        for heads in [0, 4, 7] {
            let model = prepared(Sequential::new().add(EncoderBlock::new(6, heads, 8)), device)?;
            let outcome = model.forward(&sequences(1, &[3], 6, device)?);
            assert_refused(
                outcome,
                &["`0.attention`", &format!("6 features equally among {heads}")],
            );
        }
        Ok(())
    })
}

#[test]
fn tokens_that_do_not_say_their_sequences_are_refused() -> Result<()> {
    on_every_device(|device| {
        let layer = prepared(MultiHeadAttention::new(4, 2), device)?;
        let outcome = layer.forward(&random(1, &[3, 4], device)?);
        assert_refused(outcome, &["MultiHeadAttention", "with_rows"]);
        let outcome = layer.forward(&random(1, &[4], device)?);
        assert_refused(outcome, &["MultiHeadAttention", "[tokens, width]", "[4]"]);
        Ok(())
    })
}

#[test]
fn queries_keys_and_values_that_do_not_match_are_refused() -> Result<()> {
    on_every_device(|device| {
        let tokens = |lengths: &[usize], width| sequences(1, lengths, width, device);
        let (queries, options) = (tokens(&[2, 1], 4)?, AttentionOptions::new(2));
        let attend = |keys: &Tensor, values: &Tensor| queries.attention(keys, values, options);
        let (narrow, single) = (tokens(&[2, 1], 2)?, tokens(&[3], 4)?);
        assert_refused(attend(&narrow, &narrow), &["queries [3, 4]", "keys [3, 2]"]);
        assert_refused(attend(&queries, &narrow), &["values [3, 2]"]);
        assert_refused(attend(&single, &single), &["queries of 2 examples and keys of 1"]);
        assert_refused(attend(&queries, &Tensor::ids([0; 12], [3, 4])?), &["floats"]);
        Ok(())
    })
}

#[test]
fn a_padding_mask_of_another_shape_is_refused() -> Result<()> {
    on_every_device(|device| {
        let (layer, input) = (MultiHeadAttention::new(4, 2), random(1, &[2, 3, 4], device)?);
        let outcome = layer.forward_padded(&input, &Tensor::ids([0; 6], [3, 2])?);
        assert_refused(outcome, &["MultiHeadAttention", "[3, 2, width]", "[2, 3, 4]"]);
        assert_refused(input.without_padding(&Tensor::ids([0; 6], [6])?), &["[examples, time]"]);
        let other = Tensor::ids([0, 1, 0, 0], [2, 2])?;
        let outcome = sequences(1, &[2, 1], 4, device)?.with_padding(&other);
        assert_refused(outcome, &["Use the mask that packed it"]);
        Ok(())
    })
}

#[test]
fn a_norm_refuses_other_widths_and_shapes() -> Result<()> {
    on_every_device(|device| {
        let (norm, input) = (prepared(LayerNorm::new(4), device)?, random(1, &[2, 4], device)?);
        let wide = random(1, &[2, 5], device)?;
        assert_refused(norm.forward(&wide), &["LayerNorm", "4 features", "[2, 5]"]);
        assert_refused(norm.forward_sum(&input, 0.0, &wide), &["residual [2, 5] to [2, 4]"]);
        assert_refused(LayerNorm::new(0).forward(&input), &["LayerNorm", "width above 0"]);
        Ok(())
    })
}

#[test]
fn settings_out_of_range_are_refused() -> Result<()> {
    on_every_device(|device| {
        let (block, input) = (|| EncoderBlock::new(4, 2, 8), sequences(1, &[3], 4, device)?);
        for (block, reason) in [
            (block().epsilon(0.0), "epsilon is 0, but must be above 0 in LayerNorm"),
            (block().epsilon(f32::NAN), "epsilon"),
            (block().dropout(1.0), "dropout probability is 1"),
            (block().attention_dropout(-0.5), "dropout probability is -0.5"),
            (block().attention_output_dropout(2.0), "dropout probability is 2"),
        ] {
            assert_refused(Pass::inference().run(|| block.forward(&input)), &[reason]);
        }
        assert_refused(block().attention_dropout(0.1).forward(&input), &["Pass::training"]);
        Ok(())
    })
}
