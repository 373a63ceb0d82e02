//! The date that a chat template prints.

use std::fmt::{self, Write};
use std::str::FromStr;

use chrono::{Local, NaiveDate, NaiveTime};
use serde::{Deserialize, Serialize};

use crate::io::quoted;
use crate::{DataError, Result};

/// The day that a template's `strftime_now` prints, written like `2025-01-31`.
///
/// Store it with a run: with another date, a resumed run would read other tokens. The default is
/// 2025-01-01, and the time is always midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ChatDate(NaiveDate);

impl ChatDate {
    /// Today, by this machine's clock and time zone.
    pub fn today() -> Self {
        Self(Local::now().date_naive())
    }

    /// `None` if `format` has an unknown directive.
    pub(super) fn strftime(self, format: &str) -> Option<String> {
        let mut text = String::new();
        write!(text, "{}", self.0.and_time(NaiveTime::MIN).format(format)).ok().map(|()| text)
    }
}

impl Default for ChatDate {
    fn default() -> Self {
        Self(const { NaiveDate::from_ymd_opt(2025, 1, 1).unwrap() })
    }
}

impl fmt::Display for ChatDate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for ChatDate {
    type Err = DataError;

    fn from_str(text: &str) -> Result<Self> {
        let problem = || format!("{} is not a date. Write it like 2025-01-31", quoted(text));
        text.parse().map(Self).map_err(|_| DataError::bad_option("date", problem()))
    }
}

impl TryFrom<String> for ChatDate {
    type Error = DataError;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<ChatDate> for String {
    fn from(date: ChatDate) -> Self {
        date.to_string()
    }
}
