//! GGUF files, as candle's reader sees them.

use std::fs::{self, File};
use std::path::Path;

use serde_json::{Value, json};
use tealight::Adapters;
use tealight::candle_core::Device::Cpu;
use tealight::candle_core::quantized::GgmlDType;
use tealight::candle_core::quantized::gguf_file::{self, Content};
use tealight::models::{Decoder, DecoderConfig, Export, GgufType};
use tealight::prelude::*;
use tempfile::{NamedTempFile, TempDir};

use super::{copy_of, decoder, edit_json, frozen, tuned};
use crate::library_support::{assert_close, assert_refused};

struct Gguf {
    file: NamedTempFile,
    content: Content,
}

impl Gguf {
    /// Also returns the model, with its adapters merged by tensor ops.
    fn of(folder: &Path, kind: GgufType) -> Result<(Self, Decoder)> {
        let ((pretrained, model), file) = (tuned(folder, 0.1)?, NamedTempFile::new()?);
        Export::new(&pretrained, &model).gguf(&file, kind)?;
        Adapters::of(&model).merge()?;
        let content = Content::read(&mut File::open(&file)?).unwrap();
        Ok((Self { file, content }, model))
    }

    fn tensor(&self, name: &str) -> (GgmlDType, Vec<f32>) {
        let tensor = self.content.tensor(&mut File::open(&self.file).unwrap(), name, &Cpu).unwrap();
        let values = tensor.dequantize(&Cpu).and_then(|own| own.flatten_all()?.to_vec1());
        (tensor.dtype(), values.unwrap())
    }

    fn get(&self, key: &str) -> Value {
        fn to_json(value: &gguf_file::Value) -> Value {
            match value {
                gguf_file::Value::U32(number) => json!(number),
                gguf_file::Value::I32(number) => json!(number),
                gguf_file::Value::F32(number) => json!(number),
                gguf_file::Value::Bool(flag) => json!(flag),
                gguf_file::Value::String(text) => json!(text),
                gguf_file::Value::Array(items) => items.iter().map(to_json).collect(),
                other => panic!("{other:?}"),
            }
        }
        self.content.metadata.get(key).map_or(Value::Null, to_json)
    }
}

fn weight(model: &Decoder, name: &str) -> Vec<f32> {
    let found = model.named_parameters().into_iter().find(|(own, _)| own.ends_with(name));
    found.unwrap().1.tensor().to_vec().unwrap()
}

pub fn changed(family: &str, file: &str, changes: &Value) -> Result<TempDir> {
    let copy = copy_of(&decoder(family))?;
    edit_json(&copy.path().join(file), |json| {
        for (path, value) in changes.as_object().unwrap() {
            *path.split('.').fold(&mut *json, |json, key| &mut json[key]) = value.clone();
        }
    });
    Ok(copy)
}

/// The changes that make a `tokenizer.json` one that was converted from SentencePiece, with Llama 2's
/// space before the text or with Gemma's steps.
pub fn sentence_piece(is_gemma: bool) -> Value {
    let special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"].map(String::from);
    let mut tokens =
        Vec::from_iter(special.into_iter().chain((0..=255).map(|byte| format!("<0x{byte:02X}>"))));
    let joined =
        "▁▁ ▁t he ▁the th in ▁w ▁a is ▁is ll all ▁ta ▁tall ▁▁▁▁ ic ck ick ▁wick".split(' ');
    tokens.extend(joined.chain("▁ t h e i n w a s l c k".split(' ')).map(String::from));
    let splits = tokens
        .iter()
        .skip(259)
        .flat_map(|token| token.char_indices().map(|(at, _)| token.split_at(at)));
    let has = |part: &str| tokens.iter().any(|token| token == part);
    let merges = Vec::from_iter(splits.filter(|(left, right)| has(left) && has(right)));
    let replace = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    let prepend = json!({"type": "Prepend", "prepend": "▁"});
    let split = json!({"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": false});
    json!({
        "normalizer": if is_gemma { replace } else { json!({"type": "Sequence", "normalizers": [prepend, replace]}) },
        "pre_tokenizer": is_gemma.then_some(split),
        "decoder": {"type": "ByteFallback"},
        "model.vocab": Value::from_iter(tokens.iter().zip(0..)),
        "model.merges": merges,
        "model.byte_fallback": true,
    })
}

