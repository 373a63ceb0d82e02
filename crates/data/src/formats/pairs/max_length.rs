//! The length above which a pair is dropped.

use std::str::FromStr;

use crate::{DataError, Result};

/// The most characters on the longer side of a pair. Parses from `60` or `99%`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub enum MaxLength {
    /// This many characters.
    Characters(usize),
    /// The smallest length that keeps this percentage of the pairs: above 0, up to 100.
    Percentile(f64),
}

impl MaxLength {
    pub(super) fn checked(self) -> Result<Self> {
        match self {
            Self::Characters(1..) => Ok(self),
            Self::Percentile(percent) if percent > 0.0 && percent <= 100.0 => Ok(self),
            Self::Characters(count) => Err(refuse(&count.to_string())),
            Self::Percentile(percent) => Err(refuse(&format!("{percent}%"))),
        }
    }
}

impl From<usize> for MaxLength {
    fn from(characters: usize) -> Self {
        Self::Characters(characters)
    }
}

impl FromStr for MaxLength {
    type Err = DataError;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().map(Self::Percentile),
            None => text.trim().parse().ok().map(Self::Characters),
        };
        parsed.ok_or_else(|| refuse(text))?.checked()
    }
}

fn refuse(given: &str) -> DataError {
    let problem =
        format!("cannot be {given:?}. Give a count of characters, as 60, or a percentile, as 99%");
    DataError::bad_option("max length", problem)
}
