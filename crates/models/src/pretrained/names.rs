//! Finds the encoder among a model's or a file's names.

/// Every encoder has this tensor, so what precedes it is the encoder's name.
pub(super) const LANDMARK: &str = "embeddings.word_embeddings.weight";
const PARTS: [&str; 3] = ["embeddings.", "encoder.", "transformer."];

/// An encoder's name with its dot, or nothing for an encoder by itself.
pub(super) struct Encoder(pub String);

impl Encoder {
    /// Of several, the one that `transformers` would read, or else the first.
    pub fn among<'a>(names: impl IntoIterator<Item = &'a String>, family: &str) -> Option<Self> {
        let all = names.into_iter().filter_map(|name| name.strip_suffix(LANDMARK));
        all.min_by_key(|name| name.strip_suffix('.') != Some(family)).map(|name| Self(name.into()))
    }

    pub fn holds(&self, name: &str) -> bool {
        name.strip_prefix(&self.0).is_some_and(|rest| PARTS.iter().any(|own| rest.starts_with(own)))
    }

    /// What `name` is in a model whose encoder is `other`. A pooler goes along, and a head does not.
    pub fn rename(&self, name: &str, other: &Self) -> String {
        let goes_along = |rest: &&str| self.holds(name) || rest.starts_with("pooler.");
        let rest = name.strip_prefix(&self.0).filter(goes_along);
        rest.map_or(name.into(), |rest| format!("{}{rest}", other.0))
    }
}
