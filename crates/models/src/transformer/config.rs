//! A Transformer's sizes, and the file that keeps them beside its weights.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tealight_core::{Error, ErrorKind, Result};
use tealight_nn::{FileError, replace_file};
use tealight_sys::{SETTINGS_LIMIT_BYTES, read_text};

use crate::pretrained::bad_config;
use crate::{MAX_LAYERS, MAX_SIZE};

const VERSION: &str = "1";

/// The sizes of a [`Transformer`](super::Transformer).
///
/// | Preset | Layers | Width | Heads | Inner |
/// |---|---|---|---|---|
/// | [`tiny`](Self::tiny) | 3 + 3 | 128 | 4 | 512 |
/// | [`small`](Self::small) | 6 + 6 | 256 | 4 | 1,024 |
/// | [`base`](Self::base) | 6 + 6 | 512 | 8 | 2,048 |
/// | [`big`](Self::big) | 6 + 6 | 1,024 | 16 | 4,096 |
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct TransformerConfig {
    version: String,
    pub(super) vocabulary: usize,
    pub(super) encoder_layers: usize,
    pub(super) decoder_layers: usize,
    pub(super) width: usize,
    pub(super) heads: usize,
    pub(super) inner: usize,
    pub(super) dropout: f32,
}

impl TransformerConfig {
    /// For tens of thousands of sentence pairs, on a CPU.
    pub fn tiny(vocabulary: usize) -> Self {
        Self::base(vocabulary).with_layers(3, 3).with_sizes(128, 4, 512)
    }

    /// For hundreds of thousands of pairs.
    pub fn small(vocabulary: usize) -> Self {
        Self::base(vocabulary).with_sizes(256, 4, 1024)
    }

    /// The sizes of PyTorch's `nn.Transformer`. Both languages share the `vocabulary`.
    pub fn base(vocabulary: usize) -> Self {
        Self {
            version: VERSION.into(),
            vocabulary,
            encoder_layers: 6,
            decoder_layers: 6,
            width: 512,
            heads: 8,
            inner: 2048,
            dropout: 0.1,
        }
    }

    /// Twice as wide as [`base`](Self::base).
    pub fn big(vocabulary: usize) -> Self {
        Self::base(vocabulary).with_sizes(1024, 16, 4096)
    }

    /// Sets the numbers of blocks.
    pub fn with_layers(self, encoder_layers: usize, decoder_layers: usize) -> Self {
        Self { encoder_layers, decoder_layers, ..self }
    }

    /// `width` is even and a multiple of `heads`, and `inner` is the feed-forward's size.
    pub fn with_sizes(self, width: usize, heads: usize, inner: usize) -> Self {
        Self { width, heads, inner, ..self }
    }

    /// Sets the dropout on the embeddings, the attention probabilities, the inner features and each
    /// branch's output; `None` leaves it as it is. Default: 0.1.
    pub fn with_dropout(self, probability: impl Into<Option<f32>>) -> Self {
        Self { dropout: probability.into().unwrap_or(self.dropout), ..self }
    }

    /// The number of ids.
    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary
    }

    /// The number of features of a token.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Reads what [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let unusable = |problem| bad_config(path, problem);
        let text = read_text(path, SETTINGS_LIMIT_BYTES).map_err(FileError::io("read", path))?;
        let foreign = |cause| unusable(format!("this is no Transformer's configuration: {cause}"));
        let json: serde_json::Value = serde_json::from_str(&text).map_err(foreign)?;
        if let Some(found) = json.get("version").filter(|&found| found != VERSION) {
            let problem = format!(
                "its version is {found}, and this tealight reads \"{VERSION}\". Upgrade tealight"
            );
            return Err(unusable(problem));
        }
        let config = Self::deserialize(json).map_err(foreign)?;
        config.check().map_err(|cause| unusable(cause.to_string()))?;
        Ok(config)
    }

    /// Writes the configuration as JSON. An existing file is replaced atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let json =
            serde_json::to_string_pretty(self).map_err(|error| ErrorKind::Bug.error(error))?;
        replace_file(path, |file| writeln!(file, "{json}").map_err(FileError::io("write", path)))
    }

    pub(super) fn check(&self) -> Result<()> {
        let counts = [
            ("the vocabulary", self.vocabulary, MAX_SIZE),
            ("the number of encoder layers", self.encoder_layers, MAX_LAYERS),
            ("the number of decoder layers", self.decoder_layers, MAX_LAYERS),
            ("the width", self.width, MAX_SIZE),
            ("the number of heads", self.heads, MAX_SIZE),
            ("the inner size", self.inner, MAX_SIZE),
        ];
        for (name, count, most) in counts {
            if !(1..=most).contains(&count) {
                return Err(Error::setting(name, count, format!("from 1 to {most}")));
            }
        }
        if !self.width.is_multiple_of(2) || !self.width.is_multiple_of(self.heads) {
            let expected = format!("even, and a multiple of the {} heads", self.heads);
            return Err(Error::setting("the width", self.width, expected));
        }
        if !(0.0..1.0).contains(&self.dropout) {
            let expected = "at least 0 and below 1";
            return Err(Error::setting("the dropout probability", self.dropout, expected));
        }
        Ok(())
    }
}
