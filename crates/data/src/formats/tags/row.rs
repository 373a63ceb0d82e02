//! A row of words and tags, or of a text and its spans.

use std::ops::Range;

use serde_json::Value;

use super::entity::{Entity, TaggedText};
use super::options::Options;
use super::words::word_ranges;
use crate::formats::rows::Row;
use crate::io::quoted;

const WORDS: [&str; 2] = ["tokens", "words"];
const TAGS: [&str; 5] = ["ner_tags", "tags", "labels", "label", "ner"];
const TEXT: [&str; 2] = ["text", "sentence"];
const SPANS: [&str; 4] = ["spans", "entities", "labels", "label"];
/// The keys of a span.
const START: [&str; 2] = ["start", "start_offset"];
const END: [&str; 2] = ["end", "end_offset"];
const TYPE: [&str; 5] = ["label", "type", "entity_group", "entity", "labels"];

pub(super) fn read(row: &Row, options: &Options) -> Result<TaggedText, String> {
    let column = |given: &Option<String>, usual: &[&str]| match given {
        Some(name) => row.value(name).map(Some),
        None => usual
            .iter()
            .find(|name| row.get(name).is_some())
            .map(|name| row.value(name))
            .transpose(),
    };
    let Options { text_column, label_column, .. } = options;
    let (words, tags) = (column(text_column, &WORDS)?, column(label_column, &TAGS)?);
    let (text, spans) = (column(text_column, &TEXT)?, column(label_column, &SPANS)?);
    let is_span = |value: &Value| value.is_array() || value.is_object();
    match (words, tags, text, spans) {
        (Some(Value::Array(words)), Some(Value::Array(tags)), ..) if !tags.iter().any(is_span) => {
            from_tags(words, tags, options)
        }
        (.., Some(Value::String(text)), Some(Value::Array(spans))) => from_spans(text, spans),
        _ => Err(format!(
            "expected the lists \"tokens\" and \"tags\", or a \"text\" and the list \"spans\", and the \
             row has {}. Name other columns with --text-column and --label-column",
            row.listed_names()
        )),
    }
}

fn from_tags(words: &[Value], tags: &[Value], options: &Options) -> Result<TaggedText, String> {
    if words.len() != tags.len() {
        return Err(format!("there are {} words and {} tags", words.len(), tags.len()));
    }
    if words.is_empty() {
        return Err("the text is empty".into());
    }
    let text = |value: &Value, what: &str| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        other => Err(format!("{what} is {}", quoted(&other.to_string()))),
    };
    let tags = tags.iter().map(|tag| options.tag(&text(tag, "a tag")?));
    let entities = Entity::decode(&tags.collect::<Result<Vec<_>, _>>()?);
    let words = words.iter().map(|word| text(word, "a word")).collect::<Result<_, _>>()?;
    Ok(TaggedText { words, entities })
}

fn from_spans(text: &str, spans: &[Value]) -> Result<TaggedText, String> {
    let words = Vec::from_iter(word_ranges(text));
    if words.is_empty() {
        return Err("the text is empty".into());
    }
    let starts = Vec::from_iter(text.char_indices().map(|(start, _)| start).chain([text.len()]));
    let entities = spans.iter().map(|span| Span::read(span)?.entity(text, &starts, &words));
    let mut entities = entities.collect::<Result<Vec<_>, _>>()?;
    entities.sort_by_key(|entity| entity.words.start);
    entities.dedup();
    if let Some(pair) = entities.windows(2).find(|pair| pair[0].words.end > pair[1].words.start) {
        let [first, second] = [&pair[0], &pair[1]].map(|Entity { words: own, label }| {
            let covered = &text[words[own.start].start..words[own.end - 1].end];
            format!("{} ({label})", quoted(covered))
        });
        return Err(format!("the spans {first} and {second} overlap, and a word has one tag"));
    }
    Ok(TaggedText { words: words.into_iter().map(|word| text[word].into()).collect(), entities })
}

/// Tools that pass numbers through a table write `12.0` or `"12"`.
fn whole_number(value: &Value) -> Option<usize> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
}

struct Span<'a> {
    characters: Range<usize>,
    label: &'a str,
    /// What the span says that it covers.
    text: Option<&'a str>,
}

impl<'a> Span<'a> {
    fn read(span: &'a Value) -> Result<Self, String> {
        let field = |index: usize, keys: &[&str]| {
            span.get(index).or_else(|| keys.iter().find_map(|key| span.get(key)))
        };
        let read = || {
            let offset = |index, keys| whole_number(field(index, keys)?);
            let label = match field(2, &TYPE)? {
                Value::Array(one) if one.len() == 1 => &one[0],
                label => label,
            };
            Some(Self {
                characters: offset(0, &START)?..offset(1, &END)?,
                label: label.as_str().map(str::trim).filter(|label| !label.is_empty())?,
                text: span.get("text").and_then(Value::as_str),
            })
        };
        read().ok_or_else(|| {
            let found = quoted(&span.to_string());
            format!(
                "a span is {found}, and not like {{\"start\": 0, \"end\": 3, \"label\": \"PER\"}}"
            )
        })
    }

    /// `starts` has the byte at which each character starts, and then the text's end.
    fn entity(
        &self,
        text: &str,
        starts: &[usize],
        words: &[Range<usize>],
    ) -> Result<Entity, String> {
        const COUNTING: &str = "Offsets count code points from 0, and the end is not included";
        let (Range { start, end }, length) = (self.characters.clone(), starts.len() - 1);
        let name = format!("the span from {start} to {end}");
        if start >= end || end > length {
            return Err(format!("{name} is no part of a text of {length} characters. {COUNTING}"));
        }
        let (start, end) = (starts[start], starts[end]);
        let covered = &text[start..end];
        if let Some(stated) = self.text.filter(|stated| stated.trim() != covered.trim()) {
            let [covered, stated] = [covered, stated].map(quoted);
            return Err(format!("{name} covers {covered}, but its text is {stated}. {COUNTING}"));
        }
        let first = words.partition_point(|word| word.end <= start);
        let own = first..words.partition_point(|word| word.start < end);
        if own.is_empty() {
            return Err(format!("{name} covers no word. {COUNTING}"));
        }
        match words[own.clone()].iter().find(|word| word.start < start || word.end > end) {
            Some(word) => Err(format!(
                "{name}, {}, begins or ends inside the word {}. {COUNTING}. To split words in your \
                 own way, give words and tags",
                quoted(covered),
                quoted(&text[word.clone()])
            )),
            None => Ok(Entity { label: self.label.into(), words: own }),
        }
    }
}
