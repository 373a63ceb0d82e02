//! Which names may become a part of a path or of an address.

pub(crate) fn is_safe_name(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && word.chars().all(|found| found.is_ascii_alphanumeric() || "-_.".contains(found))
}
