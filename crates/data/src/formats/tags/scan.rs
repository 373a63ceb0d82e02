//! The options of the reader, and its scan.

use std::collections::BTreeMap;

use super::entity::{Tag, TaggedText};
use super::options::Options;
use super::{TaggedTexts, conll, row};
use crate::fingerprint::Fingerprint;
use crate::formats::rows::{Columns, RowKind};
use crate::formats::{Scan, impl_reader};
use crate::io::{normal_form, quoted};
use crate::{DataError, Files, Result};

/// More than this are most likely the words, read as types.
const MOST_TYPES: usize = 1000;
const LISTED_TYPES: usize = 20;
/// A table's header is never looked for: what is not JSON or Parquet is CoNLL.
const NO_COLUMNS: Columns = Columns { known: &[], may_lack_header: false };

impl_reader!(TaggedTexts, TaggedTextsBuilder);

/// The options of [`TaggedTexts`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TaggedTextsBuilder {
    options: Options,
    skip_bad_rows: bool,
}

impl TaggedTextsBuilder {
    /// The column of the words or of the text: a name, or in CoNLL a number from 1. Default:
    /// `tokens`, `words` or `text`, and in CoNLL the first.
    pub fn text_column<'a>(mut self, column: impl Into<Option<&'a str>>) -> Self {
        self.options.text_column = column.into().map(String::from);
        self
    }

    /// The column of the tags or of the spans. Default: `ner_tags`, `tags`, `labels`, `spans` or
    /// `entities`, and in CoNLL the last.
    pub fn label_column<'a>(mut self, column: impl Into<Option<&'a str>>) -> Self {
        self.options.label_column = column.into().map(String::from);
        self
    }

    /// The tags that the numbers 0, 1 and so on stand for. Default: a number is a bad row.
    pub fn tag_names(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.tag_names = names.into_iter().map(Into::into).collect();
        self
    }

    /// Makes a text with any other type of entity a bad row, as validation data needs. Default: any.
    pub fn known_types(mut self, types: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.known_types = Some(types.into_iter().map(Into::into).collect());
        self
    }

    /// Scans a file, or several [`Files`].
    pub fn open(&self, files: impl Into<Files>) -> Result<TaggedTexts> {
        let (files, options) = (files.into(), &self.options);
        if let Some(name) = options.tag_names.iter().find(|name| Tag::parse(name).is_none()) {
            let problem = format!("{} is no tag. Give them as in O,B-PER,I-PER", quoted(name));
            return Err(DataError::bad_option("--tag-names", problem));
        }
        let kinds = RowKind::of_each(&files, &NO_COLUMNS)?;
        let settings = Fingerprint::default().text("tags 2").json(options).json(&kinds);
        let (scan, types) = Scan::run(&[&files], Some(settings), self.skip_bad_rows, |scanner| {
            let mut types = Types::default();
            for (input, kind) in files.inputs.iter().zip(&kinds) {
                let mut store = |line, text: Result<TaggedText, String>| match text
                    .and_then(|text| types.add(text, options))
                {
                    Ok(text) => {
                        let record = serde_json::to_vec(&text).map_err(DataError::custom)?;
                        scanner.records.push(&record, text.words.len())
                    }
                    Err(problem) => scanner.reject(&input.path, line, problem),
                };
                match kind {
                    RowKind::Table { .. } | RowKind::PlainText => {
                        conll::walk(input, options, &mut store)?
                    }
                    _ => kind.walk(input, &NO_COLUMNS, &mut |line, own| {
                        store(line, own.and_then(|own| row::read(&own, options)))
                    })?,
                }
            }
            Ok(BTreeMap::from_iter(types.0.into_values()))
        })?;
        let fingerprint = scan.records.fingerprint();
        Ok(TaggedTexts { scan, files, types, selection: None, fingerprint })
    }
}

/// Each type's spelling and count of entities, by its name in lower case and without spaces.
#[derive(Default)]
struct Types(BTreeMap<String, (String, usize)>);

impl Types {
    /// Counts nothing of a text that it refuses.
    fn add(&mut self, mut text: TaggedText, options: &Options) -> Result<TaggedText, String> {
        let mut own = BTreeMap::<String, (String, usize)>::new();
        for entity in &mut text.entities {
            entity.label = normal_form(&entity.label).into();
            let label = &entity.label;
            let key = label.to_lowercase().replace(char::is_whitespace, "");
            if let Some(known) = options.known_types.as_ref().filter(|all| !all.contains(label)) {
                let more = if known.len() > LISTED_TYPES { " and more" } else { "" };
                let known = known[..known.len().min(LISTED_TYPES)].join(", ");
                let label = quoted(label);
                return Err(format!(
                    "this text has the type {label}, and training has only {known}{more}"
                ));
            }
            let earlier = self.0.get(&key).or(own.get(&key));
            if let Some((earlier, _)) = earlier.filter(|(earlier, _)| earlier != label) {
                let [label, earlier] = [label, earlier].map(|own| quoted(own));
                return Err(format!(
                    "this text has the type {label}, which differs from the earlier {earlier} only \
                     in case or spaces"
                ));
            }
            own.entry(key).or_insert_with(|| (label.clone(), 0)).1 += 1;
        }
        if self.0.len() + own.keys().filter(|key| !self.0.contains_key(*key)).count() > MOST_TYPES {
            return Err(format!("with this text there are more than {MOST_TYPES} types of entity"));
        }
        for (key, (label, count)) in own {
            self.0.entry(key).or_insert((label, 0)).1 += count;
        }
        Ok(text)
    }
}
