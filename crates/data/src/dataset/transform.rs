//! The steps that make one data set from another.

use std::sync::Arc;

use super::views::{Mapped, Selection, Subset};
use super::{Dataset, Source};
use crate::error::catch_panic;
use crate::fingerprint::Fingerprint;
use crate::io::IndexWriter;
use crate::{Example, IdLimits, Result, Slot};

impl Dataset {
    /// Changes each example as it is read. For runs to repeat and resume, `change` must give the
    /// same answer every time.
    #[must_use]
    pub fn map(&self, change: impl Fn(Example) -> Example + Send + Sync + 'static) -> Self {
        self.try_map(move |example| Ok(change(example)))
    }

    /// As [`map`](Self::map), for a change that can fail.
    #[must_use]
    pub fn try_map(
        &self,
        change: impl Fn(Example) -> Result<Example> + Send + Sync + 'static,
    ) -> Self {
        let source = self.source.clone().map(|source| match source {
            Source::Indexed(parent) => Source::indexed(Mapped { parent, change }),
            Source::Stream(open) => {
                let change = Arc::new(change);
                Source::stream(move |epoch| {
                    let change = change.clone();
                    open(epoch).map(move |example| change(example?))
                })
            }
        });
        let mapped = self.derive(source, self.fingerprint.text("map"));
        Self { id_limits: IdLimits::default(), unknown_target: None, ..mapped }.hash_samples()
    }

    /// Turns the ids of one field into rows of `classes` floats with a single 1. Examples are
    /// expanded only when their batch is made.
    #[must_use]
    pub fn one_hot(&self, slot: Slot, classes: usize) -> Self {
        let encoded = self.try_map(move |example| example.one_hot(slot, classes));
        let encoded = encoded.version(&format!("{slot} one-hot of {classes}"));
        Self {
            id_limits: self.id_limits.without(slot),
            unknown_target: self.unknown_target,
            ..encoded
        }
    }

    /// Keeps the examples for which `keep` is true. Unless the source is an iterator, this reads
    /// every example once, now, so that the length is known and any batch is found at once.
    #[must_use]
    pub fn filter(&self, keep: impl Fn(&Example) -> bool + Send + Sync + 'static) -> Self {
        let mut fingerprint = self.fingerprint.text("filter");
        let source = catch_panic(|| match self.source()?.clone() {
            Source::Indexed(parent) => {
                let mut indices = IndexWriter::new(&self.cache);
                for index in 0..parent.len() {
                    if keep(&parent.get(index)?) {
                        indices.push(index)?;
                        fingerprint = fingerprint.number(index as u64);
                    }
                }
                Ok(Source::indexed(Subset {
                    parent,
                    selection: Selection::List(indices.finish()?),
                }))
            }
            Source::Stream(open) => {
                let keep = Arc::new(keep);
                Ok(Source::stream(move |epoch| {
                    let keep = keep.clone();
                    open(epoch).filter(move |item| item.as_ref().map_or(true, &*keep))
                }))
            }
        });
        self.derive(source, fingerprint)
    }

    /// The first `count` examples, or all if there are fewer.
    #[must_use]
    pub fn take(&self, count: usize) -> Self {
        let source = self.source.clone().map(|source| match source {
            Source::Indexed(parent) => {
                let selection = Selection::Range(0..count.min(parent.len()));
                Source::indexed(Subset { parent, selection })
            }
            Source::Stream(open) => Source::stream(move |epoch| open(epoch).take(count)),
        });
        self.derive(source, self.fingerprint.text("take").number(count as u64))
    }

    /// Adds a label of your own to the [`fingerprint`](Self::fingerprint). Change it when your
    /// source or closure changes, and an old run will refuse to resume on the new data.
    #[must_use]
    pub fn version(&self, label: &str) -> Self {
        Self { fingerprint: self.fingerprint.text(label), ..self.clone() }
    }

    pub(super) fn derive(&self, source: Result<Source>, fingerprint: Fingerprint) -> Self {
        Self { source, fingerprint, buckets: Arc::default(), ..self.clone() }
    }
}
