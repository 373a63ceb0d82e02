//! The walk through a model that finds its layers and parameters.

use std::any::Any;
use std::sync::Arc;

use tealight_core::internal::{LayerIdentity, ParameterExt, new_layer_name};
use tealight_core::{
    Activation, CandleOp, CustomOp, Device, HostOp, LayerName, Parameter, Precision,
};

use super::arrangement::{Offload, PlannedHandling};
use super::{Arrangement, Module};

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
    tree: ModuleTree,
    /// The index of the layer that is being visited.
    layer: usize,
}

impl Parts {
    /// Adds a parameter, a child module, or an `Option`, `Vec` or array of them.
    pub fn add(&mut self, name: &str, part: &(impl Part + ?Sized)) {
        part.add_to(self, name);
    }

    /// Adds a child and renames its layers, for example to match a published model's file.
    ///
    /// Each pair is a path within the child and its new name. The first match is used.
    pub fn add_renamed(&mut self, name: &str, child: &impl Module, renames: &[(&str, &str)]) {
        let inside = self.path_to(&format!("{name}."));
        self.add_with_paths(name, child, renames, &inside);
    }

    /// As [`add_renamed`](Self::add_renamed), but the new names lie beside the child and not
    /// inside it. So layers can share a [`Block`](crate::Block) that a published file does not show.
    pub fn add_flattened(&mut self, name: &str, child: &impl Module, renames: &[(&str, &str)]) {
        let beside = self.path_to("");
        self.add_with_paths(name, child, renames, &beside);
    }

    /// Each new name follows `prefix`.
    fn add_with_paths(
        &mut self,
        name: &str,
        child: &impl Module,
        renames: &[(&str, &str)],
        prefix: &str,
    ) {
        let (root, layers, parameters) =
            (self.path_to(name), self.tree.layers.len(), self.tree.parameters.len());
        self.add(name, child);
        let renamed = |path: &str| {
            let inner = path.strip_prefix(&root)?.strip_prefix('.')?;
            renames.iter().find_map(|(old, new)| {
                let rest = inner.strip_prefix(old)?;
                (rest.is_empty() || rest.starts_with('.')).then(|| format!("{prefix}{new}{rest}"))
            })
        };
        for LayerNode { owner, .. } in &mut self.tree.layers[layers..] {
            if let Some(path) = renamed(owner.path()) {
                *owner = new_layer_name(&path, owner.kind());
            }
        }
        for ParameterNode { name, .. } in &mut self.tree.parameters[parameters..] {
            if let Some(path) = renamed(name) {
                *name = path;
            }
        }
    }

    /// What the summary shows as this module's shape. Default: the shapes of its own parameters.
    pub fn describe(&mut self, shape: impl Into<String>) {
        self.current().shape = Some(shape.into());
    }

    pub(crate) fn add_site(&mut self, identity: &LayerIdentity) {
        self.tree.sites.push((identity.clone(), self.layer));
    }

    pub(super) fn add_block(
        &mut self,
        planned: Arc<PlannedHandling>,
        offload: Offload,
        is_grouped: bool,
    ) {
        self.tree.blocks.push(BlockNode { layer: self.layer, planned, is_grouped });
        self.current().offload = self.current().offload.max(offload);
    }

    /// Attaches a value to this layer, for code that this module must not import, such as LoRA.
    pub(crate) fn attach(&mut self, value: impl Any) {
        self.tree.attachments.push((Box::new(value), self.layer));
    }

    /// Says that this layer computes in float32 under a 16-bit precision.
    pub(crate) fn avoid_16_bits(&mut self) {
        self.current().avoids_16_bits = true;
    }

    /// Sets the device and the precision of this layer, and of every layer inside it.
    pub(crate) fn set_placement(&mut self, device: Option<Device>, precision: Option<Precision>) {
        let layer = self.current();
        (layer.pin, layer.precision) = (device.or(layer.pin), precision.or(layer.precision));
    }

