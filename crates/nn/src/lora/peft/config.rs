//! Reads PEFT's `adapter_config.json`.

use std::path::Path;

use serde_json::{Map, Value};
use tealight_core::{ErrorKind, Result};
use tealight_sys::{SETTINGS_LIMIT_BYTES, read_text};

use super::tied::TYING_OPTION;
use crate::{FileError, Lora};

/// Options that are read here, appear in the tensors' names, or do not affect a trained adapter.
/// PEFT keeps adding options, so any other that is set is an error.
const KNOWN_OPTIONS: [&str; 23] = [
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "enable_lora",
    TYING_OPTION,
    "eva_config",
    "exclude_modules",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_alpha",
    "lora_dropout",
    "megatron_core",
    "merge_weights",
    "modules_to_save",
    "peft_version",
    "qalora_group_size",
    "r",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
    "use_rslora",
];
/// Initialisations that leave the base weights unchanged, unlike PiSSA and OLoRA.
const PLAIN_INITIALISATIONS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];

#[derive(Clone, Debug)]
pub(super) struct Config {
    pub lora: Lora,
    pub base_model: Option<String>,
    pub task_type: Option<String>,
    pub ties_weights: bool,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let refuse =
            |problem: String| ErrorKind::File.error(format!("{}: {problem}", path.display()));
        let text = read_text(path, SETTINGS_LIMIT_BYTES).map_err(FileError::io("read", path))?;
        let config: Map<String, Value> = serde_json::from_str(&text)
            .map_err(|cause| refuse(format!("{cause}. Save the adapter again")))?;
        if let Some((option, value)) =
            config.iter().find(|(option, value)| !is_plain(option, value))
        {
            return Err(refuse(format!(
                "`{option}` is {value}, and tealight reads plain LoRA only. Merge it with PEFT's \
             `merge_and_unload`, and load the merged model"
            )));
        }
        let config = Value::from(config);
        let (Some(_), Some(rank), Some(alpha)) =
            (config["peft_type"].as_str(), config["r"].as_u64(), config["lora_alpha"].as_f64())
        else {
            let problem = "`peft_type`, `r` or `lora_alpha` is missing. Save the adapter again";
            return Err(refuse(problem.into()));
        };
        // Rank-stabilised LoRA divides by the root of the rank.
        let alpha = if config["use_rslora"] == true { alpha * (rank as f64).sqrt() } else { alpha };
        let dropout = config["lora_dropout"].as_f64().unwrap_or(0.0);
        let lora = Lora::new(rank as usize).alpha(alpha as f32).dropout(dropout as f32);
        lora.check().map_err(|error| refuse(error.to_string()))?;
        let [base_model, task_type] = ["base_model_name_or_path", "task_type"]
            .map(|key| config[key].as_str().map(String::from));
        Ok(Self { lora, base_model, task_type, ties_weights: config[TYING_OPTION] == true })
    }
}

fn is_plain(option: &str, value: &Value) -> bool {
    match (option, value) {
        ("peft_type", kind) => kind == "LORA",
        ("init_lora_weights", Value::Bool(_)) | (_, Value::Null | Value::Bool(false)) => true,
        ("init_lora_weights", Value::String(way)) => {
            PLAIN_INITIALISATIONS.contains(&&*way.to_lowercase())
        }
        (_, Value::Object(entries)) if entries.is_empty() => true,
        (_, Value::Array(items)) if items.is_empty() => true,
        _ => KNOWN_OPTIONS.contains(&option),
    }
}
