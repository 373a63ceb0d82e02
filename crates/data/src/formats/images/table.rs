//! A table of paths and labels, or a list of paths.

use std::path::{Path, PathBuf};

use tealight_picture::has_picture_ending;
use unicode_normalization_alignments::UnicodeNormalization;

use super::folder::holds_picture;
use crate::formats::rows::json::RowVisitor;
use crate::formats::rows::{Columns, Row, RowKind, label};
use crate::io::{InputFile, normal_form, quoted};
use crate::{DataError, Result};

const PATH_NAMES: [&str; 12] = [
    "path",
    "file",
    "filename",
    "file_name",
    "filepath",
    "file_path",
    "image",
    "image_path",
    "image_name",
    "img",
    "picture",
    "photo",
];
const LABEL_NAMES: [&str; 6] = ["label", "labels", "class", "class_name", "category", "target"];
/// Columns that only number the rows.
const INDEX_NAMES: [&str; 5] = ["", "id", "idx", "index", "unnamed: 0"];

/// The columns that the user has named.
#[derive(Clone, Debug, Default)]
pub(super) struct TableColumns {
    pub image: Option<String>,
    pub label: Option<String>,
}

pub(super) struct TableRow {
    /// As the table has it.
    pub name: String,
    pub path: PathBuf,
    /// Empty if labels are not read.
    pub label: String,
}

impl TableColumns {
    /// Calls `receive` with each row, or with what is wrong with it. Returns the columns' roles.
    pub fn walk(
        &self,
        input: &InputFile,
        has_labels: bool,
        receive: &mut RowVisitor<TableRow>,
    ) -> Result<String> {
        let named = self.image.iter().chain(&self.label).map(String::as_str);
        // A number names a column of a table that has no header.
        let named = named.filter(|name| name.parse::<usize>().is_err());
        let known = Vec::from_iter(named.chain(PATH_NAMES).chain(LABEL_NAMES));
        let header = Columns { known: &known, may_lack_header: true };
        let refusal = |problem: String| DataError::bad_file(&input.path, problem);
        let kind = RowKind::of(input, &header)?;
        if has_labels && kind == RowKind::PlainText {
            return Err(refusal(
                "this is no table of paths and labels. Name a table .csv or .tsv, or give a folder \
                 with a folder for each class"
                    .into(),
            ));
        }
        let folder = input.path.parent().unwrap_or(Path::new(""));
        let (mut chosen, mut is_first, mut roles) = (None, true, String::new());
        kind.walk(input, &header, &mut |line, row| {
            let row = match row {
                Ok(row) => row,
                Err(problem) => return receive(line, Err(problem)),
            };
            let (image, class) = match &chosen {
                Some(chosen) => chosen,
                // A header with none of the usual names comes as a row.
                None if is_first && is_numbered(&row) && pictures(&row, folder).is_empty() => {
                    is_first = false;
                    return Ok(());
                }
                None => {
                    let image = self.image_column(&row, folder).map_err(refusal)?;
                    let class = has_labels.then(|| self.label_column(&row, &image));
                    let class = class.transpose().map_err(refusal)?;
                    roles = describe(&row, &image, class.as_deref());
                    chosen.insert((image, class))
                }
            };
            let read = || {
                let name = row.text(image)?.trim().to_owned();
                let class = class.as_ref().map(|column| label(row.value(column)?, column));
                let label = class.transpose()?.unwrap_or_default();
                Ok(TableRow { path: resolve(folder, &name), name, label })
            };
            receive(line, read())
        })?;
        Ok(roles)
    }

    fn image_column(&self, row: &Row, folder: &Path) -> Result<String, String> {
        if let Some(name) = row.names().find(|name| has_picture_ending(Path::new(name))) {
            return Err(format!("its header has {}. Add one such as path,label", quoted(name)));
        }
        let (by_content, by_name) = (pictures(row, folder), among(row, &PATH_NAMES));
        match (&self.image, &by_content[..], &by_name[..], &row.0[..]) {
            (Some(name), ..) => expect_column(row, name),
            (None, [only], ..) | (None, _, [only], _) => Ok(only.to_string()),
            (None, _, _, [(only, _)]) => Ok(only.clone()),
            _ => Err(ask_for(row, "paths", "--image-column")),
        }
    }

    fn label_column(&self, row: &Row, image: &str) -> Result<String, String> {
        let is_free = |name: &&str| !name.eq_ignore_ascii_case(image);
        if let Some(name) = &self.label {
            let problem = "one column cannot be both --image-column and --label-column";
            return if is_free(&name.as_str()) {
                expect_column(row, name)
            } else {
                Err(problem.into())
            };
        }
        let indices = among(row, &INDEX_NAMES);
        let others = Vec::from_iter(row.names().filter(|name| !indices.contains(name)));
        let choices = [among(row, &LABEL_NAMES[..2]), among(row, &LABEL_NAMES), others];
        let only = choices.into_iter().find_map(|mut names| {
            names.retain(is_free);
            names.first().filter(|_| names.len() == 1).map(ToString::to_string)
        });
        only.ok_or_else(|| ask_for(row, "labels", "--label-column"))
    }
}

/// A path is relative to its table. One that was written on Windows has backslashes, and macOS may
/// store an accent apart from its letter, in the table or in the file's name.
fn resolve(folder: &Path, name: &str) -> PathBuf {
    let path = folder.join(name);
    if path.exists() {
        return path;
    }
    let name = name.replace('\\', "/");
    let decomposed = String::from_iter(name.nfd().map(|(character, _)| character));
    let spellings = [&*normal_form(&name), &decomposed].map(|own| folder.join(own));
    spellings.into_iter().find(|own| own.exists()).unwrap_or(path)
}

/// The columns in which this row names a picture.
fn pictures<'a>(row: &'a Row, folder: &Path) -> Vec<&'a str> {
    let is_picture = |cell: &str| holds_picture(&resolve(folder, cell.trim()));
    let cells = row.0.iter().filter(|(_, value)| value.as_str().is_some_and(is_picture));
    cells.map(|(name, _)| name.as_str()).collect()
}

fn among<'a>(row: &'a Row, known: &[&str]) -> Vec<&'a str> {
    row.names().filter(|name| known.iter().any(|own| own.eq_ignore_ascii_case(name))).collect()
}

fn is_numbered(row: &Row) -> bool {
    row.names().zip(1..).all(|(name, number)| name.parse() == Ok(number))
}

fn expect_column(row: &Row, name: &str) -> Result<String, String> {
    let missing = || format!("it has no column {}, only {}", quoted(name), row.listed_names());
    row.get(name).map(|_| name.into()).ok_or_else(missing)
}

fn ask_for(row: &Row, what: &str, flag: &str) -> String {
    format!("its columns are {}. Say which has the {what} with {flag}", row.listed_names())
}

fn describe(row: &Row, image: &str, class: Option<&str>) -> String {
    let class = class.unwrap_or_default();
    let is_unused = |name: &str| ![image, class].iter().any(|own| own.eq_ignore_ascii_case(name));
    let unused = Row(row.0.iter().filter(|(name, _)| is_unused(name)).cloned().collect());
    let unused = (!unused.0.is_empty()).then(|| format!(" Not used: {}.", unused.listed_names()));
    format!(
        " Paths: {} (--image-column). Labels: {} (--label-column).{}",
        quoted(image),
        quoted(class),
        unused.unwrap_or_default()
    )
}
