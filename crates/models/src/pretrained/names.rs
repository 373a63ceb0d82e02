//! Finds the base model among the parameter names of a model or a file.

/// How to recognise an architecture's base model.
pub(crate) struct BaseNames {
    /// For messages, such as `Bert` and `BERT`.
    pub rust_type: &'static str,
    pub architecture: &'static str,
    /// A tensor that every base model has. What precedes it in a name is the base model's prefix.
    pub embedding: &'static str,
    /// How the names of the base model's layers start.
    pub layers: &'static [&'static str],
    /// Layers that are stored under the prefix, but that a file may lack.
    pub optional_layers: &'static [&'static str],
}

impl BaseNames {
    /// The base model's name with its dot, or nothing for a base model by itself. Of several, the
    /// one that `transformers` would read is chosen, or else the first.
    pub fn prefix<'a>(
        &self,
        names: impl IntoIterator<Item = &'a String>,
        base_name: &str,
    ) -> Option<String> {
        let all = names.into_iter().filter_map(|name| name.strip_suffix(self.embedding));
        all.min_by_key(|prefix| prefix.strip_suffix('.') != Some(base_name)).map(String::from)
    }

    /// Whether the parameter `name` is in the base model at `prefix`.
    pub fn contains(&self, prefix: &str, name: &str) -> bool {
        name.strip_prefix(prefix).is_some_and(|rest| starts_with_any(rest, self.layers))
    }

    /// Moves `name` from one prefix to another. The names of a head stay as they are.
    pub fn rename(&self, name: &str, from: &str, to: &str) -> String {
        let moves =
            |rest: &&str| self.contains(from, name) || starts_with_any(rest, self.optional_layers);
        name.strip_prefix(from).filter(moves).map_or(name.into(), |rest| format!("{to}{rest}"))
    }
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}
