//! Reads BERT's `vocab.txt`.

use std::path::Path;

use serde_json::{Value, json};

use super::settings::Object;
use crate::io::read_text;
use crate::{DataError, Result};

/// Each option of BERT's normaliser: its name in the settings, and in the definition.
pub(super) const NORMALISER_OPTIONS: [(&str, &str); 3] = [
    ("do_lower_case", "lowercase"),
    ("strip_accents", "strip_accents"),
    ("tokenize_chinese_chars", "handle_chinese_chars"),
];

/// The definition of BERT's WordPiece tokenizer, for a model that is older than `tokenizer.json`.
pub(super) fn word_pieces(path: &Path, settings: &Object) -> Result<Value> {
    let text = read_text(path)?;
    // Python, which numbers the same lines, also ends one at a lone CR.
    let pieces = text.lines().flat_map(|line| line.split('\r')).map(str::trim_ascii_end);
    let ids: Object = pieces.zip(0u32..).map(|(piece, id)| (piece.into(), id.into())).collect();
    if let Some(token) = ["[UNK]", "[CLS]", "[SEP]"].iter().find(|token| !ids.contains_key(**token))
    {
        let problem =
            format!("there is no {token} in it. Give the vocabulary of a BERT-like model");
        return Err(DataError::bad_file(path, problem));
    }
    let special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"].into_iter().filter_map(|token| {
        Some(json!({
            "id": ids.get(token)?, "content": token, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }))
    });
    let mut normaliser = json!({
        "type": "BertNormalizer", "clean_text": true,
        "handle_chinese_chars": true, "strip_accents": null, "lowercase": true,
    });
    for (setting, option) in NORMALISER_OPTIONS {
        if let Some(value @ Value::Bool(_)) = settings.get(setting) {
            normaliser[option] = value.clone();
        }
    }
    Ok(json!({
        "version": "1.0",
        "added_tokens": Vec::from_iter(special),
        "normalizer": normaliser,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing", "sep": ["[SEP]", ids["[SEP]"]], "cls": ["[CLS]", ids["[CLS]"]],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
        "model": {
            "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": ids,
        },
    }))
}
