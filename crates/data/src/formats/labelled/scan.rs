//! Scans files twice: for their labels, and then into stored examples.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use serde::Serialize;

use super::columns::{Choice, LABEL_NAMES, choose, unused};
use super::inference::LabelCounts;
use super::labels::{Labels, number};
use super::texts::{Record, Totals};
use super::{LabelType, LabelledTexts, TextSchema};
use crate::formats::rows::{Columns, Row, RowKind, label_key, text_column_names};
use crate::formats::{Scan, Scanner, impl_reader};
use crate::io::quoted;
use crate::{DataError, Files, PretrainedTokenizer, Result};

/// The options of [`LabelledTexts`].
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct LabelledTextsBuilder {
    columns: Choice,
    usual: Option<TextSchema>,
    label_type: Option<LabelType>,
    separator: Option<String>,
    known_labels: Vec<String>,
    has_only_known_labels: bool,
    max_length: usize,
    skip_bad_rows: bool,
}

impl Default for LabelledTextsBuilder {
    fn default() -> Self {
        Self {
            columns: Choice::default(),
            usual: None,
            label_type: None,
            separator: None,
            known_labels: Vec::new(),
            has_only_known_labels: false,
            max_length: 512,
            skip_bad_rows: false,
        }
    }
}

impl_reader!(LabelledTexts, LabelledTextsBuilder);

/// A row's texts and labels, or what is wrong with it.
type Parsed = Result<(Vec<String>, Labels), String>;

impl LabelledTextsBuilder {
    /// The column of the text, or the two of a pair. Default: found by name, such as `text`.
    pub fn text_columns(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.columns[0] = names.into_iter().map(Into::into).collect();
        self
    }

    /// The column of the labels, or a column of 0 and 1 for each label. Default: found by name, such
    /// as `label`.
    pub fn label_columns(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.columns[1] = names.into_iter().map(Into::into).collect();
        self
    }

    /// Default: lists are several labels, fractions are a number, and the rest are classes.
    pub fn label_type(self, label_type: impl Into<Option<LabelType>>) -> Self {
        Self { label_type: label_type.into(), ..self }
    }

    /// What stands between several labels in one cell. Default: a cell is one label.
    pub fn label_separator<'a>(self, separator: impl Into<Option<&'a str>>) -> Self {
        Self { separator: separator.into().map(String::from), ..self }
    }

    /// The most tokens in an example. A longer text is cut, and counted. Default: 512.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { max_length, ..self }
    }

    /// How earlier files were read. Their columns are used where none are named, if these files have
    /// them, and for those label columns so are their type and separator.
    pub fn usual(self, schema: &TextSchema) -> Self {
        Self { usual: Some(schema.clone()), ..self }
    }

    /// A model's labels. If the files have just these, they keep their order and spelling.
    pub fn known_labels(self, labels: &[String]) -> Self {
        Self { known_labels: labels.into(), has_only_known_labels: false, ..self }
    }

    /// The labels to use, such as those of the training data. A row with another is a bad row.
    pub fn labels(self, label_type: LabelType, labels: &[String]) -> Self {
        Self { has_only_known_labels: true, ..self.label_type(label_type).known_labels(labels) }
    }

    /// Scans a file, or several [`Files`], into the ids of `tokenizer`.
    pub fn open(
        &self,
        files: impl Into<Files>,
        tokenizer: &PretrainedTokenizer,
    ) -> Result<LabelledTexts> {
        let files = files.into();
        let is_several = self.separator.is_some() || self.columns[1].len() > 1;
        if self.separator.as_deref() == Some("") {
            return Err(DataError::bad_option("--label-separator", "it is empty"));
        } else if is_several && self.label_type.is_some_and(|own| own != LabelType::Several) {
            let problem = "with --label-separator or several label columns, it must be `several`";
            return Err(DataError::bad_option("--label-type", problem));
        }
        let usual = self.usual_columns();
        let named = self.columns.iter().chain(&usual).flatten().map(String::as_str);
        let known = Vec::from_iter(named.chain(text_column_names()).chain(LABEL_NAMES));
        let header = Columns { known: &known, may_lack_header: false };
        let kinds = RowKind::of_each(&files, &header)?;
        let settings = tokenizer.fingerprint().text("labelled texts 2").json(self).json(&kinds);
        let mut walk = Walk { options: self, files: &files, kinds, header, chosen: None };
        let (scan, totals) = Scan::run(&[&files], Some(settings), self.skip_bad_rows, |scanner| {
            let Some(totals) = walk.find_schema(scanner)? else { return Ok(None) };
            scanner.reset_skipped_rows();
            walk.write(totals, tokenizer, scanner).map(Some)
        })?;
        Ok(LabelledTexts { scan, totals: totals.ok_or_else(DataError::changed_cache)? })
    }

    fn usual_columns(&self) -> Choice {
        let columns = |own: &TextSchema| [own.text_columns.clone(), own.label_columns.clone()];
        self.usual.as_ref().map(columns).unwrap_or_default()
    }

    /// The type and the separator of the labels in `columns`, as far as they are known.
    fn reading(&self, columns: &[String]) -> (Option<LabelType>, Option<&str>) {
        let given = self.label_type.or(self.separator.as_ref().map(|_| LabelType::Several));
        let usual = self.usual.as_ref().filter(|usual| {
            usual.label_columns == columns && given.is_none_or(|given| given == usual.label_type)
        });
        let separator =
            self.separator.as_deref().or(usual.and_then(|own| own.separator.as_deref()));
        (given.or(usual.map(|own| own.label_type)), separator)
    }
}

