//! Flash attention in whole models, and what it costs.

use std::iter::zip;

use tealight::models::{
    Bert, BertConfig, BertForQuestionAnswering, Decoder, DecoderConfig, Transformer,
    TransformerConfig,
};
use tealight::prelude::*;
use tealight::train::TrainError;
use tealight::{AttentionOptions, AttentionPath, DType};

use crate::emulator::{Counters, emulated};
use crate::process::{alone, is_alone, output_alone};
use crate::support::card;

const WORDS: u32 = 23;
const LENGTHS: [u32; 4] = [71, 3, 34, 17];

fn line(length: u32, seed: u32) -> Field {
    Field::id_sequence(Vec::from_iter((0..length).map(|at| (at * at + 7 * at + seed) % WORDS)))
}

fn examples(example: impl Fn(u32) -> Example) -> Result<Dataset> {
    Ok(Dataset::from_examples(LENGTHS.map(example))?)
}

fn pairs() -> Result<Dataset> {
    examples(|len| Example::from_fields([line(75 - len, 1), line(len, 2)], [line(len, 3)]))
}

/// Heads of 64.
fn transformer() -> Result<Transformer> {
    Transformer::new(
        &TransformerConfig::tiny(WORDS as usize).with_layers(1, 1).with_sizes(128, 2, 16),
    )
}

/// How one step of plain descent changes each parameter of a new model.
fn first_update<M: Module>(
    model: &M,
    trainer: impl FnOnce(&M) -> Trainer<'_, M>,
    data: &Dataset,
) -> Result<Vec<Vec<f32>>> {
    let values = || -> Result<Vec<_>> {
        model.parameters().iter().map(|parameter| parameter.tensor().to_vec()).collect()
    };
    let mut trainer = trainer(model).batch_size(LENGTHS.len()).progress(false);
    trainer.plan(data)?;
    let before = values()?;
    assert_eq!(trainer.fit_steps(data, 1)?.skipped_updates(), 0);
    let change = |(old, new): (Vec<f32>, Vec<f32>)| zip(old, new).map(|(x, y)| y - x).collect();
    Ok(zip(before, values()?).map(change).collect())
}

