//! Cuts a text of any length into examples, so that each of its tokens is a target once.

use super::record::Record;
use crate::tokenizers::pretrained::EncodeStream;
use crate::{ChatFormat, Result};

type Store<'a> = dyn FnMut(&Record) -> Result<()> + 'a;

/// Each example starts with BOS, if the tokenizer adds it, and the last id of the example before.
pub(super) struct Document<'a> {
    format: &'a ChatFormat,
    max_length: usize,
    stream: EncodeStream<'a>,
    /// The example being filled.
    ids: Vec<u32>,
    first_target: usize,
    /// How many of the text's ids have been added.
    count: usize,
    starts_row: bool,
    /// A whole file is too large a unit to hold out, so there each example counts as a row.
    is_file: bool,
}

impl<'a> Document<'a> {
    pub fn new(format: &'a ChatFormat, max_length: usize, is_file: bool) -> Self {
        let ids = format.tokenizer().leading_ids().to_vec();
        let stream = EncodeStream::new(format.tokenizer().encoder(false));
        let first_target = ids.len().max(1);
        Self { format, max_length, stream, ids, first_target, count: 0, starts_row: true, is_file }
    }

    pub fn push(&mut self, text: &str, store: &mut Store) -> Result<()> {
        self.stream.push(text)?.into_iter().try_for_each(|id| self.add(id, store))
    }

    /// Closes the text with one EOS.
    pub fn finish(mut self, store: &mut Store) -> Result<()> {
        self.stream.finish()?.into_iter().try_for_each(|id| self.add(id, store))?;
        let end = self.format.end_of_text()?;
        if self.ids.last() != Some(&end) {
            self.add(end, store)?;
        }
        self.flush(store)
    }

    fn add(&mut self, id: u32, store: &mut Store) -> Result<()> {
        self.count += 1;
        // The text itself starts with BOS.
        if self.count == 1 && self.ids.last() == Some(&id) {
            return Ok(());
        }
        if self.ids.len() > self.max_length {
            self.flush(store)?;
        }
        self.ids.push(id);
        Ok(())
    }

    fn flush(&mut self, store: &mut Store) -> Result<()> {
        let Some(&last) = self.ids.get(self.first_target..).and_then(<[u32]>::last) else {
            return Ok(());
        };
        let next = [self.format.tokenizer().leading_ids(), &[last]].concat();
        let trained = Vec::from_iter(std::iter::once(self.first_target..self.ids.len()));
        self.first_target = next.len();
        let (ids, starts_row) = (std::mem::replace(&mut self.ids, next), self.starts_row);
        self.starts_row = self.is_file;
        store(&Record { ids, trained, starts_row, has_answers: false })
    }
}
