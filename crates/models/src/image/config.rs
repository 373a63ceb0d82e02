//! An image model's `config.json`, in either library's form.

use std::path::Path;

use serde_json::{Value, json};
use tealight_core::{Initializer, Result};
use tealight_nn::Dense;

use crate::pretrained::bad_config;
use crate::pretrained::settings::{
    MAX_LABELS, Object, Settings, describe_saved, numbered_labels, read_object, write_object,
};
use crate::resnet::{Naming, ResNetConfig};
use crate::vit::VitConfig;

const MODEL_TYPE: &str = "model_type";
/// Every file of `timm`'s has this, also when `transformers` has written it.
const TIMM_SETTINGS: &str = "pretrained_cfg";
const TIMM_ARGUMENTS: &str = "model_args";
const TIMM_CLASS_COUNT: &str = "num_classes";
const TIMM_CLASSES: &str = "label_names";

#[derive(Clone, Debug)]
pub(super) enum Architecture {
    ResNet(ResNetConfig, Naming),
    Vit(VitConfig),
}

#[derive(Clone, Debug)]
pub(super) struct ImageConfig {
    pub architecture: Architecture,
    pub classes: Vec<String>,
    /// The whole file, so that saving keeps what tealight does not read.
    json: Object,
}

impl ImageConfig {
    pub fn describes_images(json: &Value) -> bool {
        json.get(TIMM_SETTINGS).is_some()
            || matches!(json[MODEL_TYPE].as_str(), Some("resnet" | "vit"))
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(read_object(path)?).map_err(|problem| bad_config(path, problem))
    }

    pub fn resnet18() -> Result<Self, String> {
        Self::parse(Object::from_iter([
            (MODEL_TYPE.into(), json!("resnet")),
            ("layer_type".into(), json!("basic")),
            ("depths".into(), json!([2, 2, 2, 2])),
            ("hidden_sizes".into(), json!([64, 128, 256, 512])),
        ]))
    }

    fn parse(json: Object) -> Result<Self, String> {
        let file = Settings(&json);
        if let Some(settings) = file.object(TIMM_SETTINGS)? {
            let name = file.get("architecture").and_then(Value::as_str);
            let name = name.ok_or("it has no `architecture`, such as \"resnet18\"")?;
            let arguments = file.object(TIMM_ARGUMENTS)?.cloned().unwrap_or_default();
            let config = ResNetConfig::of_timm(name, &Settings(&arguments))?;
            let classes = timm_classes([&file, &Settings(settings)])?;
            let architecture = Architecture::ResNet(config, Naming::Timm);
            return Ok(Self { architecture, classes, json });
        }
        let architecture = match file
            .choice(MODEL_TYPE, [(json!("resnet"), true), (json!("vit"), false)])?
        {
            Some(true) => {
                Architecture::ResNet(ResNetConfig::of_transformers(&file)?, Naming::Transformers)
            }
            Some(false) => Architecture::Vit(VitConfig::read(&file)?),
            None => return Err(format!("it has no `{MODEL_TYPE}`, nor timm's `{TIMM_SETTINGS}`")),
        };
        // That is how `transformers` describes a model without a head.
        let has_none = file.get("id2label") == Some(&json!({}));
        let classes = if has_none { numbered_labels(2) } else { file.labels()? };
        Ok(Self { architecture, classes, json })
    }

    /// Sets a ViT's two dropouts.
    pub fn with_dropout(mut self, probability: f32) -> Self {
        if let Architecture::Vit(config) = &mut self.architecture {
            (config.hidden_dropout, config.attention_dropout) = (probability, probability);
            self.json.extend(VitConfig::DROPOUT_KEYS.map(|key| (key.into(), probability.into())));
        }
        self
    }

    pub fn with_classes(mut self, classes: Vec<String>) -> Self {
        if self.is_timm() {
            let forget_classes = |json: &mut Object| {
                for key in
                    [TIMM_CLASSES, "label_descriptions", "label_offset", "id2label", "label2id"]
                {
                    json.remove(key);
                }
                json.insert(TIMM_CLASS_COUNT.into(), classes.len().into());
            };
            forget_classes(&mut self.json);
            self.json[TIMM_SETTINGS].as_object_mut().map(forget_classes);
            self.json.insert(TIMM_CLASSES.into(), classes.clone().into());
        }
        // `transformers` chooses a loss by it, and it was stored for other labels.
        self.json.remove("problem_type");
        Self { classes, ..self }
    }

