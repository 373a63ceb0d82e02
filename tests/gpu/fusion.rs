//! A card's fused kernels, kept weights and graphs give the results of the CPU's separate steps.

use tealight::prelude::*;

use crate::process::{alone, is_alone, output_alone};
use crate::support::{MIB, Words, assert_close, card, in_16_bits, weights};

const WIDTH: usize = 32;

/// Every layer that fuses something.
#[derive(Module)]
struct Blocks {
    embedding: Embedding,
    encoder: Block<EncoderBlock>,
    decoder: DecoderBlock,
    dense: Dense,
    head: SoftmaxHead,
}

impl Blocks {
    fn new(is_pre_norm: bool, activation: Activation) -> Self {
        macro_rules! block {
            ($kind:ident) => {{
                let block = $kind::new(WIDTH, 1, 20).activation(activation).dropout(0.2);
                let block = block.attention_dropout(0.1).inner_dropout(0.3);
                if is_pre_norm { block.pre_norm() } else { block }
            }};
        }
        Self {
            embedding: Embedding::new(Words::SMALL.vocabulary, WIDTH),
            encoder: Block::new(block!(EncoderBlock)),
            decoder: block!(DecoderBlock),
            dense: Dense::new(WIDTH, 11).activation(activation),
            head: SoftmaxHead::new(11, Words::SMALL.vocabulary).mixed(),
        }
    }

    fn decode(&self, tokens: &Tensor) -> Result<Tensor> {
        self.dense.forward(&self.decoder.forward(tokens, &self.encoder.forward(tokens)?)?)
    }
}

impl Layer for Blocks {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        // Small enough that no gradient overflows under the first loss scale.
        self.head.forward(&self.decode(&self.embedding.forward(ids)?)?.scale(0.1)?)
    }
}

/// Each parameter's change in two steps of plain descent, which is its gradients' sum.
fn changes(
    model: &Blocks,
    device: Device,
    precision: Precision,
    split: usize,
) -> Result<Vec<Vec<f32>>> {
    let trainer = Trainer::new(model, Sgd::new(0.2)).device(device).precision(precision);
    let mut trainer = trainer.batch_size(4).micro_batch(split).steps_per_epoch(9).progress(false);
    trainer.fit_steps(&Words::SMALL.data(), 1)?;
    let before = Vec::from_iter(model.parameters().iter().map(|own| own.tensor().to_vec()));
    assert_eq!(trainer.fit_steps(&Words::SMALL.data(), 2)?.skipped_updates(), 0);
    let change = |(own, before): (Parameter, Result<Vec<f32>>)| {
        Ok(own.tensor().to_vec()?.iter().zip(before?).map(|(now, then)| now - then).collect())
    };
    model.parameters().into_iter().zip(before).map(change).collect()
}

/// Compares each tensor by its norm, so that a small one cannot hide behind the others.
#[track_caller]
fn assert_alike(found: &[Vec<f32>], expected: &[Vec<f32>], tolerance: f32) {
    let norm = |values: &mut dyn Iterator<Item = f32>| values.map(|x| x * x).sum::<f32>().sqrt();
    // A key's bias has no gradient but its rounding errors.
    let least = norm(&mut expected.concat().into_iter()) / 300.0;
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let error = norm(&mut found.iter().zip(expected).map(|(x, y)| x - y));
        let size = norm(&mut expected.iter().copied()).max(least);
        assert!(error <= tolerance * size, "tensor {index} is off by {error} of {size}");
    }
}

#[test]
fn blocks_train_as_on_the_cpu_with_any_activation_and_either_place_of_the_norms() -> Result<()> {
    use Activation::*;
    for (is_pre_norm, activation) in [(true, Relu), (false, Gelu), (true, Tanh)] {
        let on = |device, split| {
            changes(&Blocks::new(is_pre_norm, activation), device, Precision::F32, split)
        };
        assert_alike(&on(card()?, 3)?, &on(Device::cpu(), 4)?, 1e-3);
    }
    Ok(())
}

in_16_bits!(joined_projections_train_as_on_the_cpu);
fn joined_projections_train_as_on_the_cpu(precision: Precision) -> Result<()> {
    let tolerance = if precision == Precision::MixedF16 { 0.02 } else { 0.12 };
    for is_pre_norm in [true, false] {
        let build = || {
            let model = Blocks::new(is_pre_norm, Activation::Gelu);
            model
                .named_parameters()
                .iter()
                .for_each(|(name, own)| own.set_frozen(name.contains("cross_attention.value")));
            Blocks { encoder: model.encoder.recomputed(), ..model }
        };
        let expected = changes(&build(), Device::cpu(), Precision::F32, 4)?;
        assert_alike(&changes(&build(), card()?, precision, 3)?, &expected, tolerance);
    }
    Ok(())
}

#[test]
fn adapters_and_padded_batches_train_as_on_the_cpu() -> Result<()> {
    let gradients = |device, is_pre_norm| {
        let model = Blocks::new(is_pre_norm, Activation::Gelu);
        Lora::new(2).apply(&model)?;
        model.parameters().iter().for_each(|own| own.set_frozen(false));
        model.prepare(device, 0);
        let values = Vec::from_iter((0..6 * WIDTH).map(|at| (at as f32).sin()));
        let tokens = Tensor::new(values, [2, 3, WIDTH])?.with_rows(Rows::examples(2))?;
        let loss = Pass::training(1, 0).device(device).run(|| model.decode(&tokens)?.sum_all())?;
        loss.backward()?;
        let read = |own: &Parameter| own.gradient()?.map_or(Ok(Vec::new()), |own| own.to_vec());
        model.parameters().iter().map(read).collect::<Result<Vec<_>>>()
    };
    for is_pre_norm in [true, false] {
        assert_alike(
            &gradients(card()?, is_pre_norm)?,
            &gradients(Device::cpu(), is_pre_norm)?,
            1e-3,
        );
    }
    Ok(())
}

