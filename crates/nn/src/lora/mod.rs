//! Low-rank adaptation: trains a product of two small matrices that is added to a frozen weight.

mod adapter;
mod peft;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub(crate) use adapter::AdapterSlot;
use adapter::{Adapter, FrozenByLora, Settings};
pub use peft::{AdapterBase, SavedAdapters};
use tealight_core::internal::ParameterExt;
use tealight_core::{Error, ErrorKind, Parameter, Result};

use crate::module::ModuleTree;
use crate::weights::{self, OWN_NAMES_KEY, Rename, Sink};
use crate::{BatchStatistics, Module};

/// LoRA: freezes a model, and gives some of its [`Dense`](crate::Dense) layers a trainable term of
/// low rank, so that a weight `W` acts as `W + (alpha / rank) × B × A`.
///
/// Frozen weights need no gradient and no optimizer state. `B` starts at zero, so the model's
/// output is unchanged at first. Apply LoRA before making the trainer. In a model with pretrained
/// weights, layers that were not loaded, such as a new head, stay trainable.
///
/// ```
/// # use tealight_nn::{Adapters, Dense, Lora, Module, Sequential};
/// let model = Sequential::new().add(Dense::new(100, 100)).add(Dense::new(100, 2));
/// Lora::new(4).also_train(["1"]).apply(&model)?;
///
/// let trained = model.parameters().into_iter().filter(|parameter| !parameter.is_frozen());
/// assert_eq!(trained.map(|parameter| parameter.element_count()).sum::<usize>(), 2 * 400 + 202);
///
/// Adapters::of(&model).merge()?;
/// assert_eq!(model.parameter_count(), 10_100 + 202);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Lora {
    settings: Settings,
    targets: Option<Vec<String>>,
    trained: Vec<String>,
}

impl Lora {
    /// Adapters of this rank; 8 is usual.
    pub fn new(rank: usize) -> Self {
        let settings = Settings { rank, alpha: rank as f32, dropout: 0.0 };
        Self { settings, targets: None, trained: Vec::new() }
    }

    /// The term is scaled by `alpha / rank`. Default: the rank.
    pub fn alpha(mut self, alpha: f32) -> Self {
        self.settings.alpha = alpha;
        self
    }

    /// Dropout on each adapter's input. Default: 0.
    pub fn dropout(mut self, probability: f32) -> Self {
        self.settings.dropout = probability;
        self
    }

    /// Adapts only the `Dense` layers whose paths have one of these parts, such as `q_lin` or
    /// `layer.5`. Default: every `Dense`.
    pub fn targets(self, parts: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { targets: Some(parts.into_iter().map(Into::into).collect()), ..self }
    }

    /// Names more layers that are trained in full and get no adapter, as in
    /// [`targets`](Self::targets). Default: none.
    pub fn also_train(mut self, parts: impl IntoIterator<Item: Into<String>>) -> Self {
        self.trained.extend(parts.into_iter().map(Into::into));
        self
    }

    /// Adds the adapters to `model`, and freezes the rest of it. After an error nothing has changed.
    pub fn apply(&self, model: &(impl Module + ?Sized)) -> Result<()> {
        self.check()?;
        Adapters::of(model).expect_none()?;
        let parameters = model.named_parameters();
        let matches_nothing =
            |part: &&String| !parameters.iter().any(|(name, _)| has_segment(name, part));
        if let Some(part) = self.trained.iter().find(matches_nothing) {
            return Err(Error::setting("a layer to train", part, "a part of a layer's path"));
        }
        let slots = self.choose(AdapterSlot::all_in(model))?;

        let frozen =
            parameters.iter().filter(|(name, own)| !own.is_frozen() && !self.trains_whole(name));
        let frozen = FrozenByLora::new(frozen.map(|(_, own)| own.clone()));
        parameters.iter().for_each(|(name, own)| own.set_frozen(!self.trains_whole(name)));
        self.attach(model, &slots, frozen.into());
        Adapters::of(model).train_new_layers();
        Ok(())
    }

    fn trains_whole(&self, path: &str) -> bool {
        self.trained.iter().any(|part| has_segment(path, part))
    }

    fn choose(&self, mut slots: Vec<(String, AdapterSlot)>) -> Result<Vec<(String, AdapterSlot)>> {
        slots.retain(|(path, _)| !self.trains_whole(path));
        if let Some(targets) = &self.targets {
            let matches_nothing =
                |part: &&String| !slots.iter().any(|(path, _)| has_segment(path, part));
            if let Some(part) = targets.iter().find(matches_nothing) {
                let paths = Vec::from_iter(slots.iter().take(6).map(|(path, _)| path.as_str()));
                let expected =
                    format!("a part of a Dense layer's path, as of {}", paths.join(", "));
                return Err(Error::setting("a LoRA target", part, expected));
            }
            slots.retain(|(path, _)| targets.iter().any(|part| has_segment(path, part)));
        }
        let widest = slots.iter().flat_map(|(_, slot)| slot.weight().shape()).max();
        match widest.copied() {
            None => Err(ErrorKind::Setting
                .error("LoRA adapts Dense layers, and this model has none to adapt")),
            Some(width) if self.settings.rank > width => Err(Error::setting(
                "the LoRA rank",
                self.settings.rank,
                format!("at most {width}, the width of the layers that it adapts"),
            )),
            Some(_) => Ok(slots),
        }
    }

