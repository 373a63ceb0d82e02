//! Keeps LoRA from freezing random weights beside pretrained ones, such as a new head's.

use parking_lot::Mutex;
use tealight_core::{Parameter, internal::ParameterExt};

/// The parameters that [`Lora::apply`](super::Lora::apply) has frozen, each with whether it has
/// been let go again. All of its adapters share the list, because the weights may be loaded
/// afterwards, and into a part of the model.
#[derive(Default)]
pub(super) struct FrozenByLora(Mutex<Vec<(Parameter, bool)>>);

impl FrozenByLora {
    pub fn new(parameters: impl IntoIterator<Item = Parameter>) -> Self {
        Self(Mutex::new(parameters.into_iter().map(|parameter| (parameter, false)).collect()))
    }

    /// In a model that was loaded, trains what no file has filled. The user's own changes stay.
    pub fn thaw_new(&self) {
        for (parameter, is_thawed) in self.0.lock().iter_mut() {
            if parameter.was_loaded() == *is_thawed {
                *is_thawed = !*is_thawed;
                parameter.set_frozen(!*is_thawed);
            }
        }
    }
}
