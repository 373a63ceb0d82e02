//! Streamed weights cross the bus, and leave the disk, while the card computes with earlier ones.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, ThreadId};

use tealight::MemoryLimit;
use tealight::models::{Decoder, DecoderConfig};
use tealight::prelude::*;
use tealight_core::internal::{FileTensor, ParameterExt, Residence, Tier, WeightFile};
use tealight_nn::Arrangement;

use crate::emulator::{Counters, emulated};
use crate::files;
use crate::process::alone;
use crate::support::{MIB, assert_close, assert_only_state_is_held, assert_says, card};

const WIDTH: usize = 128;
const TOKENS: usize = 3;

/// All of its matrices are `[WIDTH, WIDTH]`, in a file of bf16.
fn decoder(path: &Path, is_recomputed: bool, is_nf4: bool) -> Result<Decoder> {
    let config = serde_json::json!({
        "model_type": "llama", "vocab_size": WIDTH, "hidden_size": WIDTH, "intermediate_size": WIDTH,
        "num_hidden_layers": 2, "num_attention_heads": 16, "max_position_embeddings": 8,
        "tie_word_embeddings": false,
    });
    let model = Decoder::new(&DecoderConfig::from_json(&config.to_string())?);
    let model = if is_recomputed { model.recomputed_blocks() } else { model };
    if !path.exists() {
        files::write(&model, DType::BF16, path)?;
    }
    model.load(path)?;
    model.lora(2).apply(&model)?;
    model.block_weights().iter().filter(|_| is_nf4).try_for_each(Parameter::quantize_to_nf4)?;
    Ok(model)
}

/// Keeps the model's large matrices in a tier, as a plan would.
fn stream(model: &impl Module, tier: Tier) -> Result<()> {
    model.prepare(card()?, 0);
    let large = model
        .named_parameters()
        .into_iter()
        .filter(|(_, own)| own.element_count() >= WIDTH * WIDTH);
    let residences =
        large.map(|(name, _)| (name, Residence { weights: tier, moments: tier })).collect();
    Arrangement { residences, ..Arrangement::default() }.apply(model, card()?);
    Ok(())
}

/// What a step gave, and how it stalled the card.
struct Step {
    losses: Vec<f32>,
    copies: usize,
    bytes: usize,
}

/// Three steps, each of some passes that `loss` makes.
fn steps(
    model: &impl Module,
    passes: u32,
    loss: impl Fn(u32) -> Result<Tensor>,
) -> Result<[Step; 3]> {
    let mut optimizer = Optimizer::new(Sgd::new(0.05), model.parameters());
    let mut step = || -> Result<Step> {
        let (before, mut losses) = (Counters::now(), Vec::new());
        for pass in 0..passes {
            let loss = Pass::training(0, 0)
                .device(card()?)
                .precision(Precision::MixedBf16)
                .run(|| loss(pass))?;
            loss.backward()?;
            losses.push(loss.to_scalar()?);
        }
        let after = Counters::now();
        optimizer.step()?;
        let [copies, bytes] = ["stalling_copies", "stalling_bytes"]
            .map(|name| after.get(0, name) - before.get(0, name));
        Ok(Step { losses, copies, bytes })
    };
    Ok([step()?, step()?, step()?])
}

fn losses_of(steps: &[Step]) -> Vec<f32> {
    steps.iter().flat_map(|step| step.losses.clone()).collect()
}

fn line(number: u32) -> Vec<u32> {
    (0..TOKENS as u32).map(|at| 31 * number + 7 * at).collect()
}

#[test]
#[ignore = "needs the emulator"]
fn only_the_first_weight_of_a_decoders_step_stalls_the_card() -> Result<()> {
    emulated(&[], || {
        let folder = tempfile::tempdir()?;
        for (is_recomputed, is_nf4) in [(false, false), (true, false), (true, true)] {
            let run = |tier| {
                let model = decoder(&folder.path().join("base"), is_recomputed, is_nf4)?;
                stream(&model, tier)?;
                steps(&model, 2, |pass| {
                    let ids =
                        Tensor::ids(line(pass), [TOKENS])?.with_rows(Rows::sequences([TOKENS])?)?;
                    model.forward(&ids)?.cross_entropy(&ids)
                })
            };
            let resident = run(Tier::Device)?;
            let matrix_bytes = if is_nf4 { WIDTH * WIDTH * 9 / 16 } else { 2 * WIDTH * WIDTH };
            for tier in [Tier::Host, Tier::Disk] {
                let streamed = run(tier)?;

                assert_eq!(losses_of(&streamed), losses_of(&resident));
                assert!(streamed[0].copies > 20 + resident[2].copies, "the order is not known yet");
                // Any run sends the batch. This one sends its ids as their rows of the table.
                let rows_bytes = 2 * TOKENS * WIDTH * size_of::<f32>();
                assert!(streamed[2].copies <= resident[2].copies + 1);
                assert!(streamed[2].bytes <= resident[2].bytes + rows_bytes + matrix_bytes);
                assert_eq!(streamed[1].bytes, streamed[2].bytes);
            }
        }
        Ok(())
    })
}

