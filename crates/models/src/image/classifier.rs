//! An image model with a head for its classes.

use std::collections::BTreeMap;
use std::iter::zip;
use std::path::Path;

use serde_json::Value;
use tealight_core::{Error, ErrorKind, Precision, Result, Tensor};
use tealight_nn::{Block, Dense, Dropout, Layer, Lora, Module, Parts};

use super::ImageBackbone;
use super::config::{Architecture, ImageConfig};
use super::files::Origin;
use crate::pretrained::settings::MAX_LABELS;

/// A ResNet or a Vision Transformer with a head: images `[examples, channels, height, width]` to
/// float32 logits `[examples, classes]`.
///
/// ```no_run
/// # use tealight_models::ImageClassifier;
/// let model = ImageClassifier::open("timm/resnet18.a1_in1k")?.with_classes(["cat", "dog"])?;
/// // Train it, and then:
/// model.save_pretrained("runs/pets")?;
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub struct ImageClassifier {
    pub(super) backbone: ImageBackbone,
    pub(super) dropout: Option<Dropout>,
    pub(super) head: Block<Dense>,
    pub(super) has_new_head: bool,
    pub(super) config: ImageConfig,
    pub(super) origin: Origin,
}

impl ImageClassifier {
    /// Whether the content of a `config.json` is that of `timm`, or of a ResNet or a ViT.
    pub fn is_described_by(config: &Value) -> bool {
        ImageConfig::describes_images(config)
    }

    /// Makes the logits those of `classes`, in that order.
    ///
    /// If they are the model's own by name, in any order, the head keeps what it has learnt.
    /// Otherwise it is new, even if their number is the same.
    pub fn with_classes(self, classes: impl IntoIterator<Item: Into<String>>) -> Result<Self> {
        let classes = Vec::from_iter(classes.into_iter().map(Into::into));
        if classes == self.config.classes {
            return Ok(self);
        }
        expect_usable(&classes)?;
        let own_ids = BTreeMap::from_iter(zip(&self.config.classes, 0..));
        let order: Option<Vec<u32>> = classes.iter().map(|own| own_ids.get(own).copied()).collect();
        let order = order.filter(|order| order.len() == self.classes().len() && !self.has_new_head);

        let config = self.config.with_classes(classes);
        let head = config.new_head().precision(Precision::F32);
        if let Some(order) = &order {
            let (order, old) = (Tensor::ids(order, [order.len()])?, self.head.module());
            let pairs = zip(
                [Some(old.weight()), old.bias()],
                [Some(head.module().weight()), head.module().bias()],
            );
            for (old, new) in pairs.filter_map(|(old, new)| old.zip(new)) {
                new.set(&old.tensor().detach()?.select_rows(&order)?)?;
            }
        }
        Ok(Self { head, has_new_head: order.is_none(), config, ..self })
    }

    /// The name of each logit. Classes that the folder does not name are `LABEL_0` and so on.
    pub fn classes(&self) -> &[String] {
        &self.config.classes
    }

    /// Whether the head started from random weights, because the folder has none for the classes.
    pub fn has_new_head(&self) -> bool {
        self.has_new_head
    }

    /// Whether the model is a ResNet, whose batch norm takes statistics over the examples.
    pub fn has_batch_norm(&self) -> bool {
        matches!(self.config.architecture, Architecture::ResNet(..))
    }

    /// `timm`'s name for the architecture, such as `resnet18`, or else `resnet` or `vit`.
    pub fn architecture(&self) -> &str {
        self.config.name()
    }

    /// The hub's name for the model, or its folder's full path.
    pub fn name(&self) -> &str {
        self.origin.location.as_ref().map_or("an untrained ResNet-18", |own| &own.name)
    }

    /// The folder of the model's files, unless it is untrained. For a model from the hub, it is in
    /// the cache.
    pub fn folder(&self) -> Option<&Path> {
        self.origin.location.as_ref().map(|own| own.folder.as_path())
    }

    /// The number of features that the head takes.
    pub fn width(&self) -> usize {
        self.backbone.width()
    }

    /// The last layer, which gives the logits.
    pub fn head(&self) -> &Dense {
        self.head.module()
    }

    /// What the head is given: `[examples, width]`.
    pub fn features(&self, images: &Tensor) -> Result<Tensor> {
        self.backbone.forward(images)
    }

    /// LoRA on every dense layer of a ViT, with the head trained whole.
    pub fn lora(&self, rank: usize) -> Result<Lora> {
        if self.has_batch_norm() {
            return Err(ErrorKind::Setting.error(format!(
                "LoRA adapts dense layers, and {} is a ResNet, which is made of convolutions. \
                 Train all its weights, or choose a ViT",
                self.name()
            )));
        }
        Ok(Lora::new(rank).also_train([self.config.head_and_prefix()[0]]))
    }

    /// Writes the model in the layout that it came in, so that `timm` or `transformers` opens it
    /// with its classes and its preprocessing. Nothing in the model changes.
    ///
    /// LoRA adapters are merged into the saved weights, and also saved for PEFT in the subfolder
    /// `adapter`. Adapters from an earlier call are removed.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.origin.save(self, &self.config, folder.as_ref())
    }
}

fn expect_usable(classes: &[String]) -> Result<()> {
    expect_class_count(classes.len())?;
    let mut sorted = Vec::from_iter(classes);
    sorted.sort();
    match sorted.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Error::setting("a class", format!("{:?}", pair[0]), "named only once")),
        None => Ok(()),
    }
}

pub(super) fn expect_class_count(count: usize) -> Result<()> {
    match (1..=MAX_LABELS).contains(&count) {
        true => Ok(()),
        false => {
            Err(Error::setting("the number of classes", count, format!("from 1 to {MAX_LABELS}")))
        }
    }
}

impl Module for ImageClassifier {
    fn visit(&self, parts: &mut Parts) {
        self.backbone.visit(parts);
        parts.add("dropout", &self.dropout);
        parts.add(self.config.head_and_prefix()[0], &self.head);
    }
}

impl Layer for ImageClassifier {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let features = self.features(images)?;
        match &self.dropout {
            Some(dropout) => self.head.forward(&dropout.forward(&features)?),
            None => self.head.forward(&features),
        }
    }
}
