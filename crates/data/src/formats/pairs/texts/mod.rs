//! Texts that belong together, for training an embedding model.

mod layout;
mod table;

use serde::{Deserialize, Serialize};

use self::layout::{Layout, Sample};
use super::reader::{PairOptions, PairReader};
use crate::fingerprint::Fingerprint;
use crate::formats::examples::{ExampleWriter, read_examples};
use crate::formats::{Scan, Scanner, impl_reader};
use crate::io::{InputFile, quoted};
use crate::tokenizers::PromptedTokenizer;
use crate::{Batch, DataError, Dataset, Example, Field, Files, IdLimits, Result};

/// Pairs of a query and a text that matches it, or triplets with a third text that does not, from
/// TSV, CSV, JSON Lines, Parquet or two parallel files. They are kept on disk as ids.
#[derive(Clone)]
pub struct TextPairs {
    scan: Scan,
    found: Found,
}

/// The options of [`TextPairs`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TextPairsBuilder {
    skip_bad_rows: bool,
    columns: Vec<String>,
    earlier_names: Vec<String>,
}

impl_reader!(TextPairs, TextPairsBuilder);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Found {
    id_limits: IdLimits,
    /// Where the first example is from, and the start of each of its texts.
    origin: String,
    first: Vec<String>,
    /// The columns that were read, from the first file that names its own.
    names: Vec<String>,
}

impl TextPairs {
    /// One example for each row. Each text is an input, and the targets are for
    /// [`text_ids`](Self::text_ids).
    pub fn examples(&self) -> Dataset {
        read_examples(&self.scan, &self.found.id_limits)
    }

    /// A hash of each example's text in this input of a batch. It is the same for texts with the
    /// same tokens, whatever their prompts.
    pub fn text_ids(batch: &Batch, input: usize) -> Result<Vec<u64>> {
        let half = |index: usize| {
            let ids = batch.targets().get(2 * input + index).and_then(Field::as_ids);
            ids.ok_or_else(|| DataError::shape("these examples were not read by `TextPairs`"))
        };
        let halves = half(0)?.iter().zip(half(1)?);
        Ok(halves.map(|(&high, &low)| u64::from(high) << 32 | u64::from(low)).collect())
    }

    /// Whether each row has a third text.
    pub fn has_negatives(&self) -> bool {
        self.found.first.len() > 2
    }

    /// A few lines on what was read: the count, the columns and the first row.
    pub fn summary(&self) -> String {
        let (rows, Found { origin, first, .. }) = (self.scan.records.len(), &self.found);
        let kind = if self.has_negatives() { "triplets" } else { "pairs" };
        let mut first = first.iter().zip(["", " matches ", " and not "]);
        let first = String::from_iter(first.by_ref().flat_map(|(text, before)| [before, &**text]));
        format!("{kind}: {rows}, from {origin}\nfor example: {first}")
    }
}

