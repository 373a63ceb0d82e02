//! The files beside a base model's weights: its configuration, tokenizer and chat template.

use std::fs;

use serde_json::json;

use crate::support::{Sandbox, TRAIN};

const TEMPLATE: &str = "base/chat_template.jinja";

fn text(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8(sandbox.read(name)).unwrap()
}

#[test]
fn an_adapters_own_template_is_trained_on_answered_with_and_exported() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{TRAIN} --steps 1 --out first"));
    fs::remove_file(sandbox.path("first/adapter/tealight_job.json")).unwrap();
    fs::rename(sandbox.path("first/adapter"), sandbox.path("peft")).unwrap();
    sandbox.assert_refused("predict first wick?", &["`adapter`", "--resume"]);
    let ask =
        |model: &str| sandbox.run(&format!("predict {model} wick? --max-new-tokens 8")).stdout;
    let before = ask("peft");

    let own = format!("Candles only. {}", text(&sandbox, TEMPLATE));
    sandbox.write("peft/chat_template.jinja", &own);
    sandbox.assert_refused("predict peft wick?", &["peft", "no tokenizer.json"]);
    for file in ["tokenizer.json", "tokenizer_config.json"] {
        sandbox.write(&format!("peft/{file}"), sandbox.read(&format!("base/{file}")));
    }
    assert_ne!(ask("peft"), before);
    let said = sandbox.run(&format!("{} --steps 1 --out run", TRAIN.replace("base", "peft")));
    assert!(said.stderr.contains("Candles only."), "{}", said.stderr);

    fs::remove_dir_all(sandbox.path("peft")).unwrap();
    sandbox.run("export run merged");
    assert_eq!(text(&sandbox, "merged/chat_template.jinja"), own);
    assert_eq!(ask("merged"), ask("run"));
    sandbox.run("export run bot.gguf");
    assert!(String::from_utf8_lossy(&sandbox.read("bot.gguf")).contains("Candles only."));
}

#[test]
fn a_base_may_be_saved_again_but_its_settings_may_not_change() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{TRAIN} --steps 1 --out run"));
    // Stored runs have these, so the way that they are computed must stay.
    let stored = sandbox.json("run/tealight_job.json")["base_settings"].take();
    assert_eq!(
        (&stored["hidden_act"], &stored["tokenizer"]),
        (&json!("silu"), &json!("84ed159bb49bfb9a"))
    );

    let resume = format!("{TRAIN} --steps 2 --out run --resume");
    let score = "train chat --model run --validation chats.jsonl --steps 0";
    for (file, old, new, part) in [
        ("base/config.json", "100.0", "500.0", "rope_parameters"),
        ("base/config.json", "silu", "relu", "hidden_act"),
        (TEMPLATE, "turn.role", "turn.role ~ ':'", "chat template"),
        ("base/tokenizer.json", "<|endoftext|>", "<|other|>", "the tokenizer"),
    ] {
        let before = text(&sandbox, file);
        sandbox.write(file, before.replace(old, new));
        for line in ["predict run wick?", "export run out", "export run out.gguf", score, &resume] {
            sandbox.assert_refused(line, &["has changed", part]);
        }
        sandbox.write(file, before);
    }

    let mut config = sandbox.json("base/config.json");
    (config["rope_parameters"], config["rope_theta"]) = (json!(null), json!(100));
    sandbox.write("base/config.json", config.to_string());
    sandbox.write("base/tokenizer.json", format!("{:#}", sandbox.json("base/tokenizer.json")));
    sandbox.run(&resume);
}

#[test]
fn a_saved_model_names_the_templates_end_of_turn_among_its_stop_ids() {
    let sandbox = Sandbox::new();
    sandbox.write("base/generation_config.json", r#"{"eos_token_id": 0, "top_k": 5}"#);
    sandbox.run(&format!("{TRAIN} --steps 1 --full --out run"));
    sandbox.run("export base merged");
    for folder in ["run", "merged"] {
        let found = sandbox.json(&format!("{folder}/generation_config.json"));
        assert_eq!(found, json!({"eos_token_id": [0, 2], "top_k": 5}));
    }
}