/// The changes that split a text by Llama 3's pattern or, with single digits, by Qwen's.
pub fn by_pattern(has_single_digits: bool) -> Value {
    let digits = if has_single_digits { "" } else { "{1,3}" };
    let pattern = format!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    );
    let split = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false});
    json!({"pre_tokenizer.pretokenizers": [split, bytes], "model.ignore_merges": !has_single_digits})
}

#[test]
fn llamas_queries_and_keys_are_interleaved_within_each_head_and_qwens_are_not() -> Result<()> {
    let ((llama, model), (qwen, plain)) =
        (Gguf::of(&decoder("llama"), GgufType::F16)?, Gguf::of(&decoder("qwen2"), GgufType::F16)?);
    for kind in ["q", "k"] {
        let (name, stored) =
            (format!("1.self_attn.{kind}_proj.weight"), format!("blk.1.attn_{kind}.weight"));
        // Heads of 8 rows of 32, as two halves that become the inner dimension.
        let given = weight(&model, &name);
        let heads = Tensor::new(given.clone(), [given.len() / 256, 2, 4, 32])?;
        assert_close(&stored, &llama.tensor(&stored).1, &heads.transpose(1, 2)?.to_vec()?, 1e-3);
        assert_close(&stored, &qwen.tensor(&stored).1, &weight(&plain, &name), 1e-3);
    }
    // With a base of 500 and a length of 64, one pair keeps its frequency, and two take the factor.
    let divisors = llama.tensor("rope_freqs.weight").1;
    assert_close("divisors", &[divisors[0], divisors[2], divisors[3]], &[1.0, 32.0, 32.0], 1e-6);
    let has_head = |gguf: &Gguf| gguf.content.tensor_infos.contains_key("output.weight");
    assert!(has_head(&llama) && !has_head(&qwen));
    assert_eq!(
        qwen.tensor("blk.0.attn_v.bias"),
        (GgmlDType::F32, weight(&plain, "0.self_attn.v_proj.bias"))
    );
    Ok(())
}

#[test]
fn gemmas_norms_windows_and_scales_are_as_llama_cpp_reads_them() -> Result<()> {
    let (gguf, model) = Gguf::of(&decoder("gemma3"), GgufType::F16)?;
    for (stored, name, factor) in [
        ("output_norm", "model.norm", 1.0),
        ("blk.0.ffn_norm", "0.pre_feedforward_layernorm", 1.0),
        ("blk.0.attn_q_norm", "0.self_attn.q_norm", (16.0f32 / 6.0).sqrt()),
    ] {
        let expected =
            weight(&model, &format!("{name}.weight")).into_iter().map(|own| (own + 1.0) * factor);
        assert_close(
            stored,
            &gguf.tensor(&format!("{stored}.weight")).1,
            &Vec::from_iter(expected),
            1e-6,
        );
    }
    let keys = [
        "attention.sliding_window",
        "attention.sliding_window_pattern",
        "rope.freq_base",
        "rope.freq_base_swa",
        "rope.scaling.factor",
    ];
    let found = keys.map(|key| gguf.get(&format!("gemma3.{key}")));
    assert_eq!(json!(found), json!([4, 2, 1000.0, 50.0, 8.0]));
    let (mistral, _) = Gguf::of(&decoder("mistral"), GgufType::F16)?;
    assert_eq!(mistral.get("llama.context_length"), 5, "its window");
    Ok(())
}

#[test]
fn matrices_are_quantised_unless_their_rows_are_no_whole_blocks() -> Result<()> {
    let odd = changed("qwen2", "config.json", &json!({"intermediate_size": 40}))?;
    let config = DecoderConfig::load(odd.path().join("config.json"))?;
    Decoder::new(&config.with_random_weights()).save(odd.path().join("model.safetensors"))?;
    for (kind, dtype, tolerance) in
        [("Q8_0", GgmlDType::Q8_0, 0.005), ("q4_0", GgmlDType::Q4_0, 0.13)]
    {
        let (gguf, model) = Gguf::of(odd.path(), kind.parse()?)?;
        for (stored, name, dtype, tolerance) in [
            ("blk.1.ffn_up", "1.mlp.up_proj", dtype, tolerance),
            ("blk.1.ffn_down", "1.mlp.down_proj", GgmlDType::F16, 1e-3),
            ("token_embd", "embed_tokens", GgmlDType::Q8_0, 0.005),
        ] {
            let (found, values) = gguf.tensor(&format!("{stored}.weight"));
            assert_eq!(found, dtype, "{stored}");
            assert_close(stored, &values, &weight(&model, &format!("{name}.weight")), tolerance);
        }
    }
    assert_refused("q5_k".parse::<GgufType>(), &["q5_k", "q4_0"]);
    Ok(())
}

