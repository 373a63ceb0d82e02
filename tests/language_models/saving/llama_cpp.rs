//! GGUF files in llama.cpp itself.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use tealight::models::{Export, GgufType};
use tealight::prelude::*;
use tempfile::tempdir;

use super::gguf::{by_pattern, changed, sentence_piece};
use super::{decoder, last_logits, tuned};
use crate::library_support::assert_close;

const HARD_TEXT: &str = "<|im_start|>the wick's   tall, WE'LL see 1234567 in\r\n\n\t ticks     \
                         naïve 蜡烛 🕯️!<|im_end|> is all<|im_end|>\n ";
const PROMPT: &str =
    "The wick is short and the flame is tall. What is the weather like today? Play some jazz";

fn run(program: &str, model: &Path, flags: &[&str]) -> String {
    let output = Command::new(program).arg("-m").arg(model).args(flags).output();
    let output = output.unwrap_or_else(|error| panic!("cannot start {program}: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// Compares the ids of hard text, and the logits after `prompt`.
fn assert_agrees(
    what: &str,
    folder: &Path,
    prompt: &str,
    kind: GgufType,
    tolerance: f32,
) -> Result<()> {
    let ((pretrained, model), out) = (tuned(folder, 0.1)?, tempdir()?);
    let (file, tokenizer) = (out.path().join("bot.gguf"), pretrained.tokenizer()?);
    Export::new(&pretrained, &model).gguf(&file, kind)?;

    let ids = run("llama-tokenize", &file, &["--ids", "--no-escape", "-p", HARD_TEXT]);
    let ids: Vec<u32> = serde_json::from_str(&ids).unwrap();
    assert_eq!(ids, tokenizer.tokenize(HARD_TEXT)?.ids(), "{what}");

    let saving = ["--save-logits", "--logits-output-dir", out.path().to_str().unwrap()];
    let exact = ["-t", "1", "-c", "256", "-fa", "off", "-ctk", "f32", "-ctv", "f32", "-p", prompt];
    run("llama-debug", &file, &[&saving[..], &exact].concat());
    let bytes = fs::read(out.path().join("llamacpp-bot.bin"))?;
    let found = Vec::from_iter(bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)));
    assert_close(what, &found, &last_logits(&model, tokenizer.tokenize(prompt)?.ids())?, tolerance);
    Ok(())
}

#[test]
#[ignore = "needs llama.cpp's programs on PATH"]
fn llama_cpp_gives_our_ids_and_logits() -> Result<()> {
    let yarn = json!({"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 128});
    let (config, tokenizer) = ("config.json", "tokenizer.json");
    for (family, file, changes, prompt) in [
        ("llama", tokenizer, by_pattern(false), PROMPT),
        ("llama", tokenizer, sentence_piece(false), PROMPT),
        ("llama-biased", config, json!({"hidden_act": "silu"}), PROMPT),
        // Within its window.
        ("mistral", config, json!({}), "The wick is"),
        ("qwen2", config, json!({"rope_parameters": yarn}), PROMPT),
        ("qwen3", tokenizer, by_pattern(true), PROMPT),
        ("gemma3", tokenizer, sentence_piece(true), PROMPT),
    ] {
        assert_agrees(
            family,
            changed(family, file, &changes)?.path(),
            prompt,
            GgufType::F16,
            5e-3,
        )?;
    }
    assert_agrees("Q8_0", &decoder("qwen2"), PROMPT, GgufType::Q8_0, 0.1)
}
