//! Builds the `tokenizer.json` of a learnt tokenizer, and inspects those of others.

use serde_json::{Value, json};

/// Padding, unknown, start and stop: ids 0 to 3 of a learnt vocabulary, as for characters.
pub(super) const SPECIAL_TOKENS: [&str; 4] = ["<pad>", UNKNOWN, START, STOP];
pub(super) const UNKNOWN: &str = "<unk>";
pub(super) const START: &str = "<s>";
pub(super) const STOP: &str = "</s>";

/// The runs that no subword crosses: letters with their accents and vowel signs, digits, or other
/// symbols, each run with the space before it.
pub(super) const RUN: &str = r" ?[\p{L}\p{M}]+| ?\p{N}+| ?[^ \p{L}\p{M}\p{N}]+";

/// A byte-level tokenizer around a learnt model.
pub(super) fn with_model(model: Value) -> Value {
    let bytes = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false,
    });
    json!({
        "version": "1.0",
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": true},
            {"type": "Split", "pattern": {"Regex": RUN}, "behavior": "Isolated", "invert": false},
            bytes,
        ]},
        "decoder": {"type": "Sequence", "decoders": [
            bytes,
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]},
        "model": model,
    })
}

/// Turns off the options that would silently drop text, or give different ids in each run.
pub(super) fn make_deterministic(definition: &mut Value) {
    let Some(fields) = definition.as_object_mut() else { return };
    fields.retain(|name, _| name != "truncation" && name != "padding");
    let model = fields.get_mut("model").and_then(Value::as_object_mut);
    let Some(model) = model.filter(|model| model.contains_key("merges")) else { return };
    model.remove("dropout");
    // Without an unknown token, BPE silently skips the characters that it lacks.
    if model.get("unk_token").is_none_or(Value::is_null)
        && let Some(Value::Object(ids)) = model.get_mut("vocab")
    {
        let next =
            ids.values().filter_map(Value::as_u64).max().map_or(0, |id| id.saturating_add(1));
        ids.entry(UNKNOWN).or_insert(next.into());
        model.insert("unk_token".into(), UNKNOWN.into());
    }
}

/// Whether `definition` normalises and splits as a learnt tokenizer does, which is lossless.
pub(super) fn has_learnt_pipeline(definition: &Value) -> bool {
    let learnt = with_model(Value::Null);
    ["normalizer", "pre_tokenizer"].iter().all(|part| definition[part] == learnt[part])
}

/// When a sentence can be encoded word by word, each with the space before it, with the same ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WordByWord {
    Always,
    /// GPT-2's pattern joins white space across words.
    BetweenSingleSpaces,
    Never,
}

impl WordByWord {
    pub fn of(definition: &Value) -> Self {
        let normalizes_only_by = |kinds: &[&str]| {
            let steps = steps(&definition["normalizer"], "normalizers");
            steps.iter().all(|step| kinds.iter().any(|kind| step["type"] == *kind))
        };
        let mut added = definition["added_tokens"].as_array().into_iter().flatten();
        let by_character =
            ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "BertNormalizer"];
        if added.any(|token| token["special"] != true) || !normalizes_only_by(&by_character) {
            return Self::Never;
        }
        // Later pre-tokenizers only subdivide the pieces of the first.
        let Some(first) = steps(&definition["pre_tokenizer"], "pretokenizers").first() else {
            return Self::Never;
        };
        match first["type"].as_str() {
            Some("Whitespace" | "WhitespaceSplit" | "BertPreTokenizer") => Self::Always,
            Some("Metaspace") if first["split"] == true => Self::Always,
            Some("ByteLevel")
                if first["use_regex"] == true && normalizes_only_by(&["NFC", "Lowercase"]) =>
            {
                Self::BetweenSingleSpaces
            }
            _ => Self::Never,
        }
    }

    pub fn holds_for(self, text: &str) -> bool {
        match self {
            Self::Always => true,
            Self::BetweenSingleSpaces => {
                text.split(' ').all(|word| !word.is_empty() && !word.contains(char::is_whitespace))
            }
            Self::Never => false,
        }
    }
}

/// The steps of a part that is absent, one step, or a sequence under the name `list`.
fn steps<'a>(part: &'a Value, list: &str) -> &'a [Value] {
    match part[list].as_array() {
        Some(steps) => steps,
        None if part.is_null() => &[],
        None => std::slice::from_ref(part),
    }
}
