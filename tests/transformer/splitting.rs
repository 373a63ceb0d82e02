//! With dropout on, a batch has one gradient however and wherever it is computed.

use tealight::prelude::*;

use crate::support::*;

const LENGTHS: [usize; 5] = [1, 9, 0, 4, 17];
const WIDTH: usize = 8;

fn encoder<L: Layer>(wrap: fn(EncoderBlock) -> L, device: Device) -> Result<Sequential> {
    let block = || every_dropout(EncoderBlock::new(WIDTH, 2, 12));
    prepared(Sequential::new().add(wrap(block())).add(wrap(block().pre_norm().causal())), device)
}

fn gradient(model: &Sequential, micro_batch: usize, batch_number: u64) -> Result<Vec<f32>> {
    let (batch, mut start) = (sequences(1, &LENGTHS, WIDTH, Device::cpu())?, 0);
    for (number, lengths) in LENGTHS.chunks(micro_batch).enumerate() {
        let rows = Rows::sequences(lengths.iter().copied())?.starting_at(number * micro_batch);
        let end = start + rows.row_count();
        let part = batch.slice(0, start..end)?.with_rows(rows)?;
        let output = Pass::training(7, batch_number).run(|| model.forward(&part))?;
        output.tanh()?.sum_all()?.backward()?;
        start = end;
    }
    take_gradients(model)
}

#[test]
fn uneven_micro_batches_give_the_whole_batch_gradient() -> Result<()> {
    on_every_device(|device| {
        let model = encoder(|block| block, device)?;
        let whole = gradient(&model, 5, 0)?;
        for micro_batch in [1, 2, 3] {
            assert_close(&gradient(&model, micro_batch, 0)?, &whole, 1e-6);
        }
        assert_ne!(gradient(&model, 5, 1)?, whole, "the next batch should drop others");
        Ok(())
    })
}

#[test]
fn recomputed_blocks_give_the_same_gradient() -> Result<()> {
    on_every_device(|device| {
        let kept = gradient(&encoder(|block| block, device)?, 5, 0)?;
        assert_eq!(gradient(&encoder(Module::recomputed, device)?, 5, 0)?, kept);
        let in_pairs = encoder(|block| block.recomputed().examples_at_a_time(2), device)?;
        assert_close(&gradient(&in_pairs, 5, 0)?, &kept, 1e-6);
        Ok(())
    })
}

#[cfg(feature = "cuda")]
#[test]
fn a_card_drops_what_the_cpu_drops() -> Result<()> {
    let mut gradients = Vec::new();
    on_every_device(|device| {
        gradients.push(gradient(&encoder(|block| block, device)?, 5, 0)?);
        Ok(())
    })?;
    assert_close(&gradients[1], &gradients[0], 1e-5);
    Ok(())
}