impl TextPairsBuilder {
    /// The columns of the query, of its match and, if there is one, of the negative: names, or
    /// numbers from 1. Default: found from the header and the first rows.
    pub fn columns(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Finds the columns by the names that they had in `earlier`, as validation data needs.
    pub fn like(self, earlier: &TextPairs) -> Self {
        Self { earlier_names: earlier.found.names.clone(), ..self }
    }

    /// Scans the files. The first tokenizer is for queries, and the second for the other texts.
    pub fn open(
        &self,
        files: impl Into<Files>,
        tokenizers: &[PromptedTokenizer; 2],
    ) -> Result<TextPairs> {
        if !matches!(self.columns.len(), 0 | 2 | 3) {
            let problem = "name two or three: those of the query, its match and the negative";
            return Err(DataError::bad_option("columns", problem));
        }
        let files = files.into();
        let kinds = table::kinds(&files)?;
        let settings = Fingerprint::default().json(&(&kinds, &self.columns, &self.earlier_names));
        self.scan(&[&files], settings, tokenizers, |writer, scanner| {
            files.inputs.iter().zip(&kinds).try_for_each(|(input, &kind)| {
                let mut file = TableScan::Sampling(Sample::default());
                table::walk(input, kind, &mut |line, row| match &mut file {
                    TableScan::Sampling(sample) => {
                        if sample.push(line, row) {
                            let sample = std::mem::take(sample);
                            file = TableScan::Reading(self.start(sample, input, writer, scanner)?);
                        }
                        Ok(())
                    }
                    TableScan::Reading(layout) => {
                        writer.write_row(layout, row, (input, line), scanner)
                    }
                })?;
                match file {
                    TableScan::Sampling(sample) if !sample.is_empty() => {
                        self.start(sample, input, writer, scanner).map(drop)
                    }
                    _ => Ok(()),
                }
            })
        })
    }

    /// Scans files in which line *n* of one matches line *n* of the other. A pair with a blank side
    /// is dropped.
    pub fn open_parallel(
        &self,
        queries: impl Into<Files>,
        matches: impl Into<Files>,
        tokenizers: &[PromptedTokenizer; 2],
    ) -> Result<TextPairs> {
        if !self.columns.is_empty() {
            let problem = "parallel files have none, since each line is one text";
            return Err(DataError::bad_option("columns", problem));
        }
        let files = [&queries.into(), &matches.into()];
        let reader = PairReader::new(&files, PairOptions::default())?.verbatim();
        self.scan(&files, Fingerprint::default(), tokenizers, |writer, scanner| {
            writer.found.origin = "parallel files".into();
            let mut write = |query: &str, text: &str, scanner: &mut Scanner| {
                let example = writer.example(&[query, text])?;
                let number = scanner.records.len() as u64 + 1;
                writer.examples.write(Ok::<_, String>(example), reader.path(), number, scanner)
            };
            reader.read(scanner, &mut write).map(drop)
        })
    }

    fn scan(
        &self,
        files: &[&Files],
        settings: Fingerprint,
        tokenizers: &[PromptedTokenizer; 2],
        read: impl FnOnce(&mut Writer<'_>, &mut Scanner) -> Result<()>,
    ) -> Result<TextPairs> {
        let add =
            |hash: Fingerprint, own: &PromptedTokenizer| hash.number(own.fingerprint().value());
        let settings = tokenizers.iter().fold(settings.text("text pairs 2"), add);
        let (scan, found) = Scan::run(files, Some(settings), self.skip_bad_rows, |scanner| {
            let found = Found { names: self.earlier_names.clone(), ..Found::default() };
            let mut writer =
                Writer { tokenizers, examples: ExampleWriter::default(), found, cut: 0 };
            read(&mut writer, scanner)?;
            if let count @ 1.. = writer.cut {
                let limit = tokenizers[0].max_length();
                let warning = format!("has texts over {limit} tokens; cut at the end: {count}");
                scanner.warn(&files[0].inputs[0].path, warning);
            }
            Ok(Found { id_limits: writer.examples.id_limits, ..writer.found })
        })?;
        Ok(TextPairs { scan, found })
    }

    /// Chooses a file's columns from its first rows, and stores those rows.
    fn start(
        &self,
        mut sample: Sample,
        input: &InputFile,
        writer: &mut Writer<'_>,
        scanner: &mut Scanner,
    ) -> Result<Layout> {
        let warn = &mut |warning| scanner.warn(&input.path, warning);
        let layout = Layout::choose(&mut sample, &self.columns, &writer.found.names, warn);
        let layout = layout.map_err(|problem| DataError::bad_file(&input.path, problem))?;
        if writer.found.names.is_empty() {
            writer.found.names = layout.named_columns().into();
        }
        match writer.found.first.len() {
            0 => writer.found.origin = layout.to_string(),
            earlier if layout.len() > 0 && earlier != layout.len() => {
                let problem = "pairs and triplets cannot be trained together. Choose the same \
                               number of columns for all files with --columns";
                return Err(DataError::bad_file(&input.path, problem));
            }
            _ => {}
        }
        for (line, row) in sample.into_rows() {
            writer.write_row(&layout, row, (input, line), scanner)?;
        }
        Ok(layout)
    }
}

enum TableScan {
    Sampling(Sample),
    Reading(Layout),
}

struct Writer<'a> {
    tokenizers: &'a [PromptedTokenizer; 2],
    examples: ExampleWriter,
    found: Found,
    cut: usize,
}

impl Writer<'_> {
    fn write_row(
        &mut self,
        layout: &Layout,
        row: table::Parsed,
        (input, line): (&InputFile, u64),
        scanner: &mut Scanner,
    ) -> Result<()> {
        let Some(texts) = row.and_then(|row| layout.texts(row)).transpose() else { return Ok(()) };
        let example = texts.and_then(|own| self.example(&own).map_err(|error| error.to_string()));
        self.examples.write(example, &input.path, line, scanner)
    }

    fn example(&mut self, texts: &[impl AsRef<str>]) -> Result<Example> {
        let (mut inputs, mut targets) = (Vec::new(), Vec::new());
        for (index, text) in texts.iter().map(AsRef::as_ref).enumerate() {
            let tokenizer = &self.tokenizers[index.min(1)];
            let (ids, is_cut) = tokenizer.encode(text)?;
            let identity = tokenizer.identity(text, &ids)?;
            targets.extend([(identity >> 32) as u32, identity as u32].map(Field::id));
            inputs.push(ids);
            self.cut += usize::from(is_cut);
        }
        if self.found.first.is_empty() {
            self.found.first = texts.iter().map(|text| quoted(text.as_ref())).collect();
        }
        Ok(Example::from_fields(inputs, targets))
    }
}
