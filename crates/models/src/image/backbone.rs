//! An image model without its head.

use tealight_core::{Result, Tensor};
use tealight_nn::{Layer, Module, Parts};

use crate::resnet::ResNet;
use crate::vit::Vit;

/// A ResNet or a ViT without its head: images to features
/// `[examples, width]`. Those are a ResNet's means over each channel, or a ViT's class token.
///
/// ```no_run
/// # use tealight_models::ImageClassifier;
/// # use tealight_nn::{Dense, Sequential};
/// let backbone = ImageClassifier::builder().open_backbone("timm/resnet18.a1_in1k")?;
/// let head = Dense::new(backbone.width(), 4);
/// let box_finder = Sequential::new().add(backbone).add(head);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct ImageBackbone {
    pub(super) network: Network,
    pub(super) width: usize,
}

pub(super) enum Network {
    ResNet(ResNet),
    Vit(Vit),
}

impl ImageBackbone {
    /// The number of features for each image.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The features before pooling, each `[examples, channels, rows, columns]`. A ResNet gives the
    /// output of each stage, the finest first. A ViT gives one map, of its patches.
    pub fn feature_maps(&self, images: &Tensor) -> Result<Vec<Tensor>> {
        match &self.network {
            Network::ResNet(resnet) => resnet.feature_maps(images),
            Network::Vit(vit) => Ok(vec![vit.feature_map(images)?]),
        }
    }
}

impl Module for ImageBackbone {
    fn visit(&self, parts: &mut Parts) {
        match &self.network {
            Network::ResNet(resnet) => resnet.visit(parts),
            Network::Vit(vit) => vit.visit(parts),
        }
    }
}

impl Layer for ImageBackbone {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        match &self.network {
            Network::ResNet(resnet) => resnet.pooled(images),
            Network::Vit(vit) => vit.class_tokens(images),
        }
    }
}
