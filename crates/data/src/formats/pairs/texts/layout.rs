//! Which columns hold a query, its match and the negative.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use super::table::Parsed;
use crate::formats::rows::Row;
use crate::io::{folded, quoted};

/// The usual names of the query, of its match and of the negative.
pub(super) const KNOWN: [&[&str]; 3] = [
    &["anchor", "query", "question", "sentence1", "text1", "source", "premise"],
    &[
        "positive",
        "pos",
        "answer",
        "passage",
        "document",
        "sentence2",
        "text2",
        "target",
        "hypothesis",
    ],
    &["negative", "neg", "hard_negative", "negative_1"],
];
const GRADES: [&str; 9] = [
    "label",
    "labels",
    "label_id",
    "relation",
    "score",
    "similarity",
    "relevance",
    "is_duplicate",
    "gold_label",
];
const SAMPLED_ROWS: usize = 100;
const SAMPLED_BYTES: usize = 1 << 20;
/// In fewer rows, cells may be alike by chance.
const FEWEST_ALIKE_ROWS: usize = 8;
/// Cells that all start with so many equal bytes are a note, such as a licence.
const NOTE_BYTES: usize = 16;
/// A longer cell is a text, even if it comes again and again.
const LABEL_BYTES: usize = 24;
const MOST_TITLE_LINES: usize = 5;
const CHOOSE: &str = "Choose the columns of the query, its match and any negative, by name or \
                      number, as in --columns 1,2";

/// A file's first rows.
#[derive(Default)]
pub(super) struct Sample {
    rows: Vec<(u64, Parsed)>,
    bytes: usize,
}

impl Sample {
    /// Returns whether there are now enough.
    pub fn push(&mut self, line: u64, row: Parsed) -> bool {
        let cells = row.iter().flat_map(|row| &row.0);
        self.bytes += cells.map(|(_, cell)| cell.to_string().len()).sum::<usize>();
        self.rows.push((line, row));
        self.rows.len() >= SAMPLED_ROWS || self.bytes >= SAMPLED_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn into_rows(self) -> Vec<(u64, Parsed)> {
        self.rows
    }

    fn good(&self) -> impl Iterator<Item = &Row> + Clone {
        self.rows.iter().filter_map(|(_, row)| row.as_ref().ok())
    }

    /// A row with the commonest number of cells, the earliest of them.
    fn typical(&self) -> Option<&Row> {
        let others = |row: &&Row| self.good().filter(|own| own.0.len() != row.0.len()).count();
        self.good().min_by_key(|row| (row.0.len() < 2, others(row)))
    }

    /// Takes off the first row, and any title above it, if that row names the numbered columns.
    fn take_header(&mut self, chosen: &[String]) -> Option<(Vec<String>, bool)> {
        let is_title = |(_, row): &&(u64, Parsed)| row.as_ref().is_ok_and(|row| row.0.len() == 1);
        let start = self.rows.iter().take(MOST_TITLE_LINES).take_while(is_title).count();
        let names = cells(self.rows.get(start)?.1.as_ref().ok()?);
        let known =
            || KNOWN.iter().copied().flatten().copied().chain(chosen.iter().map(|own| &**own));
        let is_named = |name: &&String| !is_number(name) && known().any(|own| same_name(own, name));
        let is_certain = names.iter().filter(is_named).count() >= 2;
        let is_word =
            |name: &String| name.chars().all(|own| own.is_ascii_alphanumeric() || own == '_');
        let below = self.good().skip(start + 1).map(cells);
        let sentences =
            below.clone().filter(|own| own.iter().filter(|cell| cell.contains(' ')).count() >= 2);
        let (sentences, rows) = (sentences.count(), below.count());
        let is_likely = names.iter().all(|name| is_word(name) && !is_number(name))
            && rows >= 2
            && 10 * sentences >= 9 * rows;
        (is_certain || is_likely).then(|| {
            self.rows.drain(..=start);
            (names, is_certain)
        })
    }
}

/// The columns that are read from one file.
#[derive(Default)]
pub(super) struct Layout {
    chosen: Vec<String>,
    has_header: bool,
    /// The names of all cells, if the rows come with numbers in their place.
    names: Option<Vec<String>>,
}

impl Layout {
    /// `given` are the user's columns, if any, and `earlier` the names of those in an earlier file. A
    /// header is taken out of `sample`.
    pub fn choose(
        sample: &mut Sample,
        given: &[String],
        earlier: &[String],
        warn: &mut dyn FnMut(String),
    ) -> Result<Self, String> {
        let Some(typical) = sample.typical() else { return Ok(Self::default()) };
        let keys = Vec::from_iter(typical.names().map(String::from));
        let is_numbered = keys.iter().zip(1..).all(|(key, number)| *key == number.to_string());
        let header =
            if is_numbered { sample.take_header(&[given, earlier].concat()) } else { None };
        if let Some((names, false)) = &header {
            warn(format!(
                "starts with {}, which was taken for a header",
                quoted(&names.join(", "))
            ));
        }
        let has_header = !is_numbered || header.is_some();
        let names = header.map_or(keys, |(names, _)| names);
        let column = |index: usize| {
            let key = if is_numbered { (index + 1).to_string() } else { names[index].clone() };
            Vec::from_iter(sample.good().filter_map(|row| row.get(&key)).map(text_of))
        };
        let as_earlier: Option<Vec<_>> = earlier.iter().map(|name| named(&names, name)).collect();
        let has_known = KNOWN[..2].iter().all(|known| first_named(&names, known).is_some());
        let chosen = match (given, as_earlier) {
            ([], Some(found)) if !found.is_empty() => {
                check_unread(&names, &found, column)?;
                found
            }
            (_, Some(found)) if !found.is_empty() => found,
            ([], None) if !has_known => {
                return Err(format!(
                    "it has no header that names {}, which were read from an earlier file. Give \
                     all files the same names, or choose by number, as in --columns 1,2",
                    quoted_names(earlier)
                ));
            }
            ([], _) if has_header => by_name(&names, column)?,
            ([], _) => by_content(&names, column, warn)?,
            _ => given.iter().map(|name| position(&names, name)).collect::<Result<_, _>>()?,
        };
        if BTreeSet::from_iter(&chosen).len() < chosen.len() {
            return Err(format!("a column is chosen twice. {CHOOSE}"));
        }
        let chosen = chosen.into_iter().map(|index| names[index].clone()).collect();
        Ok(Self { chosen, has_header, names: is_numbered.then_some(names) })
    }

