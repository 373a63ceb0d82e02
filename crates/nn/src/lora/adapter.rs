//! One layer's low-rank adapter, and the slot that holds it.

use std::sync::Arc;

use parking_lot::Mutex;
use tealight_core::internal::{ParameterExt, adapted_linear, add_linear};
use tealight_core::{Initializer, Parameter, Pass, Result, Tensor};

use crate::module::ModuleTree;
use crate::weights::Sink;
use crate::{Module, Parts};

/// A merged weight is computed this many elements at a time.
const MERGED_ELEMENTS: usize = 1 << 14;

/// A layer's weight, with room for an adapter. Clones share both, so an adapter can be put into a
/// model that is already built.
#[derive(Clone)]
pub(crate) struct AdapterSlot {
    weight: Parameter,
    adapter: Arc<Mutex<Option<Adapter>>>,
}

impl AdapterSlot {
    pub fn new(weight: Parameter) -> Self {
        Self { weight, adapter: Arc::default() }
    }

    /// The slots of `model` with their layers' paths. A shared layer appears once, under its first.
    pub(super) fn all_in(model: &(impl Module + ?Sized)) -> Vec<(String, Self)> {
        let mut slots: Vec<(String, Self)> = Vec::new();
        for (path, slot) in ModuleTree::of(model).attached::<Self>() {
            if !slots.iter().any(|(_, known)| known.weight.is_same(&slot.weight)) {
                slots.push((path.into(), slot.clone()));
            }
        }
        slots
    }

    pub fn weight(&self) -> &Parameter {
        &self.weight
    }

    pub fn adapter(&self) -> Option<Adapter> {
        self.adapter.lock().clone()
    }

    pub fn visit(&self, parts: &mut Parts) {
        parts.attach(self.clone());
        if let Some(adapter) = self.adapter() {
            parts.add(Adapter::DOWN, &adapter.down);
            parts.add(Adapter::UP, &adapter.up);
        }
    }

    /// Adds an adapter, initialised as in PEFT.
    pub(super) fn attach(&self, settings: Settings, frozen: Arc<FrozenByLora>) {
        let (outputs, inputs) = (self.weight.shape()[0], self.weight.shape()[1]);
        let bound = (inputs as f32).sqrt().recip();
        let down = Parameter::new([settings.rank, inputs], Initializer::Uniform(-bound, bound));
        let up = Parameter::new([outputs, settings.rank], Initializer::ZEROS);
        down.colocate_with(&self.weight);
        up.colocate_with(&self.weight);
        *self.adapter.lock() = Some(Adapter { down, up, settings, frozen });
    }

    pub(super) fn detach(&self) {
        *self.adapter.lock() = None;
    }

    pub(super) fn merge(&self) -> Result<()> {
        let Some(Adapter { down, up, settings, .. }) = self.adapter() else { return Ok(()) };
        Pass::inference().run(|| {
            let change = up.tensor().scale(settings.scale())?.matmul(&down.tensor())?;
            self.weight.set(&change.add(&self.weight.tensor())?)
        })?;
        self.detach();
        Ok(())
    }

    /// Passes `sink` the merged weight without changing the model. Only the adapter is copied, to
    /// the host, so no device memory is needed.
    pub(super) fn read_merged(&self, sink: Sink<'_>) -> Result<()> {
        let Some(Adapter { down, up, settings, .. }) = self.adapter() else {
            return self.weight.read_pieces(sink);
        };
        let (down, up, inputs) = (on_host(&down)?, on_host(&up)?, self.weight.shape()[1]);
        let (mut done, mut merged) = (0, Vec::new());
        self.weight.read_pieces(|mut piece| {
            while !piece.is_empty() {
                let (row, column) = (done / inputs, done % inputs);
                let weights;
                (weights, piece) = piece.split_at(piece.len().min(inputs - column));
                let start = merged.len();
                merged.resize(start + weights.len(), 0.0);
                let (sums, factors) = (&mut merged[start..], &up[row * settings.rank..]);
                for (factor, terms) in factors.iter().zip(down.chunks_exact(inputs)) {
                    let factor = factor * settings.scale();
                    sums.iter_mut()
                        .zip(&terms[column..])
                        .for_each(|(sum, own)| *sum += factor * own);
                }
                sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight);
                done += weights.len();
                if merged.len() >= MERGED_ELEMENTS || piece.is_empty() {
                    sink(&merged)?;
                    merged.clear();
                }
            }
            Ok(())
        })
    }
}

fn on_host(parameter: &Parameter) -> Result<Vec<f32>> {
    let mut values = Vec::with_capacity(parameter.element_count());
    parameter.read_pieces(|piece| {
        values.extend_from_slice(piece);
        Ok(())
    })?;
    Ok(values)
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
    pub(super) frozen: Arc<FrozenByLora>,
}

impl Adapter {
    pub(super) const DOWN: &str = "lora_A.weight";
    pub(super) const UP: &str = "lora_B.weight";

    /// The output of the layer that has this weight and bias, with the adapter's term.
    pub fn linear(&self, input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let Self { down, up, settings, .. } = self;
        if (settings.dropout == 0.0 || !Pass::is_training())
            && let Some(output) =
                adapted_linear(input, (weight, bias), [down, up], settings.scale())?
        {
            return Ok(output);
        }
        let output = input.linear(weight, bias, None)?;
        let narrow = input.dropout(settings.dropout)?.linear(&down.tensor(), None, None)?;
        add_linear(output, &narrow.scale(settings.scale())?, &up.tensor())
    }
}

/// The parameters that LoRA froze, each with whether it has been unfrozen since. All adapters share
/// the list, because weights may be loaded later, and into only a part of the model.
#[derive(Default)]
pub(super) struct FrozenByLora(Mutex<Vec<(Parameter, bool)>>);

impl FrozenByLora {
    pub fn new(parameters: impl IntoIterator<Item = Parameter>) -> Self {
        Self(Mutex::new(parameters.into_iter().map(|parameter| (parameter, false)).collect()))
    }

    /// Unfreezes the parameters that no file has filled. The user's own changes are kept.
    pub fn unfreeze_unloaded(&self) {
        for (parameter, is_unfrozen) in self.0.lock().iter_mut() {
            if parameter.was_loaded() == *is_unfrozen {
                *is_unfrozen = !*is_unfrozen;
                parameter.set_frozen(!*is_unfrozen);
            }
        }
    }
}