in_16_bits!(kept_copies_of_the_weights_change_no_bit_and_are_never_stale);
fn kept_copies_of_the_weights_change_no_bit_and_are_never_stale(
    precision: Precision,
) -> Result<()> {
    /// Changes a weight in the middle of a step.
    #[derive(Module)]
    struct Halving {
        blocks: Blocks,
    }
    impl Layer for Halving {
        fn forward(&self, ids: &Tensor) -> Result<Tensor> {
            if Pass::is_training() && Pass::current_step() == 1 {
                let weight = self.blocks.dense.weight();
                weight.set(&weight.tensor().detach()?.scale(0.5)?)?;
            }
            self.blocks.forward(ids)
        }
    }
    let trained = |has_plan| {
        let model = Halving { blocks: Blocks::new(true, Activation::Relu) };
        let trainer = Words::SMALL.trainer(&model, card()?).precision(precision).batch_size(2);
        trainer.planned(has_plan).fit_steps(&Words::SMALL.data(), 3)?;
        weights(&model)
    };
    assert!(trained(true)? == trained(false)?);
    Ok(())
}

#[test]
#[ignore = "needs compute capability 7.0"]
fn fused_blocks_give_the_same_bits_in_both_orders_of_execution() -> Result<()> {
    let trained = |is_pre_norm| {
        changes(&Blocks::new(is_pre_norm, Activation::Gelu), card()?, Precision::MixedF16, 4)
    };
    let bits = format!("{:?}", [trained(true)?, trained(false)?]);
    if is_alone() {
        println!("{bits}");
        return Ok(());
    }
    let is_eager = std::env::var("CUDA_EMU_ORDER").is_ok_and(|order| order == "eager");
    assert!(
        output_alone(&[("CUDA_EMU_ORDER", if is_eager { "lazy" } else { "eager" })])
            .contains(&bits)
    );
    Ok(())
}

/// Lines of 1 to 11 words, in batches whose products shrink as the lines end.
const UNEVEN: Words =
    Words { line_lengths: [1, 11], batch_size: 70, scores_last_only: true, ..Words::SMALL };

fn recurrent() -> Sequential {
    let body = Sequential::new().add(Embedding::new(UNEVEN.vocabulary, 6)).add(Gru::new(6, 5));
    body.add(Lstm::new(5, 7).last()).add(SoftmaxHead::new(7, UNEVEN.vocabulary))
}

#[test]
fn uneven_sequences_give_the_same_bits_without_graphs_and_after_a_resume() -> Result<()> {
    let trained = |stops: &[usize]| -> Result<_> {
        let (folder, mut last) = (tempfile::tempdir()?, Vec::new());
        for &steps in stops {
            let checkpoints = Checkpoints::new(folder.path()).resume(true).handle_signals(false);
            let model = recurrent();
            let trainer = UNEVEN.trainer(&model, card()?).precision(Precision::fastest_on(card()?));
            trainer.checkpoints(checkpoints).fit_steps(&UNEVEN.data(), steps)?;
            last = weights(&model)?;
        }
        Ok(format!("{last:?}"))
    };
    if is_alone() {
        println!("{}", trained(&[5])?);
        return Ok(());
    }
    let resumed = trained(&[3, 5])?;
    for settings in [[("TEALIGHT_CUDA_GRAPHS", "0")], [("CUDA_EMU_ORDER", "eager")]] {
        assert!(output_alone(&settings).contains(&resumed), "{settings:?}");
    }
    Ok(())
}

#[test]
fn uneven_sequences_train_as_on_the_cpu() -> Result<()> {
    let trained = |device| {
        let model = recurrent();
        let trainer = Trainer::new(&model, Sgd::new(1.0)).device(device).batch_size(70);
        trainer.steps_per_epoch(9).progress(false).fit_steps(&UNEVEN.data(), 4)?;
        weights(&model)
    };
    assert_close(&trained(card()?)?, &trained(Device::cpu())?, 1e-5);
    Ok(())
}

#[test]
#[ignore = "needs compute capability 7.0"]
fn a_budget_without_room_for_the_copies_holds_and_changes_no_bit() -> Result<()> {
    alone(&[], || {
        let (card, words) = (card()?, Words { batch_size: 1, ..Words::SMALL });
        let build = || {
            let embedded = Sequential::new().add(Embedding::new(words.vocabulary, 64));
            let body = (0..8).fold(embedded, |model, _| model.add(Dense::new(64, 64)));
            body.add(SoftmaxHead::new(64, words.vocabulary))
        };
        let trained = |budget: usize| -> Result<_> {
            let model = build();
            card.reset_peak();
            let trainer = words.trainer(&model, card).precision(Precision::MixedF16);
            let mut trainer = trainer.gpu_memory(format!("{budget}B"));
            trainer.fit_steps(&words.data(), 2)?;
            assert!(trainer.current_plan().is_some_and(|plan| plan.measures().is_empty()));
            assert_eq!(trainer.history().recoveries(), 0);
            Ok((card.memory().peak_bytes, weights(&model)?))
        };
        // The weights, their gradients and Adam's state, and then less than the copies need.
        let tight = 16 * build().parameter_count() + 2 * 8 * 64 * 64 - 1;

        let ((roomy_peak, expected), (peak, found)) = (trained(16 * MIB)?, trained(tight)?);

        assert!(peak <= tight && tight < roomy_peak, "{peak} and {roomy_peak} for {tight}");
        assert!(found == expected);
        Ok(())
    })
}
