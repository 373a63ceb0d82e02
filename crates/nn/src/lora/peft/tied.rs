//! Weights that several layers share, such as an embedding and its head. PEFT gives each layer
//! that it trains a copy of its own, unless `ensure_weight_tying` is set.

use tealight_core::Parameter;

use crate::Module;
use crate::module::ModuleTree;

pub(super) const TYING_OPTION: &str = "ensure_weight_tying";

/// The further names that shared weights would have as parameters of each of their layers.
pub(in crate::lora) fn tied_names(model: &(impl Module + ?Sized)) -> Vec<(String, Parameter)> {
    let (tree, mut tied) = (ModuleTree::of(model), Vec::new());
    for node in tree.parameters.iter().filter(|node| node.name.ends_with(".weight")) {
        let later = tree.layers.iter().skip(node.layer + 1);
        let sharing =
            later.filter(|layer| layer.parameters.iter().any(|own| own.is_same(&node.parameter)));
        let names = sharing.map(|layer| format!("{}.weight", layer.owner.path()));
        tied.extend(names.map(|name| (name, node.parameter.clone())));
    }
    tied
}
