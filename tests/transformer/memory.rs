//! What a block keeps, by the ledger's count.

use tealight::MemoryKind;
use tealight::prelude::*;

use crate::support::*;

const WIDTH: usize = 16;
const TOKENS: usize = 4096;
/// One float32 `[tokens, width]`.
const TENSOR_BYTES: usize = TOKENS * WIDTH * size_of::<f32>();

/// The bytes of activations saved for the backward pass, and the peak of the whole step.
fn step_bytes(model: &impl Layer, time: usize, pass: &Pass, device: Device) -> Result<[usize; 2]> {
    let input = sequences(1, &vec![time; TOKENS / time], WIDTH, device)?;
    device.release()?;
    device.reset_peak();
    let before = device.memory();
    let loss = pass.run(|| model.forward(&input)?.sum_all())?;
    let kept = device.memory().bytes_of(MemoryKind::Activations);
    loss.backward()?;
    take_gradients(model)?;
    let peak = device.memory().peak_bytes - before.used_bytes;
    Ok([kept - before.bytes_of(MemoryKind::Activations), peak])
}

fn block() -> EncoderBlock {
    every_dropout(EncoderBlock::new(WIDTH, 2, 4 * WIDTH))
}

#[test]
fn memory_follows_the_tokens_and_not_their_square() -> Result<()> {
    on_every_device(|device| {
        let (model, pass) = (prepared(block(), device)?, Pass::training(0, 0));
        let short = step_bytes(&model, 128, &pass, device)?;
        let long = step_bytes(&model, 512, &pass, device)?;
        println!("32 × 128: {short:?} bytes; 8 × 512: {long:?}");
        assert!((0..2).all(|at| long[at] as f64 <= 1.1 * short[at] as f64));
        Ok(())
    })
}

#[test]
fn a_block_keeps_neither_normalised_nor_activated_values() -> Result<()> {
    // Queries, keys, values, their mixture, two sums, and the four-fold input of the activation.
    const TENSORS: usize = 10;
    // Two pairs of statistics. The dropout masks of all blocks share one table.
    const ROW_BYTES: usize = TOKENS * 2 * 8;
    on_every_device(|device| {
        for (precision, shrink) in [(Precision::F32, 1), (Precision::MixedF16, 2)] {
            let pass = Pass::training(0, 0).precision(precision);
            let kept = |blocks: usize| -> Result<usize> {
                let first = Sequential::new().add(Dense::new(WIDTH, WIDTH));
                let model =
                    prepared((0..blocks).fold(first, |model, _| model.add(block())), device)?;
                Ok(step_bytes(&model, 8, &pass, device)?[0])
            };
            assert_eq!(kept(2)? - kept(1)?, TENSORS * TENSOR_BYTES / shrink + ROW_BYTES);
        }
        Ok(())
    })
}

#[test]
fn nothing_is_kept_after_the_backward_pass_or_in_inference() -> Result<()> {
    on_every_device(|device| {
        let model = prepared(Sequential::new().add(block()).add(block().pre_norm()), device)?;
        let activations = || device.memory().bytes_of(MemoryKind::Activations);
        let input = sequences(1, &[8; TOKENS / 8], WIDTH, device)?;
        let before = activations();

        let output = Pass::inference().run(|| model.forward(&input))?;
        assert_eq!(activations() - before, TENSOR_BYTES);
        drop(output);
        Pass::training(0, 0).run(|| model.forward(&input)?.sum_all())?.backward()?;
        assert_eq!(activations(), before);
        Ok(())
    })
}

#[test]
fn dropout_beside_relu_keeps_nothing_but_its_keys() -> Result<()> {
    on_every_device(|device| {
        let kept = |probability| -> Result<usize> {
            let layer = FeedForward::new(WIDTH, 4 * WIDTH).activation(Activation::Relu);
            let model = prepared(layer.dropout(probability), device)?;
            Ok(step_bytes(&model, 8, &Pass::training(0, 0), device)?[0])
        };
        assert_eq!(kept(0.1)? - kept(0.0)?, TOKENS * 8);
        Ok(())
    })
}
