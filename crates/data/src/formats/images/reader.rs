//! The options of the reader, and the checks on what it has found.

use std::fmt::Display;
use std::sync::Arc;

use tealight_core::{Device, MemoryLimit};

use super::listing::Listing;
use super::scan::{Scanned, Scanner};
use super::table::TableColumns;
use super::{ImageProcessor, Images, record};
use crate::formats::Scan;
use crate::formats::rows::sort_labels;
use crate::io::quoted;
use crate::{DataError, Files, Result};

/// The options of [`Images`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ImagesBuilder {
    columns: TableColumns,
    memory: Option<String>,
    skip_bad_rows: bool,
}

crate::formats::impl_reader!(Images, ImagesBuilder);

impl ImagesBuilder {
    /// A table's column of paths. Default: the one that names pictures.
    pub fn image_column<'a>(mut self, name: impl Into<Option<&'a str>>) -> Self {
        self.columns.image = name.into().map(String::from);
        self
    }

    /// A table's column of labels. Default: found by its name, such as `label`, or the only other.
    pub fn label_column<'a>(mut self, name: impl Into<Option<&'a str>>) -> Self {
        self.columns.label = name.into().map(String::from);
        self
    }

    /// A budget for the process's resident memory during the scan, such as `"256MiB"`. A picture
    /// that cannot be decoded inside it is refused from its header. Default: none.
    pub fn memory(self, budget: impl Display) -> Self {
        Self { memory: Some(budget.to_string()), ..self }
    }

    /// Scans the pictures to train on: a folder for each class, or a table of paths and labels. Of a
    /// folder that holds `train` and `test` or the like, it reads `train`.
    pub fn open(&self, files: impl Into<Files>, processor: &ImageProcessor) -> Result<Images> {
        let files = files.into();
        let images = self.scan(&files, processor, false)?;
        match images.classes() {
            [only] => Err(files.unusable(format!(
                "the only class is {}, so there is nothing to tell apart. Give the folder that holds \
                 a folder for each class, or check --label-column",
                quoted(only)
            ))),
            _ => Ok(images),
        }
    }

    /// Scans pictures to score a model on, whose `classes` they get. Some may have no picture. Of a
    /// folder that holds `train` and `test` or the like, it reads `validation`, or else `test`.
    pub fn open_validation(
        &self,
        files: impl Into<Files>,
        processor: &ImageProcessor,
        classes: &[String],
    ) -> Result<Images> {
        self.scan(&files.into(), processor, true)?.with_classes(classes)
    }

    fn scan(
        &self,
        files: &Files,
        processor: &ImageProcessor,
        is_validation: bool,
    ) -> Result<Images> {
        processor.check()?;
        let budget =
            self.memory.as_ref().map(|own| own.parse::<MemoryLimit>()?.bytes_on(Device::cpu()));
        let (budget_bytes, skip_bad_rows) = (budget.transpose()?, self.skip_bad_rows);
        let listing = &Listing::new(files, &self.columns, is_validation)?;
        let Scanned { records, totals, classes, remark } =
            Scanner { files, listing, processor, skip_bad_rows, budget_bytes }.run()?;

        let all = classes.all();
        if let Some(empty) = all.iter().find(|class| totals.counts[class.tag] == 0) {
            let problem = format!(
                "the class {} has no picture{}. Add some, or remove it",
                quoted(&empty.name()),
                if totals.skipped > 0 { " that can be read" } else { "" }
            );
            return Err(match &empty.folder {
                Some(folder) => DataError::bad_file(folder, problem),
                None => files.unusable(problem),
            });
        } else if records.len() == 0 {
            return Err(files.unusable(match totals.first_skipped.first() {
                Some(first) => format!("every row is bad, as at {first}"),
                None => "there are no rows of data".into(),
            }));
        }

        let mut warnings = listing.warnings.clone();
        warnings.extend(classes.merged());
        if listing.is_of_tables() && !is_validation && 4 * all.len() > 3 * records.len().max(20) {
            let (rows, labels) = (records.len(), all.len());
            warnings
                .push(format!("{rows} rows have {labels} different labels. Check --label-column"));
        }
        let path = files.inputs[0].path.clone();
        if totals.skipped > 0 {
            let more =
                if totals.skipped > totals.first_skipped.len() { "\n  and more" } else { "" };
            let (count, named) = (totals.skipped, totals.first_skipped.join("\n  "));
            warnings
                .push(format!("pictures skipped in {}: {count}\n  {named}{more}", path.display()));
        }
        let single = Vec::from_iter(all.iter().filter(|class| totals.counts[class.tag] == 1));
        warnings.extend(single.first().filter(|_| !is_validation).map(|first| {
            format!(
                "classes with a single picture, too few to learn from and to hold out: {}, such as {}",
                single.len(),
                quoted(&first.name())
            )
        }));

        let hashes = Arc::new(record::hashes(&records, &files.cache)?);
        let (records, cache) = (Arc::new(records), files.cache.clone());
        let scan = Scan { records, warnings, skipped_rows: totals.skipped, cache };
        let found = Vec::from_iter(all.iter().map(|class| class.name()));
        let mut sorted = found.clone();
        sort_labels(&mut sorted);
        let mut images = Images {
            scan,
            hashes,
            processor: processor.clone(),
            totals,
            ids: Vec::new(),
            classes: Vec::new(),
            found,
            validation_folders: listing.validation_folders.clone(),
            path,
            remark,
        };
        let contradictions = images.contradictions()?;
        images.scan.warnings.extend(contradictions);
        images.scan.warnings.iter().for_each(tealight_sys::warn);
        images.with_classes(&sorted)
    }
}
