//! What the shared path needs from the files that a model starts from.

use std::path::Path;

use crate::Result;
use crate::models::{Pretrained, PretrainedModel};

/// The pretrained files behind a job's model `M`.
pub(in crate::jobs) trait Origin<M>: 'static {
    /// The hub's name for the model, or its folder's full path.
    fn name(&self) -> &str;

    fn folder(&self) -> &Path;

    /// The most tokens in an example.
    fn length_limit(&self) -> usize;

    fn vocabulary_size(&self) -> Option<usize>;

    /// Gives `model` its weights, and tells whether its head is new.
    fn load_into(&self, model: &M, keeps_head: bool) -> Result<bool>;

    /// Writes `model` as the Python libraries open it.
    fn save(&self, model: &M, folder: &Path) -> Result<()>;
}

impl<M: PretrainedModel> Origin<M> for Pretrained {
    fn name(&self) -> &str {
        self.name()
    }

    fn folder(&self) -> &Path {
        self.folder()
    }

    fn length_limit(&self) -> usize {
        self.config().max_length()
    }

    fn vocabulary_size(&self) -> Option<usize> {
        Some(self.config().vocabulary_size())
    }

    fn load_into(&self, model: &M, keeps_head: bool) -> Result<bool> {
        let report = if keeps_head { self.load(model) } else { self.load_with_new_head(model) }?;
        Ok(!report.newly_initialised().is_empty())
    }

    fn save(&self, model: &M, folder: &Path) -> Result<()> {
        self.save(model, folder)
    }
}
