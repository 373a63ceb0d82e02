//! The walk through a model that finds its layers and parameters.

use std::{any::Any, sync::Arc};

use tealight_core::{
    Activation, Device, LayerName, Parameter, Precision,
    internal::{ParameterExt, Site, new_layer_name},
};

use super::{
    Arrangement, Module,
    arrangement::{Offload, Planned},
};

/// A type that a field of a [`Module`] may have.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a part of a module",
    note = "derive `Module` for it, or mark the field `#[module(skip)]` if it holds no parameters"
)]
pub trait Part {
    #[doc(hidden)]
    fn add_to(&self, parts: &mut Parts, name: &str);
}

/// Collects the parts of a module in [`Module::visit`].
pub struct Parts {
    outline: Outline,
    /// The index of the layer that is being visited.
    layer: usize,
}

impl Parts {
    /// Adds a parameter, a child module, or an `Option`, `Vec` or array of them.
    pub fn add(&mut self, name: &str, part: &(impl Part + ?Sized)) {
        part.add_to(self, name);
    }

    /// Adds a child whose insides go by other names, such as those of a published model's file.
    ///
    /// Each pair is a path within the child, and what takes its place. The first that fits counts.
    pub fn add_renamed(&mut self, name: &str, child: &impl Module, renames: &[(&str, &str)]) {
        let (root, layers, parameters) =
            (self.path_to(name), self.outline.layers.len(), self.outline.parameters.len());
        self.add(name, child);
        let renamed = |path: &str| {
            let inner = path.strip_prefix(&root)?.strip_prefix('.')?;
            renames.iter().find_map(|(old, new)| {
                let rest = inner.strip_prefix(old)?;
                (rest.is_empty() || rest.starts_with('.')).then(|| format!("{root}.{new}{rest}"))
            })
        };
        for FoundLayer { owner, .. } in &mut self.outline.layers[layers..] {
            if let Some(path) = renamed(owner.path()) {
                *owner = new_layer_name(&path, owner.kind());
            }
        }
        for FoundParameter { name, .. } in &mut self.outline.parameters[parameters..] {
            if let Some(path) = renamed(name) {
                *name = path;
            }
        }
    }

    /// What the summary shows as this module's shape. Default: the shapes of its own parameters.
    pub fn describe(&mut self, shape: impl Into<String>) {
        self.current().shape = Some(shape.into());
    }

    pub(crate) fn add_site(&mut self, site: &Site) {
        self.outline.sites.push((site.clone(), self.layer));
    }

    pub(super) fn add_block(&mut self, planned: Arc<Planned>, offload: Offload, is_grouped: bool) {
        self.outline.blocks.push(FoundBlock { layer: self.layer, planned, is_grouped });
        self.current().offload = self.current().offload.max(offload);
    }

    /// Attaches a value to this layer, for code that this module must not import, such as LoRA.
    pub(crate) fn attach(&mut self, value: impl Any) {
        self.outline.attachments.push((Box::new(value), self.layer));
    }

    /// Says where and how this layer, and every layer inside it, runs.
    pub(crate) fn restrict(&mut self, device: Option<Device>, precision: Option<Precision>) {
        let layer = self.current();
        (layer.pin, layer.precision) = (device.or(layer.pin), precision.or(layer.precision));
    }

    fn current(&mut self) -> &mut FoundLayer {
        &mut self.outline.layers[self.layer]
    }

    fn path_to(&mut self, name: &str) -> String {
        match self.current().owner.path() {
            "" => name.into(),
            path => format!("{path}.{name}"),
        }
    }
}

#[derive(Default)]
pub(crate) struct FoundLayer {
    pub owner: LayerName,
    pub pin: Option<Device>,
    pub precision: Option<Precision>,
    pub offload: Offload,
    pub parent: Option<usize>,
    pub shape: Option<String>,
    pub has_children: bool,
    /// Its own parameters, those that it shares with an earlier layer included.
    pub parameters: Vec<Parameter>,
}

pub(crate) struct FoundBlock {
    pub layer: usize,
    pub planned: Arc<Planned>,
    /// Whether the user has it fed a few examples at a time.
    pub is_grouped: bool,
}

pub(crate) struct FoundParameter {
    pub name: String,
    pub parameter: Parameter,
    /// The index of the first layer that has it.
    pub layer: usize,
}

