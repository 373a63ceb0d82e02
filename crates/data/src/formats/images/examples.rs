//! The scanned pictures, and their examples.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use tealight_picture::{Filter, Picture, Region, Size};

use super::scan::Totals;
use super::{ImageProcessor, augment, record};
use crate::dataset::{Indexed, SplitRule, Thumbnail};
use crate::formats::Scan;
use crate::formats::rows::label_key;
use crate::io::{Indices, MemoryCharge, Records, quoted};
use crate::random::random;
use crate::{DataError, Dataset, Example, Field, IdLimits, Result};

/// The most threads that make a batch. They are at most half of the process's.
const MOST_THREADS: usize = 8;
const THUMBNAIL_SIDE: u32 = 160;

/// Labelled pictures: a folder for each class, or a table of paths and labels.
///
/// ```no_run
/// # use tealight_data::{ImageProcessor, Images};
/// let photos = Images::builder().open("photos", &ImageProcessor::new(64, 64))?;
/// let (train, validation) = photos.augmented().split(0.2);
/// println!("{:?}", photos.classes());
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct Images {
    pub(super) scan: Scan,
    /// Of each picture's file.
    pub(super) hashes: Arc<Indices>,
    pub(super) processor: ImageProcessor,
    pub(super) totals: Totals,
    pub(super) classes: Vec<String>,
    /// For each tag, its name in the data and its place in `classes`.
    pub(super) found: Vec<String>,
    pub(super) ids: Vec<u32>,
    pub(super) validation_folders: Vec<PathBuf>,
    /// The first folder or table.
    pub(super) path: PathBuf,
    pub(super) remark: String,
}

impl Images {
    /// One example for each picture: `[3, height, width]` as the input, and its class's id as the
    /// target. A [`split`](Dataset::split) chooses by a hash of each file, so copies stay together,
    /// and a picture stays on its side when others are added. It holds out about the same share of
    /// each class.
    pub fn examples(&self) -> Dataset {
        let threads = (tealight_core::threads() / 2).clamp(1, MOST_THREADS);
        let examples = Examples {
            records: self.scan.records.clone(),
            hashes: self.hashes.clone(),
            processor: self.processor.clone(),
            ids: self.ids.clone(),
            threads,
            _charge: MemoryCharge::new(threads * self.totals.example_bytes),
        };
        let fingerprint = self.processor.fingerprint().number(self.totals.content_hash);
        Dataset {
            id_limits: IdLimits::new([None], [self.ids.iter().copied().max()]),
            split_rule: SplitRule::Content { earlier_splits: 0 },
            cache: self.scan.cache.clone(),
            ..Dataset::indexed(examples, fingerprint.json(&self.ids))
        }
    }

    /// As [`examples`](Self::examples), with a random crop of 60% to 100% of the area, and a flip of
    /// left and right half the time. Both follow from the seed, the epoch and the example.
    ///
    /// Only training sees them: not validation, prediction, or the part that a split holds out.
    pub fn augmented(&self) -> Dataset {
        Dataset { is_augmented: true, ..self.examples().version("augmented") }
    }

    /// The names of the classes, in the order of their ids.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// Numbers the classes as `classes` does, such as those of a trained model. It must have every
    /// class of the data, though perhaps in another case. `LABEL_7` also stands for `7`.
    pub fn with_classes(self, classes: &[String]) -> Result<Self> {
        let exact: HashMap<&str, u32> = classes.iter().map(String::as_str).zip(0..).collect();
        let key = |name: &String| label_key(name.strip_prefix("LABEL_").unwrap_or(name));
        let alike: HashMap<String, u32> = classes.iter().map(key).zip(0..).collect();
        let mut taken = HashSet::new();
        let id = |name: &String| {
            let id = exact.get(name.as_str()).or_else(|| alike.get(&key(name))).copied();
            id.filter(|&id| taken.insert(id)).ok_or_else(|| {
                DataError::bad_file(&self.path, format!(
                    "it has the class {}, and the model's are {}. Rename it, or leave its pictures out",
                    quoted(name),
                    listed(classes)
                ))
            })
        };
        let ids = self.found.iter().map(id).collect::<Result<_>>()?;
        Ok(Self { ids, classes: classes.into(), ..self })
    }

