//! From a model's name to a model whose weights are attached.

use std::path::Path;

use tealight_core::{Error, ErrorKind, Precision, Result};
use tealight_hub::Hub;
use tealight_nn::{Dense, Dropout, Module};

use super::backbone::Network;
use super::classifier::expect_class_count;
use super::config::{Architecture, ImageConfig};
use super::files::{ImageFolder, Origin};
use super::{ImageBackbone, ImageClassifier};
use crate::pretrained::settings::numbered_labels;
use crate::resnet::ResNet;
use crate::vit::Vit;

impl ImageClassifier {
    /// Opens the folder of this name or, if there is none, the model on [`Hub::from_environment`].
    /// The weights are read on their first use, straight to their device.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(name)
    }

    /// For options, a backbone by itself, or an untrained model.
    pub fn builder() -> ImageClassifierBuilder {
        ImageClassifierBuilder::default()
    }
}

/// The options of an [`ImageClassifier`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ImageClassifierBuilder {
    hub: Option<Hub>,
    dropout: Option<f32>,
}

impl ImageClassifierBuilder {
    /// Default: [`Hub::from_environment`].
    pub fn hub(self, hub: Hub) -> Self {
        Self { hub: Some(hub), ..self }
    }

    /// Sets every dropout of a ViT, or puts one before a ResNet's head. Default: the model's own,
    /// and a ResNet has none.
    pub fn dropout(self, probability: impl Into<Option<f32>>) -> Self {
        Self { dropout: probability.into(), ..self }
    }

    /// See [`ImageClassifier::open`].
    pub fn open(&self, name: impl AsRef<Path>) -> Result<ImageClassifier> {
        let folder = self.find(name.as_ref())?;
        let model = self.classifier(folder.config.clone(), Origin::default())?;
        let (origin, has_head) = folder.load(&model.backbone, Some(&model.head))?;
        Ok(ImageClassifier { origin, has_new_head: !has_head, ..model })
    }

    /// Opens a model without its head, to build a model of your own around.
    pub fn open_backbone(&self, name: impl AsRef<Path>) -> Result<ImageBackbone> {
        let folder = self.find(name.as_ref())?;
        let backbone = backbone(&self.with_dropout(folder.config.clone())?, false);
        folder.load(&backbone, None::<&Dense>).map(|_| backbone)
    }

    /// A ResNet-18 for so many classes, with the names and the initial values of `transformers`.
    pub fn untrained_resnet18(&self, classes: usize) -> Result<ImageClassifier> {
        expect_class_count(classes)?;
        let config = ImageConfig::resnet18().map_err(|problem| ErrorKind::Bug.error(problem))?;
        self.classifier(config.with_classes(numbered_labels(classes)), Origin::untrained())
    }

    fn find(&self, name: &Path) -> Result<ImageFolder> {
        ImageFolder::open(&self.hub.clone().unwrap_or_else(Hub::from_environment), name)
    }

    fn classifier(&self, config: ImageConfig, origin: Origin) -> Result<ImageClassifier> {
        let config = self.with_dropout(config)?;
        let is_resnet = matches!(config.architecture, Architecture::ResNet(..));
        Ok(ImageClassifier {
            backbone: backbone(&config, true),
            dropout: self.dropout.filter(|_| is_resnet).map(Dropout::new),
            head: config.new_head().precision(Precision::F32),
            has_new_head: true,
            config,
            origin,
        })
    }

    fn with_dropout(&self, config: ImageConfig) -> Result<ImageConfig> {
        match self.dropout {
            None => Ok(config),
            Some(probability) if (0.0..1.0).contains(&probability) => {
                Ok(config.with_dropout(probability))
            }
            Some(probability) => {
                Err(Error::setting("dropout", probability, "at least 0 and below 1"))
            }
        }
    }
}

/// A backbone that `is_pooled` need not give feature maps.
fn backbone(config: &ImageConfig, is_pooled: bool) -> ImageBackbone {
    let network = match &config.architecture {
        Architecture::ResNet(config, naming) => Network::ResNet(ResNet::new(config, *naming)),
        Architecture::Vit(config) => Network::Vit(Vit::new(config, is_pooled)),
    };
    ImageBackbone { network, width: config.width() }
}
