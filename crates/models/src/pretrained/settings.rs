//! Reads and writes a `config.json`, and says what is wrong with a bad setting.

use std::io::Write;
use std::path::Path;

use serde_json::{Map, Value, json};
use tealight_core::{Activation, Result};
use tealight_nn::{FileError, replace_file};
use tealight_sys::{SETTINGS_LIMIT_BYTES, read_text};

use super::bad_config;

pub(crate) const MAX_LABELS: usize = 1 << 20;

pub(crate) type Object = Map<String, Value>;

/// A `config.json`. A setting that is missing or `null` leaves its variable unchanged.
pub(crate) struct Settings<'a>(pub &'a Object);

impl Settings<'_> {
    pub fn size(&self, key: &str, size: &mut usize, largest: usize) -> Result<(), String> {
        let Some(value) = self.get(key) else { return Ok(()) };
        let found = value.as_u64().filter(|found| (1..=largest as u64).contains(found));
        let problem = || format!("`{key}` is {value}, not a whole number from 1 to {largest}");
        *size = found.ok_or_else(problem)? as usize;
        Ok(())
    }

    /// A list of one to `most` sizes.
    pub fn sizes(
        &self,
        key: &str,
        sizes: &mut Vec<usize>,
        [most, largest]: [usize; 2],
    ) -> Result<(), String> {
        let Some(value) = self.get(key) else { return Ok(()) };
        let size = |own: &Value| own.as_u64().filter(|own| (1..=largest as u64).contains(own));
        let list = value.as_array().filter(|list| (1..=most).contains(&list.len()));
        let found =
            list.and_then(|list| list.iter().map(|own| Some(size(own)? as usize)).collect());
        *sizes = found.ok_or_else(|| {
            format!("`{key}` is {value}, not 1 to {most} whole numbers from 1 to {largest}")
        })?;
        Ok(())
    }

    pub fn fraction(&self, key: &str, fraction: &mut f32) -> Result<(), String> {
        let Some(value) = self.get(key) else { return Ok(()) };
        let found = value.as_f64().filter(|found| (0.0..1.0).contains(found));
        let problem = || format!("`{key}` is {value}, not a number from 0 to below 1");
        *fraction = found.ok_or_else(problem)? as f32;
        Ok(())
    }

    /// A number above zero that float32 can hold.
    pub fn positive(&self, key: &str) -> Result<Option<f64>, String> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let found = value.as_f64().filter(|&found| found > 0.0 && (found as f32).is_normal());
        found.map(Some).ok_or_else(|| format!("`{key}` is {value}, not a number above 0"))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>, String> {
        let Some(value) = self.get(key) else { return Ok(None) };
        value.as_bool().map(Some).ok_or_else(|| format!("`{key}` is {value}, not true or false"))
    }

    pub fn object(&self, key: &str) -> Result<Option<&Object>, String> {
        let Some(value) = self.get(key) else { return Ok(None) };
        value.as_object().map(Some).ok_or_else(|| format!("`{key}` is {value}, not an object"))
    }

    pub fn choice<T, const COUNT: usize>(
        &self,
        key: &str,
        known: [(Value, T); COUNT],
    ) -> Result<Option<T>, String> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let names = Vec::from_iter(known.iter().map(|(name, _)| name.to_string())).join(" or ");
        match known.into_iter().find(|(name, _)| name == value) {
            Some((_, chosen)) => Ok(Some(chosen)),
            None => Err(format!("`{key}` is {value}, and tealight computes only {names}")),
        }
    }

    pub fn activation(&self, key: &str) -> Result<Option<Activation>, String> {
        let known = [
            ("relu", Activation::Relu),
            ("gelu", Activation::Gelu),
            ("gelu_new", Activation::GeluTanh),
            ("gelu_pytorch_tanh", Activation::GeluTanh),
            ("silu", Activation::Silu),
            ("swish", Activation::Silu),
        ];
        self.choice(key, known.map(|(name, activation)| (json!(name), activation)))
    }

    pub fn labels(&self) -> Result<Vec<String>, String> {
        let Some(names) = self.get("id2label") else {
            let mut count = 2;
            self.size("num_labels", &mut count, MAX_LABELS)?;
            return Ok(numbered_labels(count));
        };
        let name = |id: usize| match &names[id.to_string()] {
            Value::String(name) => Ok(name.clone()),
            Value::Null => Err(format!("`id2label` has no name for class {id}")),
            other => Ok(other.to_string()),
        };
        (0..names.as_object().map_or(0, Map::len).max(1)).map(name).collect()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }
}

/// The names that `transformers` gives to classes that have none.
pub(crate) fn numbered_labels(count: usize) -> Vec<String> {
    (0..count).map(|id| format!("LABEL_{id}")).collect()
}

pub(crate) fn read_object(path: &Path) -> Result<Object> {
    let text = read_text(path, SETTINGS_LIMIT_BYTES).map_err(FileError::io("read", path))?;
    serde_json::from_str(&text).map_err(|cause| bad_config(path, cause.to_string()))
}

pub(crate) fn write_object(path: &Path, json: Object) -> Result<()> {
    let json = Value::from(json);
    replace_file(path, |file| writeln!(file, "{json:#}").map_err(FileError::io("write", path)))
}

/// Makes a configuration of `transformers` describe float32 weights of this Python class.
pub(crate) fn describe_saved(json: &mut Object, class: &str, labels: &[String]) {
    // These describe the file that was loaded, and not the one that is written.
    for key in ["torch_dtype", "num_labels", "_num_labels", "transformers_version"] {
        json.remove(key);
    }
    let labels = || labels.iter().enumerate();
    let by_id = Object::from_iter(labels().map(|(id, name)| (id.to_string(), json!(name))));
    let by_name = Object::from_iter(labels().map(|(id, name)| (name.clone(), json!(id))));
    json.extend([
        ("architectures".into(), json!([class])),
        ("dtype".into(), "float32".into()),
        ("id2label".into(), by_id.into()),
        ("label2id".into(), by_name.into()),
    ]);
}
