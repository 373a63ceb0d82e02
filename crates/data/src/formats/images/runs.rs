//! Tells the folders that training has written from those of the data.

use std::path::Path;

use tealight_sys::MANIFEST_FILE;

use super::folder::holds_picture;

/// A run has the first from its start, and the second once it has saved a model.
const MARKS: [&str; 2] = [".lock", MANIFEST_FILE];
/// Where the command makes a run's folder, which is still empty during the scan.
const USUAL_FOLDER: &str = "runs";
/// This also ends a loop of links.
const MOST_LEVELS: usize = 5;

/// Whether `folder` is a run, a folder of runs, or the checkpoints of a run beside the classes.
/// One that holds a picture never is.
pub(super) fn is_of_runs(folder: &Path) -> bool {
    let is_named = folder.ends_with(USUAL_FOLDER)
        || (folder.ends_with("checkpoints") && folder.parent().is_some_and(is_marked));
    holds_run(folder, MOST_LEVELS).is_some_and(|holds_run| holds_run || is_named)
}

/// `None` if it may hold a picture.
fn holds_run(folder: &Path, levels: usize) -> Option<bool> {
    let mut found = is_marked(folder);
    for entry in folder.read_dir().ok()? {
        let path = entry.ok()?.path();
        if path.is_dir() {
            found |= holds_run(&path, levels.checked_sub(1)?)?;
        } else if holds_picture(&path) {
            return None;
        }
    }
    Some(found)
}

fn is_marked(folder: &Path) -> bool {
    MARKS.iter().any(|name| folder.join(name).exists())
}
