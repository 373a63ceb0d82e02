//! Whether the run in a folder has saved its model.

use std::path::Path;

use tealight_sys::{finish_saving, warn};
use tealight_train::checkpoint_files;

use crate::train::MODEL_FILE;
use crate::{ErrorKind, Result};

const UNFINISHED: &str = "Finish it by repeating its command with --resume. With --steps 0 too, that only writes the model so far";

/// Refuses a run that has checkpoints and no model, and warns of a model that is older than they are.
pub(crate) fn expect_finished(folder: &Path, resumes: bool) -> Result<()> {
    let written = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    finish_saving(folder)?;
    let checkpoints = checkpoint_files(folder).unwrap_or_default();
    let Some(saved) = checkpoints.iter().filter_map(|path| written(path)).max() else {
        return Ok(());
    };
    let (model, folder) = (written(&folder.join(MODEL_FILE)), folder.display());
    let unfinished = || format!("the run in {folder} is unfinished. {UNFINISHED}");
    if model.ok_or_else(|| ErrorKind::File.error(unfinished()))? < saved && !resumes {
        warn(format_args!(
            "the model in {folder} is older than the checkpoints there, whose run may be unfinished. {UNFINISHED}"
        ));
    }
    Ok(())
}