#[test]
fn the_tokenizer_has_a_token_for_each_row_its_template_and_its_stop_tokens() -> Result<()> {
    let folder = changed("qwen2", "generation_config.json", &json!({"eos_token_id": [0, 2]}))?;
    let (gguf, _) = Gguf::of(folder.path(), GgufType::F16)?;
    let get = |key: &str| gguf.get(&format!("tokenizer.ggml.{key}"));
    let found = ["model", "pre", "eos_token_id", "eot_token_id", "add_bos_token"].map(get);
    assert_eq!(json!(found), json!(["gpt2", "smollm", 2, 0, false]));
    let (tokens, types) = (get("tokens"), get("token_type"));
    assert_eq!(
        json!([tokens[2], types[2], types[3], tokens[319], types[319]]),
        json!(["<|im_end|>", 3, 1, "[PAD319]", 5])
    );
    assert_eq!(get("merges").as_array().unwrap().len(), 310 - 256 - 3);
    assert_eq!(
        gguf.get("tokenizer.chat_template"),
        fs::read_to_string(folder.path().join("chat_template.jinja"))?
    );
    Ok(())
}

#[test]
fn the_tokenizers_own_steps_choose_llama_cpps() -> Result<()> {
    let mut first = sentence_piece(false);
    first["normalizer"] = Value::Null;
    first["pre_tokenizer"] =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
    for (changes, expected) in [
        (first, json!(["llama", "default", false])),
        (by_pattern(true), json!(["gpt2", "qwen2", null])),
        (by_pattern(false), json!(["gpt2", "llama-bpe", null])),
        (sentence_piece(false), json!(["llama", "default", true])),
        (sentence_piece(true), json!(["llama", "default", false])),
    ] {
        let (gguf, _) =
            Gguf::of(changed("llama", "tokenizer.json", &changes)?.path(), GgufType::F16)?;
        let get = |key: &str| gguf.get(&format!("tokenizer.ggml.{key}"));
        assert_eq!(json!(["model", "pre", "add_space_prefix"].map(get)), expected);
        if expected[0] == "llama" {
            assert!(
                get("scores")[260].as_f64() > get("scores")[261].as_f64()
                    && get("token_type")[3] == 6
            );
        }
    }
    Ok(())
}

#[test]
fn what_llama_cpp_would_compute_differently_is_refused_by_name() -> Result<()> {
    let yarn = json!({"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "beta_fast": 8});
    for (family, file, changes, part) in [
        ("llama", "config.json", json!({"hidden_act": "relu"}), "Relu"),
        ("qwen2", "config.json", json!({"rope_parameters": yarn}), "`yarn`"),
        (
            "gemma3",
            "config.json",
            json!({"layer_types": ["full_attention", "sliding_attention"]}),
            "`layer_types`",
        ),
        ("llama", "tokenizer.json", json!({"pre_tokenizer": {"type": "Whitespace"}}), "Whitespace"),
        ("llama", "tokenizer.json", json!({"normalizer": {"type": "Lowercase"}}), "Lowercase"),
    ] {
        let outcome = Gguf::of(changed(family, file, &changes)?.path(), GgufType::F16);
        assert_refused(outcome, &["cannot be written as GGUF", part]);
    }
    let (pretrained, model) = frozen(&decoder("llama"))?;
    let theirs = NamedTempFile::new()?;
    fs::write(&theirs, b"GGUF from another program")?;
    assert_refused(
        Export::new(&pretrained, &model).gguf(&theirs, GgufType::F16),
        &["no earlier export"],
    );
    Ok(())
}
