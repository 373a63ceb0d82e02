//! The result does not depend on where it is computed.

use tealight::models::Seq2Seq;
use tealight::prelude::*;
use tealight::{candle_core, candle_nn};

use crate::process::{is_alone, output_alone};
use crate::support::{Words, assert_close, card, in_16_bits, weights};

const WORDS: Words = Words::SMALL;
const STEPS: usize = 10;

/// Trains a new model in float32 on the CPU and another on the card, and compares their losses.
#[track_caller]
fn assert_trains_alike<M: Model>(build: impl Fn() -> Result<M>, data: &Dataset) -> Result<()> {
    let losses = |device| -> Result<_> {
        Ok(WORDS.trainer(&build()?, device).fit_steps(data, STEPS)?.losses().to_vec())
    };
    assert_close(&losses(card()?)?, &losses(Device::cpu())?, 1e-4);
    Ok(())
}

#[test]
fn the_cpu_alone_and_with_a_card_give_the_same_losses_with_dropout_on() -> Result<()> {
    let (cpu, card) = (Device::cpu(), card()?);
    let expected = WORDS.losses([cpu, cpu], Precision::F32, 20)?;

    for devices in [[cpu, card], [card, card], [card, cpu]] {
        assert_close(&WORDS.losses(devices, Precision::F32, 20)?, &expected, 1e-4);
    }
    Ok(())
}

#[test]
fn graphs_change_no_bit_and_give_the_losses_of_the_cpu() -> Result<()> {
    let words = Words { line_lengths: [5, 5], ..WORDS };
    let build = || {
        let body = Sequential::new().add(Embedding::new(words.vocabulary, 6)).add(Gru::new(6, 9));
        Ok(body.add(Lstm::new(9, 9).recomputed()).add(SoftmaxHead::new(9, words.vocabulary)))
    };
    if is_alone() {
        let model: Sequential = build()?;
        let trainer = words.trainer(&model, card()?).precision(Precision::fastest_on(card()?));
        trainer.micro_batch(3).fit_steps(&words.data(), 5)?;
        println!("weights: {:?}", weights(&model)?);
        return Ok(());
    }
    let weights = |graphs| {
        let output = output_alone(&[("TEALIGHT_CUDA_GRAPHS", graphs)]);
        output.lines().find(|line| line.contains("weights: ")).map(String::from).unwrap()
    };
    assert!(weights("1") == weights("0"));
    assert_trains_alike(build, &words.data())
}

#[test]
fn a_head_that_is_streamed_in_slices_trains_as_on_the_cpu() -> Result<()> {
    let words = Words { vocabulary: 33_001, line_lengths: [1, 2], ..WORDS };
    let trained = |device, head: Block<SoftmaxHead>| -> Result<_> {
        let model = Sequential::new().add(Embedding::new(words.vocabulary, 33).on(Device::cpu()));
        let model = model.add(head);
        let trainer = Trainer::new(&model, Sgd::new(0.5)).device(device).progress(false);
        trainer.batch_size(2).steps_per_epoch(9).micro_batch(1).fit_steps(&words.data(), 2)?;
        weights(&model)
    };
    let head = || SoftmaxHead::new(33, words.vocabulary);
    let expected = trained(Device::cpu(), Block::new(head()))?;
    assert_close(&trained(card()?, head().streamed())?, &expected, 1e-4);
    Ok(())
}

#[test]
fn uneven_micro_batches_on_a_card_give_the_losses_of_the_whole_batch() -> Result<()> {
    let model = WORDS.model(Device::cpu());

    let history = WORDS.trainer(&model, card()?).micro_batch(3).fit_steps(&WORDS.data(), STEPS)?;

    assert_close(history.losses(), &WORDS.losses([Device::cpu(); 2], Precision::F32, STEPS)?, 1e-4);
    Ok(())
}

#[test]
fn recomputed_and_tied_layers_train_as_on_the_cpu() -> Result<()> {
    let build = || {
        let embedding = Embedding::new(WORDS.vocabulary, 12);
        let head = SoftmaxHead::tied_to(&embedding);
        let body = Sequential::new()
            .add(Gru::new(12, 9))
            .add(Dropout::new(0.3))
            .add(Dense::new(9, 12).activation(Activation::Tanh));
        Ok(Sequential::new().add(embedding).add(body.recomputed().examples_at_a_time(3)).add(head))
    };
    assert_trains_alike(build, &WORDS.data())
}

#[test]
fn an_encoder_and_decoder_train_as_on_the_cpu() -> Result<()> {
    let pair = |index: u32| {
        let line = Vec::from_iter((0..2 + index % 5).map(|position| (index + position) % 11));
        let inputs = [Field::id_sequence(&line[..]), Field::id_sequence(&line[..line.len() - 1])];
        Example::from_fields(inputs, [Field::id_sequence(&line[1..])])
    };
    let data = Dataset::from_examples((0..20).map(pair))?;
    assert_trains_alike(|| Ok(Seq2Seq::new(11, 11, 10, None).dropout(0.2)), &data)
}

