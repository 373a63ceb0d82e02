//! Training on some of the tokens, under any split, and in 16 bits.

use serde_json::json;
use tealight::IGNORED_LABEL;
use tealight::models::{Decoder, Generator, Sampling};
use tealight::prelude::*;

use super::{changed, fixture, model_on, open, pack};
use crate::library_support::{
    assert_close, assert_refused, devices, random, take_gradients, weights,
};

/// Sequences of these lengths, each with this many targets at its end.
fn answers(sizes: &[(u32, u32)]) -> Result<Dataset> {
    let example = |&(length, targets): &(u32, u32)| {
        let id = |at| (at * 37 + length * 11) % 310;
        let label = |at| if at + targets < length { IGNORED_LABEL } else { id(at + 1) };
        let [ids, labels] =
            [Vec::from_iter((0..length).map(id)), Vec::from_iter((0..length).map(label))];
        Example::new(Field::id_sequence(ids), Field::id_sequence(labels))
    };
    Ok(Dataset::from_examples(sizes.iter().map(example))?)
}

#[test]
fn micro_batches_and_recomputation_do_not_change_training() -> Result<()> {
    let data = answers(&[(3, 1), (5, 5), (9, 2), (4, 0)])?;
    let folder = changed("gemma3", &json!({ "attention_dropout": 0.2 }))?;
    let train = |device, is_full: bool, micro_batch: usize| {
        let model = open(&folder)?.model()?;
        let model = if micro_batch == 1 { model.recomputed_blocks() } else { model };
        if !is_full {
            model.lora(2).apply(&model)?;
        }
        let mut trainer = Trainer::new(&model, Sgd::new(0.05))
            .device(device)
            .precision(Precision::F32)
            .batch_size(4)
            .micro_batch(micro_batch)
            .progress(false);
        let losses = trainer.fit(&data, 2)?.losses().to_vec();
        drop(trainer);
        Ok::<_, Error>((losses, weights(&model)))
    };
    for is_full in [false, true] {
        let (losses, whole) = train(Device::cpu(), is_full, 4)?;
        assert!(losses[1] < losses[0]);
        for device in devices() {
            let split = train(device, is_full, 1)?;
            assert_close("losses", &split.0, &losses, 1e-5);
            assert_close("weights", &split.1, &whole, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn a_head_that_skips_ignored_rows_never_reads_them() -> Result<()> {
    let labels = Tensor::ids([IGNORED_LABEL, 4, IGNORED_LABEL, 0, 6, IGNORED_LABEL], [2, 3])?;
    for device in devices() {
        let run = |head: SoftmaxHead, filler: f32| {
            head.prepare(device, 1);
            let mut values = random(&[6, 5], 2).to_vec()?;
            [0, 2, 5].iter().for_each(|row| values[row * 5] = filler);
            let input = Parameter::new([2, 3, 5], Initializer::ZEROS);
            input.set(&Tensor::new(values, [2, 3, 5])?)?;
            let loss = head.forward(&input.tensor())?.cross_entropy(&labels)?;
            loss.backward()?;
            Ok::<_, Error>(
                [loss.to_vec()?, take_gradients(&head), input.gradient()?.unwrap().to_vec()?]
                    .concat(),
            )
        };
        let skipped = run(SoftmaxHead::new(5, 7).skip_ignored_rows(), f32::NAN)?;
        assert_close("loss and gradients", &skipped, &run(SoftmaxHead::new(5, 7), 1.0)?, 1e-6);
    }
    Ok(())
}

fn magnify(model: &Decoder, part: &str) -> Result<()> {
    let mut chosen = model.named_parameters().into_iter().filter(|(name, _)| name.contains(part));
    chosen.try_for_each(|(_, own)| own.set(&own.tensor().detach()?.affine(1.0, 5e4)?))
}

#[test]
fn values_past_the_range_of_f16_are_carried_in_float32_or_refused() -> Result<()> {
    let (prompts, half) = ([vec![5, 6, 7]], Precision::MixedF16);
    for device in devices().into_iter().filter(|&device| half.check(device).is_ok()) {
        let model = model_on(device, "gemma3")?;
        assert_ne!(model.config().fastest_precision(device), half);
        let logits = |precision| {
            Pass::inference().precision(precision).run(|| model.forward(&pack(&prompts)?)?.to_vec())
        };
        // The sum over the blocks is far above 65,504, as in the published Gemma 3.
        magnify(&model, "post_")?;
        assert_close("logits", &logits(half)?, &logits(Precision::F32)?, 0.02);

        magnify(&model, "pre_feedforward")?;
        let generator = Generator::new(Sampling::greedy(), 1);
        let generated =
            Pass::inference().precision(half).run(|| model.generate(&generator, &prompts));
        assert_refused(generated, &["overflowed", "--precision bf16"]);
        model.lora(2).apply(&model)?;
        let mut trainer =
            Trainer::new(&model, Sgd::new(0.1)).device(device).precision(half).progress(false);
        assert_refused(trainer.fit(&answers(&[(3, 1)])?, 1), &["model.layers.0.", "bf16 or f32"]);
    }
    Ok(())
}

#[test]
fn a_sequence_past_the_last_position_is_refused() -> Result<()> {
    let model = open(fixture("llama"))?.model()?;
    assert_refused(
        Pass::inference().run(|| model.forward(&pack(&[vec![3; 513]])?)),
        &["513", "at most 512"],
    );
    Ok(())
}

#[test]
fn adapters_learn_an_answer_that_generation_then_gives() -> Result<()> {
    let pretrained = open(fixture("llama"))?;
    let model = pretrained.model()?;
    model.lora(16).apply(&model)?;
    let (ids, targets) = ([1, 40, 41, 42], [IGNORED_LABEL, IGNORED_LABEL, 42, 2]);
    let data = Dataset::from_examples([Example::new(
        Field::id_sequence(ids),
        Field::id_sequence(targets),
    )])?;
    Trainer::new(&model, AdamW::new(1e-2)).progress(false).fit(&data, 20)?;
    assert!(
        model.block_weights().len() == 14
            && model.block_weights().iter().all(Parameter::is_in_file)
    );

    let generator = Generator::new(Sampling::greedy(), 50).stop_ids([2]);
    assert_eq!(
        Predictor::new(&model).run(|model| model.generate(&generator, &[[1, 40, 41]]))?,
        [[42]]
    );
    Ok(())
}
