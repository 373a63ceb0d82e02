//! Decodes every picture into the cache, on as many threads as memory allows.
//!
//! A first pass reads the headers and hashes the files, which gives the classes and the cache's key.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tealight_picture::PictureError;
use tealight_sys::{Bytes, notice, platform};

use super::ImageProcessor;
use super::classes::Classes;
use super::file::{Header, PictureFile};
use super::listing::{Entry, Listing};
use super::record;
use crate::fingerprint::Fingerprint;
use crate::io::{RecordWriter, Records, record_baseline};
use crate::parallel::map_on_threads;
use crate::{DataError, Files, Result};

const MOST_THREADS: usize = 16;
/// How many pictures each thread decodes before their records are written.
const PICTURES_PER_THREAD: usize = 4;
/// Without a budget, pictures are decoded side by side only while they take less than this.
const USUAL_ROOM_BYTES: usize = 1 << 30;
/// For the cache's buffers, and for code that has not run yet.
const SLACK_BYTES: usize = 6 << 20;
/// Fewer pixels are decoded in a moment, and are not worth a file in the cache.
const SMALLEST_CACHED_PIXELS: u64 = 4_000_000;
const ANNOUNCED_PIXELS: u64 = 500_000_000;
const NAMED_SKIPPED: usize = 20;

/// What the cache stores beside the records.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    /// The pictures of each tag.
    pub counts: Vec<usize>,
    /// A hash of the files that were read and of their classes, but not of their names.
    pub content_hash: u64,
    /// The most memory that making one example takes.
    pub example_bytes: usize,
    pub skipped: usize,
    pub first_skipped: Vec<String>,
}

pub(super) struct Scanned {
    pub records: Records,
    pub totals: Totals,
    pub classes: Classes,
    pub remark: String,
}

pub(super) struct Scanner<'a> {
    pub files: &'a Files,
    pub listing: &'a Listing<'a>,
    pub processor: &'a ImageProcessor,
    pub skip_bad_rows: bool,
    pub budget_bytes: Option<usize>,
}

/// A picture whose header is sound.
#[derive(Clone, Copy)]
struct Inspected {
    header: Header,
    hash: u64,
    stores_file: bool,
}

type Waiting<'a> = (Entry<'a>, Result<Inspected, String>);