/// A module's layers, itself first, and its parameters, each once.
#[derive(Default)]
pub(crate) struct Outline {
    pub layers: Vec<FoundLayer>,
    pub parameters: Vec<FoundParameter>,
    pub blocks: Vec<FoundBlock>,
    sites: Vec<(Site, usize)>,
    attachments: Vec<(Box<dyn Any>, usize)>,
}

impl Outline {
    pub fn of(module: &(impl Module + ?Sized)) -> Self {
        let root = FoundLayer { owner: new_layer_name("", module.kind()), ..FoundLayer::default() };
        let outline = Self { layers: vec![root], ..Self::default() };
        let mut parts = Parts { outline, layer: 0 };
        module.visit(&mut parts);
        parts.outline
    }

    pub fn prepare(&self, device: Device, seed: u64) {
        // Backwards, so that a shared layer keeps its first name.
        for (site, layer) in self.sites.iter().rev() {
            site.name(&self.layers[*layer].owner);
        }
        for FoundParameter { name, parameter, layer } in &self.parameters {
            parameter.set_name(name, &self.layers[*layer].owner, seed);
        }
        Arrangement::default().apply_to(self, device);
    }

    /// Each attached value of this type, with its layer's path.
    pub fn attached<T: Any>(&self) -> impl Iterator<Item = (&str, &T)> {
        self.attachments.iter().filter_map(|(value, layer)| {
            Some((self.layers[*layer].owner.path(), value.downcast_ref()?))
        })
    }

    /// Moves each parameter to its innermost pin.
    pub fn apply_pins(&self) {
        for found in &self.parameters {
            if let Some(device) = self.layers[found.layer].pin {
                found.parameter.pin(device);
            }
        }
    }

    /// The device of the layers that are not pinned.
    pub fn home(&self) -> Device {
        let unpinned = self.parameters.iter().find(|found| self.layers[found.layer].pin.is_none());
        unpinned.map_or(Device::cpu(), |found| found.parameter.device())
    }
}

impl<M: Module + ?Sized> Part for M {
    fn add_to(&self, parts: &mut Parts, name: &str) {
        let owner = new_layer_name(&parts.path_to(name), self.kind());
        parts.current().has_children = true;
        let FoundLayer { pin, precision, offload, .. } = *parts.current();
        let parent = Some(parts.layer);
        let child = FoundLayer { owner, pin, precision, offload, parent, ..FoundLayer::default() };
        let parent = std::mem::replace(&mut parts.layer, parts.outline.layers.len());
        parts.outline.layers.push(child);
        self.visit(parts);
        parts.layer = parent;
    }
}

impl Part for Parameter {
    fn add_to(&self, parts: &mut Parts, name: &str) {
        parts.current().parameters.push(self.clone());
        if !parts.outline.parameters.iter().any(|found| found.parameter.is_same(self)) {
            let (name, layer) = (parts.path_to(name), parts.layer);
            parts.outline.parameters.push(FoundParameter { name, parameter: self.clone(), layer });
        }
    }
}

#[doc(hidden)]
impl Part for Site {
    fn add_to(&self, parts: &mut Parts, _: &str) {
        parts.add_site(self);
    }
}

impl<P: Part> Part for Option<P> {
    fn add_to(&self, parts: &mut Parts, name: &str) {
        self.iter().for_each(|part| parts.add(name, part));
    }
}

impl<P: Part> Part for [P] {
    fn add_to(&self, parts: &mut Parts, name: &str) {
        for (index, part) in self.iter().enumerate() {
            parts.add(&format!("{name}.{index}"), part);
        }
    }
}

impl<P: Part> Part for Vec<P> {
    fn add_to(&self, parts: &mut Parts, name: &str) {
        parts.add(name, self.as_slice());
    }
}

impl<P: Part, const COUNT: usize> Part for [P; COUNT] {
    fn add_to(&self, parts: &mut Parts, name: &str) {
        parts.add(name, self.as_slice());
    }
}

macro_rules! settings {
    ($($setting:ty),*) => {$(
        impl Part for $setting {
            fn add_to(&self, _: &mut Parts, _: &str) {}
        }
    )*};
}
settings!(bool, char, f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
settings!(String, Activation, Device, Precision);
