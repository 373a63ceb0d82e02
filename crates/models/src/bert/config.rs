//! A model's `config.json`.

use std::path::Path;

use serde_json::{Value, json};
use tealight_core::{Activation, ErrorKind, Parameter, Result};
use tealight_nn::Module;

use super::Bert;
use super::family::{BERT, DISTILBERT, FAMILIES, Family};
use crate::pretrained::settings::{
    Object, Settings, describe_saved, numbered_labels, read_object, write_object,
};
use crate::pretrained::{BaseNames, Config, bad_config};
use crate::{MAX_LAYERS, MAX_SIZE};

const VOCABULARY: &str = "vocab_size";
const NO_ANSWER_THRESHOLD: &str = "no_answer_threshold";
const MAX_ANSWER_TOKENS: &str = "max_answer_tokens";
const PAD_ID: &str = "pad_token_id";
const PROBLEM_TYPE: &str = "problem_type";
const SPAN_DROPOUT: &str = "qa_dropout";

/// The sizes and settings of a BERT, DistilBERT, RoBERTa or XLM-RoBERTa: its `config.json`.
///
/// Settings that the file leaves out have the defaults of `transformers`.
#[derive(Clone, Debug)]
#[must_use]
pub struct BertConfig {
    pub(super) family: &'static Family,
    pub(super) sizes: Sizes,
    pub(super) dropout: Dropouts,
    pub(super) activation: Activation,
    pub(super) epsilon: f32,
    /// The standard deviation of a new head's weights.
    pub(super) initializer_range: f32,
    /// The pretrained model whose weights an encoder must be given before it runs.
    pub(super) required_weights: Option<String>,
    labels: Vec<String>,
    /// The whole file, so that saving keeps what tealight does not read.
    json: Object,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub vocabulary: usize,
    /// The rows of the position embedding, and the one that a first token uses.
    pub positions: usize,
    pub first_position: usize,
    pub segments: usize,
    pub width: usize,
    pub layers: usize,
    pub heads: usize,
    pub inner: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Dropouts {
    pub hidden: f32,
    pub attention: f32,
    pub span: f32,
    pub classifier: f32,
}

impl BertConfig {
    /// DistilBERT base: 6 blocks of width 768, 30,522 words and 512 positions.
    pub fn distilbert_base() -> Self {
        Self::base(&DISTILBERT)
    }

    /// BERT base: the same with 12 blocks.
    pub fn bert_base() -> Self {
        Self::base(&BERT)
    }

    /// Reads a `config.json`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let unusable = |problem| bad_config(path, problem);
        let json = read_object(path)?;
        let Some(model_type) = json.get("model_type") else {
            return Err(unusable("it has no `model_type`, such as \"bert\"".into()));
        };
        let Some(family) = FAMILIES.into_iter().find(|own| model_type == own.model_type) else {
            let known = FAMILIES.map(|own| format!("{:?}", own.model_type)).join(", ");
            return Err(ErrorKind::File.error(format!(
                "{}: `model_type` is {model_type}, and tealight builds {known}. Choose a model of one of those types",
                path.display()
            )));
        };
        Self::base(family).with_settings(json).map_err(unusable)
    }

    /// Sets the number of rows in the word embedding.
    pub fn with_vocabulary_size(mut self, vocabulary: usize) -> Self {
        self.sizes.vocabulary = vocabulary;
        self.json.insert(VOCABULARY.into(), vocabulary.into());
        self
    }

    /// Sets every dropout probability; `None` leaves them as they are.
    pub fn with_dropout(mut self, probability: impl Into<Option<f32>>) -> Self {
        let Some(all) = probability.into() else { return self };
        let (keys, is_distilled) = (&self.family.keys, self.family.is_distilled());
        let span = if is_distilled { all } else { 0.0 };
        self.dropout = Dropouts { hidden: all, attention: all, span, classifier: all };
        let keys = [keys.dropout, keys.attention_dropout, keys.classifier_dropout];
        for key in keys.into_iter().chain(is_distilled.then_some(SPAN_DROPOUT)) {
            self.json.insert(key.into(), all.into());
        }
        self
    }

