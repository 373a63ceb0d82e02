//! Scans files, in any of the formats, into stored questions.

use super::rows::{Answers, Object, questions_in};
use super::{Squad, json};
use crate::fingerprint::Fingerprint;
use crate::formats::rows::{Columns, RowKind};
use crate::formats::{Scan, Scanner, impl_reader};
use crate::io::{InputFile, is_parquet, walk_parquet};
use crate::{DataError, Files, Result};

const COLUMNS: Columns<'_> = Columns { known: &["question", "context"], may_lack_header: false };

/// The options of [`Squad`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SquadBuilder {
    skip_bad_rows: bool,
    is_strict: bool,
}

impl_reader!(Squad, SquadBuilder);

impl SquadBuilder {
    /// Whether every answer must match the context exactly at its offset, as in version 0.1. Needed
    /// to resume a run that 0.1 started with `skip_bad_rows`. Default: `false`.
    pub fn strict_answers(self, is_strict: bool) -> Self {
        Self { is_strict, ..self }
    }

    /// Scans the files, and finds an answer to each question in its context.
    pub fn open(&self, files: impl Into<Files>) -> Result<Squad> {
        let settings = Fingerprint::default().text("squad 3").number(self.is_strict.into());
        let answers = if self.is_strict { Answers::Strict } else { Answers::Repaired };
        self.scan(files.into(), settings, answers)
    }

    /// Scans questions that are yet to be answered. Any answers are left out, and the files may also
    /// be CSV or TSV with the columns `question`, `context` and, optionally, `id`.
    pub fn open_unanswered(&self, files: impl Into<Files>) -> Result<Squad> {
        let files = files.into();
        let settings =
            Fingerprint::default().text("questions 1").json(&RowKind::of_each(&files, &COLUMNS)?);
        Ok(Squad { has_unanswerable: false, ..self.scan(files, settings, Answers::Ignored)? })
    }

    fn scan(&self, files: Files, settings: Fingerprint, answers: Answers) -> Result<Squad> {
        let (scan, has_unanswerable) =
            Scan::run(&[&files], Some(settings), self.skip_bad_rows, |scanner| {
                let scan_next = |found, input| Ok(found | scan(input, answers, scanner)?);
                files.inputs.iter().try_fold(false, scan_next)
            })?;
        let fingerprint = scan.records.fingerprint();
        Ok(Squad { scan, files, selection: None, fingerprint, has_unanswerable })
    }
}

/// Returns whether the file has an unanswerable question.
fn scan(input: &InputFile, answers: Answers, scanner: &mut Scanner) -> Result<bool> {
    let (mut seen, mut repaired, mut first_repaired, mut has_unanswerable) = (0, 0, None, false);
    let mut receive = |line: u64, object: Result<&Object, String>| {
        let object = match object {
            Ok(object) => object,
            Err(problem) => return scanner.reject(&input.path, line, problem),
        };
        for checked in questions_in(object, seen, answers) {
            seen += 1;
            match checked {
                Ok((question, is_repaired)) => {
                    let record = serde_json::to_vec(&question).map_err(DataError::custom)?;
                    // The tag is the context's hash, so it changes where a paragraph ends.
                    let context = Fingerprint::default().text(&question.context).value() as u32;
                    scanner.records.push(&record, context as usize)?;
                    has_unanswerable |= question.span.is_none();
                    if is_repaired {
                        repaired += 1;
                        first_repaired.get_or_insert(question.id);
                    }
                }
                Err(problem) => scanner.reject(&input.path, line, problem)?,
            }
        }
        Ok(())
    };
    if let kind @ RowKind::Table { .. } = RowKind::of(input, &COLUMNS)? {
        if answers != Answers::Ignored {
            let problem = "questions with answers cannot be read from CSV or TSV. Give SQuAD's JSON, \
                           or JSON Lines or Parquet with `question`, `context` and `answers`";
            return Err(DataError::bad_file(&input.path, problem));
        }
        kind.walk(input, &COLUMNS, &mut |line, row| match row {
            Ok(row) => {
                let cells = row.0.into_iter().map(|(name, cell)| (name.to_lowercase(), cell));
                let used = cells.filter(|(name, _)| name != "is_impossible");
                receive(line, Ok(&used.collect()))
            }
            Err(problem) => receive(line, Err(problem)),
        })?;
    } else if is_parquet(input)? {
        walk_parquet(&input.path, &mut |number, row| {
            receive(number, Ok(&serde_json::from_str(row).map_err(DataError::custom)?))
        })?;
    } else {
        json::walk(input, &mut |line, object| receive(line, Ok(object)))?;
    }
    if let Some(id) = first_repaired {
        let warning = format!(
            "has answers that were not at their `answer_start`, and were found nearby. \
             Questions repaired: {repaired}. The first is {id}"
        );
        scanner.warn(&input.path, warning);
    }
    Ok(has_unanswerable)
}
