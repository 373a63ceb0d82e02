//! BERT with a head for a task.

use tealight_core::{Activation, Error, Initializer, Precision, Result, Tensor};
use tealight_nn::{Block, Dense, Dropout, Layer, Lora, Model, Module, Parts};

use super::config::Dropouts;
use super::{Bert, BertConfig, PretrainedModel};
use crate::pretrained::settings::numbered_labels;

const SPAN_HEAD: &str = "qa_outputs";
const CLASS_HEAD: &str = "classifier";

/// Finds an answer in a text: ids `[tokens]` to float32 start and end logits `[tokens, 2]`.
///
/// Train it on the `SpanExtraction` task, and ask it through an [`Answerer`](crate::Answerer).
pub struct BertForQuestionAnswering {
    bert: Bert,
    dropout: Dropout,
    head: Block<Dense>,
}

impl BertForQuestionAnswering {
    /// Puts a new head on `bert`.
    pub fn new(bert: Bert) -> Self {
        let config = bert.config();
        let (dropout, head) = (Dropout::new(config.dropout.span), new_layer(config, 2));
        Self { bert, dropout, head: head.precision(Precision::F32) }
    }

    /// LoRA on every dense layer of the encoder, with the head trained whole.
    pub fn lora(&self, rank: usize) -> Lora {
        Lora::new(rank).also_train([SPAN_HEAD])
    }
}

impl Module for BertForQuestionAnswering {
    fn visit(&self, parts: &mut Parts) {
        parts.add(self.bert.config().family.name, &self.bert);
        parts.add("dropout", &self.dropout);
        parts.add(SPAN_HEAD, &self.head);
    }
}

impl Model for BertForQuestionAnswering {
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.head.forward(&self.dropout.forward(&self.bert.run(inputs)?)?)
    }
}

impl PretrainedModel for BertForQuestionAnswering {
    const CLASS_SUFFIX: &str = "ForQuestionAnswering";
    const PEFT_TASK: &str = "QUESTION_ANS";

    /// `transformers` sizes this head by the labels, which may be left from a classifier.
    fn config(&self) -> BertConfig {
        self.bert.config().clone().with_labels(numbered_labels(2))
    }
}

/// Classifies a text, or a pair of texts, by its first token: ids `[tokens]` to float32 logits
/// `[examples, classes]`.
///
/// The classes are the configuration's [labels](BertConfig::with_labels).
pub struct BertForSequenceClassification {
    bert: Bert,
    /// Only RoBERTa has dropout before the first layer.
    first_dropout: Option<Dropout>,
    pooler: Dense,
    dropout: Dropout,
    head: Block<Dense>,
}

impl BertForSequenceClassification {
    /// Puts a new head on `bert`.
    pub fn new(bert: Bert) -> Self {
        let config = bert.config();
        let activation =
            if config.family.is_distilled() { Activation::Relu } else { Activation::Tanh };
        let pooler = new_layer(config, config.width()).activation(activation);
        let head = new_layer(config, config.labels().len()).precision(Precision::F32);
        let dropout = || Dropout::new(config.dropout.classifier);
        let (first_dropout, dropout) = (config.family.is_roberta().then(dropout), dropout());
        Self { bert, first_dropout, pooler, dropout, head }
    }

    /// LoRA on every dense layer of the encoder, with the head's two layers trained whole.
    pub fn lora(&self, rank: usize) -> Lora {
        Lora::new(rank).also_train(self.layer_names())
    }

    fn layer_names(&self) -> [&'static str; 2] {
        match self.bert.config().family {
            family if family.is_distilled() => ["pre_classifier", CLASS_HEAD],
            family if family.is_roberta() => ["classifier.dense", "classifier.out_proj"],
            _ => ["bert.pooler.dense", CLASS_HEAD],
        }
    }
}

impl Module for BertForSequenceClassification {
    fn visit(&self, parts: &mut Parts) {
        parts.add(self.bert.config().family.name, &self.bert);
        let [pooler, head] = self.layer_names();
        parts.add("first_dropout", &self.first_dropout);
        parts.add(pooler, &self.pooler);
        parts.add("dropout", &self.dropout);
        parts.add(head, &self.head);
    }
}

impl Model for BertForSequenceClassification {
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let tokens = self.bert.run(inputs)?;
        let rows = tokens.rows().ok_or_else(|| Error::missing_rows("pooling"))?;
        let examples = rows.example_count();
        let starts =
            Vec::from_iter((0..examples).map(|example| rows.rows_of(example).start as u32));
        let first =
            tokens.select_rows(&Tensor::ids(starts, [examples])?.with_rows(rows.pooled())?)?;
        let first = match &self.first_dropout {
            Some(dropout) => dropout.forward(&first)?,
            None => first,
        };
        self.head.forward(&self.dropout.forward(&self.pooler.forward(&first)?)?)
    }
}

impl PretrainedModel for BertForSequenceClassification {
    const CLASS_SUFFIX: &str = "ForSequenceClassification";
    const PEFT_TASK: &str = "SEQ_CLS";

    fn config(&self) -> BertConfig {
        self.bert.config().clone()
    }
}

/// Labels each token: ids `[tokens]` to float32 logits `[tokens, labels]`.
///
/// The labels are the [configuration's](BertConfig::with_labels).
pub struct BertForTokenClassification {
    bert: Bert,
    dropout: Dropout,
    head: Block<Dense>,
}

impl BertForTokenClassification {
    /// Puts a new head on `bert`.
    pub fn new(bert: Bert) -> Self {
        let config = bert.config();
        let Dropouts { hidden, classifier, .. } = config.dropout;
        let dropout = Dropout::new(if config.family.is_distilled() { hidden } else { classifier });
        let head = new_layer(config, config.labels().len()).precision(Precision::F32);
        Self { bert, dropout, head }
    }

    /// LoRA on every dense layer of the encoder, with the head trained whole.
    pub fn lora(&self, rank: usize) -> Lora {
        Lora::new(rank).also_train([CLASS_HEAD])
    }
}

impl Module for BertForTokenClassification {
    fn visit(&self, parts: &mut Parts) {
        parts.add(self.bert.config().family.name, &self.bert);
        parts.add("dropout", &self.dropout);
        parts.add(CLASS_HEAD, &self.head);
    }
}

impl Model for BertForTokenClassification {
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.head.forward(&self.dropout.forward(&self.bert.run(inputs)?)?)
    }
}

impl PretrainedModel for BertForTokenClassification {
    const CLASS_SUFFIX: &str = "ForTokenClassification";
    const PEFT_TASK: &str = "TOKEN_CLS";

    fn config(&self) -> BertConfig {
        self.bert.config().clone()
    }
}

/// Initialised with small weights as in `transformers`, so that early gradients stay small.
fn new_layer(config: &BertConfig, outputs: usize) -> Dense {
    Dense::new(config.width(), outputs)
        .initializer(Initializer::Normal(0.0, config.initializer_range))
}
