//! Writes pairs as records of ids, and reads them back as examples.
//!
//! A record is the number of ids on each side (two `u32`), and then the ids without their marks:
//! `u16` if the vocabulary allows it, else `u32`. The target's text follows if its ids may not give
//! it back, since BLEU is to be measured against what the file says.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::dataset::Indexed;
use crate::formats::Scanner;
use crate::formats::pairs::{PairReader, Reading};
use crate::io::Records;
use crate::tokenizers::subword::encoder::{Encoder, WORDS_FOR_A_SCAN};
use crate::tokenizers::subword::unknown::Unknown;
use crate::{DataError, Example, Field, Result, SubwordTokenizer};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Summary {
    pub reading: Reading,
    pub too_long: usize,
}

pub(super) fn scan(
    reader: &PairReader,
    tokenizer: &SubwordTokenizer,
    max_length: usize,
    scanner: &mut Scanner,
) -> Result<Summary> {
    let (mut encoder, is_narrow) =
        (Encoder::new(tokenizer, WORDS_FOR_A_SCAN), is_narrow(tokenizer));
    let (mut source, mut target, mut record) = (Vec::new(), Vec::new(), Vec::new());
    let (mut too_long, mut unknown) = (0, <[Unknown; 2]>::default());
    let reading = reader.read(scanner, &mut |source_text, target_text, scanner| {
        encoder.encode(source_text, &mut source)?;
        encoder.encode(target_text, &mut target)?;
        unknown[0].add(&source, tokenizer);
        unknown[1].add(&target, tokenizer);
        let longer = source.len().max(target.len());
        if longer > max_length {
            too_long += 1;
            return Ok(());
        }
        record.clear();
        record
            .extend([&source, &target].map(|ids| (ids.len() as u32).to_le_bytes()).as_flattened());
        let ids = source.iter().chain(&target);
        match is_narrow {
            true => ids.for_each(|&id| record.extend((id as u16).to_le_bytes())),
            false => ids.for_each(|id| record.extend(id.to_le_bytes())),
        }
        if !tokenizer.is_like_learnt() || tokenizer.unknown().is_some_and(|id| target.contains(&id))
        {
            record.extend(target_text.as_bytes());
        }
        scanner.records.push(&record, longer + 1)
    })?;
    reader.report_too_long(too_long, &format!("{max_length} subwords"), scanner)?;
    reader.check_sides(|side, name| unknown[side].check(&format!("{name} subwords")))?;
    if let Some(warning) = Unknown::warning(&unknown) {
        scanner.warn(reader.path(), warning);
    }
    Ok(Summary { reading, too_long })
}

fn is_narrow(tokenizer: &SubwordTokenizer) -> bool {
    tokenizer.len() <= 1 << u16::BITS
}

/// Examples for teacher forcing.
#[derive(Clone)]
pub(super) struct SubwordExamples {
    pub records: Arc<Records>,
    pub tokenizer: SubwordTokenizer,
}

impl SubwordExamples {
    /// A source's ids, and its translation as the file has it.
    pub fn reference(&self, index: usize) -> Result<(Vec<u32>, String)> {
        let record = self.records.get(index)?;
        let ([source, target], text) = self.parse(&record).ok_or_else(DataError::changed_cache)?;
        Ok((source, if text.is_empty() { self.tokenizer.decode(&target)? } else { text.into() }))
    }

    fn parse<'a>(&self, record: &'a [u8]) -> Option<([Vec<u32>; 2], &'a str)> {
        let (sources, rest) = record.split_first_chunk()?;
        let (targets, rest) = rest.split_first_chunk()?;
        let (source, rest) = self.parse_ids(rest, u32::from_le_bytes(*sources) as usize)?;
        let (target, rest) = self.parse_ids(rest, u32::from_le_bytes(*targets) as usize)?;
        Some(([source, target], str::from_utf8(rest).ok()?))
    }

    fn parse_ids<'a>(&self, bytes: &'a [u8], count: usize) -> Option<(Vec<u32>, &'a [u8])> {
        if is_narrow(&self.tokenizer) {
            let (ids, rest) = bytes.split_at_checked(count * size_of::<u16>())?;
            let ids = ids.as_chunks().0.iter().map(|&id| u32::from(u16::from_le_bytes(id)));
            return Some((ids.collect(), rest));
        }
        let (ids, rest) = bytes.split_at_checked(count * size_of::<u32>())?;
        Some((ids.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect(), rest))
    }
}

impl Indexed for SubwordExamples {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        let record = self.records.get(index)?;
        let ([source, target], _) = self.parse(&record).ok_or_else(DataError::changed_cache)?;
        let (start, stop) = (&[self.tokenizer.start_id()][..], &[self.tokenizer.stop_id()][..]);
        let joined = |first: &[u32], second: &[u32]| Field::id_sequence([first, second].concat());
        let inputs = [joined(&source, stop), joined(start, &target)];
        Ok(Example::from_fields(inputs, [joined(&target, stop)]))
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.records.tags(range)
    }
}