/// Compares each parameter's first update with that of the CPU in float32, with dropout on, and
/// with that of a batch that is split.
fn assert_learns_alike<M: Module>(
    (precision, head_width, tolerance): (Precision, usize, f32),
    build: impl Fn() -> Result<M>,
    trainer: fn(&M) -> Trainer<'_, M>,
    data: &Dataset,
) -> Result<()> {
    let card = card()?;
    assert_eq!(card.attention_path(precision.dtype(), head_width)?, AttentionPath::Flash);
    let update = |device, precision, micro_batch| {
        let model = build()?;
        first_update(
            &model,
            |model| trainer(model).device(device).precision(precision).micro_batch(micro_batch),
            data,
        )
    };
    let expected = update(Device::cpu(), Precision::F32, 4)?;
    let norm = |values: &[f32]| values.iter().map(|value| value * value).sum::<f32>().sqrt();
    // The keys' bias has no gradient but rounding.
    let floor = 1e-4 * norm(&expected.concat());
    for micro_batch in [4, 3] {
        let found = update(card, precision, micro_batch)?;
        for (index, (found, expected)) in zip(found, &expected).enumerate() {
            let error = norm(&Vec::from_iter(zip(found, expected).map(|(x, y)| x - y)));
            let size = norm(expected) + floor;
            assert!(error <= tolerance * size, "parameter {index} is off by {error} of {size}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs compute capability 8.0"]
fn bert_learns_as_on_the_cpu() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let sizes = r#""vocab_size": 23, "dim": 64, "n_heads": 2, "hidden_dim": 16, "n_layers": 2"#;
    std::fs::write(&file, format!(r#"{{"model_type": "distilbert", {sizes}}}"#))?;
    assert_learns_alike(
        (Precision::MixedF16, 32, 0.02),
        || Ok(BertForQuestionAnswering::new(Bert::new(&BertConfig::load(&file)?))),
        |model| Trainer::with_task(model, Sgd::new(1.0), SpanExtraction::new()),
        &examples(|len| Example::new(line(len, 0), Field::id_sequence([1, 2])))?,
    )
}

#[test]
#[ignore = "needs compute capability 8.0"]
fn the_transformer_learns_as_on_the_cpu() -> Result<()> {
    // A ReLU whose input is rounded across zero changes a whole term of a gradient.
    let setting = (Precision::MixedF16, 64, 0.06);
    assert_learns_alike(setting, transformer, |model| Trainer::new(model, Sgd::new(1.0)), &pairs()?)
}

#[test]
#[ignore = "needs compute capability 8.0"]
fn a_decoder_with_grouped_heads_and_a_window_learns_as_on_the_cpu() -> Result<()> {
    let config = r#"{"model_type": "mistral", "vocab_size": 23, "hidden_size": 32, "head_dim": 128,
        "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 16,
        "num_hidden_layers": 2, "sliding_window": 20, "max_position_embeddings": 128}"#;
    assert_learns_alike(
        (Precision::MixedBf16, 128, 0.04),
        || Ok(Decoder::new(&DecoderConfig::from_json(config)?.with_random_weights())),
        |model| Trainer::new(model, Sgd::new(1.0)),
        &examples(|len| Example::new(line(len, 0), line(len, 5)))?,
    )
}

/// Trains under the least budget that the planner offers, and returns the path that it took.
fn train_in_the_least_budget() -> Result<AttentionPath> {
    let (card, model, data) = (card()?, transformer()?, pairs()?);
    let trainer = Trainer::new(&model, Sgd::new(0.1)).device(card).precision(Precision::MixedF16);
    let mut trainer = trainer.batch_size(4).progress(false).gpu_memory("1");
    let Err(refusal) = trainer.plan(&data) else { panic!("one byte was enough") };
    let Some(&TrainError::DoesNotFit { gpu_memory_bytes: Some(budget), .. }) =
        refusal.downcast_ref()
    else {
        panic!("{refusal}")
    };
    let mut trainer = trainer.gpu_memory(budget.to_string());
    let planned = trainer.plan(&data)?.to_string();

    trainer.fit_steps(&data, 1)?;

    assert!(card.memory().peak_bytes <= budget);
    assert_eq!(trainer.current_plan().expect("a plan").to_string(), planned);
    card.attention_path(DType::F16, 64)
}

#[test]
#[ignore = "needs compute capability 8.0"]
fn the_plan_holds_with_flash_attention() -> Result<()> {
    alone(&[], || train_in_the_least_budget().map(|path| assert_eq!(path, AttentionPath::Flash)))
}

#[test]
#[ignore = "needs the emulator"]
fn the_plan_holds_when_the_check_fails() -> Result<()> {
    if is_alone() {
        assert_eq!(train_in_the_least_budget()?, AttentionPath::FailedCheck);
        return Ok(());
    }
    let output = output_alone(&[("CUDA_EMU_WRONG_MMA", "1")]);
    assert_eq!(output.matches("failed its check").count(), 1, "{output}");
    Ok(())
}

const HEADS: usize = 2;
const FEATURES: usize = 32 * HEADS;

/// `[tokens, FEATURES]` in f16 on the card, starting `skipped` elements into its storage.
fn tokens(lengths: &[usize], skipped: usize) -> Result<Tensor> {
    let (rows, card) = (Rows::sequences(lengths.iter().copied())?, card()?);
    let len = rows.row_count() * FEATURES;
    let values = Vec::from_iter((0..skipped + len).map(|at| (at as f32 - skipped as f32).sin()));
    let stored = Tensor::new(values, [skipped + len])?.to_device(card)?.to_dtype(DType::F16)?;
    stored.narrow(0, skipped, len)?.reshape([rows.row_count(), FEATURES])?.with_rows(rows)
}

#[test]
#[ignore = "needs compute capability 8.0"]
fn an_operand_at_an_odd_address_gives_the_same_bits() -> Result<()> {
    let attended = |skipped| {
        let input = tokens(&[5, 9], skipped)?;
        let pass = Pass::inference().precision(Precision::MixedF16);
        pass.run(|| input.attention(&input, &input, AttentionOptions::new(HEADS))?.to_vec())
    };
    assert_eq!(attended(3)?, attended(0)?);
    Ok(())
}

#[test]
#[ignore = "needs the emulator"]
fn any_batch_takes_one_launch_and_a_float_for_each_token_and_head() -> Result<()> {
    emulated(&[], || {
        let card = card()?;
        card.attention_path(DType::F16, 32)?;
        for lengths in [&[3][..], &[200, 1, 77], &[2; 500]] {
            let (input, count) = (tokens(lengths, 0)?, lengths.iter().sum::<usize>());
            let (before, held) = (Counters::now(), card.memory().used_bytes);
            card.release()?;
            card.reset_peak();

            let options = AttentionOptions::new(HEADS).causal();
            let pass = Pass::training(0, 0).precision(Precision::MixedF16);
            let _output = pass.run(|| input.attention(&input, &input, options))?;

            let added = |name| Counters::now().get(0, name) - before.get(0, name);
            assert_eq!([added("launches"), added("blas_calls")], [1, 0]);
            let most = count * (2 * FEATURES + 4 * HEADS) + 2 * 4 * (lengths.len() + 1);
            assert!(card.memory().peak_bytes - held <= most, "{lengths:?}");
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn joined_operands_give_the_bits_of_separate_ones_in_three_launches() -> Result<()> {
    emulated(&[], || {
        // Of one row's four heads, two are queries. The keys and the values have one each.
        let options = AttentionOptions::new(HEADS).key_value_heads(1).causal().dropout(0.2);
        let joined =
            tokens(&[2 * 75], 0)?.reshape([75, 128])?.with_rows(Rows::sequences([70, 5])?)?;
        let results = |ranges: &[[usize; 2]]| -> Result<_> {
            let part = |&[start, len]: &[usize; 2]| joined.narrow(1, start, len)?.tracked();
            let parts = ranges.iter().map(part).collect::<Result<Vec<_>>>()?;
            let before = Counters::now().get(0, "launches");
            let (output, loss) = Pass::training(0, 0).precision(Precision::MixedF16).run(|| {
                let output = match &parts[..] {
                    [all] => all.self_attention(options)?,
                    [queries, others] => queries.cross_attention(others, options)?,
                    _ => parts[0].attention(&parts[1], &parts[2], options)?,
                };
                Result::<_>::Ok((output.clone(), output.sum_all()?))
            })?;
            loss.backward()?;
            let launches = Counters::now().get(0, "launches") - before;
            let gradients = parts.iter().map(|part| part.gradient().expect("it is tracked"));
            let gradients = Vec::from_iter(gradients);
            let gradient = Tensor::concatenate(&Vec::from_iter(&gradients), 1)?;
            Ok((output.to_vec()?, gradient.to_vec()?, launches))
        };
        card()?.attention_path(DType::F16, 32)?;
        let before = Counters::now().get(0, "launches");
        joined.tracked()?.sum_all()?.backward()?;
        let of_the_loss = Counters::now().get(0, "launches") - before;

        let expected = results(&[[0, 64], [64, 32], [96, 32]])?;

        assert_eq!(expected.2, of_the_loss + 3);
        assert!(results(&[[0, 128]])? == expected);
        assert!(results(&[[0, 64], [64, 64]])? == expected);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_pass_uploads_its_offsets_once_for_all_layers() -> Result<()> {
    emulated(&[], || {
        card()?.attention_path(DType::F16, 32)?;
        let (input, options) = (tokens(&[4, 9, 2], 0)?, AttentionOptions::new(HEADS));
        let before = Counters::now().get(0, "bytes_to_device");

        let pass = Pass::training(0, 0).precision(Precision::MixedF16);
        pass.run(|| (0..3).try_fold(input, |x, _| x.attention(&x, &x, options)))?;

        assert_eq!(Counters::now().get(0, "bytes_to_device") - before, 4 * size_of::<u32>());
        Ok(())
    })
}
