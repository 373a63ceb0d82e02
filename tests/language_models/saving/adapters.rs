//! A decoder's adapters, from PEFT and for it.

use std::env;
use std::process::Command;

use serde_json::json;
use tealight::models::{Export, PretrainedDecoder};
use tealight::prelude::*;
use tealight::{Adapters, SavedAdapters};
use tempfile::tempdir;

use super::{
    FAMILIES, copy_of, decoder, edit_json, fixture, frozen, logits, quantize, randomise_trained,
    read_json, save_adapters, tuned,
};
use crate::library_support::{assert_close, assert_refused, lines};

#[test]
fn pefts_16_bit_adapters_give_its_logits_and_train_on() -> Result<()> {
    for name in ["rslora", "tied", "pickled"] {
        let (folder, again) = (fixture("adapters").join(name), tempdir()?);
        let saved = SavedAdapters::open(&folder)?;
        assert_eq!(
            (saved.task_type(), saved.rank(), saved.is_base_nf4()),
            (Some("CAUSAL_LM"), 2, false)
        );
        let pretrained = PretrainedDecoder::open(decoder(saved.base_model().unwrap()))?;
        let (model, reopened) = (pretrained.model()?, pretrained.model()?);
        Adapters::load(&model, &folder)?;
        let expected: Vec<f32> =
            serde_json::from_value(read_json(&folder.join("logits.json"))).unwrap();
        assert_close(name, &logits(&model)?, &expected, 1e-4);

        let history = Trainer::new(&model, Adam::new(0.01)).progress(false).fit(&lines(&[4]), 2)?;
        assert!(history.losses()[1] < history.losses()[0]);
        save_adapters(&model, &pretrained, again.path())?;
        Adapters::load(&reopened, &again)?;
        assert_eq!(logits(&reopened)?, logits(&model)?);
    }
    Ok(())
}

#[test]
fn an_option_that_would_compute_something_else_is_refused_by_name() -> Result<()> {
    let (_, model) = frozen(&decoder("qwen2"))?;
    for (option, value) in [
        ("use_dora", json!(true)),
        ("rank_pattern", json!({"q_proj": 4})),
        ("alpha_pattern", json!({"q_proj": 4})),
        ("lora_bias", json!(true)),
        ("fan_in_fan_out", json!(true)),
        ("trainable_token_indices", json!([1, 2])),
        ("layer_replication", json!([[0, 2], [1, 2]])),
        ("alora_invocation_tokens", json!([1])),
        ("init_lora_weights", json!("pissa")),
        ("ensure_weight_tying", json!(false)),
    ] {
        let folder = copy_of(&fixture("adapters/tied"))?;
        edit_json(&folder.path().join("adapter_config.json"), |config| config[option] = value);
        assert_refused(Adapters::load(&model, &folder), &[option, "merge_and_unload"]);
    }
    assert_refused(
        Adapters::load(&model, fixture("adapters/head")),
        &["target_modules", "lm_head"],
    );
    assert!(Adapters::of(&model).is_empty());
    let (_, biased) = frozen(&decoder("llama-biased"))?;
    assert_refused(Adapters::load(&biased, fixture("adapters/bias")), &["`bias`"]);
    Ok(())
}

#[test]
#[ignore = "needs a Python with transformers and PEFT, named in PYTHON"]
fn peft_and_transformers_compute_the_same_from_adapters_and_merged_folders() -> Result<()> {
    let (root, mut cases) = (tempdir()?, Vec::new());
    for family in FAMILIES {
        let (pretrained, model) = tuned(&decoder(family), 0.1)?;
        let [adapter, merged] =
            ["adapter", "merged"].map(|own| root.path().join(format!("{family}-{own}")));
        save_adapters(&model, &pretrained, &adapter)?;
        cases.push((adapter, logits(&model)?));
        if family == "qwen3" {
            quantize(&model)?;
        }
        let shard_bytes = if family == "llama" { 50_000 } else { usize::MAX };
        Export::new(&pretrained, &model).shard_bytes(shard_bytes).merged(&merged)?;
        cases.push((merged, logits(&model)?));
    }
    let (pretrained, tied) = (PretrainedDecoder::open(decoder("qwen2"))?, root.path().join("tied"));
    let model = pretrained.model()?;
    model.lora(2).also_train(["embed_tokens"]).apply(&model)?;
    randomise_trained(&model, 0.1)?;
    save_adapters(&model, &pretrained, &tied)?;
    cases.push((tied, logits(&model)?));

    let output = Command::new(env::var_os("PYTHON").unwrap_or("python3".into()))
        .args(["scripts/adapter_reference.py", "logits"])
        .args(cases.iter().map(|(folder, _)| folder))
        .output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8_lossy(&output.stdout);
    assert_eq!(printed.lines().count(), cases.len());
    for (line, (folder, expected)) in printed.lines().zip(&cases) {
        let found: Vec<f32> = serde_json::from_str(line).unwrap();
        assert_close(&folder.display().to_string(), &found, expected, 1e-4);
    }
    Ok(())
}
