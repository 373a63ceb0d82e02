//! Schema inference: decides which columns are numbers, categories, the label, or left out.

use std::collections::HashSet;

use super::builder::TableOptions;
use super::column_map::target_column;
use super::identifiers::is_pandas_index;
use super::layout::Layout;
use super::profile::FileProfile;
use super::schema::{Encoding, Feature, Label, LabelKind, SEPARATE_LABEL, Schema, reference};
use super::statistics::Scale;
use super::version::Version;
use crate::formats::Scanner;
use crate::{DataError, Result};

/// What a column is, if the user has not said.
enum Role {
    Feature,
    /// Not a feature. The text says what the column holds instead.
    LeftOut(&'static str),
    /// Row numbers, or else a measurement such as the year.
    Ambiguous,
}

/// Infers a schema, still without its categories, classes and scales. Also returns the indices of
/// its columns that the user declared to hold categories.
pub(super) fn infer_schema(
    file: &FileProfile,
    targets: Option<&FileProfile>,
    options: &TableOptions,
    scanner: &mut Scanner,
) -> Result<(Schema, HashSet<usize>)> {
    let (layout, version) = (&file.layout, file.layout.version);
    if file.total_words.rows == 0 {
        return Err(DataError::bad_file(layout.path(), "there are no rows of data"));
    }
    let is_separate_label = |name: &&String| {
        targets.is_some() && *name == SEPARATE_LABEL && layout.columns_named(name).is_empty()
    };
    let (separate, categories): (Vec<_>, Vec<_>) =
        options.categories.iter().partition(is_separate_label);
    let (categories, numbers) =
        (find_all(layout, categories)?, find_all(layout, &options.numbers)?);
    let mut left_out = find_all(layout, &options.ignore)?;
    let is_declared =
        |column: Option<usize>| column.map_or(!separate.is_empty(), |it| categories.contains(&it));
    let label = (!options.unlabelled)
        .then(|| infer_label(file, targets, options, &left_out, is_declared))
        .transpose()?;
    let label_is_last = label.is_some() && targets.is_none() && options.label_column.is_none();
    if label_is_last && layout.cells > layout.width && layout.names.is_none() {
        let warning = "ends in a column with no values, so the label was taken from before it";
        scanner.warn(layout.path(), warning.to_owned());
    }
    left_out.extend(label.as_ref().and_then(|label| label.column));

    let candidates = Vec::from_iter((0..layout.width).filter(|column| {
        !left_out.contains(column)
            && (layout.name(*column).is_some() || !file.profiles[*column].is_empty())
    }));
    let (mut features, mut first_left_out) = (Vec::with_capacity(candidates.len()), None);
    for &column in &candidates {
        let (name, profile) = (layout.name(column), &file.profiles[column]);
        let is_chosen = categories.contains(&column) || numbers.contains(&column);
        let flag = |flag: &str| format!("{flag} {}", reference(name, column));
        match role(file, column, candidates.len() == 1) {
            Role::LeftOut(content) if !is_chosen || version == Version::One => {
                let hint = match (profile.is_empty(), profile.is_numeric()) {
                    (true, _) => String::new(),
                    (_, true) => format!(". To use it, pass {}", flag("--numbers")),
                    (_, false) => format!(". To use it, pass {}", flag("--categories")),
                };
                let note =
                    format!("has {content} in {}, which is left out{hint}", layout.title(column));
                first_left_out.get_or_insert_with(|| note.clone());
                scanner.warn(layout.path(), note);
                continue;
            }
            Role::Ambiguous if !is_chosen => {
                let problem = format!(
                    "{} goes up by one from row to row. Pass {} if it only numbers the rows, and \
                     {} if it is something to learn from, as a year may be",
                    layout.title(column),
                    flag("--ignore"),
                    flag("--numbers")
                );
                return Err(DataError::bad_file(layout.path(), problem));
            }
            _ => {}
        }
        if !is_chosen && !profile.is_numeric() && profile.has_numbers() {
            let title = layout.title(column);
            let warning = format!("has more words than numbers in {title}, so all are categories");
            scanner.warn(layout.path(), warning);
        }
        let is_numbers = profile.is_numeric() || numbers.contains(&column);
        let encoding = match is_numbers && !categories.contains(&column) {
            true => Encoding::Number(Scale::default()),
            false => Encoding::Categories(Vec::new()),
        };
        let name = name.map(str::to_owned);
        features.push(Feature { name, column, encoding, fill: None, marks_gaps: false });
    }
    if features.is_empty() {
        let cause = first_left_out.map_or_else(
            || "Separate columns by commas, semicolons, tabs or spaces".to_owned(),
            |note| format!("It {note}"),
        );
        let problem = format!("found no column to learn from beside the label. {cause}");
        return Err(DataError::bad_file(layout.path(), problem));
    }
    let schema = Schema { version, columns: layout.width, features, label, decimal_comma: None };
    let declared = schema.columns().enumerate().filter(|(_, it)| is_declared(it.column));
    let declared = declared.map(|(index, _)| index).collect();
    Ok((schema, declared))
}

/// A column that `is_alone` is meant to be learnt from, even if it counts up.
fn role(file: &FileProfile, column: usize, is_alone: bool) -> Role {
    let (layout, profile) = (&file.layout, &file.profiles[column]);
    let name = layout.name(column);
    // pandas and R write their row numbers under no name.
    if column == 0 && layout.names.is_some() && name.is_none() {
        return Role::LeftOut("row numbers");
    }
    let counts_up = profile.is_numeric() && profile.increments.counts_up() && !is_alone;
    let is_identifier = match profile.has_identifier_name {
        true => !profile.marks.has_any(),
        false => !profile.is_numeric() && profile.has_plain_words,
    };
    if layout.version == Version::One {
        Role::Feature
    } else if profile.is_empty() {
        Role::LeftOut("no values")
    } else if name.is_some_and(is_pandas_index)
        || (counts_up && profile.increments.starts_at_zero_or_one)
    {
        Role::LeftOut("row numbers")
    } else if is_identifier && profile.uniqueness.never_repeats() {
        Role::LeftOut("a different name or number for each row")
    } else if counts_up {
        Role::Ambiguous
    } else {
        Role::Feature
    }
}

fn infer_label(
    file: &FileProfile,
    targets: Option<&FileProfile>,
    options: &TableOptions,
    ignored: &HashSet<usize>,
    is_declared: impl Fn(Option<usize>) -> bool,
) -> Result<Label> {
    let wanted = options.label_column.as_deref();
    let (owner, column) = match (targets, wanted) {
        (Some(targets), _) => (targets, target_column(&targets.layout, wanted)?),
        (None, Some(name)) => (file, file.layout.find(name)?),
        (None, None) => {
            let last = (0..file.layout.width).rfind(|column| !ignored.contains(column));
            (file, last.unwrap_or(0))
        }
    };
    let in_table = targets.is_none().then_some(column);
    let keeps_spelling = is_declared(in_table) || owner.profiles[column].keeps_spelling();
    let kind = match (options.regression, keeps_spelling) {
        (true, _) => LabelKind::Regression(Default::default()),
        (false, false) => LabelKind::NumberClasses(Vec::new()),
        (false, true) => LabelKind::WordClasses(Vec::new()),
    };
    Ok(Label { name: owner.layout.name(column).map(str::to_owned), column: in_table, kind })
}

fn find_all<'a>(
    layout: &Layout,
    wanted: impl IntoIterator<Item = &'a String>,
) -> Result<HashSet<usize>> {
    wanted.into_iter().map(|name| layout.find(name)).collect()
}