    /// Sets the names of a classifier's classes, and so their number.
    pub fn with_labels(self, labels: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { labels: labels.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the `problem_type` by which `transformers` chooses a classifier's loss, such as `regression`.
    pub fn with_problem_type(mut self, problem_type: &str) -> Self {
        self.json.insert(PROBLEM_TYPE.into(), problem_type.into());
        self
    }

    /// The `problem_type`, if the model was saved with one.
    pub fn problem_type(&self) -> Option<&str> {
        self.json.get(PROBLEM_TYPE)?.as_str()
    }

    /// The number of blocks.
    pub fn layers(&self) -> usize {
        self.sizes.layers
    }

    /// Sets the no-answer threshold that is saved with the model; `None` changes nothing.
    pub fn with_no_answer_threshold(mut self, threshold: impl Into<Option<f32>>) -> Self {
        self.json.extend(threshold.into().map(|value| (NO_ANSWER_THRESHOLD.into(), value.into())));
        self
    }

    /// The no-answer threshold, if the model was saved with one.
    pub fn no_answer_threshold(&self) -> Option<f32> {
        self.json.get(NO_ANSWER_THRESHOLD)?.as_f64().map(|value| value as f32)
    }

    /// Sets the [`Answerer`](crate::Answerer)'s limit on answer length, to save with the model.
    pub fn with_max_answer_tokens(mut self, tokens: usize) -> Self {
        self.json.insert(MAX_ANSWER_TOKENS.into(), tokens.into());
        self
    }

    /// The limit on answer length in tokens, if the model was saved with one.
    pub fn max_answer_tokens(&self) -> Option<usize> {
        self.json.get(MAX_ANSWER_TOKENS)?.as_u64().map(|tokens| tokens as usize)
    }

    /// Allows a model that is built from this configuration to run without pretrained weights.
    pub fn with_random_weights(self) -> Self {
        Self { required_weights: None, ..self }
    }

    /// The number of rows in the word embedding.
    pub fn vocabulary_size(&self) -> usize {
        self.sizes.vocabulary
    }

    /// The longest sequence that the model takes, in tokens.
    pub fn max_length(&self) -> usize {
        self.sizes.positions - self.sizes.first_position
    }

    /// The `model_type`, such as `bert` or `xlm-roberta`.
    pub fn model_type(&self) -> &'static str {
        self.family.model_type
    }

    /// Whether the file names a Python class that ends in this, such as `ForTokenClassification`.
    pub fn is_saved_as(&self, class_suffix: &str) -> bool {
        let classes = self.json.get("architectures").and_then(Value::as_array);
        classes
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .any(|own| own.ends_with(class_suffix))
    }

    /// The size of each token's vector.
    pub fn width(&self) -> usize {
        self.sizes.width
    }

    /// The names of a classifier's classes. Default: `LABEL_0` and `LABEL_1`.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    fn base(family: &'static Family) -> Self {
        let (layers, span, classifier) =
            if family.is_distilled() { (6, 0.1, 0.2) } else { (12, 0.0, 0.1) };
        let (vocabulary, positions, segments) = (30_522, 512, 2);
        let vocabulary = if family.model_type == "roberta" { 50_265 } else { vocabulary };
        let (width, heads, inner) = (768, 12, 3072);
        Self {
            family,
            sizes: Sizes {
                vocabulary,
                positions,
                first_position: 0,
                segments,
                width,
                layers,
                heads,
                inner,
            },
            dropout: Dropouts { hidden: 0.1, attention: 0.1, span, classifier },
            activation: Activation::Gelu,
            epsilon: 1e-12,
            initializer_range: 0.02,
            required_weights: None,
            labels: numbered_labels(2),
            json: Object::new(),
        }
    }

    fn with_settings(mut self, json: Object) -> Result<Self, String> {
        let (file, keys) = (Settings(&json), &self.family.keys);
        let (sizes, dropout) = (&mut self.sizes, &mut self.dropout);
        file.size(VOCABULARY, &mut sizes.vocabulary, MAX_SIZE)?;
        file.size("max_position_embeddings", &mut sizes.positions, MAX_SIZE)?;
        if self.family.is_roberta() {
            sizes.first_position = first_position(&file, sizes.positions)?;
        }
        file.size(keys.width, &mut sizes.width, MAX_SIZE)?;
        file.size(keys.layers, &mut sizes.layers, MAX_LAYERS)?;
        file.size(keys.heads, &mut sizes.heads, MAX_SIZE)?;
        file.size(keys.inner, &mut sizes.inner, MAX_SIZE)?;
        if !sizes.width.is_multiple_of(sizes.heads) {
            let Sizes { width, heads, .. } = sizes;
            return Err(format!("a width of {width} cannot be shared among {heads} heads"));
        }
        file.fraction(keys.dropout, &mut dropout.hidden)?;
        file.fraction(keys.attention_dropout, &mut dropout.attention)?;
        if self.family.is_distilled() {
            file.fraction(SPAN_DROPOUT, &mut dropout.span)?;
        } else {
            dropout.classifier = dropout.hidden;
            file.size("type_vocab_size", &mut sizes.segments, MAX_SIZE)?;
            file.fraction("layer_norm_eps", &mut self.epsilon)?;
            file.choice("position_embedding_type", [(json!("absolute"), ())])?;
            file.choice("is_decoder", [(json!(false), ())])?;
        }
        file.fraction(keys.classifier_dropout, &mut dropout.classifier)?;
        file.size(MAX_ANSWER_TOKENS, &mut 0, MAX_SIZE)?;
        file.fraction("initializer_range", &mut self.initializer_range)?;
        let activations = [(json!("gelu"), Activation::Gelu), (json!("relu"), Activation::Relu)];
        let activation = file.choice(keys.activation, activations)?.unwrap_or(self.activation);
        Ok(Self { activation, labels: file.labels()?, json, ..self })
    }
}

/// RoBERTa keeps the row of the pad id for padding, and never uses those before it.
fn first_position(file: &Settings<'_>, positions: usize) -> Result<usize, String> {
    let pad_id = file.get(PAD_ID).cloned().unwrap_or(json!(1));
    let usable = pad_id.as_u64().filter(|&id| id < positions as u64 - 1);
    usable.map(|id| id as usize + 1).ok_or_else(|| {
        format!(
            "`{PAD_ID}` is {pad_id}, not an id that has one of the {positions} positions after it"
        )
    })
}

impl Config for BertConfig {
    const BASE: BaseNames = BaseNames {
        rust_type: "Bert",
        architecture: "BERT",
        embedding: "embeddings.word_embeddings.weight",
        layers: &["embeddings.", "encoder.", "transformer."],
        optional_layers: &["pooler."],
    };

    fn read(path: &Path) -> Result<Self> {
        Self::load(path)
    }

    fn write(&self, path: &Path, class_suffix: &str) -> Result<()> {
        let mut json = self.json.clone();
        json.insert("model_type".into(), self.family.model_type.into());
        describe_saved(&mut json, &format!("{}{class_suffix}", self.family.class), &self.labels);
        write_object(path, json)
    }

    fn base_name(&self) -> &'static str {
        self.family.name
    }

    fn embedding_rows(&self) -> usize {
        self.sizes.vocabulary
    }

    fn base_parameters(&self) -> Vec<(String, Parameter)> {
        Bert::new(self).named_parameters()
    }
}