impl Scanner<'_> {
    pub fn run(&self) -> Result<Scanned> {
        record_baseline();
        let unusable = |problem| self.files.unusable(problem);
        let mut classes = Classes::new(self.listing).map_err(unusable)?;
        let (mut key, mut pictures, mut pixels) = (self.settings(), 0, 0);
        let mut largest: Option<(Header, PathBuf)> = None;
        let remark = self.listing.walk(&mut |entry| {
            if let (Ok(Inspected { header, .. }), Ok(picture)) =
                (self.inspect(&entry, &mut key)?, &entry.picture)
            {
                (pictures, pixels) = (pictures + 1, pixels + header.size.bytes() as u64 / 3);
                classes.add(&picture.label).map_err(unusable)?;
                if largest.as_ref().is_none_or(|(own, _)| thread_bytes(*own) < thread_bytes(header))
                {
                    largest = Some((header, picture.path.clone()));
                }
            }
            Ok(())
        })?;
        let cache_key = classes.all().iter().fold(key, |key, class| key.text(&class.name()));
        let cache_key = (pixels >= SMALLEST_CACHED_PIXELS).then_some(cache_key);
        let (records, totals) = self.files.cache.load_or_build(cache_key, |records| {
            let room_bytes = self.room_bytes(largest.as_ref())?;
            if pixels >= ANNOUNCED_PIXELS {
                notice(format_args!(
                    "decoding {pictures} pictures, which later runs find in the cache"
                ));
            }
            self.decode_all(&classes, key, room_bytes, records)
        })?;
        platform().release_freed_memory();
        Ok(Scanned { records, totals, classes, remark })
    }

    fn settings(&self) -> Fingerprint {
        let options = [self.skip_bad_rows, self.listing.is_of_tables()];
        self.processor.resizing_fingerprint().text("hashed images").json(&options)
    }

    /// Adds the entry to `key`. The inner error is that of an entry to skip.
    fn inspect(
        &self,
        entry: &Entry<'_>,
        key: &mut Fingerprint,
    ) -> Result<Result<Inspected, String>> {
        let read = |path| -> Result<Inspected, PictureError> {
            let mut file = PictureFile::open(path)?;
            let header = file.header(self.processor)?;
            let stores_file = record::stores_file(header, file.len);
            Ok(Inspected { header, hash: file.hash()?, stores_file })
        };
        let picture = entry.picture.as_ref().map_err(Clone::clone);
        let label = picture.as_ref().map_or("", |picture| &picture.label);
        *key = key.text(&entry.place()).text(label);
        let outcome = picture.and_then(|own| read(&own.path).map_err(|cause| cause.to_string()));
        match &outcome {
            Ok(inspected) => *key = key.number(inspected.hash),
            Err(problem) if self.skip_bad_rows => *key = key.text(problem),
            Err(problem) => return Err(entry.error(problem)),
        }
        Ok(outcome)
    }

    fn decode_all(
        &self,
        classes: &Classes,
        expected: Fingerprint,
        room_bytes: usize,
        records: &mut RecordWriter,
    ) -> Result<Totals> {
        let mut totals = Totals { counts: vec![0; classes.all().len()], ..Totals::default() };
        let mut decode = |waiting: &mut Vec<Waiting<'_>>, threads| {
            self.decode(&std::mem::take(waiting), threads, classes, records, &mut totals)
        };
        let most_threads = tealight_core::threads().min(MOST_THREADS);
        let (mut key, mut waiting, mut threads) = (self.settings(), Vec::new(), most_threads);
        self.listing.walk(&mut |entry| {
            let inspected = self.inspect(&entry, &mut key)?;
            let allowed = match &inspected {
                Ok(own) => (room_bytes / thread_bytes(own.header)).clamp(1, most_threads),
                Err(_) => most_threads,
            };
            if waiting.len() >= PICTURES_PER_THREAD * threads.min(allowed) {
                decode(&mut waiting, std::mem::replace(&mut threads, most_threads))?;
            }
            threads = threads.min(allowed);
            waiting.push((entry, inspected));
            Ok(())
        })?;
        decode(&mut waiting, threads)?;
        // Otherwise new content would be saved under the old content's name.
        (key.value() == expected.value()).then_some(totals).ok_or_else(|| self.changed())
    }

    /// The memory for decoding. If the `largest` picture does not fit, it is never skipped, because
    /// the data would then depend on the budget.
    fn room_bytes(&self, largest: Option<&(Header, PathBuf)>) -> Result<usize> {
        let (Some(budget_bytes), Some((header, path))) = (self.budget_bytes, largest) else {
            return Ok(USUAL_ROOM_BYTES);
        };
        let held_bytes = SLACK_BYTES + platform().resident_bytes().unwrap_or(0);
        let needed_bytes = held_bytes + thread_bytes(*header);
        if needed_bytes <= budget_bytes {
            return Ok(budget_bytes - held_bytes);
        }
        let (enough, budget) =
            (Bytes(needed_bytes.next_multiple_of(SLACK_BYTES) + SLACK_BYTES), Bytes(budget_bytes));
        if thread_bytes(*header) < SLACK_BYTES {
            return Err(self.files.unusable(format!(
                "with the program's own memory, reading it needs a budget of {enough}, and --memory \
                 is {budget}. Raise that"
            )));
        }
        let advice = if held_bytes < budget_bytes { ", or shrink the picture" } else { "" };
        Err(DataError::bad_file(
            path,
            format!(
                "no picture takes more to decode than this one of {} × {} pixels. With the \
                 program's own memory it needs a budget of {enough}, and --memory is {budget}. \
                 Raise that{advice}",
                header.size.width, header.size.height
            ),
        ))
    }

    fn decode(
        &self,
        waiting: &[Waiting<'_>],
        threads: usize,
        classes: &Classes,
        records: &mut RecordWriter,
        totals: &mut Totals,
    ) -> Result<()> {
        let processor = self.processor;
        let outcomes = map_on_threads(waiting, threads, |(entry, inspected)| {
            let (picture, inspected) = match (&entry.picture, inspected) {
                (Ok(picture), Ok(inspected)) => (picture, *inspected),
                (Err(problem), _) | (_, Err(problem)) => return Ok(Err(problem.clone())),
            };
            let Inspected { hash, stores_file, .. } = inspected;
            let record = record::encode(&picture.name, &picture.path, hash, stores_file, processor);
            // The allocator would keep each thread's large buffers.
            if inspected.header.memory_bytes > SLACK_BYTES {
                platform().release_freed_memory();
            }
            match record {
                Ok(record) => Ok(Ok((record, classes.tag(&picture.label), inspected))),
                // Never skipped, because the data would then depend on the machine.
                Err(cause @ PictureError::OutOfMemory { .. }) => {
                    Err(DataError::bad_file(&picture.path, cause.to_string()))
                }
                Err(cause) => Ok(Err(cause.to_string())),
            }
        });
        for ((entry, _), outcome) in waiting.iter().zip(outcomes) {
            match outcome? {
                Ok((record, tag, Inspected { header, hash, stores_file })) => {
                    let tag = tag.ok_or_else(|| self.changed())?;
                    records.push(&record, tag)?;
                    totals.counts[tag] += 1;
                    let content = [totals.content_hash, hash, tag as u64];
                    totals.content_hash = Fingerprint::default().json(&content).value();
                    // The record, the picture, its crop, and a thread's finished examples.
                    let bytes =
                        8 * header.pixel_bytes + usize::from(stores_file) * header.memory_bytes;
                    totals.example_bytes = totals.example_bytes.max(bytes);
                }
                Err(problem) if self.skip_bad_rows => {
                    totals.skipped += 1;
                    if totals.first_skipped.len() < NAMED_SKIPPED {
                        totals.first_skipped.push(format!("{}: {problem}", entry.place()));
                    }
                }
                Err(problem) => return Err(entry.error(problem)),
            }
        }
        Ok(())
    }

    fn changed(&self) -> DataError {
        self.files.unusable("it changed during the scan. Try again once it is whole")
    }
}

/// What a thread takes that decodes such pictures.
fn thread_bytes(header: Header) -> usize {
    header.memory_bytes + PICTURES_PER_THREAD * header.pixel_bytes
}