struct Walk<'a> {
    options: &'a LabelledTextsBuilder,
    files: &'a Files,
    kinds: Vec<RowKind>,
    header: Columns<'a>,
    /// The columns that are read, and those that are not.
    chosen: Option<(Choice, Vec<String>)>,
}

impl Walk<'_> {
    fn rows(&mut self, mut receive: impl FnMut(&Path, u64, Parsed) -> Result<()>) -> Result<()> {
        let Self { options, files, kinds, header, chosen } = self;
        for (input, kind) in files.inputs.iter().zip(kinds.iter()) {
            let refusal = |problem: String| DataError::bad_file(&input.path, problem);
            if *kind == RowKind::PlainText {
                return Err(refusal(
                    "found no header that names a text and a label. Give CSV or TSV with a header \
                     and that ending, JSON Lines, or Parquet"
                        .into(),
                ));
            }
            kind.walk(input, header, &mut |line, row| {
                if let (Ok(row), None) = (&row, &chosen) {
                    let choice =
                        choose(row, &options.columns, &options.usual_columns()).map_err(refusal)?;
                    *chosen = Some((choice.clone(), unused(row, &choice)));
                }
                let parse = |row: Row| -> Parsed {
                    let ([texts, labels], _) = chosen.as_ref().ok_or("the row has no columns")?;
                    let texts =
                        texts.iter().map(|name| row.text(name)).collect::<Result<_, _>>()?;
                    let labels = Labels::of(&row, labels, options.reading(labels).1)?;
                    Ok((texts, labels))
                };
                receive(&input.path, line, row.and_then(parse))
            })?;
        }
        Ok(())
    }

    /// `None` if no row is good.
    fn find_schema(&mut self, scanner: &mut Scanner) -> Result<Option<Totals>> {
        let mut counts = LabelCounts::default();
        self.rows(|path, line, row| match row {
            Ok((_, labels)) => {
                counts.add(&labels);
                Ok(())
            }
            Err(problem) => scanner.reject(path, line, problem),
        })?;
        let Some(([text_columns, label_columns], unused)) =
            self.chosen.clone().filter(|_| !counts.is_empty())
        else {
            return Ok(None);
        };
        let (options, unusable) = (self.options, |problem: String| self.files.unusable(problem));
        let (known_type, separator) = options.reading(&label_columns);
        let label_type = known_type.map_or_else(|| counts.label_type(), Ok).map_err(unusable)?;
        let labels = match label_type {
            _ if options.has_only_known_labels => options.known_labels.clone(),
            _ if label_columns.len() > 1 => {
                match have_same_keys(&label_columns, &options.known_labels) {
                    true => options.known_labels.clone(),
                    false => label_columns.clone(),
                }
            }
            LabelType::Number => {
                counts.names(label_type).map(|_| label_columns.clone()).map_err(unusable)?
            }
            _ if counts.are(&options.known_labels) => options.known_labels.clone(),
            _ => counts.names(label_type).map_err(unusable)?,
        };
        for spellings in counts.merged().take(5) {
            let warning = format!("has the labels {spellings}, which are taken as one");
            scanner.warn(&self.files.inputs[0].path, warning);
        }
        let separator = separator.map(String::from);
        let schema = TextSchema { text_columns, label_columns, label_type, separator, labels };
        Ok(Some(Totals::new(schema, unused, options.label_type.is_none())))
    }

    fn write(
        &mut self,
        mut totals: Totals,
        tokenizer: &PretrainedTokenizer,
        scanner: &mut Scanner,
    ) -> Result<Totals> {
        let (schema, max_length) = (totals.schema.clone(), self.options.max_length);
        let mut ids =
            HashMap::from_iter(schema.labels.iter().map(|label| label_key(label)).zip(0..));
        // `transformers` calls a class that has only a number `LABEL_0`, and so on.
        if schema.labels.iter().enumerate().all(|(id, label)| *label == format!("LABEL_{id}")) {
            ids.extend((0..schema.labels.len() as u32).map(|id| (id.to_string(), id)));
        }
        let (mut cut, mut first_cut) = (0, None);
        self.rows(|path, line, row| {
            let row = row.and_then(|(texts, labels)| Ok((texts, target(&labels, &schema, &ids)?)));
            let (texts, target) = match row {
                Ok(row) => row,
                Err(problem) => return scanner.reject(path, line, problem),
            };
            let (inputs, is_cut) = tokenizer.encode_texts(&texts, max_length)?;
            if is_cut {
                cut += 1;
                first_cut.get_or_insert((path.to_owned(), line));
            }
            let record = Record { inputs, target };
            totals.add(&record);
            scanner.records.push(&record.encode(), record.inputs[0].row_count())
        })?;
        if let Some((path, line)) = first_cut {
            let warning = format!(
                "has texts that are cut to {max_length} tokens (--max-length): {cut}. The first is at line {line}"
            );
            scanner.warn(&path, warning);
        }
        Ok(totals)
    }
}

