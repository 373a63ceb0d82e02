//! What the user has said about the files.

use serde::Serialize;

use super::entity::Tag;
use crate::io::quoted;

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Options {
    pub text_column: Option<String>,
    pub label_column: Option<String>,
    pub tag_names: Vec<String>,
    pub known_types: Option<Vec<String>>,
}

impl Options {
    /// A file's tag, which may be a number among the names.
    pub fn tag(&self, cell: &str) -> Result<Tag, String> {
        let name = match (cell.trim().parse::<usize>(), self.tag_names.len()) {
            (Err(_), _) => cell,
            (Ok(number), 0) => {
                return Err(format!(
                    "the tag is the number {number}. If tags are numbered, name them in order, as \
                     in --tag-names O,B-PER,I-PER"
                ));
            }
            (Ok(number), count) => self.tag_names.get(number).ok_or_else(|| {
                format!("the tag is {number}, and --tag-names names only 0 to {}", count - 1)
            })?,
        };
        Tag::parse(name).ok_or_else(|| {
            format!("the tag {} is not O, and does not begin with B-, I-, E- or S-", quoted(name))
        })
    }
}
