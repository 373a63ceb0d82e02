//! What a block keeps, and that no way of running it changes its training.

use tealight::prelude::*;
use tealight::{AttentionOptions, MemoryKind};

use super::{CausalBlock, WIDTH, WORDS, blocks};
use crate::support::*;

/// Four heads of 32 features.
const WIDE: usize = 128;

/// What a block keeps for the backward pass after another of its kind, and its number of weights.
fn kept_bytes<L: Layer>(
    block: impl Fn() -> L,
    precision: Precision,
    device: Device,
) -> Result<[usize; 2]> {
    let input = sequences(1, &[8; 2], WIDE, device)?;
    let kept = |blocks: usize| -> Result<usize> {
        let first = Sequential::new().add(Dense::new(WIDE, WIDE));
        let model = prepared((0..blocks).fold(first, |model, _| model.add(block())), device)?;
        let _loss =
            Pass::training(0, 0).precision(precision).run(|| model.forward(&input)?.sum_all())?;
        Ok(device.memory().bytes_of(MemoryKind::Activations))
    };
    Ok([kept(2)? - kept(1)?, block().parameters().iter().map(Parameter::element_count).sum()])
}

#[test]
fn a_decoder_block_keeps_at_most_a_quarter_more_than_an_encoder_block_of_its_size() -> Result<()> {
    on_every_device(|device| {
        for precision in [Precision::F32, Precision::MixedF16] {
            let encoder = || EncoderBlock::new(WIDE, 4, 4 * WIDE).pre_norm().causal();
            let [allowed, encoder_weights] = kept_bytes(encoder, precision, device)?;
            for (key_value_heads, inner, has_norms) in
                [(4, 344, false), (1, 408, false), (4, 344, true)]
            {
                let block = || {
                    let attention = GroupedQueryAttention::new(WIDE, 4, key_value_heads)
                        .rotary(RotaryOptions::new(32));
                    match has_norms {
                        true => CausalBlock::new(
                            attention.query_key_norms(RmsNorm::new(32), RmsNorm::new(32)),
                            [WIDE, inner],
                        ),
                        false => CausalBlock::new(attention, [WIDE, inner]),
                    }
                };
                let [kept, weights] = kept_bytes(block, precision, device)?;
                println!("{precision}, {key_value_heads} key heads: {kept} bytes for {allowed}");
                assert!(weights.abs_diff(encoder_weights) * 100 < encoder_weights, "{weights}");
                assert!(4 * kept <= 5 * allowed);
            }
        }
        Ok(())
    })
}

fn lines() -> Result<Dataset> {
    let line = |length: u32| {
        let ids = Vec::from_iter((0..=length).map(|at| (length + 3 * at) % WORDS as u32));
        Example::new(Field::id_sequence(&ids[..ids.len() - 1]), Field::id_sequence(&ids[1..]))
    };
    Ok(Dataset::from_examples([3, 9, 1, 4, 0, 7, 2, 5].map(line))?)
}

fn language_model<L: Layer>(wrap: fn(CausalBlock) -> L) -> Sequential {
    let [first, second] = blocks().map(wrap);
    let body = Sequential::new().add(Embedding::new(WORDS, WIDTH)).add(first).add(second);
    body.add(RmsNorm::new(WIDTH)).add(SoftmaxHead::new(WIDTH, WORDS))
}

fn trainer(model: &Sequential, device: Device) -> Trainer<'_, Sequential> {
    Trainer::new(model, Sgd::new(0.05)).device(device).batch_size(4).progress(false)
}

#[test]
fn splits_recomputation_workers_and_a_resume_keep_the_losses() -> Result<()> {
    on_every_device(|device| {
        let (data, plain) = (lines()?, || language_model(|block| block));
        let losses = |mut trainer: Trainer<'_, Sequential>| -> Result<Vec<f32>> {
            Ok(trainer.fit_steps(&data, 3)?.losses().to_vec())
        };
        let expected = losses(trainer(&plain(), device))?;

        assert_close(&losses(trainer(&plain(), device).micro_batch(3))?, &expected, 1e-5);
        assert_close(
            &losses(trainer(&plain(), Device::cpu()).devices([Device::cpu(); 2]))?,
            &expected,
            1e-5,
        );
        assert_close(
            &losses(trainer(&plain(), device).precision(Precision::MixedBf16))?,
            &expected,
            1e-2,
        );
        assert_eq!(losses(trainer(&language_model(Module::recomputed), device))?, expected);

        let folder = tempfile::tempdir()?;
        let checkpoints =
            || Checkpoints::new(folder.path()).every(1).resume(true).handle_signals(false);
        trainer(&plain(), device).checkpoints(checkpoints()).fit_steps(&data, 1)?;
        assert_eq!(
            losses(trainer(&plain(), device).checkpoints(checkpoints()))?.last(),
            expected.last()
        );
        Ok(())
    })
}

#[test]
fn positions_or_a_bias_that_span_examples_see_the_whole_batch() -> Result<()> {
    type Function = fn(&Tensor) -> Result<Tensor>;
    let as_one_sequence: Function = |x| {
        let joined = x.clone().with_rows(Rows::sequences([x.shape()[0]])?)?;
        joined.rotary(&RotaryOptions::new(4))?.with_rows_of(x)
    };
    let bias_of_all: Function =
        |x| x.attention_with_bias(x, x, &x.sum(0)?, AttentionOptions::new(1));
    let own_bias: Function = |x| {
        let bias = x.sum_sequences()?;
        x.attention_with_bias(
            x,
            x,
            &bias.reshape([bias.shape()[0], 1, 1, WIDTH])?,
            AttentionOptions::new(1),
        )
    };
    on_every_device(|device| {
        let fit = |function: Function, examples: Option<usize>| {
            let model =
                Sequential::new().add(Embedding::new(WORDS, WIDTH)).add(Lambda::new(function));
            let model = model.add(SoftmaxHead::new(WIDTH, WORDS));
            trainer(&model, device).micro_batch(examples).fit_steps(&lines()?, 2)
        };
        for function in [as_one_sequence, bias_of_all, own_bias] {
            let (split, whole) = (fit(function, Some(2))?, fit(function, None)?);
            assert_close(split.losses(), whole.losses(), 1e-5);
        }
        Ok(())
    })
}
