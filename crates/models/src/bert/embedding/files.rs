//! Reads and writes the files that `sentence-transformers` keeps beside an encoder.

use std::fs;
use std::io::Write;
use std::path::{Component, Path};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tealight_core::Result;
use tealight_hub::{FileSet, Hub};
use tealight_nn::FileError;
use tealight_sys::{SETTINGS_LIMIT_BYTES, notice, read_text, write_atomically};

use super::{EmbeddingConfig, Pooling};
use crate::bert::Pretrained;
use crate::pretrained::settings::{Object, Settings};
use crate::pretrained::{CONFIG_FILE, bad_config};

const MODULES_FILE: &str = "modules.json";
const MODEL_FILE: &str = "config_sentence_transformers.json";
const ENCODER_FILE: &str = "sentence_bert_config.json";
/// Its names in older models.
const OLD_ENCODER_FILES: [&str; 3] = [
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_xlm-roberta_config.json",
];
/// The modules that are implemented, in their order, and their folders in a saved model.
const MODULES: [(&str, &str); 3] =
    [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")];
/// Each one's name in `pooling_mode`, and its flag in older files, which imply this order.
const POOLINGS: [(Pooling, &str, &str); 6] = [
    (Pooling::Cls, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::MeanSqrtLength, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::LastToken, "lasttoken", "pooling_mode_lasttoken"),
];
/// Settings of the encoder that would change its vectors.
const UNIMPLEMENTED: [&str; 10] = [
    "query_length",
    "document_length",
    "query_expansion",
    "processing_kwargs",
    "model_args",
    "model_kwargs",
    "config_args",
    "config_kwargs",
    "tokenizer_args",
    "processor_kwargs",
];

#[derive(Deserialize)]
struct ListedModule {
    #[serde(rename = "type")]
    class: String,
    #[serde(default)]
    path: String,
}

impl EmbeddingConfig {
    /// The settings of `pretrained`. For a model on the hub, their files
    /// are downloaded from the same commit. An encoder without `modules.json` gets mean pooling.
    ///
    /// A module or a setting that is not implemented is refused by name.
    pub fn open(pretrained: &Pretrained) -> Result<Self> {
        let (name, folder) = (pretrained.name(), pretrained.folder());
        let fetch = |choices: &[&str]| {
            let Some(commit) = folder.file_name().filter(|_| !Path::new(name).is_dir()) else {
                return Ok(());
            };
            let pinned = format!("{}@{}", name.split('@').next().unwrap_or(name), commit.display());
            let files = FileSet::new(CONFIG_FILE).expected(choices.iter().copied());
            Hub::from_environment().snapshot(&pinned, &files).map(drop)
        };
        let find = |choices: &[&str]| -> Result<_> {
            fetch(choices)?;
            Ok(choices.iter().map(|file| folder.join(file)).find(|path| path.exists()))
        };

        let (mut config, positions) = (Self::plain(pretrained)?, pretrained.config().max_length());
        let Some(list) = find(&[MODULES_FILE])? else {
            notice(format_args!("{name} has no {MODULES_FILE} here, so it gets mean pooling"));
            return Ok(config);
        };
        let modules: Vec<ListedModule> = read(&list)?;
        check_modules(&modules).map_err(|problem| bad_config(&list, problem))?;
        config.is_normalized = modules.len() == MODULES.len();

        let [pooling, normalize] =
            [1, 2].map(|index| modules.get(index).map(|own| format!("{}/{CONFIG_FILE}", own.path)));
        let pooling = pooling.unwrap_or_default();
        let missing = || bad_config(&list, format!("it names {pooling}, which is missing"));
        read_settings(Some(&find(&[&pooling])?.ok_or_else(missing)?), |file| {
            config.read_pooling(file)
        })?;
        let normalize = normalize.map(|file| folder.join(file)).filter(|path| path.exists());
        read_settings(normalize.as_deref(), |file| {
            let whole = || [(json!("sentence_embedding"), ())];
            file.choice("module_input_name", whole())?;
            file.choice("module_output_name", whole()).map(drop)
        })?;
        let encoder = find(&[&[ENCODER_FILE][..], &OLD_ENCODER_FILES].concat())?;
        read_settings(encoder.as_deref(), |file| config.read_encoder(file))?;
        read_settings(find(&[MODEL_FILE])?.as_deref(), |file| config.read_prompts(file))?;
        config.max_length = config.max_length.min(positions);
        Ok(config)
    }

    /// Writes the files beside a saved encoder, in the layout that all versions of
    /// `sentence-transformers` read. They say that vectors are compared by their cosines.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let listed = MODULES.iter().take(2 + usize::from(self.is_normalized)).enumerate();
        let modules = listed.map(|(index, (class, path))| {
            let class = format!("sentence_transformers.models.{class}");
            json!({"idx": index, "name": index.to_string(), "path": path, "type": class})
        });
        let encoder =
            json!({"max_seq_length": self.max_length, "do_lower_case": self.is_lower_case});
        let model = json!({
            "prompts": self.prompts,
            "default_prompt_name": self.default_prompt_name,
            "similarity_fn_name": "cosine",
        });
        let files = [
            (MODULES_FILE.into(), modules.collect()),
            (format!("{}/{CONFIG_FILE}", MODULES[1].1), self.pooling_settings()),
            (ENCODER_FILE.into(), encoder),
            (MODEL_FILE.into(), model),
        ];
        files.iter().try_for_each(|(name, value)| write(&folder.as_ref().join(name), value))
    }

    fn plain(pretrained: &Pretrained) -> Result<Self> {
        let mut max_length = pretrained.config().max_length();
        let path = Some(pretrained.folder().join("tokenizer_config.json")).filter(|it| it.exists());
        read_settings(path.as_deref(), |file| {
            // A tokenizer without a limit has 1e30 here.
            let limit = file.get("model_max_length").and_then(Value::as_u64);
            max_length = limit.map_or(max_length, |limit| max_length.min(limit as usize));
            Ok(())
        })?;
        Ok(Self {
            token_width: pretrained.config().width(),
            max_length,
            is_lower_case: false,
            pooling: vec![Pooling::Mean],
            pools_prompt: true,
            is_normalized: false,
            prompts: Default::default(),
            default_prompt_name: None,
        })
    }

    fn read_pooling(&mut self, file: &Settings<'_>) -> Result<(), String> {
        let named = |mode: &Value| {
            let found = POOLINGS.iter().find(|(_, name, _)| mode == name);
            found.map(|own| own.0).ok_or_else(|| format!("the pooling {mode} is not implemented"))
        };
        let mut pooling = Vec::new();
        match file.get("pooling_mode") {
            Some(Value::Array(modes)) if modes.len() > POOLINGS.len() => {
                return Err(format!("`pooling_mode` lists over {} modes", POOLINGS.len()));
            }
            Some(Value::Array(modes)) => {
                pooling = modes.iter().map(named).collect::<Result<_, _>>()?
            }
            Some(mode) => pooling.push(named(mode)?),
            None => {
                for key in file.0.keys().filter(|key| key.starts_with("pooling_mode_")) {
                    if file.flag(key)? == Some(true) {
                        let found = POOLINGS.iter().find(|(_, _, flag)| flag == key);
                        pooling.push(found.ok_or_else(|| format!("`{key}` is not implemented"))?.0);
                    }
                }
                pooling.sort();
            }
        }
        if !pooling.is_empty() {
            self.pooling = pooling;
        }
        self.pools_prompt = file.flag("include_prompt")?.unwrap_or(true);
        Ok(())
    }

    fn pooling_settings(&self) -> Value {
        let mut settings = json!({"word_embedding_dimension": self.token_width});
        if self.pooling.is_sorted_by(|one, next| one < next) {
            for (pooling, _, flag) in POOLINGS {
                settings[flag] = self.pooling.contains(&pooling).into();
            }
        } else {
            let name = |own: &Pooling| POOLINGS[*own as usize].1;
            settings["pooling_mode"] = self.pooling.iter().map(name).collect();
        }
        settings["include_prompt"] = self.pools_prompt.into();
        settings
    }

    fn read_encoder(&mut self, file: &Settings<'_>) -> Result<(), String> {
        expect_unset(file, &UNIMPLEMENTED)?;
        file.choice("transformer_task", [(json!("feature-extraction"), ())])?;
        file.choice("module_output_name", [(json!("token_embeddings"), ())])?;
        self.is_lower_case = file.flag("do_lower_case")?.unwrap_or(false);
        file.size("max_seq_length", &mut self.max_length, crate::MAX_SIZE)
    }

    fn read_prompts(&mut self, file: &Settings<'_>) -> Result<(), String> {
        expect_unset(file, &["truncate_dim"])?;
        file.choice("model_type", [(json!("SentenceTransformer"), ())])?;
        for (name, prompt) in file.object("prompts")?.into_iter().flatten() {
            let text = prompt.as_str().or(prompt.is_null().then_some(""));
            let text =
                text.ok_or_else(|| format!("the prompt `{name}` is {prompt}, not a text"))?;
            self.prompts.insert(name.clone(), text.into());
        }
        if let Some(name) = file.get("default_prompt_name") {
            let known = name.as_str().filter(|name| self.prompts.contains_key(*name));
            let problem =
                || format!("`default_prompt_name` is {name}, and no prompt has that name");
            self.default_prompt_name = Some(known.ok_or_else(problem)?.into());
        }
        Ok(())
    }
}

