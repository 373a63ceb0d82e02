//! Brings each column of numbers to mean 0 and deviation 1.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Scale {
    pub mean: f64,
    deviation: f64,
}

impl Scale {
    pub fn apply(self, value: f64) -> f32 {
        ((value - self.mean) / self.divisor()) as f32
    }

    /// A column that never varied is only centred.
    pub fn divisor(self) -> f64 {
        if self.deviation > 0.0 { self.deviation } else { 1.0 }
    }
}

/// Running means and deviations by Welford's method, which stays exact for large, close values.
pub(super) struct Moments {
    rows: f64,
    /// For each column, its mean and the sum of squared distances from it.
    columns: Vec<(f64, f64)>,
}

impl Moments {
    pub fn new(columns: usize) -> Self {
        Self { rows: 0.0, columns: vec![(0.0, 0.0); columns] }
    }

    pub fn add(&mut self, row: &[f64]) {
        self.rows += 1.0;
        for ((mean, squares), value) in self.columns.iter_mut().zip(row) {
            let distance = value - *mean;
            *mean += distance / self.rows;
            *squares += distance * (value - *mean);
        }
    }

    pub fn finish(self) -> Vec<Scale> {
        let scale =
            |(mean, squares): (f64, f64)| Scale { mean, deviation: (squares / self.rows).sqrt() };
        self.columns.into_iter().map(scale).collect()
    }
}
