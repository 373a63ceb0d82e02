//! Keeps a pretrained model's new layers, such as a new head, trainable under LoRA.

use parking_lot::Mutex;
use tealight_core::{Parameter, internal::ParameterExt};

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