    /// The chosen columns, or none if the file does not name them.
    pub fn named_columns(&self) -> &[String] {
        if self.has_header { &self.chosen } else { &[] }
    }

    /// The number of texts in a row; 0 if no row could be read.
    pub fn len(&self) -> usize {
        self.chosen.len()
    }

    /// A row's texts. `None` for a header that joined files repeat.
    pub fn texts(&self, mut row: Row) -> Result<Option<Vec<String>>, String> {
        if self.chosen.is_empty() {
            return Err("the rows before it were too damaged to find the columns".into());
        }
        if let Some(names) = &self.names {
            if cells(&row) == *names {
                return Ok(None);
            }
            let (found, expected) = (row.0.len(), names.len());
            if found > expected || names[found..].iter().any(|name| self.chosen.contains(name)) {
                return Err(format!("expected {expected} cells with text, and found {found}"));
            }
            row.0.iter_mut().zip(names).for_each(|((key, _), name)| key.clone_from(name));
        }
        self.chosen.iter().map(|name| row.text(name)).collect::<Result<_, _>>().map(Some)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the columns {}", self.chosen.join(", "))
    }
}

fn by_name(names: &[String], column: impl Fn(usize) -> Vec<String>) -> Result<Vec<usize>, String> {
    let find = |known: &[&str]| first_named(names, known);
    if let Some(index) = find(&GRADES) {
        return Err(graded(&names[index]));
    }
    if let [Some(query), Some(positive), negative] = KNOWN.map(find) {
        let chosen = Vec::from_iter([query, positive].into_iter().chain(negative));
        return check_unread(names, &chosen, column).map(|()| chosen);
    }
    let rest = Vec::from_iter((0..names.len()).filter(|&index| !is_id(&names[index])));
    match rest.len() == 2 && rest.iter().all(|&index| !are_numbers(&column(index))) {
        true => Ok(rest),
        false => Err(format!("its columns are {}. {CHOOSE}", quoted_names(names))),
    }
}

/// Refuses to pass over a column that may say which rows match, or that holds more negatives.
fn check_unread(
    names: &[String],
    chosen: &[usize],
    column: impl Fn(usize) -> Vec<String>,
) -> Result<(), String> {
    for (index, name) in names.iter().enumerate().filter(|(index, _)| !chosen.contains(index)) {
        let stem = folded(name);
        let stem = stem.trim_end_matches(|own: char| own.is_ascii_digit() || own == 's');
        if KNOWN[2].iter().any(|own| same_name(own, stem)) {
            return Err(format!(
                "column {} would not be read, since a row has at most one negative. Give each \
                 negative a row of its own. {CHOOSE}",
                quoted(name)
            ));
        }
        let cells = column(index);
        let are_labels = are_repeated(&cells)
            && cells.iter().all(|cell| cell.len() <= LABEL_BYTES)
            && cells.iter().any(|cell| !cell.is_empty());
        let is_grade = GRADES.iter().any(|own| same_name(own, name));
        if is_grade || (!is_id(name) && (are_labels || are_numbers(&cells))) {
            return Err(graded(name));
        }
    }
    Ok(())
}

fn by_content(
    names: &[String],
    column: impl Fn(usize) -> Vec<String>,
    warn: &mut dyn FnMut(String),
) -> Result<Vec<usize>, String> {
    // Spreadsheets leave empty columns at the end.
    let is_used = |&index: &usize| column(index).iter().any(|cell| !cell.is_empty());
    let names = &names[..(0..names.len()).rfind(is_used).map_or(0, |last| last + 1)];
    if names.len() < 2 {
        return Err("it has one column, but a row needs two texts with a tab between them. For \
                    two parallel files, give the second as --targets"
            .into());
    }
    if let Some(index) = (0..names.len().min(3)).find(|&index| are_numbers(&column(index))) {
        return Err(graded(&names[index]));
    }
    let third = match names.len() {
        2 => return Ok(vec![0, 1]),
        3 => column(2),
        count => return Err(format!("it has {count} columns and no header. {CHOOSE}")),
    };
    if have_same_start(&third) && !have_same_start(&column(1)) {
        let start = quoted(&third[0]);
        warn(format!("has a note such as {start} in column 3, which is not read as a negative"));
        return Ok(vec![0, 1]);
    }
    let are_classes = are_repeated(&third) && third.iter().all(|cell| !cell.contains(' '));
    if are_classes { Err(graded(&names[2])) } else { Ok(vec![0, 1, 2]) }
}

fn graded(name: &str) -> String {
    format!(
        "column {} holds numbers or labels, but every row is trained as a match. Keep only the \
         rows that match. {CHOOSE}",
        quoted(name)
    )
}

fn position(names: &[String], wanted: &str) -> Result<usize, String> {
    let by_number =
        || wanted.trim().parse::<usize>().ok()?.checked_sub(1).filter(|&own| own < names.len());
    named(names, wanted).or_else(by_number).ok_or_else(|| {
        format!("it has no column {}, only {}. {CHOOSE}", quoted(wanted), quoted_names(names))
    })
}

fn named(names: &[String], wanted: &str) -> Option<usize> {
    let exact = names.iter().position(|name| name == wanted);
    exact.or_else(|| names.iter().position(|name| same_name(name, wanted)))
}

fn first_named(names: &[String], wanted: &[&str]) -> Option<usize> {
    wanted.iter().find_map(|own| named(names, own))
}

fn is_id(name: &str) -> bool {
    let name = name.to_lowercase();
    ["", "id", "idx", "index", "qid", "pid", "unnamed: 0"].contains(&&*name)
        || name.ends_with("_id")
}

fn quoted_names(names: &[String]) -> String {
    Vec::from_iter(names.iter().take(12).map(|name| quoted(name))).join(", ")
}

fn same_name(one: &str, other: &str) -> bool {
    folded(one) == folded(other)
}

fn text_of(cell: &Value) -> String {
    cell.as_str().map_or_else(|| cell.to_string(), |text| text.trim().into())
}

fn cells(row: &Row) -> Vec<String> {
    row.0.iter().map(|(_, cell)| text_of(cell)).collect()
}

fn is_number(cell: &str) -> bool {
    cell.replace(',', ".").parse::<f64>().is_ok_and(f64::is_finite)
}

/// The first cell may be a header.
fn are_numbers(cells: &[String]) -> bool {
    !cells.is_empty() && cells.iter().skip(usize::from(cells.len() > 1)).all(|cell| is_number(cell))
}

fn are_repeated(cells: &[String]) -> bool {
    cells.len() >= FEWEST_ALIKE_ROWS && 2 * BTreeSet::from_iter(cells).len() <= cells.len()
}

fn have_same_start(cells: &[String]) -> bool {
    let starts = BTreeSet::from_iter(cells.iter().map(|cell| cell.as_bytes().get(..NOTE_BYTES)));
    cells.len() >= FEWEST_ALIKE_ROWS && starts.len() == 1 && !starts.contains(&None)
}
