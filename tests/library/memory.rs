//! Large tensors that must never be allocated. Tests share the process's ledger, so each reads only
//! its own layers' entries.

use tealight::MemoryKind;
use tealight::prelude::*;

use crate::support::{devices, random, sequences};

/// Gives a layer a path that no other test has.
struct Named<L>(&'static str, L);

impl<L: Layer> Module for Named<L> {
    fn visit(&self, parts: &mut tealight::Parts) {
        parts.add(self.0, &self.1);
    }
}

impl<L: Layer> Named<L> {
    fn new(name: &'static str, layer: L, device: Device) -> Self {
        let named = Self(name, layer);
        named.prepare(device, 0);
        named
    }

    fn bytes(&self, device: Device, kind: MemoryKind) -> usize {
        let holders = device.memory().holders;
        let own = holders
            .iter()
            .filter(|held| held.kind == kind && held.layer.path().starts_with(self.0));
        own.map(|held| held.bytes).sum()
    }
}

#[test]
fn building_a_model_allocates_nothing() {
    let model = Named::new("vast", Embedding::new(1 << 30, 1 << 10), Device::cpu());
    assert_eq!(model.summary().rows()[0].bytes, 4 << 40);
    assert_eq!(model.bytes(Device::cpu(), MemoryKind::Weights), 0);
}

#[test]
fn weights_beyond_the_machine_are_an_error_and_no_abort() -> Result<()> {
    let model = Named::new("beyond", Embedding::new(1 << 31, 1 << 20), Device::cpu());
    let outcome = model.1.forward(&Tensor::ids([0], [1])?);
    assert!(matches!(outcome, Err(Error::OutOfMemory(_))), "{outcome:?}");
    Ok(())
}

#[test]
fn an_embeddings_gradient_is_the_touched_rows_and_all_goes_with_the_layer() -> Result<()> {
    for device in devices() {
        let table = Named::new("table", Embedding::new(50_000, 16), device);
        table.1.forward(&Tensor::ids([7, 49_999, 7], [3])?)?.sum_all()?.backward()?;
        assert!(table.bytes(device, MemoryKind::Weights) >= 50_000 * 16 * 4);
        assert!((1..=4096).contains(&table.bytes(device, MemoryKind::Gradients)));
        drop(table);
        assert!(device.memory().holders.iter().all(|held| held.layer.path() != "table"));
    }
    Ok(())
}

#[test]
fn the_loss_never_holds_all_logits() -> Result<()> {
    let (tokens, words) = (2000, 8000);
    let head = Named::new("wide_head", SoftmaxHead::new(4, words), Device::cpu());
    let loss = head
        .1
        .forward(&random(&[tokens, 4], 0))?
        .cross_entropy(&Tensor::ids(vec![0; tokens], [tokens])?)?;
    assert!(head.bytes(Device::cpu(), MemoryKind::Activations) < tokens * words * 4 / 10);
    loss.backward()
}

#[test]
fn a_wide_heads_gradient_is_never_built_for_few_tokens() -> Result<()> {
    let (width, words) = (128, 8192);
    for device in devices() {
        let head = Named::new("factored_head", SoftmaxHead::new(width, words), device);
        let held_after_another_pass = || {
            let logits = head.1.forward(&random(&[3, width], 0))?;
            logits.cross_entropy(&Tensor::ids([0, 1, 2], [3])?)?.backward()?;
            let kinds = [MemoryKind::Gradients, MemoryKind::Activations, MemoryKind::Scratch];
            Result::<usize>::Ok(kinds.map(|kind| head.bytes(device, kind)).iter().sum())
        };
        let whole = width * words * 4;
        assert!(held_after_another_pass()? < whole / 10);
        assert!((whole..whole * 11 / 10).contains(&held_after_another_pass()?));
    }
    Ok(())
}

#[test]
fn a_recomputed_block_keeps_only_its_output_and_backward_frees_the_tape() -> Result<()> {
    let input = sequences(&[100; 8], 16, 0);
    let held = |block: Block<Lstm>| {
        let layer = Named::new("replayed", block, Device::cpu());
        let loss = layer.1.forward(&input)?.powf(2.0)?.sum_all()?;
        let bytes = layer.bytes(Device::cpu(), MemoryKind::Activations);
        loss.backward()?;
        assert_eq!(layer.bytes(Device::cpu(), MemoryKind::Activations), 0);
        Result::<_>::Ok(bytes)
    };
    let (plain, recomputed) =
        (held(Block::new(Lstm::new(16, 32)))?, held(Lstm::new(16, 32).recomputed())?);
    assert!(recomputed * 5 < plain, "{recomputed} against {plain}");
    Ok(())
}
