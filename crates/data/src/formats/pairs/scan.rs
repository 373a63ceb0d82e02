//! Writes pairs as records, and reads them back as examples.
//!
//! A record is the source, a NUL and the target, in UTF-8. That is the most compact form of a
//! character's id, and it lets one pass both write the pairs and learn their vocabularies.

use std::collections::BTreeMap;
use std::iter::once;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::MaxLength;
use super::max_length::percentile;
use super::reader::{PairReader, Reading};
use crate::dataset::Indexed;
use crate::formats::Scanner;
use crate::io::Records;
use crate::tokenizers::character::{CharacterCounter, CharacterCounts};
use crate::{CharacterVocabulary, DataError, Example, Field, PairVocabularies, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Summary {
    pub reading: Reading,
    /// Of the sources, and of the targets.
    pub characters: [CharacterCounts; 2],
    /// The characters on the longer side of the longest pair kept.
    pub longest: usize,
    pub too_long: usize,
}

pub(super) fn scan(
    reader: &PairReader,
    max_length: Option<MaxLength>,
    scanner: &mut Scanner,
) -> Result<Summary> {
    let limit = match max_length {
        None => usize::MAX,
        Some(MaxLength::Characters(limit)) => limit,
        Some(MaxLength::Percentile(percent)) => measure(reader, percent, scanner)?,
    };
    let (mut sources, mut targets) = (CharacterCounter::default(), CharacterCounter::default());
    let (mut record, mut longest, mut too_long) = (String::new(), 0, 0);
    let reading = reader.read(scanner, &mut |source, target, scanner| {
        let (source_length, target_length) = (source.chars().count(), target.chars().count());
        if source_length.max(target_length) > limit {
            too_long += 1;
            return Ok(());
        }
        longest = longest.max(source_length).max(target_length);
        sources.add(source);
        targets.add(target);
        record.clear();
        record.extend([source, "\0", target]);
        scanner.records.push(record.as_bytes(), source_length.max(target_length + 1))
    })?;
    reader.report_too_long(too_long, &format!("{limit} characters"), scanner)?;
    Ok(Summary { reading, characters: [sources.finish(), targets.finish()], longest, too_long })
}

/// A pass of its own to find the length at a percentile.
fn measure(reader: &PairReader, percent: f64, scanner: &mut Scanner) -> Result<usize> {
    let mut counts = BTreeMap::new();
    reader.read(scanner, &mut |source, target, _| {
        *counts.entry(source.chars().count().max(target.chars().count())).or_default() += 1;
        Ok(())
    })?;
    scanner.start_again();
    Ok(percentile(&counts, percent).unwrap_or(usize::MAX))
}

/// Examples for teacher forcing.
pub(super) struct PairExamples {
    pub records: Arc<Records>,
    pub vocabularies: PairVocabularies,
}

impl Indexed for PairExamples {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        let record = self.records.get(index)?;
        let sides = str::from_utf8(&record).ok().and_then(|text| text.split_once('\0'));
        let (source, target) = sides.ok_or_else(DataError::changed_cache)?;
        let source: Vec<u32> = self.vocabularies.source().ids(source).collect();
        let marked: Vec<u32> = once(CharacterVocabulary::START)
            .chain(self.vocabularies.target().ids(target))
            .chain(once(CharacterVocabulary::STOP))
            .collect();
        let inputs = [Field::id_sequence(source), Field::id_sequence(&marked[..marked.len() - 1])];
        Ok(Example::from_fields(inputs, [Field::id_sequence(&marked[1..])]))
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.records.tags(range)
    }
}
