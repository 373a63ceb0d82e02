//! The low-rank term of one layer, and the place where a layer keeps it.

use std::sync::Arc;

use parking_lot::Mutex;
use tealight_core::{Initializer, Parameter, Pass, Result, Tensor};

use crate::Parts;

/// A layer's weight, with room for an adapter. Clones share both, so an adapter can be put into a
/// model that is already built.
#[derive(Clone)]
pub(crate) struct Slot {
    weight: Parameter,
    adapter: Arc<Mutex<Option<Adapter>>>,
}

impl Slot {
    pub fn new(weight: Parameter) -> Self {
        Self { weight, adapter: Arc::default() }
    }

    pub fn weight(&self) -> &Parameter {
        &self.weight
    }

    pub fn adapter(&self) -> Option<Adapter> {
        self.adapter.lock().clone()
    }

    pub fn visit(&self, parts: &mut Parts) {
        parts.add_slot(self);
        if let Some(adapter) = self.adapter() {
            parts.add(Adapter::DOWN, &adapter.down);
            parts.add(Adapter::UP, &adapter.up);
        }
    }

    /// The first values are PEFT's.
    pub(super) fn attach(&self, settings: Settings) {
        let (outputs, inputs) = (self.weight.shape()[0], self.weight.shape()[1]);
        let bound = (inputs as f32).sqrt().recip();
        let down = Parameter::new([settings.rank, inputs], Initializer::Uniform(-bound, bound));
        let up = Parameter::new([outputs, settings.rank], Initializer::ZEROS);
        down.follow(&self.weight);
        up.follow(&self.weight);
        *self.adapter.lock() = Some(Adapter { down, up, settings });
    }

    pub(super) fn detach(&self) {
        *self.adapter.lock() = None;
    }

    pub(super) fn merge(&self) -> Result<()> {
        let Some(Adapter { down, up, settings }) = self.adapter() else { return Ok(()) };
        Pass::inference().run(|| {
            let change = up.tensor().scale(settings.scale())?.matmul(&down.tensor())?;
            self.weight.set(&change.add(&self.weight.tensor())?)
        })?;
        self.detach();
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Settings {
    pub rank: usize,
    pub alpha: f32,
    pub dropout: f32,
}

impl Settings {
    fn scale(self) -> f32 {
        self.alpha / self.rank as f32
    }
}

#[derive(Clone)]
pub(crate) struct Adapter {
    /// `[rank, inputs]`.
    down: Parameter,
    /// `[outputs, rank]`.
    up: Parameter,
    pub(super) settings: Settings,
}

impl Adapter {
    pub(super) const DOWN: &str = "lora_A.weight";
    pub(super) const UP: &str = "lora_B.weight";

    /// What it adds to the layer's output.
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let narrow =
            input.dropout(self.settings.dropout)?.linear(&self.down.tensor(), None, None)?;
        narrow.scale(self.settings.scale())?.linear(&self.up.tensor(), None, None)
    }
}
