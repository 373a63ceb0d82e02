//! Memory limits as people write them.

use std::fmt;
use std::str::FromStr;

use crate::{Device, Error, Result};

/// A limit on memory: `512MiB`, `1.5GiB`, `2GB`, a number of bytes, or a share of a card, `30%`.
///
/// `GB` is a billion bytes; `GiB` and a bare `G` are 2³⁰.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryLimit(Amount);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Amount {
    Bytes(usize),
    Fraction(f64),
}

impl MemoryLimit {
    /// A limit in bytes.
    pub fn bytes(bytes: usize) -> Self {
        Self(Amount::Bytes(bytes))
    }

    /// A share of a card's total memory, above 0 and at most 1.
    pub fn fraction(fraction: f64) -> Self {
        Self(Amount::Fraction(fraction))
    }

    /// The limit in bytes on `device`.
    pub fn bytes_on(self, device: Device) -> Result<usize> {
        let refusal = |share: f64, expected| {
            Err(Error::setting("the memory limit", format!("{}%", share * 100.0), expected))
        };
        match (self.0, device.card()) {
            (Amount::Bytes(bytes), _) => Ok(bytes),
            (Amount::Fraction(share), None) => refusal(share, "a size such as 2GiB on the CPU"),
            (Amount::Fraction(share), Some(card)) if share > 0.0 && share <= 1.0 => {
                Ok((card.total_bytes as f64 * share) as usize)
            }
            (Amount::Fraction(share), _) => refusal(share, "above 0% and at most 100%"),
        }
    }
}

/// In a form that parses to the same limit.
impl fmt::Display for MemoryLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Amount::Bytes(bytes) => write!(formatter, "{bytes}B"),
            Amount::Fraction(share) => write!(formatter, "{}%", share * 100.0),
        }
    }
}

impl FromStr for MemoryLimit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let expected = "a size such as 512MiB or 1.5GiB, or a share of the card such as 30%";
        let refusal = || Error::setting("the memory limit", format!("{text:?}"), expected);
        let lower = text.trim().to_ascii_lowercase();
        let digits = lower.find(|letter: char| !letter.is_ascii_digit() && letter != '.');
        let (number, unit) = lower.split_at(digits.unwrap_or(lower.len()));
        let number: f64 = number.parse().map_err(|_| refusal())?;
        let unit_bytes = match unit.trim() {
            "%" if number > 0.0 && number <= 100.0 => return Ok(Self::fraction(number / 100.0)),
            // A bare 0.5 or 1.5 surely does not mean bytes.
            "" | "b" if number.fract() == 0.0 => 1.0,
            "k" | "kib" => 1024.0,
            "m" | "mib" => 1024f64.powi(2),
            "g" | "gib" => 1024f64.powi(3),
            "t" | "tib" => 1024f64.powi(4),
            "kb" => 1e3,
            "mb" => 1e6,
            "gb" => 1e9,
            "tb" => 1e12,
            _ => return Err(refusal()),
        };
        match (number * unit_bytes) as usize {
            0 => Err(refusal()),
            bytes => Ok(Self::bytes(bytes)),
        }
    }
}
