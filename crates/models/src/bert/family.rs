//! All that differs between the kinds of BERT in `transformers`, which is mostly names.

/// One architecture's names for its settings and its layers.
#[derive(Debug, PartialEq)]
pub(super) struct Family {
    pub model_type: &'static str,
    /// The encoder's name within a model that has a head.
    pub name: &'static str,
    /// The start of the family's Python class names.
    pub class: &'static str,
    pub keys: Keys,
    /// The path of the list of blocks.
    pub blocks: &'static str,
    /// The layers of an `EncoderBlock`, and what this family calls them.
    pub block_names: [(&'static str, &'static str); 8],
}

/// The keys of `config.json`.
#[derive(Debug, PartialEq)]
pub(super) struct Keys {
    pub width: &'static str,
    pub layers: &'static str,
    pub heads: &'static str,
    pub inner: &'static str,
    pub activation: &'static str,
    pub dropout: &'static str,
    pub attention_dropout: &'static str,
    pub classifier_dropout: &'static str,
}

pub(super) const BERT: Family = Family {
    model_type: "bert",
    name: "bert",
    class: "Bert",
    keys: Keys {
        width: "hidden_size",
        layers: "num_hidden_layers",
        heads: "num_attention_heads",
        inner: "intermediate_size",
        activation: "hidden_act",
        dropout: "hidden_dropout_prob",
        attention_dropout: "attention_probs_dropout_prob",
        classifier_dropout: "classifier_dropout",
    },
    blocks: "encoder.layer",
    block_names: [
        ("attention.query", "attention.self.query"),
        ("attention.key", "attention.self.key"),
        ("attention.value", "attention.self.value"),
        ("attention.output", "attention.output.dense"),
        ("attention_norm", "attention.output.LayerNorm"),
        ("feed_forward.expand", "intermediate.dense"),
        ("feed_forward.contract", "output.dense"),
        ("feed_forward_norm", "output.LayerNorm"),
    ],
};

pub(super) const DISTILBERT: Family = Family {
    model_type: "distilbert",
    name: "distilbert",
    class: "DistilBert",
    keys: Keys {
        width: "dim",
        layers: "n_layers",
        heads: "n_heads",
        inner: "hidden_dim",
        activation: "activation",
        dropout: "dropout",
        attention_dropout: "attention_dropout",
        classifier_dropout: "seq_classif_dropout",
    },
    blocks: "transformer.layer",
    block_names: [
        ("attention.query", "attention.q_lin"),
        ("attention.key", "attention.k_lin"),
        ("attention.value", "attention.v_lin"),
        ("attention.output", "attention.out_lin"),
        ("attention_norm", "sa_layer_norm"),
        ("feed_forward.expand", "ffn.lin1"),
        ("feed_forward.contract", "ffn.lin2"),
        ("feed_forward_norm", "output_layer_norm"),
    ],
};

const ROBERTA: Family = Family { model_type: "roberta", name: "roberta", class: "Roberta", ..BERT };

const XLM_ROBERTA: Family = Family { model_type: "xlm-roberta", class: "XLMRoberta", ..ROBERTA };

pub(super) const FAMILIES: [&Family; 4] = [&BERT, &DISTILBERT, &ROBERTA, &XLM_ROBERTA];

impl Family {
    /// RoBERTa's positions begin after the pad id, and its classifier has two layers of its own.
    pub fn is_roberta(&self) -> bool {
        self.name == ROBERTA.name
    }

    /// DistilBERT has no segments, no pooler and no dropout on the attention's output.
    pub fn is_distilled(&self) -> bool {
        *self == DISTILBERT
    }
}