    fn current(&mut self) -> &mut LayerNode {
        &mut self.tree.layers[self.layer]
    }

    fn path_to(&mut self, name: &str) -> String {
        match self.current().owner.path() {
            "" => name.into(),
            path => format!("{path}.{name}"),
        }
    }
}

#[derive(Default)]
pub(crate) struct LayerNode {
    pub owner: LayerName,
    pub pin: Option<Device>,
    pub precision: Option<Precision>,
    pub avoids_16_bits: bool,
    pub offload: Offload,
    pub parent: Option<usize>,
    pub shape: Option<String>,
    pub has_children: bool,
    /// The layer's own parameters, including those shared with an earlier layer.
    pub parameters: Vec<Parameter>,
}

pub(crate) struct BlockNode {
    pub layer: usize,
    pub planned: Arc<PlannedHandling>,
    /// Whether the user has set `examples_at_a_time`.
    pub is_grouped: bool,
}

pub(crate) struct ParameterNode {
    pub name: String,
    pub parameter: Parameter,
    /// The index of the first layer that has this parameter.
    pub layer: usize,
}

/// A module's layers with the root first, and its parameters without duplicates.
#[derive(Default)]
pub(crate) struct ModuleTree {
    pub layers: Vec<LayerNode>,
    pub parameters: Vec<ParameterNode>,
    pub blocks: Vec<BlockNode>,
    sites: Vec<(LayerIdentity, usize)>,
    attachments: Vec<(Box<dyn Any>, usize)>,
}

impl ModuleTree {
    pub fn of(module: &(impl Module + ?Sized)) -> Self {
        let root = LayerNode { owner: new_layer_name("", module.kind()), ..LayerNode::default() };
        let tree = Self { layers: vec![root], ..Self::default() };
        let mut parts = Parts { tree, layer: 0 };
        module.visit(&mut parts);
        parts.tree
    }

    pub fn prepare(&self, device: Device, seed: u64) {
        // Backwards, so that a shared layer keeps its first name.
        for (identity, layer) in self.sites.iter().rev() {
            identity.name(&self.layers[*layer].owner);
        }
        for ParameterNode { name, parameter, layer } in &self.parameters {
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

    /// Pins each parameter to the device of its innermost `on`.
    pub fn apply_pins(&self) {
        for node in &self.parameters {
            if let Some(device) = self.layers[node.layer].pin {
                node.parameter.pin(device);
            }
        }
    }

    /// The device of the layers that are not pinned.
    pub fn default_device(&self) -> Device {
        let unpinned = self.parameters.iter().find(|node| self.layers[node.layer].pin.is_none());
        unpinned.map_or(Device::cpu(), |node| node.parameter.device())
    }
}

impl<M: Module + ?Sized> Part for M {
    fn add_to(&self, parts: &mut Parts, name: &str) {
        let owner = new_layer_name(&parts.path_to(name), self.kind());
        parts.current().has_children = true;
        let LayerNode { pin, precision, offload, .. } = *parts.current();
        let parent = Some(parts.layer);
        let child = LayerNode { owner, pin, precision, offload, parent, ..LayerNode::default() };
        let parent = std::mem::replace(&mut parts.layer, parts.tree.layers.len());
        parts.tree.layers.push(child);
        self.visit(parts);
        parts.layer = parent;
    }
}

impl Part for Parameter {
    fn add_to(&self, parts: &mut Parts, name: &str) {
        parts.current().parameters.push(self.clone());
        if !parts.tree.parameters.iter().any(|node| node.parameter.is_same(self)) {
            let (name, layer) = (parts.path_to(name), parts.layer);
            parts.tree.parameters.push(ParameterNode { name, parameter: self.clone(), layer });
        }
    }
}

#[doc(hidden)]
impl Part for LayerIdentity {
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
settings!(CandleOp, CustomOp, HostOp);
