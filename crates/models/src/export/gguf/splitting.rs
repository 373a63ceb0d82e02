//! Which of llama.cpp's tokenizers splits text as a `tokenizer.json` does. The file's steps decide,
//! never the model's family.

use serde_json::{Value, json};
use tealight_sys::warn;

const LLAMA_3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN_2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// A pattern, whether a word that is a token skips the merges, and llama.cpp's name for the two.
const PATTERNS: [(&str, bool, &str); 4] = [
    (LLAMA_3, true, "llama-bpe"),
    (LLAMA_3, false, "smaug-bpe"),
    (QWEN_2, false, "qwen2"),
    (TEKKEN, true, "tekken"),
];
/// What SentencePiece writes for a space.
pub(super) const SPACE: &str = "▁";

pub(super) enum Splitting {
    /// With llama.cpp's name for the pre-tokenizer.
    ByteLevel(&'static str),
    SentencePiece(SpacePrefix),
}

/// Where a space is put before the text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SpacePrefix {
    Never,
    /// Only at the very start, and so not after a special token.
    First,
    /// At the start and after each special token, unless a space is there.
    WhereMissing,
    Always,
}

impl SpacePrefix {
    /// llama.cpp has only `Always` and `Never`. Returns whether the first is the closer one.
    pub fn in_llama_cpp(self, chats_start_special: bool) -> bool {
        let is_never = self == Self::Never || (self == Self::First && chats_start_special);
        if !is_never && self != Self::Always {
            warn(
                "llama.cpp puts a space before a text and after each special token, and this \
                 tokenizer not always, so a few ids can differ",
            );
        }
        !is_never
    }
}

impl Splitting {
    /// For a byte-level BPE. llama.cpp does not normalise, but text is nearly always in NFC already.
    pub fn of_bytes(
        normalizer: &Value,
        pre_tokenizer: &Value,
        ignores_merges: bool,
    ) -> Option<Self> {
        let is_bytes = |step: &Value, splits: bool| {
            step["type"] == "ByteLevel"
                && step["add_prefix_space"] == false
                && step["use_regex"].as_bool().unwrap_or(true) == splits
        };
        let is_digits =
            |step: &Value| step["type"] == "Digits" && step["individual_digits"] == true;
        let name = match steps(pre_tokenizer)[..] {
            [bytes] if is_bytes(bytes, true) && !ignores_merges => "gpt-2",
            [digits, bytes] if is_digits(digits) && is_bytes(bytes, true) && !ignores_merges => {
                "smollm"
            }
            [split, bytes] if is_bytes(bytes, false) => {
                let is_plain = split["behavior"] == "Isolated" && split["invert"] != true;
                let is_it = |&(pattern, ignores, _): &(&str, bool, &str)| {
                    is_plain && split["pattern"]["Regex"] == pattern && ignores == ignores_merges
                };
                PATTERNS.into_iter().find(is_it)?.2
            }
            _ => return None,
        };
        steps(normalizer).iter().all(|step| step["type"] == "NFC").then_some(Self::ByteLevel(name))
    }

    /// For a BPE over characters that falls back to bytes.
    pub fn of_characters(normalizer: &Value, pre_tokenizer: &Value) -> Option<Self> {
        let prepend = json!({"type": "Prepend", "prepend": SPACE});
        let replace = json!({"type": "Replace", "pattern": {"String": " "}, "content": SPACE});
        // Gemma splits at spaces after it has replaced them all.
        let is_idle = |step: &&Value| {
            step["type"] == "Split" && step["pattern"]["String"] == " " && step["invert"] != true
        };
        let is_metaspace = |step: &Value| {
            step["type"] == "Metaspace" && step["replacement"] == SPACE && step["split"] == false
        };
        let pre_tokenizer = steps(pre_tokenizer);
        let splits_nothing = pre_tokenizer.iter().all(is_idle);
        let prefix = match (&steps(normalizer)[..], &pre_tokenizer[..]) {
            (&[only], _) if *only == replace && splits_nothing => SpacePrefix::Never,
            (&[first, second], _) if *first == prepend && *second == replace && splits_nothing => {
                SpacePrefix::Always
            }
            ([], [step]) if is_metaspace(step) => match step["prepend_scheme"].as_str()? {
                "never" => SpacePrefix::Never,
                "first" => SpacePrefix::First,
                "always" => SpacePrefix::WhereMissing,
                _ => return None,
            },
            _ => return None,
        };
        Some(Self::SentencePiece(prefix))
    }
}

/// The steps of a normalizer or a pre-tokenizer, without the sequences around them.
fn steps(stage: &Value) -> Vec<&Value> {
    match stage["normalizers"].as_array().or(stage["pretokenizers"].as_array()) {
        Some(inner) => inner.iter().flat_map(steps).collect(),
        None => Vec::from_iter(Some(stage).filter(|stage| !stage.is_null())),
    }
}