    fn attach(
        &self,
        model: &(impl Module + ?Sized),
        slots: &[(String, AdapterSlot)],
        frozen: Arc<FrozenByLora>,
    ) {
        slots.iter().for_each(|(_, slot)| slot.attach(self.settings, frozen.clone()));
        ModuleTree::of(model).apply_pins();
    }

    fn check(&self) -> Result<()> {
        let Settings { rank, alpha, dropout } = self.settings;
        if rank == 0 {
            return Err(Error::setting("the LoRA rank", 0, "at least 1"));
        }
        if !(alpha.is_finite() && alpha > 0.0) {
            return Err(Error::setting("LoRA's alpha", alpha, "above 0"));
        }
        if !(0.0..1.0).contains(&dropout) {
            return Err(Error::setting("LoRA's dropout", dropout, "at least 0 and below 1"));
        }
        Ok(())
    }
}

/// Whether `part` matches one or more whole dot-separated segments of `path`.
fn has_segment(path: &str, part: &str) -> bool {
    format!(".{path}.").contains(&format!(".{part}."))
}

/// The adapters that a model has been given by [`Lora`].
pub struct Adapters {
    slots: Vec<(String, AdapterSlot)>,
    parameters: Vec<(String, Parameter)>,
    /// The further names of weights that layers share.
    tied: Vec<(String, Parameter)>,
    /// The batch norms whose running statistics training moves.
    moving: Vec<String>,
}

impl Adapters {
    /// The adapters that `model` has now.
    pub fn of(model: &(impl Module + ?Sized)) -> Self {
        let mut slots = AdapterSlot::all_in(model);
        slots.retain(|(_, slot)| slot.adapter().is_some());
        let norms = BatchStatistics::all_in(model).into_iter();
        let moving = norms.filter(|(_, own)| *own != BatchStatistics::Frozen).map(|(path, _)| path);
        let (parameters, tied) = (model.named_parameters(), peft::tied_names(model));
        Self { slots, parameters, tied, moving: moving.collect() }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Whether a parameter of this name belongs to an adapter.
    #[doc(hidden)]
    pub fn is_adapter(parameter_name: &str) -> bool {
        has_segment(parameter_name, Adapter::DOWN) || has_segment(parameter_name, Adapter::UP)
    }

    /// Whether any adapter of `model` has dropout.
    pub fn have_dropout(model: &(impl Module + ?Sized)) -> bool {
        let mut adapters =
            AdapterSlot::all_in(model).into_iter().filter_map(|(_, slot)| slot.adapter());
        adapters.any(|adapter| adapter.settings.dropout > 0.0)
    }

    /// Adds each adapter's product to its weight, removes the adapter, and unfreezes the model. The
    /// output stays the same.
    pub fn merge(self) -> Result<()> {
        self.slots.iter().try_for_each(|(_, slot)| slot.merge())?;
        if !self.is_empty() {
            self.parameters.iter().for_each(|(_, parameter)| parameter.set_frozen(false));
        }
        Ok(())
    }

    /// After loading, unfreezes the parameters that [`Lora::apply`] froze and no file filled.
    #[doc(hidden)]
    pub fn train_new_layers(&self) {
        if self.parameters.iter().any(|(_, parameter)| parameter.was_loaded()) {
            let adapters = self.slots.iter().filter_map(|(_, slot)| slot.adapter());
            let mut lists = Vec::from_iter(adapters.map(|adapter| adapter.frozen));
            lists.dedup_by(|one, other| Arc::ptr_eq(one, other));
            lists.iter().for_each(|frozen| frozen.unfreeze_unloaded());
        }
    }

    /// Saves the weights that [`merge`](Self::merge) would give, without changing the model.
    #[doc(hidden)]
    pub fn save_merged(&self, path: &Path, rename: Rename<'_>) -> Result<()> {
        let mut plain = self.parameters.clone();
        plain.retain(|(name, _)| !Self::is_adapter(name));
        let (plain, own_names) = weights::renamed(&plain, "", rename);
        Self::write_merged(&self.slots, &plain, &[(OWN_NAMES_KEY, own_names.as_deref())], path)
    }

    /// Passes `sink` the values that [`merge`](Self::merge) would give a parameter, in pieces.
    #[doc(hidden)]
    pub fn read_merged(&self, parameter: &Parameter, sink: Sink<'_>) -> Result<()> {
        read_merged(&self.slots, parameter, sink)
    }

    /// Writes `parameters`, with the adapters of `slots` added to their weights.
    fn write_merged(
        slots: &[(String, AdapterSlot)],
        parameters: &[(String, Parameter)],
        metadata: &[(&str, Option<&str>)],
        path: &Path,
    ) -> Result<()> {
        let read = |parameter: &Parameter, sink: Sink<'_>| read_merged(slots, parameter, sink);
        weights::save_with(parameters, &read, metadata, path)
    }

    fn expect_none(&self) -> Result<()> {
        self.is_empty().then_some(()).ok_or_else(|| {
            ErrorKind::Setting
                .error("the model has LoRA adapters already. Merge them before adding others")
        })
    }
}

fn read_merged(
    slots: &[(String, AdapterSlot)],
    parameter: &Parameter,
    sink: Sink<'_>,
) -> Result<()> {
    match slots.iter().find(|(_, slot)| slot.weight().is_same(parameter)) {
        Some((_, slot)) => slot.read_merged(sink),
        None => parameter.read_pieces(sink),
    }
}

impl fmt::Debug for Adapters {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Adapters")
            .field("is_empty", &self.is_empty())
            .finish_non_exhaustive()
    }
}
