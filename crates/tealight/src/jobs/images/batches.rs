//! Chooses a batch size that batch norm can train with.

use super::defaults;
use super::files::ImageFiles;
use crate::jobs::encoder::Origin;
use crate::layers::BatchStatistics;
use crate::models::ImageClassifier;
use crate::{Device, ErrorKind, Pass, Result, Tensor};

/// No ResNet shrinks a longer side to one value.
const LONGEST_VANISHING_SIDE: usize = 128;

/// The `stated` size, or else the usual one or the next that works.
///
/// A picture that is alone in its batch or group has no variance where its feature map is 1 × 1.
pub(super) fn batch_size(
    stated: Option<usize>,
    pictures: usize,
    statistics: BatchStatistics,
    files: &ImageFiles,
) -> Result<usize> {
    let first = stated.unwrap_or(defaults::batch_size(pictures));
    let works = |size: &usize| !leaves_one_alone(pictures, *size, statistics);
    if first == 0 || works(&first) || !ends_in_one_value(files)? {
        return Ok(first);
    }
    let advice = match (first..=first.saturating_mul(2).max(16)).find(works) {
        Some(size) if stated.is_none() => return Ok(size),
        Some(size) => format!("--batch-size {size}"),
        None => "another --batch-size and larger groups".into(),
    };
    Err(ErrorKind::Setting.error(format!(
        "of {pictures} pictures in batches of {first}, one is alone in its batch or group. The \
         model shrinks it to 1 × 1, which leaves batch norm no variance to train with. Give \
         {advice}, or --batch-norm frozen"
    )))
}

fn leaves_one_alone(pictures: usize, batch_size: usize, statistics: BatchStatistics) -> bool {
    let batches = [batch_size.min(pictures), pictures % batch_size];
    batches.into_iter().any(|batch| match statistics {
        BatchStatistics::Frozen => false,
        BatchStatistics::Groups(size @ 1..) => size == 1 || batch % size == 1,
        _ => batch == 1,
    })
}

/// Whether the model's last feature map is 1 × 1.
fn ends_in_one_value(files: &ImageFiles) -> Result<bool> {
    let [channels, height, width] = files.processor.shape();
    if height.max(width) > LONGEST_VANISHING_SIDE {
        return Ok(false);
    }
    let backbone = ImageClassifier::builder().open_backbone(files.folder())?;
    let blank = Tensor::zeros([1, channels, height, width], Device::cpu())?;
    let maps = Pass::inference().run(|| backbone.feature_maps(&blank))?;
    Ok(maps.last().is_some_and(|map| map.shape().ends_with(&[1, 1])))
}
