//! The tiny tokenizers and templates of `scripts/chat_fixtures.py`, and ways to look at examples.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tealight_core::IGNORED_LABEL;
use tealight_data::{ChatFormat, ChatTemplate, Chats, Files, PretrainedTokenizer};

use crate::support::{sequences, whole};

/// One works on bytes, and the other as SentencePiece does. Both put BOS before a text.
pub const TOKENIZERS: [&str; 2] = ["bytes", "pieces"];
pub const BOS: u32 = 0;
pub const EOS: u32 = 1;
pub const START: u32 = 2;
/// The end of a turn, which is also the pad token.
pub const END: u32 = 3;

pub fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../../tests/fixtures/chats", name].iter().collect()
}

/// What `transformers` gave.
pub fn expected() -> Value {
    serde_json::from_slice(&fs::read(fixture("expected.json")).unwrap()).unwrap()
}

pub fn source(template: &str) -> String {
    fs::read_to_string(fixture(&format!("templates/{template}.jinja"))).unwrap()
}

pub fn without_template(tokenizer: &str) -> ChatFormat {
    ChatFormat::new(&PretrainedTokenizer::load(fixture(tokenizer)).unwrap())
}

pub fn with_source(tokenizer: &str, source: &str) -> ChatFormat {
    without_template(tokenizer).template(ChatTemplate::new(source).unwrap())
}

pub fn turns() -> ChatFormat {
    with_source("bytes", &source("turns"))
}

/// A line of JSON Lines, in which the user and the assistant take turns.
pub fn chat(texts: &[&str]) -> String {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages = roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text}));
    format!("{}\n", json!({"messages": Value::from_iter(messages)}))
}

/// Each example's inputs and targets.
pub fn examples(chats: &Chats) -> Vec<(Vec<u32>, Vec<u32>)> {
    let batch = whole(&chats.examples());
    let pairs = sequences(&batch.inputs()[0]).into_iter().zip(sequences(&batch.targets()[0]));
    pairs.map(|(inputs, targets)| (inputs.into(), targets.into())).collect()
}

/// Each run of targets, after all the ids that the model has seen before it.
pub fn answers(chats: &Chats) -> Vec<(Vec<u32>, Vec<u32>)> {
    let mut answers = Vec::new();
    for (inputs, targets) in examples(chats) {
        assert_eq!(inputs.len(), targets.len());
        let mut pairs = targets.iter().zip(&inputs[1..]);
        assert!(pairs.all(|(target, next)| target == next || *target == IGNORED_LABEL));
        let mut start = 0;
        for run in targets.chunk_by(|a, b| (*a == IGNORED_LABEL) == (*b == IGNORED_LABEL)) {
            if run[0] != IGNORED_LABEL {
                answers.push((inputs[..=start].into(), run.into()));
            }
            start += run.len();
        }
    }
    answers
}

/// The text of each run of targets.
pub fn trained(files: Files, format: &ChatFormat) -> Vec<String> {
    let text = |ids: &[u32]| format.tokenizer().decode_with_special_tokens(ids).unwrap();
    let added = |(prompt, answer): (Vec<u32>, Vec<u32>)| {
        text(&[&prompt[..], &answer].concat())[text(&prompt).len()..].to_owned()
    };
    answers(&Chats::open(files, format).unwrap()).into_iter().map(added).collect()
}