    /// `timm`'s name for the architecture, or else the `model_type`.
    pub fn name(&self) -> &str {
        let key = if self.is_timm() { "architecture" } else { MODEL_TYPE };
        self.json[key].as_str().unwrap_or_default()
    }

    /// The number of features that the head takes.
    pub fn width(&self) -> usize {
        match &self.architecture {
            Architecture::ResNet(config, _) => config.width(),
            Architecture::Vit(config) => config.width,
        }
    }

    /// The head's path, and the start of every other path.
    pub fn head_and_prefix(&self) -> [&'static str; 2] {
        match self.architecture {
            Architecture::ResNet(_, Naming::Timm) => ["fc", ""],
            Architecture::ResNet(_, Naming::Transformers) => ["classifier.1", "resnet."],
            Architecture::Vit(_) => ["classifier", "vit."],
        }
    }

    /// A head for the classes, with the initial values that `transformers` gives it.
    pub fn new_head(&self) -> Dense {
        let head = Dense::new(self.width(), self.classes.len());
        match &self.architecture {
            Architecture::ResNet(_, Naming::Timm) => {
                head.initializer(Initializer::Normal(0.0, 0.02))
            }
            Architecture::ResNet(_, Naming::Transformers) => {
                let bound = (self.width() as f32).sqrt().recip();
                let uniform = Initializer::Uniform(-bound, bound);
                head.initializer(uniform).bias_initializer(uniform)
            }
            Architecture::Vit(config) => {
                head.initializer(Initializer::Normal(0.0, config.initializer_range))
            }
        }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let mut json = self.json.clone();
        match self.architecture {
            Architecture::ResNet(_, Naming::Timm) => {
                // The weights are float32 now, and `transformers` passes the count itself.
                json.retain(|key, _| !key.ends_with("dtype"));
                json.insert(TIMM_CLASS_COUNT.into(), self.classes.len().into());
                if let Some(Value::Object(arguments)) = json.get_mut(TIMM_ARGUMENTS) {
                    arguments.remove(TIMM_CLASS_COUNT);
                }
            }
            Architecture::ResNet(..) => {
                describe_saved(&mut json, "ResNetForImageClassification", &self.classes);
            }
            Architecture::Vit(_) => {
                describe_saved(&mut json, "ViTForImageClassification", &self.classes);
            }
        }
        write_object(path, json)
    }

    fn is_timm(&self) -> bool {
        matches!(self.architecture, Architecture::ResNet(_, Naming::Timm))
    }
}

/// The first of `places` that has a setting decides it. Names are a list, or an object by class id.
fn timm_classes(places: [&Settings<'_>; 2]) -> Result<Vec<String>, String> {
    let count = match places.iter().find_map(|place| place.get(TIMM_CLASS_COUNT)) {
        None => 1000,
        Some(count) => count.as_u64().filter(|&own| own <= MAX_LABELS as u64).ok_or_else(|| {
            format!("`{TIMM_CLASS_COUNT}` is {count}, not a whole number up to {MAX_LABELS}")
        })? as usize,
    };
    let mut classes = numbered_labels(if count == 0 { 2 } else { count });
    let names = places.iter().find_map(|place| place.get(TIMM_CLASSES)).filter(|_| count > 0);
    if let Some(Value::Array(names)) = names
        && names.len() != count
    {
        return Err(format!("`{TIMM_CLASSES}` has {} names for {count} classes", names.len()));
    }
    for (id, class) in classes.iter_mut().enumerate() {
        match names.and_then(|names| names.get(id).or(names.get(id.to_string()))) {
            Some(Value::String(name)) => class.clone_from(name),
            Some(other) => *class = other.to_string(),
            None => {}
        }
    }
    Ok(classes)
}
