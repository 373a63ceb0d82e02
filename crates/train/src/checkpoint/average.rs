//! The mean of the weights in several checkpoints.

use std::path::PathBuf;

use tealight_core::{Parameter, Result};
use tealight_nn::TensorFile;
use tealight_sys::warn;

use super::format::{self, MODEL_PREFIX};

/// Sets `parameters` to the mean of the first `count` undamaged checkpoints in `paths`.
pub(super) fn average(
    paths: impl Iterator<Item = PathBuf>,
    count: usize,
    parameters: &[(String, Parameter)],
) -> Result<()> {
    let valid = paths.filter_map(|path| {
        let file = format::open(&path)
            .and_then(|file| file.expect_exactly(MODEL_PREFIX, parameters).map(|()| file));
        file.inspect_err(|error| warn(format_args!("{error}. It is left out of the mean"))).ok()
    });
    let files = Vec::from_iter(valid.take(count));
    if files.len() < count {
        warn(format_args!("there are only {} of the {count} checkpoints to average", files.len()));
    }
    if files.len() < 2 {
        return Ok(());
    }
    parameters.iter().try_for_each(|(name, parameter)| {
        TensorFile::read_mean_into(&files, &format!("{MODEL_PREFIX}{name}"), parameter)
    })
}
