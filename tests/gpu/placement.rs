//! Layers that are pinned to a device.

use tealight::MemoryKind;
use tealight::prelude::*;

use crate::emulator::{Counters, emulated};
use crate::process::alone;
use crate::support::{NO_POOL, TWO_CARDS, Words, assert_close, card};

/// The layers that hold memory of this kind on a device, and how much.
fn holders(device: Device, kind: MemoryKind) -> Vec<(String, usize)> {
    let holders = device.memory().holders.into_iter().filter(|holder| holder.kind == kind);
    holders.map(|holder| (holder.layer.path().into(), holder.bytes)).collect()
}

fn assert_pin_holds(pin: Device, default: Device) -> Result<()> {
    let model = Sequential::new().add(Dense::new(16, 16).on(pin)).add(Dense::new(16, 32));
    model.prepare(default, 0);
    let mut optimizer = Optimizer::new(Adam::new(0.1), model.parameters());
    let input = Tensor::new([0.5; 32], [2, 16])?;
    let pass = Pass::training(0, 0).device(default);
    let assert_each_holds = |kind, copies: usize| {
        let bytes = |outputs: usize| copies * outputs * (16 + 1) * size_of::<f32>();
        assert_eq!(holders(pin, kind), [("0".into(), bytes(16))], "{kind} on {pin}");
        assert_eq!(holders(default, kind), [("1".into(), bytes(32))], "{kind} on {default}");
    };

    assert_eq!(pass.run(|| model.layers()[0].forward(&input))?.device(), pin);
    let output = pass.run(|| model.forward(&input))?;
    assert_eq!(output.device(), default);
    // Otherwise a gradient might reuse an idle buffer that is larger than the gradient.
    Device::cpu().release()?;
    optimizer.backward(&output.sum_all()?, 2)?;
    assert_each_holds(MemoryKind::Gradients, 1);
    optimizer.step()?;
    assert_each_holds(MemoryKind::Weights, 1);
    assert_each_holds(MemoryKind::Optimizer, 2);
    Ok(())
}

#[test]
fn a_pinned_layer_has_its_weights_compute_gradient_and_optimizer_state_there() -> Result<()> {
    alone(&[NO_POOL], || {
        assert_pin_holds(Device::cpu(), card()?)?;
        assert_pin_holds(card()?, Device::cpu())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_pin_holds_between_two_cards() -> Result<()> {
    emulated(&[TWO_CARDS, NO_POOL], || assert_pin_holds(Device::cuda(1)?, Device::cuda(0)?))
}

#[test]
fn the_summary_shows_where_each_layer_really_runs() -> Result<()> {
    let (cpu, card) = (Device::cpu(), card()?);
    let model = Sequential::new()
        .add(Dense::new(2, 2).on(cpu))
        .add(Dropout::new(0.5))
        .add(Dense::new(2, 2))
        .add(Dropout::new(0.5).on(cpu))
        .add(SoftmaxHead::new(2, 2));
    let summary = Words::SMALL.trainer(&model, card).summary();
    let mut tensor = Tensor::new([1.0; 4], [2, 2])?.with_rows(Rows::examples(2))?;

    for (layer, row) in model.layers().iter().zip(summary.rows()) {
        tensor = Pass::training(0, 0).device(card).run(|| layer.forward(&tensor))?;

        assert_eq!(tensor.device(), row.device, "layer {}", row.name);
    }
    assert_eq!(summary.devices(), [cpu, card]);
    Ok(())
}

#[test]
#[ignore = "needs the emulator"]
fn a_model_across_the_cpu_and_two_cards_trains_as_on_the_cpu() -> Result<()> {
    emulated(&[TWO_CARDS], || {
        let words = Words::SMALL;
        let losses = |first, second| -> Result<_> {
            let model = Sequential::new()
                .add(CpuEmbedding::new(words.vocabulary, 8))
                .add(Lstm::new(8, 8))
                .add(Dropout::new(0.2))
                .add(Lstm::new(8, 8).on(second))
                .add(SoftmaxHead::new(8, words.vocabulary));
            let mut trainer = words.trainer(&model, first).clip_norm(0.1).gpu_memory("10%");
            let history = trainer.fit_steps(&words.data(), 10)?;
            let tenth = |device: Device| device.card().map(|card| card.total_bytes / 10);
            assert_eq!(first.memory().limit_bytes, tenth(first));
            assert_eq!(second.memory().limit_bytes, tenth(second));
            Ok(history.losses().to_vec())
        };

        let spread = losses(Device::cuda(0)?, Device::cuda(1)?)?;

        assert_close(&spread, &losses(Device::cpu(), Device::cpu())?, 1e-4);
        let counters = Counters::now();
        for card in 0..2 {
            assert!(counters.get(card, "blas_calls") > 0);
            assert_eq!(counters.get(card, "reserved_bytes"), 0);
        }
        Ok(())
    })
}

#[test]
fn a_model_that_moves_to_the_cpu_leaves_the_card() -> Result<()> {
    alone(&[], || {
        let (card, words) = (card()?, Words::SMALL);
        let model = words.model(Device::cpu());
        let mut trainer = words.trainer(&model, card);
        trainer.fit_steps(&words.data(), 3)?;

        let mut trainer = trainer.device(Device::cpu());
        let history = trainer.fit_steps(&words.data(), 3)?;

        assert_eq!(card.memory().used_bytes, 0);
        assert_close(history.losses(), &words.losses([Device::cpu(); 2], Precision::F32, 6)?, 1e-4);
        Ok(())
    })
}
