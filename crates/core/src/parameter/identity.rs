//! What a model says about a parameter: its name, its layer, and how it is trained.

use crate::LayerName;
use crate::context::layer_name::unnamed_key;
use crate::context::random::Key;
use crate::context::scope::Entered;

/// The name and the random key change only together, so initial values follow from the name.
#[derive(Clone, Default)]
pub(super) struct Identity {
    name: Option<String>,
    key: Key,
    /// The layer that the ledger charges for the parameter's memory.
    pub layer: LayerName,
    pub options: TrainingOptions,
}

#[derive(Clone, Copy, Default)]
pub(super) struct TrainingOptions {
    pub is_frozen: bool,
    pub is_row_wise: bool,
    /// Whether this is an embedding's table, of which a batch touches few rows.
    pub is_table: bool,
    pub role: Role,
}

/// What a parameter's values are.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Role {
    #[default]
    Weights,
    /// Running statistics, which passes move and gradients do not.
    Statistic,
    /// A statistic that counts batches. Files hold it as an integer.
    Count,
}

impl Identity {
    /// An identity whose random key no other parameter has.
    pub fn unnamed() -> Self {
        Self { key: unnamed_key(), ..Self::default() }
    }

    pub fn set_name(&mut self, name: &str, layer: &LayerName, seed: u64) {
        (self.name, self.layer) = (Some(name.into()), layer.clone());
        self.key = Key::new(seed).named(name);
    }

    pub fn has_name(&self) -> bool {
        self.name.is_some()
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("an unnamed parameter")
    }

    /// The key of the initializer's random numbers.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Charges memory to the parameter's layer. Without one, the running layer stays charged.
    pub fn enter(&self) -> Option<Entered> {
        self.layer.is_layer().then(|| self.layer.enter())
    }
}