    /// The folders for validation, or else for a test, that lie beside the one that was read.
    /// [`open_validation`](crate::ImagesBuilder::open_validation) reads them.
    pub fn validation_folders(&self) -> &[PathBuf] {
        &self.validation_folders
    }

    /// What was read, and what was chosen.
    pub fn summary(&self) -> String {
        let (counts, [_, height, width]) = (&self.totals.counts, self.processor.shape());
        let [fewest, most] =
            [counts.iter().min(), counts.iter().max()].map(|own| own.unwrap_or(&0));
        let fewest = if counts.len() < self.classes.len() { &0 } else { fewest };
        let least = if fewest < most { format!("{fewest} to ") } else { String::new() };
        format!(
            "{} pictures, each read as {width} × {height}.{}\nOne of {} classes, with {least}{most} pictures each: {}.",
            self.scan.records.len(),
            self.remark,
            self.classes.len(),
            listed(&self.classes)
        )
    }
}

fn listed(names: &[String]) -> String {
    let more = if names.len() > 6 { ", …" } else { "" };
    Vec::from_iter(names.iter().take(6).map(|name| quoted(name))).join(", ") + more
}

struct Examples {
    records: Arc<Records>,
    hashes: Arc<Indices>,
    processor: ImageProcessor,
    ids: Vec<u32>,
    threads: usize,
    _charge: MemoryCharge,
}

impl Examples {
    fn resized(&self, index: usize) -> Result<(String, Picture)> {
        record::decode(&self.records.get(index)?, &self.processor)
            .ok_or_else(DataError::changed_cache)
    }

    /// `choose` gives the region of the resized picture, and whether to mirror it.
    fn example(
        &self,
        index: usize,
        choose: impl FnOnce(Size) -> (Region, bool),
    ) -> Result<Example> {
        let (_, resized) = self.resized(index)?;
        let (region, is_mirrored) = choose(resized.size());
        let crop = self.processor.crop(&resized, region).map_err(|_| DataError::changed_cache())?;
        let input = self.processor.field(&if is_mirrored { crop.mirrored() } else { crop })?;
        let id = self.records.tags(index..index + 1)?.first().and_then(|&tag| self.ids.get(tag));
        Ok(Example::new(input, Field::id(*id.ok_or_else(DataError::changed_cache)?)))
    }
}

impl Indexed for Examples {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        self.example(index, |size| (self.processor.centre(size), false))
    }

    fn augmented(&self, index: usize, key: u64) -> Result<Example> {
        self.example(index, |size| {
            augment::draw(random(key, index as u64), size, self.processor.size)
        })
    }

    fn threads(&self) -> usize {
        self.threads
    }

    /// What the model sees.
    fn thumbnail(&self, index: usize) -> Result<Option<Thumbnail>> {
        let (name, resized) = self.resized(index)?;
        let Size { width, height } = self.processor.size;
        let longest = width.max(height).max(THUMBNAIL_SIDE);
        let [width, height] = [width, height].map(|side| (side * THUMBNAIL_SIDE).div_ceil(longest));
        let centre = self.processor.centre(resized.size());
        let small = resized.part(centre, Size { width, height }, Filter::Bicubic);
        let jpeg = small.and_then(|own| own.to_jpeg()).map_err(|_| DataError::changed_cache())?;
        Ok(Some(Thumbnail { name, jpeg }))
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        Ok(vec![1; range.len()])
    }

    fn groups(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.records.tags(range)
    }

    fn content_hashes(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.hashes.range(range)
    }
}
