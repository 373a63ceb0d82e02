//! A model's chat template: a Jinja program that writes a conversation as text.

mod date;
mod engine;
mod json;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use minijinja::{Environment, Error, ErrorKind, Value};
use tealight_sys::{read_text, write_atomically};

pub use self::date::ChatDate;
use crate::fingerprint::Fingerprint;
use crate::{DataError, Result};

/// Put inside a special token that a message spells, so that the tokenizer reads it as text. It is
/// one of the characters that Unicode sets aside for a program's own use.
pub(crate) const ESCAPE: char = '\u{fdd0}';

const DEFAULT: &str = "default";
const TOOL_USE: &str = "tool_use";
const FILES: [(&str, &str); 2] =
    [(DEFAULT, "chat_template.jinja"), (TOOL_USE, "additional_chat_templates/tool_use.jinja")];
const SOURCE_LIMIT_BYTES: usize = 1 << 20;
/// A unit of fuel is one instruction, or 64 bytes of text. A plain chat takes a few hundred.
const FUEL: u64 = 200_000;
const FUEL_PER_MESSAGE: u64 = 1000;
const MESSAGE_BYTES_PER_FUEL: u64 = 2;

/// A chat template in Jinja, which is rendered as `transformers` renders it. Cloning is cheap.
#[derive(Clone)]
pub struct ChatTemplate(Arc<Templates>);

struct Templates {
    /// A model may have several, by name.
    sources: BTreeMap<String, String>,
    /// Compiled on first use, so that a template is no obstacle to a job that does not need it.
    compiled: OnceLock<Result<Environment<'static>>>,
}

/// What a template is given.
pub(crate) struct Variables<'a> {
    pub messages: Vec<Value>,
    /// The size of the messages' text, which the allowed work grows with.
    pub message_bytes: usize,
    pub tools: Option<Value>,
    pub add_generation_prompt: bool,
    pub special_tokens: &'a BTreeMap<String, String>,
    pub date: ChatDate,
}

impl ChatTemplate {
    /// Compiles a template's source.
    pub fn new(source: impl Into<String>) -> Result<Self> {
        let template = Self::named([(DEFAULT.into(), source.into())].into());
        template.compiled()?;
        Ok(template)
    }

    /// The source. Of a list of named templates, it is the one named `default`.
    pub fn source(&self) -> &str {
        self.0.sources.get(DEFAULT).map_or("", String::as_str)
    }

    /// The templates in a model's folder: its files, or else the value in its tokenizer's settings.
    pub(crate) fn find(folder: &Path, stated: Option<&serde_json::Value>) -> Result<Option<Self>> {
        let mut sources = BTreeMap::new();
        for (name, file) in FILES {
            let path = folder.join(file);
            if path.exists() {
                let source = read_text(&path, SOURCE_LIMIT_BYTES);
                sources.insert(
                    name.into(),
                    source.map_err(|cause| DataError::io("read", &path, cause))?,
                );
            }
        }
        if let Some(stated) = stated.filter(|_| sources.is_empty()) {
            let listed = stated.as_array().into_iter().flatten();
            let listed = listed.filter_map(|it| Some((it["name"].as_str()?, &it["template"])));
            let keyed = stated.as_object().into_iter().flatten().map(|(name, it)| (&**name, it));
            let all = listed.chain(keyed).chain([(DEFAULT, stated)]);
            sources.extend(all.filter_map(|(name, it)| Some((name.into(), it.as_str()?.into()))));
        }
        sources.retain(|_, source: &mut String| !source.trim().is_empty());
        Ok((!sources.is_empty()).then(|| Self::named(sources)))
    }

    /// Writes the templates that have a file's name, and says whether that was all of them.
    pub(crate) fn save(&self, folder: &Path) -> Result<bool> {
        let mut written = 0;
        for (name, file) in FILES {
            if let Some(source) = self.0.sources.get(name) {
                let path = folder.join(file);
                let failed = |cause| DataError::io("write", &path, cause);
                write_atomically(&path, failed, |file| {
                    file.write_all(source.as_bytes()).map_err(failed)
                })?;
                written += 1;
            }
        }
        Ok(written == self.0.sources.len())
    }

    pub(crate) fn render(&self, variables: Variables) -> Result<String> {
        let Variables { messages, message_bytes, tools, special_tokens, date, .. } = variables;
        let name = if tools.is_some() && self.0.sources.contains_key(TOOL_USE) {
            TOOL_USE
        } else {
            DEFAULT
        };
        if !self.0.sources.contains_key(name) {
            let names = Vec::from_iter(self.0.sources.keys());
            return Err(failure(format!("the model has {names:?}, but none named {DEFAULT:?}")));
        }
        let mut environment = self.compiled()?.clone();
        let for_messages = messages.len() as u64 * FUEL_PER_MESSAGE;
        environment
            .set_fuel(Some(FUEL + for_messages + message_bytes as u64 / MESSAGE_BYTES_PER_FUEL));
        let tokens = special_tokens.iter().map(|(name, token)| (&**name, Value::from(token)));
        let context = Value::from_pairs(tokens.chain([
            ("messages", messages.into()),
            ("tools", tools.into()),
            ("documents", ().into()),
            ("add_generation_prompt", variables.add_generation_prompt.into()),
            ("strftime_now", engine::strftime_now(date)),
        ]));
        let rendered = environment.get_template(name).and_then(|template| template.render(context));
        rendered.map_err(|error| failure(describe(&error)))
    }

    /// Whether any of the sources has this word, as one that uses such a variable must.
    pub(crate) fn mentions(&self, word: &str) -> bool {
        self.0.sources.values().any(|source| source.contains(word))
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::default().json(&self.0.sources)
    }

    fn named(sources: BTreeMap<String, String>) -> Self {
        Self(Arc::new(Templates { sources, compiled: OnceLock::new() }))
    }

    fn compiled(&self) -> Result<&Environment<'static>> {
        let compile = || {
            let mut environment = engine::environment()?;
            for (name, _) in FILES {
                if let Some(source) = self.0.sources.get(name) {
                    environment.add_template_owned(name, engine::standard_source(source))?;
                }
            }
            Ok(environment)
        };
        let compiled =
            self.0.compiled.get_or_init(|| compile().map_err(|it| failure(describe(&it))));
        compiled.as_ref().map_err(Clone::clone)
    }
}

impl fmt::Debug for ChatTemplate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ChatTemplate").finish_non_exhaustive()
    }
}

fn failure(problem: String) -> DataError {
    DataError::bad_option("chat template", problem)
}

fn describe(error: &Error) -> String {
    const SHOWN_CHARACTERS: usize = 300;
    // An error in a macro is wrapped in one for each call.
    let chain =
        std::iter::successors(Some(error), |it| std::error::Error::source(*it)?.downcast_ref());
    let error = chain.last().unwrap_or(error);
    let place = error.line().map_or(String::new(), |line| format!(" at its line {line}"));
    if error.kind() == ErrorKind::OutOfFuel {
        return format!(
            "it never ends, or writes far more than it is given, and was stopped{place}"
        );
    }
    let cause = error.detail().map_or_else(|| error.kind().to_string(), String::from);
    format!("it fails{place}: {:?}", String::from_iter(cause.chars().take(SHOWN_CHARACTERS)))
}