fn have_same_keys(one: &[String], other: &[String]) -> bool {
    let keys = |names: &[String]| BTreeSet::from_iter(names.iter().map(|name| label_key(name)));
    one.len() == other.len() && keys(one) == keys(other)
}

/// The ids of a row's labels, or the bits of its number.
fn target(
    labels: &Labels,
    schema: &TextSchema,
    ids: &HashMap<String, u32>,
) -> Result<Vec<u32>, String> {
    let id = |name: &String| {
        ids.get(&label_key(name)).copied().ok_or_else(|| {
            let known = Vec::from_iter(schema.labels.iter().take(5).map(|label| quoted(label)));
            format!(
                "the label {} is none of the {} that the model is trained on, such as {}",
                quoted(name),
                schema.labels.len(),
                known.join(", ")
            )
        })
    };
    match (schema.label_type, labels, labels.names()) {
        (LabelType::Several, Labels::Flags(flags), _) => {
            let columns = schema.label_columns.iter().zip(flags);
            columns.filter(|(_, is_set)| **is_set).map(|(name, _)| id(name)).collect()
        }
        (LabelType::Several, _, names) => names.iter().map(id).collect(),
        (LabelType::Class, _, [name]) => Ok(vec![id(name)?]),
        (LabelType::Number, _, [name]) => number(name)
            .map(|value| vec![value.to_bits()])
            .ok_or_else(|| format!("the label {} is not a number", quoted(name))),
        _ => Err("the row must have one label, unless you pass --label-type several".into()),
    }
}
