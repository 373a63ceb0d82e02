//! Sizes as people read them.

use std::fmt;

/// Displays a number of bytes in binary units, such as `1.5 GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
        let power = (self.0.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
        let amount = self.0 as f64 / 1024f64.powi(power as i32);
        let decimals = usize::from(power > 0);
        formatter.pad(&format!("{amount:.decimals$} {}", UNITS[power]))
    }
}
