//! Reads single settings of a `config.json`, and says what is wrong with a bad one.

use serde_json::{Map, Value};

const MAX_LABELS: usize = 1 << 20;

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
