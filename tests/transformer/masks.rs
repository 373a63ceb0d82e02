//! What a token may see: not padding, not another example and, if causal, not the future.

use tealight::prelude::*;
use tealight::{AttentionOptions, DType};

use crate::support::*;

fn assert_finite(values: &[f32]) {
    assert!(values.iter().all(|value| value.is_finite()), "{values:?}");
}

#[test]
fn padding_cannot_leak_even_if_it_holds_nan() -> Result<()> {
    on_every_device(|device| {
        let layer = prepared(MultiHeadAttention::new(4, 2), device)?;
        let packed = sequences(1, &[2, 1], 4, device)?;
        let padding = Tensor::ids([0, 0, 1, 1, 0, 1], [2, 3])?;
        let (tokens, nothing) = (packed.to_vec()?, [f32::NAN; 8]);
        let padded = [&tokens[..8], &nothing, &tokens[8..], &nothing[..4]].concat();

        let output = layer.forward_padded(&Tensor::new(padded, [2, 3, 4])?, &padding)?;
        output.sum_all()?.backward()?;

        let expected = layer.forward(&packed)?.to_vec()?;
        assert_eq!(
            output.to_vec()?,
            [&expected[..8], &[0.0; 8], &expected[8..], &[0.0; 4]].concat()
        );
        assert_finite(&take_gradients(&layer)?);
        Ok(())
    })
}

#[test]
fn examples_of_one_length_need_no_packing() -> Result<()> {
    on_every_device(|device| {
        let block = prepared(EncoderBlock::new(4, 2, 8), device)?;
        let packed = block.forward(&sequences(1, &[3, 3], 4, device)?)?;
        let batched = block.forward(&random(1, &[2, 3, 4], device)?)?;
        assert_eq!(batched.shape(), [2, 3, 4]);
        assert_eq!(batched.to_vec()?, packed.to_vec()?);
        Ok(())
    })
}

#[test]
fn a_causal_block_gives_a_prefix_what_it_gives_the_whole() -> Result<()> {
    on_every_device(|device| {
        let block = prepared(EncoderBlock::new(4, 2, 8).causal(), device)?;
        let [prefix, whole] =
            [3, 20].map(|time| block.forward(&sequences(1, &[time], 4, device)?)?.to_vec());
        assert_close(&prefix?, &whole?[..3 * 4], 1e-6);
        Ok(())
    })
}

#[test]
fn the_newest_causal_queries_see_all_kept_keys() -> Result<()> {
    on_every_device(|device| {
        let layer = prepared(MultiHeadAttention::new(4, 2).causal(), device)?;
        let whole = sequences(1, &[5], 4, device)?;
        let newest = whole.slice(0, 3..5)?.with_rows(Rows::sequences([2])?)?;
        let expected = layer.forward(&whole)?.to_vec()?;
        assert_close(&layer.attend(&newest, &whole)?.to_vec()?, &expected[3 * 4..], 1e-6);
        Ok(())
    })
}

#[test]
fn a_row_with_every_key_masked_gives_zeros_and_finite_gradients() -> Result<()> {
    on_every_device(|device| {
        for precision in [Precision::F32, Precision::MixedF16] {
            let queries = sequences(1, &[2, 1], 4, device)?.tracked()?;
            let memory = random(2, &[2, 3, 4], device)?.tracked()?;
            let keys = memory.without_padding(&Tensor::ids([1, 1, 1, 0, 0, 1], [2, 3])?)?;

            let pass = Pass::training(0, 0).precision(precision);
            let options = AttentionOptions::new(2).dropout(0.1);
            let output = pass.run(|| queries.attention(&keys, &keys, options))?;
            output.sum_all()?.backward()?;

            let [for_queries, for_memory] =
                [queries, memory].map(|input| input.gradient().unwrap());
            for (tensor, masked) in [(output, 8), (for_queries, 8), (for_memory, 12)] {
                assert_eq!(tensor.to_vec()?[..masked], vec![0.0; masked]);
                assert_finite(&tensor.to_vec()?);
            }
        }
        Ok(())
    })
}

#[test]
fn an_empty_source_leaves_cross_attention_with_its_bias() -> Result<()> {
    on_every_device(|device| {
        let layer = prepared(MultiHeadAttention::new(4, 2).dropout(0.1), device)?;
        let (name, bias) = layer.named_parameters().pop().unwrap();
        assert_eq!(name, "output.bias");
        for lengths in [[0, 3], [0, 0]] {
            let targets = sequences(1, &[1, 2], 4, device)?;
            let sources = sequences(2, &lengths, 4, device)?;

            let output = Pass::training(0, 0).run(|| layer.attend(&targets, &sources))?;
            output.sum_all()?.backward()?;

            assert_eq!(output.to_vec()?[..4], bias.tensor().to_vec()?);
            assert_finite(&take_gradients(&layer)?);
        }
        Ok(())
    })
}

#[test]
fn a_batch_without_tokens_passes_through_a_block() -> Result<()> {
    on_every_device(|device| {
        let block = prepared(every_dropout(EncoderBlock::new(4, 2, 8)), device)?;
        let output =
            Pass::training(0, 0).run(|| block.forward(&sequences(1, &[0, 0], 4, device)?))?;
        output.sum_all()?.backward()?;
        assert_eq!(output.shape(), [0, 4]);
        assert_eq!(take_gradients(&block)?, vec![0.0; block.parameter_count()]);
        Ok(())
    })
}

#[test]
fn float16_attention_with_padding_takes_its_softmax_in_float32() -> Result<()> {
    on_every_device(|device| {
        // The scores are −20 and −21, whose exponentials are zero in float16; or else −80,000 and
        // −84,000, which float16 cannot hold at all.
        for (query, first_share) in [(-1.0, 1.0 / (1.0 + (-1f32).exp())), (-4000.0, 1.0)] {
            let tracked = |values: &[f32]| {
                Tensor::new(values, [1, values.len(), 1])?.to_device(device)?.tracked()
            };
            let inputs =
                [tracked(&[query])?, tracked(&[20.0, 21.0, 0.0])?, tracked(&[1.0, 0.0, 9.0])?];
            let ([queries, keys, values], padding) = (&inputs, Tensor::ids([0, 0, 1], [1, 3])?);

            let output = Pass::training(0, 0).precision(Precision::MixedF16).run(|| {
                let (keys, values) =
                    (keys.without_padding(&padding)?, values.without_padding(&padding)?);
                queries.attention(&keys, &values, AttentionOptions::new(1))
            })?;
            output.sum_all()?.backward()?;

            assert_eq!(output.dtype(), DType::F16);
            assert_close(&output.to_vec()?, &[first_share], 1e-3);
            for input in inputs {
                assert_finite(&input.gradient().unwrap().to_vec()?);
            }
        }
        Ok(())
    })
}
