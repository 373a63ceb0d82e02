//! Stores parameters under the names that another library expects, and maps them back on loading.

use std::collections::BTreeMap;

use serde_json::json;
use tealight_core::Parameter;

use super::TensorFile;

/// The metadata key of a JSON object that maps each renamed tensor to its name in the model.
pub(crate) const OWN_NAMES_KEY: &str = "tealight_own_names";

/// Maps a path in a model to its name in a file.
pub type Rename<'a> = &'a dyn Fn(&str) -> String;

/// The parameters under their stored names, and the value of [`OWN_NAMES_KEY`] if any name differs.
pub(crate) fn renamed(
    parameters: &[(String, Parameter)],
    prefix: &str,
    rename: Rename<'_>,
) -> (Vec<(String, Parameter)>, Option<String>) {
    let (mut stored, mut own_names) = (Vec::new(), BTreeMap::new());
    for (own, parameter) in parameters {
        let (name, own) = (format!("{prefix}{}", rename(own)), format!("{prefix}{own}"));
        if name != own {
            own_names.insert(name.clone(), own);
        }
        stored.push((name, parameter.clone()));
    }
    (stored, (!own_names.is_empty()).then(|| json!(own_names).to_string()))
}

impl TensorFile {
    /// Restores the tensors' original names, if `parameters` use those names.
    pub(crate) fn named_for(mut self, prefix: &str, parameters: &[(String, Parameter)]) -> Self {
        let own_names = self.metadata(OWN_NAMES_KEY).map(serde_json::from_str);
        let mut own_names: BTreeMap<String, String> =
            own_names.and_then(Result::ok).unwrap_or_default();
        // Compare layers, since the model has no adapter parameters before they are loaded.
        let is_own = |name: &String| {
            let layer = |own: &'_ String| format!("{prefix}{}", own.trim_end_matches("weight"));
            parameters.iter().any(|(own, _)| name.starts_with(&layer(own)))
        };
        if own_names.values().any(is_own) {
            let rename = |(name, stored)| (own_names.remove(&name).unwrap_or(name), stored);
            self.tensors = self.tensors.into_iter().map(rename).collect();
        }
        self
    }
}