#[test]
fn what_is_fetched_ahead_is_inside_both_budgets_and_changes_no_loss() -> Result<()> {
    alone(&[], || {
        let (card, folder) = (card()?, tempfile::tempdir()?);
        let example = |at| Example::new(Field::id_sequence(line(at)), Field::id_sequence(line(at)));
        let data = Dataset::from_examples((0..4).map(example))?;
        let train = |is_nf4, limits: [Option<usize>; 2]| -> Result<_> {
            for (device, kibibytes) in [card, Device::cpu()].into_iter().zip(limits) {
                device.limit_memory(kibibytes.map(|size| MemoryLimit::bytes(size << 10)))?;
            }
            let model = decoder(&folder.path().join("base"), false, is_nf4)?;
            let trainer =
                Trainer::new(&model, Sgd::new(0.05)).device(card).batch_size(2).micro_batch(1);
            let mut trainer = trainer.progress(false);
            // The checks before the first step take whatever is free.
            trainer.fit(&data, 1)?;
            card.reset_peak();
            let history = trainer.fit(&data, 1)?;
            let plan = trainer.current_plan().unwrap();
            assert_eq!(history.recoveries(), 0, "{plan}");
            assert!(card.memory().peak_bytes <= plan.peak_bytes(card).unwrap(), "{plan}");
            assert_only_state_is_held(card);
            Ok((history.losses().to_vec(), plan))
        };
        for (is_nf4, limits) in [(false, [400, 250]), (true, [300, 125])] {
            let (expected, _) = train(is_nf4, [None; 2])?;

            let (losses, plan) = train(is_nf4, limits.map(Some))?;

            assert_says(plan, &["read from their file"]);
            assert_close(&losses, &expected, 1e-5);
        }
        Ok(())
    })
}

/// A file of bf16 that exists nowhere, and notes who reads it.
struct MadeUpFile {
    launching_thread: ThreadId,
    bytes_on_that_thread: AtomicUsize,
    is_broken: AtomicBool,
}

impl WeightFile for MadeUpFile {
    fn absolute_path(&self) -> &Path {
        Path::new("/made-up")
    }

    fn read_at(&self, position: u64, bytes: &mut [u8]) -> Result<()> {
        if self.is_broken.load(Ordering::Relaxed) {
            return Err("the disk has failed".into());
        }
        if thread::current().id() == self.launching_thread {
            self.bytes_on_that_thread.fetch_add(bytes.len(), Ordering::Relaxed);
        }
        // Small numbers of both signs, with a period that is a prime.
        let period = Vec::from_iter(
            (0..1021u32).flat_map(|at| [(at * 37) as u8, 0x3b | (at % 3 % 2 * 0x80) as u8]),
        );
        let start = position as usize % period.len();
        let period = [&period[start..], &period[..start]].concat();
        bytes.chunks_mut(period.len()).for_each(|part| part.copy_from_slice(&period[..part.len()]));
        Ok(())
    }

    fn checksum(&self, _: Range<u64>) -> Result<u64> {
        Ok(0)
    }

    fn expect_not_replaced(&self) -> Result<()> {
        Ok(())
    }

    fn read_ahead(&self, _: Range<u64>) {}
}

/// Its last two matrices are two slices each, of which the second is short.
fn large_model() -> Sequential {
    Sequential::new()
        .add(Dense::new(2, 1024))
        .add(Dense::new(1024, 4160).without_bias())
        .add(SoftmaxHead::new(4160, 1027).without_bias().mixed())
}

fn large_loss(model: &Sequential) -> Result<Tensor> {
    model.forward(&Tensor::full(0.5, [1, 2], card()?)?)?.cross_entropy(&Tensor::ids([1026], [1])?)
}

#[test]
#[ignore = "needs the emulator"]
fn large_tensors_in_a_file_overlap_slice_by_slice_and_are_read_by_other_threads() -> Result<()> {
    emulated(&[], || {
        let file = Arc::new(MadeUpFile {
            launching_thread: thread::current().id(),
            bytes_on_that_thread: 0.into(),
            is_broken: false.into(),
        });
        let run = |tier| -> Result<_> {
            let model = large_model();
            for own in &model.parameters()[2..] {
                own.attach(FileTensor::new(
                    file.clone(),
                    "w",
                    DType::BF16,
                    0,
                    own.element_count(),
                ))?;
                own.set_frozen(true);
            }
            stream(&model, tier)?;
            Ok((steps(&model, 1, |_| large_loss(&model))?, model))
        };

        let (streamed, model) = run(Tier::Disk)?;

        assert_eq!(file.bytes_on_that_thread.load(Ordering::Relaxed), 0);
        assert!((8 * MIB..8 * MIB + 100).contains(&streamed[2].bytes), "{}", streamed[2].bytes);
        assert_close(&losses_of(&streamed), &losses_of(&run(Tier::Device)?.0), 1e-3);
        file.is_broken.store(true, Ordering::Relaxed);
        assert_says(large_loss(&model).unwrap_err(), &["the disk has failed"]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_large_trained_matrix_overlaps_and_is_never_used_as_it_was_before_a_change() -> Result<()> {
    emulated(&[], || {
        let (card, model) = (card()?, Dense::new(1024, 4160).without_bias());
        let (weight, input) = (&model.parameters()[0], Tensor::full(1.0, [1, 1024], card)?);
        let stalling_bytes = || Counters::now().get(0, "stalling_bytes");
        let output = || Pass::inference().run(|| model.forward(&input)?.to_vec());
        weight.set(&Tensor::full(0.0, weight.shape(), Device::cpu())?)?;
        for tier in [Tier::Host, Tier::Disk] {
            stream(&model, tier)?;
            // After three uses, the next one's first slice is on its way at the end of each.
            (0..3).try_for_each(|_| output().map(drop))?;
            let before = stalling_bytes();
            output()?;
            assert_eq!(stalling_bytes(), before);

            let value = if tier == Tier::Host { 1.0 } else { 2.0 };
            weight.set(&Tensor::full(value, weight.shape(), Device::cpu())?)?;

            assert_eq!(output()?, [1024.0 * value; 4160]);
        }
        Ok(())
    })
}
