//! An image model's folder.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::data::ImageProcessor;
use crate::jobs::encoder::Origin;
use crate::models::ImageClassifier;

pub(super) struct ImageFiles {
    name: String,
    folder: PathBuf,
    pub processor: ImageProcessor,
}

impl ImageFiles {
    pub fn open(name: &Path, dropout: Option<f32>) -> Result<(Self, ImageClassifier)> {
        let model = ImageClassifier::builder().dropout(dropout).open(name)?;
        let folder = model.folder().unwrap_or(name).to_owned();
        let processor = ImageProcessor::load(&folder)?;
        Ok((Self { name: model.name().into(), folder, processor }, model))
    }
}

impl Origin<ImageClassifier> for ImageFiles {
    fn name(&self) -> &str {
        &self.name
    }

    fn folder(&self) -> &Path {
        &self.folder
    }

    /// A picture counts as one token.
    fn length_limit(&self) -> usize {
        1
    }

    fn vocabulary_size(&self) -> Option<usize> {
        None
    }

    /// The model has had its weights since it was opened.
    fn load_into(&self, model: &ImageClassifier, _keeps_head: bool) -> Result<bool> {
        Ok(model.has_new_head())
    }

    fn save(&self, model: &ImageClassifier, folder: &Path) -> Result<()> {
        model.save_pretrained(folder)
    }
}
