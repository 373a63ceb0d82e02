//! Which products reach tensor cores: heads under a 16-bit precision, and everything under TF32.

use tealight::models::{Decoder, DecoderConfig};
use tealight::prelude::*;

use crate::emulator::{Counters, emulated};
use crate::files;
use crate::support::{Words, assert_close, assert_says, card, weights};

/// The arithmetic of cuBLAS during `work`: on tensor cores, and otherwise.
fn flop_of(work: impl FnOnce() -> Result<()>) -> Result<[usize; 2]> {
    let (before, (), after) = (Counters::now(), work()?, Counters::now());
    Ok(["tensor_core_flop", "other_flop"].map(|name| after.get(0, name) - before.get(0, name)))
}

#[test]
#[ignore = "needs the emulator"]
fn a_decoders_head_uses_them_whether_tied_frozen_or_of_an_odd_size() -> Result<()> {
    emulated(&[], || {
        let (card, folder) = (card()?, tempfile::tempdir()?);
        let ids = Tensor::ids(Vec::from_iter(0..8), [8])?.with_rows(Rows::sequences([8])?)?;
        // Opening the card makes products of its own.
        card.to_candle()?;
        for case in 0..8 {
            let [is_tied, is_frozen, is_odd] = [1, 2, 4].map(|bit| case & bit > 0);
            let vocabulary = if is_odd { 1027 } else { 1024 };
            let one_product = 2 * 8 * 16 * vocabulary;
            let config = serde_json::json!({
                "model_type": "llama", "vocab_size": vocabulary, "hidden_size": 16,
                "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1,
                "max_position_embeddings": 8, "tie_word_embeddings": is_tied,
            });
            let model = Decoder::new(&DecoderConfig::from_json(&config.to_string())?);
            files::write_and_load(&model, DType::BF16, &folder.path().join(case.to_string()))?;
            if is_frozen {
                model.lora(8).apply(&model)?;
            }
            model.prepare(card, 0);
            let pass = Pass::training(0, 0).device(card).precision(Precision::MixedF16);
            let logits = || pass.run(|| model.forward(&ids));

            let [fast, slow] = flop_of(|| logits()?.cross_entropy(&ids)?.backward())?;
            assert!(fast > one_product && slow < one_product / 20, "{fast} and {slow}");

            // Sampling reads the logits, whose rows then have the vocabulary's length.
            let [fast, slow] = flop_of(|| logits()?.to_vec().map(drop))?;
            assert!(
                is_odd || (fast > one_product && slow < one_product / 20),
                "read: {fast} and {slow}"
            );
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs compute capability 8.0"]
fn mixed_logits_that_are_read_have_the_loss_and_the_gradients_of_tiled_ones() -> Result<()> {
    // Not a multiple of eight, so that the last classes have a tile of their own.
    let (classes, card) = (1029, card()?);
    let labels = Tensor::ids([0, 1023, 1024, 1028, 7], [5])?;
    let run = |device, is_read: bool| -> Result<Vec<f32>> {
        let head = SoftmaxHead::new(6, classes).mixed();
        files::set(&head)?;
        head.prepare(device, 0);
        let input =
            Tensor::new(Vec::from_iter(files::values(9, 30).map(|own| own * 30.1)), [5, 6])?;
        let (input, pass) =
            (input.tracked()?, Pass::training(0, 0).precision(Precision::MixedBf16));
        let loss = pass.run(|| {
            let logits = head.forward(&input)?;
            if is_read { logits.scale(1.0)? } else { logits }.cross_entropy(&labels)
        })?;
        loss.backward()?;
        let gradients = head.parameters().into_iter().map(|own| own.gradient()?.unwrap().to_vec());
        let gradients = gradients.collect::<Result<Vec<_>>>()?.concat();
        Ok([vec![loss.to_scalar()?], gradients, input.gradient().unwrap().to_vec()?].concat())
    };
    let expected = run(Device::cpu(), false)?;
    for (device, is_read) in [(card, false), (card, true), (Device::cpu(), true)] {
        let found = run(device, is_read)?;
        assert_close(&found[..1], &expected[..1], 1e-6);
        // The logits' gradient is rounded to bf16, which may go either way.
        assert_close(&found, &expected, 1e-2);
    }
    Ok(())
}

#[test]
#[ignore = "needs compute capability 7.0"]
fn a_plan_says_what_a_mixed_head_would_gain_where_it_would() -> Result<()> {
    let words =
        Words { vocabulary: 512, batch_size: 512, scores_last_only: false, ..Words::SYNTHETIC };
    let plan = |is_mixed: bool, device, precision| {
        let head = SoftmaxHead::new(256, words.vocabulary);
        let model = Sequential::new().add(Embedding::new(words.vocabulary, 256));
        let model = model.add(if is_mixed { head.mixed() } else { head });
        words.trainer(&model, device).precision(precision).plan(&words.data())
    };

    let advised = plan(false, card()?, Precision::MixedF16)?;
    let mixed = plan(true, card()?, Precision::MixedF16)?;

    let suggestion = advised.suggestion().unwrap();
    assert_says(&advised, &["`.mixed()`", "changes the numbers"]);
    let percent = suggestion.split('%').next().unwrap().rsplit(' ').next().unwrap();
    let gain = 100.0 * (1.0 - mixed.seconds_per_step() / advised.seconds_per_step());
    assert!((percent.parse::<f64>().unwrap() - gain).abs() < 10.0, "{suggestion}, and {gain}");
    assert_eq!(mixed.suggestion(), None);
    assert_eq!(plan(false, card()?, Precision::F32)?.suggestion(), None);
    assert_eq!(plan(false, Device::cpu(), Precision::MixedF16)?.suggestion(), None);
    Ok(())
}

/// Sizes that tensor cores take.
const ALIGNED: Words = Words { vocabulary: 32, embedding_width: 8, hidden: 8, ..Words::SMALL };

#[test]
#[ignore = "needs the emulator"]
fn tf32_reaches_every_product_of_a_pass_but_those_of_a_float32_layer() -> Result<()> {
    emulated(&[], || {
        let card = card()?;
        let input = Tensor::full(0.3, [8, 8], card)?.tracked()?;
        let labels = Tensor::ids([1; 8], [8])?;
        let block =
            Sequential::new().add(Dense::new(8, 8)).add(Dense::new(8, 8).precision(Precision::F32));
        let model = Sequential::new().add(block.recomputed()).add(SoftmaxHead::new(8, 8));
        model.prepare(card, 0);
        let step = |precision| {
            let pass = Pass::training(0, 0).precision(precision);
            flop_of(|| pass.run(|| model.forward(&input)?.cross_entropy(&labels))?.backward())
        };

        // A recomputed layer makes four products, and the head three.
        let product = 2 * 8 * 8 * 8;
        assert_eq!(step(Precision::Tf32)?, [7 * product, 4 * product]);
        assert_eq!(step(Precision::F32)?, [0, 11 * product]);
        Ok(())
    })
}

#[test]
#[ignore = "needs compute capability 8.0"]
fn tf32_trains_as_float32_does_and_resumes_exactly_but_not_as_anything_else() -> Result<()> {
    let (card, folder) = (card()?, tempfile::tempdir()?);
    let train = |precision, name: &str, steps| -> Result<_> {
        let (model, checkpoints) =
            (ALIGNED.model(card), Checkpoints::new(folder.path().join(name)));
        let trainer = ALIGNED.trainer(&model, card).precision(precision).micro_batch(3);
        let history =
            trainer.checkpoints(checkpoints.resume(true)).fit_steps(&ALIGNED.data(), steps)?;
        Ok((history.losses().to_vec(), weights(&model)?))
    };
    let (exact, unbroken) =
        (train(Precision::F32, "exact", 4)?, train(Precision::Tf32, "unbroken", 4)?);
    assert_close(&unbroken.0, &exact.0, 1e-3);

    train(Precision::Tf32, "broken", 2)?;

    assert_says(train(Precision::F32, "broken", 4).unwrap_err(), &["--precision tf32"]);
    assert_says(train(Precision::Tf32, "exact", 5).unwrap_err(), &["--precision tf32"]);
    assert!(train(Precision::Tf32, "broken", 4)? == unbroken);
    Ok(())
}