fn check_modules(modules: &[ListedModule]) -> Result<(), String> {
    const IMPLEMENTED: &str =
        "tealight computes a Transformer, a Pooling and an optional Normalize";
    for (index, ListedModule { class, path }) in modules.iter().enumerate() {
        let name =
            class.strip_prefix("sentence_transformers.").and_then(|own| own.rsplit('.').next());
        if name.is_none() || name != MODULES.get(index).map(|own| own.0) {
            return Err(format!("module {index} is `{class}`, and {IMPLEMENTED}"));
        }
        let is_inside = Path::new(path).components().all(|own| matches!(own, Component::Normal(_)));
        if !is_inside || path.is_empty() != (index == 0) {
            return Err(format!(
                "`{class}` is in {path:?}, but the encoder must be in the model's own folder, and \
                 each other module in a subfolder"
            ));
        }
    }
    if modules.len() < 2 { Err(format!("it has no Pooling, and {IMPLEMENTED}")) } else { Ok(()) }
}

fn expect_unset(file: &Settings<'_>, keys: &[&str]) -> Result<(), String> {
    let set = keys.iter().find(|key| file.get(key).is_some_and(|value| *value != json!({})));
    set.map_or(Ok(()), |key| Err(format!("`{key}` is set, and tealight does not implement it")))
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_text(path, SETTINGS_LIMIT_BYTES).map_err(FileError::io("read", path))?;
    serde_json::from_str(&text).map_err(|cause| bad_config(path, cause.to_string()))
}

fn read_settings(
    path: Option<&Path>,
    take: impl FnOnce(&Settings<'_>) -> Result<(), String>,
) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    take(&Settings(&read::<Object>(path)?)).map_err(|problem| bad_config(path, problem))
}

fn write(path: &Path, value: &Value) -> Result<()> {
    let failed = FileError::io("write", path);
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(&failed)?;
    write_atomically(path, &failed, |file| writeln!(file, "{value:#}").map_err(&failed))
}
