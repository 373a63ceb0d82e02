//! Tells a folder of `train` and `test` from a folder of classes, one of which may be a train.

use std::path::{Path, PathBuf};

use super::folder::Contents;
use super::runs::is_of_runs;
use crate::{DataError, Result};

/// In the order in which they are preferred for validation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Validation,
    Test,
    Training,
}

/// The folders under one that holds a data set's parts.
pub(super) struct Splits(Vec<(Option<Role>, PathBuf)>);

impl Splits {
    /// `None` if the folders in `root` are classes.
    pub fn of(root: &Path) -> Result<Option<Self>> {
        let folders = Contents::of(root)?.folders.into_iter().filter(|own| !is_of_runs(own));
        let splits = Self(folders.map(|own| (role_in_name(&own), own)).collect());
        let (training, scored) = (splits.with(Role::Training), splits.validation());
        let mut is_nested = false;
        for folder in &training {
            let contents = Contents::of(folder)?;
            is_nested |= contents.pictures.is_empty() && !contents.folders.is_empty();
        }
        let is_exact = |folder: &PathBuf| role(&name(folder)).is_some();
        let roles = [Role::Training, Role::Validation, Role::Test];
        let roles = roles.into_iter().filter(|&own| !splits.with(own).is_empty()).count();
        let are_all_parts = splits.0.iter().all(|(role, _)| role.is_some());
        if (are_all_parts && (roles > 1 || splits.0.len() == 1))
            || (training.iter().any(is_exact) && scored.iter().any(is_exact))
            || (is_nested && roles > 1)
        {
            return Ok(Some(splits));
        }
        match training.iter().find(|own| is_exact(own)).filter(|_| is_nested) {
            Some(folder) => Err(DataError::bad_file(
                folder,
                "this may be a class, or the part to train on. If it holds the classes, give this \
                 folder itself. If it is a class, rename it",
            )),
            None => Ok(None),
        }
    }

    pub fn with(&self, role: Role) -> Vec<PathBuf> {
        self.0.iter().filter(|(own, _)| *own == Some(role)).map(|(_, path)| path.clone()).collect()
    }

    /// Those for validation if there are any, so that the test's stay unseen.
    pub fn validation(&self) -> Vec<PathBuf> {
        let first = self.0.iter().filter_map(|(role, _)| *role).min();
        first.filter(|role| *role != Role::Training).map_or(Vec::new(), |role| self.with(role))
    }

    /// The folders that are no part.
    pub fn others(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().filter(|(role, _)| role.is_none()).map(|(_, path)| path)
    }
}

/// Finds it in names such as `seg_train`, `Test Set` and `val2017`.
fn role_in_name(folder: &Path) -> Option<Role> {
    name(folder).split(|letter: char| !letter.is_alphabetic()).find_map(role)
}

fn role(word: &str) -> Option<Role> {
    match word.strip_suffix("set").unwrap_or(word) {
        "train" | "training" | "训练" | "训练集" => Some(Role::Training),
        "val" | "valid" | "validation" | "dev" | "eval" | "验证" | "验证集" => {
            Some(Role::Validation)
        }
        "test" | "testing" | "测试" | "测试集" => Some(Role::Test),
        _ => None,
    }
}

fn name(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}
