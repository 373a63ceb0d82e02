//! The classes that a scan has met.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::listing::Listing;
use crate::formats::rows::label_key;
use crate::io::quoted;

const CLASS_LIMIT: usize = 100_000;

/// A table's labels that differ only in case or spacing are one class, as in the other readers.
/// Folders never are.
pub(super) struct Classes {
    by_key: BTreeMap<String, Class>,
    merges_spellings: bool,
}

#[derive(Default)]
pub(super) struct Class {
    /// In the order of first appearance. A record's tag is this number.
    pub tag: usize,
    pub folder: Option<PathBuf>,
    spellings: BTreeMap<String, usize>,
}

impl Class {
    /// The commonest spelling.
    pub fn name(&self) -> String {
        let commonest = self.spellings.iter().max_by_key(|(_, count)| **count);
        commonest.map(|(name, _)| name.clone()).unwrap_or_default()
    }
}

impl Classes {
    /// With every folder's class, so that an empty one is found.
    pub fn new(listing: &Listing<'_>) -> Result<Self, String> {
        let mut classes =
            Self { by_key: BTreeMap::new(), merges_spellings: listing.is_of_tables() };
        for (name, folder) in &listing.class_folders {
            classes.add(name)?.folder.get_or_insert_with(|| folder.clone());
        }
        Ok(classes)
    }

    pub fn add(&mut self, label: &str) -> Result<&mut Class, String> {
        let (key, tag) = (self.key(label), self.by_key.len());
        let class = self.by_key.entry(key).or_insert_with(|| Class { tag, ..Class::default() });
        *class.spellings.entry(label.into()).or_default() += 1;
        match class.tag {
            ..CLASS_LIMIT => Ok(class),
            _ => Err(format!("there are over {CLASS_LIMIT} classes. Check --label-column")),
        }
    }

    pub fn tag(&self, label: &str) -> Option<usize> {
        Some(self.by_key.get(&self.key(label))?.tag)
    }

    /// In the order of their tags.
    pub fn all(&self) -> Vec<&Class> {
        let mut all = Vec::from_iter(self.by_key.values());
        all.sort_by_key(|class| class.tag);
        all
    }

    /// A warning about the first label with several spellings.
    pub fn merged(&self) -> Option<String> {
        let class = self.by_key.values().find(|class| class.spellings.len() > 1)?;
        let names = Vec::from_iter(class.spellings.keys().take(4).map(|name| quoted(name)));
        Some(format!("labels such as {} are taken as one class", names.join(" and ")))
    }

    fn key(&self, label: &str) -> String {
        if self.merges_spellings { label_key(label) } else { label.into() }
    }
}