#[test]
fn a_candle_convolution_trains_as_on_the_cpu() -> Result<()> {
    let image = |index: u32| {
        let pixels = Vec::from_iter((0..36).map(|pixel| ((36 * index + pixel) as f32).sin()));
        Ok(Example::new(Field::shaped(pixels, &[1, 6, 6])?, Field::id(index % 3)))
    };
    let data = Dataset::from_examples((0..16).map(image).collect::<Result<Vec<_>>>()?)?;
    let build = || {
        let convolution = |weights| candle_nn::conv2d(1, 2, 3, Default::default(), weights);
        Ok(Sequential::new()
            .add(CandleLayer::new(convolution)?)
            .add(CandleLayer::function(|images| images.tanh()?.avg_pool2d(2)))
            .add(CandleLayer::function(|images| max_pool2d(images, (1, 2))?.flatten_from(1)))
            .add(SoftmaxHead::new(4, 3)))
    };
    assert_trains_alike(build, &data)
}

#[test]
fn tensors_come_from_any_candle_device_on_the_card_and_ids_go_there() -> Result<()> {
    let card = card()?;
    for device in [card.to_candle()?, candle_core::Device::new_cuda_with_stream(0)?] {
        let grid = candle_core::Tensor::new(&[[1f32, 2., 3.], [4., 5., 6.]], &device)?;
        let row = Tensor::from_candle(&grid.get(1)?.to_dtype(candle_core::DType::F16)?)?;
        let columns = Tensor::from_candle(&grid.t()?)?;
        let nothing = Tensor::from_candle(&grid.narrow(0, 2, 0)?)?;
        grid.zero_set()?;

        assert_eq!((row.device(), row.to_vec()?), (card, vec![4., 5., 6.]));
        assert_eq!(columns.to_vec()?, [1., 4., 2., 5., 3., 6.]);
        assert_eq!(nothing.to_candle()?.dims(), [0, 3]);
    }

    let as_floats = CandleLayer::function(|ids| ids.to_dtype(candle_core::DType::F32));
    let ids = Tensor::ids([7, 9], [2])?;
    let floats = Pass::inference().device(card).run(|| as_floats.forward(&ids))?;
    assert_eq!((floats.device(), floats.to_vec()?), (card, vec![7.0, 9.0]));
    Ok(())
}

#[test]
fn a_checkpoint_resumes_on_other_devices() -> Result<()> {
    struct Losses(Vec<f32>);
    impl Callback for Losses {
        fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
            self.0.extend(run.history().losses().last());
            Ok(())
        }
    }
    let (cpu, card, folder) = (Device::cpu(), card()?, tempfile::tempdir()?);
    let mut computed = Losses(Vec::new());

    for (steps, embedding_device, device) in [(3, card, card), (6, cpu, cpu), (STEPS, cpu, card)] {
        let checkpoints = Checkpoints::new(folder.path()).resume(true).handle_signals(false);
        let model = WORDS.model(embedding_device);
        let trainer = WORDS.trainer(&model, device).checkpoints(checkpoints);
        trainer.callback(&mut computed).fit_steps(&WORDS.data(), steps)?;
    }

    assert_close(&computed.0, &WORDS.losses([cpu, cpu], Precision::F32, STEPS)?, 1e-4);
    Ok(())
}

#[test]
fn every_order_of_execution_gives_the_same_bits_in_f32() -> Result<()> {
    every_order_of_execution_gives_the_same_bits(Precision::F32)
}

in_16_bits!(every_order_of_execution_gives_the_same_bits);
/// The emulator's other order runs streams at once, and blocks and threads in reverse. On a real
/// card this compares two processes.
fn every_order_of_execution_gives_the_same_bits(precision: Precision) -> Result<()> {
    let mut results = Vec::new();
    let card = card()?;
    for embedding_device in [Device::cpu(), card] {
        let model = WORDS.model(embedding_device);
        let mut trainer = WORDS.trainer(&model, card).precision(precision).clip_norm(0.1);
        results.extend(trainer.fit_steps(&WORDS.data(), 3)?.losses());
        results.extend(weights(&model)?);
    }
    let bits = format!("{:x?}", Vec::from_iter(results.into_iter().map(f32::to_bits)));
    if is_alone() {
        println!("{bits}");
        return Ok(());
    }
    let is_eager = std::env::var("CUDA_EMU_ORDER").is_ok_and(|order| order == "eager");
    let other_order = if is_eager { "lazy" } else { "eager" };

    assert!(output_alone(&[("CUDA_EMU_ORDER", other_order)]).contains(&bits));
    Ok(())
}
