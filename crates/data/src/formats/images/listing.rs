//! The labelled pictures that folders or tables name, one at a time.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::folder::{self, Contents, holds_picture};
use super::runs::is_of_runs;
use super::splits::{Role, Splits};
use super::table::{TableColumns, TableRow};
use crate::io::{InputFile, normal_form};
use crate::{DataError, Files, Result};

const LAYOUTS: &str = "Give a folder with a folder for each class, or a table of paths and labels";

/// A picture, or a row that should have named one.
pub(super) struct Entry<'a> {
    /// The table and the line.
    pub row: Option<(&'a Path, u64)>,
    pub picture: Result<TableRow, String>,
}

impl Entry<'_> {
    pub fn error(&self, problem: impl Display) -> DataError {
        let path = self.picture.as_ref().ok().map(|picture| &picture.path);
        match self.row {
            Some((table, line)) => {
                let picture = path.map(|path| format!("{}: ", path.display())).unwrap_or_default();
                DataError::BadRow {
                    path: table.into(),
                    line,
                    problem: format!("{picture}{problem}"),
                }
            }
            None => DataError::bad_file(
                path.map_or(Path::new(""), PathBuf::as_path),
                format!("{problem}. Replace or remove it, or skip such pictures (--skip-bad-rows)"),
            ),
        }
    }

    /// Where it is, in words that stay true if the data moves.
    pub fn place(&self) -> String {
        let name = self.picture.as_ref().ok().map(|picture| format!("{:?}", picture.name));
        let line = self.row.map(|(_, line)| format!("line {line}"));
        Vec::from_iter(line.into_iter().chain(name)).join(", ")
    }
}

/// Where a data set's pictures are. It holds nothing for each of them.
pub(super) struct Listing<'a> {
    /// Each class's name and folder.
    pub class_folders: Vec<(String, PathBuf)>,
    tables: Vec<&'a InputFile>,
    columns: &'a TableColumns,
    /// The folders to validate on that lie beside those to train on.
    pub validation_folders: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl<'a> Listing<'a> {
    /// Of a folder that holds a data set's parts, it takes that for training or for validation.
    pub fn new(files: &'a Files, columns: &'a TableColumns, is_validation: bool) -> Result<Self> {
        let (folders, tables): (Vec<_>, Vec<_>) =
            files.inputs.iter().partition(|input| input.path.is_dir());
        if let Some(picture) = tables.iter().find(|input| holds_picture(&input.path)) {
            return Err(DataError::bad_file(
                &picture.path,
                format!("this is one picture. {LAYOUTS}"),
            ));
        }
        tables.iter().try_for_each(|input| input.open().map(drop))?;
        if folders.is_empty() == tables.is_empty() {
            return Err(DataError::bad_option("files", "give either folders or tables"));
        }
        let (class_folders, validation_folders, warnings) = Default::default();
        let mut listing = Self { class_folders, tables, columns, validation_folders, warnings };
        folders.iter().try_for_each(|input| listing.add_root(&input.path, is_validation))?;
        Ok(listing)
    }

    pub fn is_of_tables(&self) -> bool {
        !self.tables.is_empty()
    }

    /// Calls `receive` with each entry. Returns what was chosen or passed over, for the summary.
    pub fn walk(&self, receive: &mut dyn FnMut(Entry<'a>) -> Result<()>) -> Result<String> {
        let (mut remark, mut other_files) = (String::new(), 0);
        for (class, folder) in &self.class_folders {
            other_files += folder::walk(folder, &mut |path| {
                let inner = folder.parent().and_then(|root| path.strip_prefix(root).ok());
                let name = inner.unwrap_or(&path).to_string_lossy().into();
                let picture = Ok(TableRow { name, path, label: class.clone() });
                receive(Entry { row: None, picture })
            })?;
        }
        for &table in &self.tables {
            remark = self.columns.walk(table, true, &mut |line, picture| {
                receive(Entry { row: Some((&table.path, line)), picture })
            })?;
        }
        if other_files > 0 {
            remark = format!(" Other files passed over: {other_files}.");
        }
        Ok(remark)
    }

    fn add_root(&mut self, root: &Path, is_validation: bool) -> Result<()> {
        let Some(splits) = Splits::of(root)? else { return self.add_classes(root) };
        let (training, validation) = (splits.with(Role::Training), splits.validation());
        let parts = if is_validation { &validation } else { &training };
        if parts.is_empty() {
            let wanted = if is_validation { "validation or test" } else { "train" };
            return Err(DataError::bad_file(
                root,
                format!(
                    "its folders are the parts of a data set, and none is named {wanted}. Give the one to use"
                ),
            ));
        }
        parts.iter().try_for_each(|part| self.add_classes(part))?;
        if !is_validation {
            let unused = splits.others().map(|other| {
                format!(
                    "{} is not read, since it lies beside the folder to train on",
                    other.display()
                )
            });
            self.warnings.extend(unused);
            self.validation_folders.extend(validation);
        }
        Ok(())
    }

    fn add_classes(&mut self, root: &Path) -> Result<()> {
        let Contents { mut folders, pictures, .. } = Contents::of(root)?;
        folders.retain(|folder| !is_of_runs(folder));
        if folders.is_empty() {
            let found = if pictures.is_empty() { "no pictures" } else { "pictures without labels" };
            return Err(DataError::bad_file(root, format!("it holds {found}. {LAYOUTS}")));
        }
        if let Some(link) = pictures.iter().find(|path| !path.exists()) {
            return Err(DataError::bad_file(link, "the link leads nowhere. Mend or remove it"));
        }
        self.warnings.extend(pictures.first().map(|first| {
            let (count, first) = (pictures.len(), first.display());
            format!("pictures that are in no class's folder, and so are not read: {count}, such as {first}")
        }));
        let real = root.canonicalize().map_err(|cause| DataError::io("open", root, cause))?;
        for folder in folders {
            if !folder.canonicalize().is_ok_and(|own| real.starts_with(own)) {
                let name = folder.file_name().unwrap_or_default().to_str().ok_or_else(|| {
                    DataError::bad_file(&folder, "a class's name must be UTF-8. Rename the folder")
                })?;
                self.class_folders.push((normal_form(name).into(), folder));
            }
        }
        Ok(())
    }
}
