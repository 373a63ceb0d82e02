//! The statistics that standardise numbers and impute missing values.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::schema::{Encoding, LabelKind, Schema};

/// Brings a column of numbers to mean 0 and deviation 1.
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

enum Accumulator {
    /// By Welford's method, which stays exact for large, close values.
    Moments { count: f64, mean: f64, squared_distances: f64 },
    /// The number of rows in each category.
    Counts(Vec<usize>),
}

impl Accumulator {
    fn add(&mut self, value: f64) {
        match self {
            Self::Moments { count, mean, squared_distances } => {
                *count += 1.0;
                let distance = value - *mean;
                *mean += distance / *count;
                *squared_distances += distance * (value - *mean);
            }
            Self::Counts(counts) => {
                counts.resize(counts.len().max(value as usize + 1), 0);
                counts[value as usize] += 1;
            }
        }
    }

    fn scale(&self) -> Scale {
        match *self {
            Self::Moments { count, mean, squared_distances } if count > 0.0 => {
                Scale { mean, deviation: (squared_distances / count).sqrt() }
            }
            _ => Scale::default(),
        }
    }

    /// The most frequent category. Ties go to the first.
    fn mode(&self) -> Option<u32> {
        let Self::Counts(counts) = self else { return None };
        (0..).zip(counts).min_by_key(|(_, count)| Reverse(**count)).map(|(id, _)| id)
    }
}

/// An accumulator for each feature, and one for the label.
pub(super) struct Statistics(Vec<Accumulator>);

impl Statistics {
    pub fn new(schema: &Schema) -> Self {
        let moments = || Accumulator::Moments { count: 0.0, mean: 0.0, squared_distances: 0.0 };
        let features = schema.features.iter().map(|feature| match feature.encoding {
            Encoding::Number(_) => moments(),
            Encoding::Categories(_) => Accumulator::Counts(Vec::new()),
        });
        Self(features.chain([moments()]).collect())
    }

    /// Adds a record's values, but not those that are missing.
    pub fn add(&mut self, record: &[f64]) {
        let values = self.0.iter_mut().zip(record).filter(|(_, value)| !value.is_nan());
        values.for_each(|(accumulator, &value)| accumulator.add(value));
    }

    pub fn write_into(&self, schema: &mut Schema) {
        let imputes = schema.imputes();
        for (feature, accumulator) in schema.features.iter_mut().zip(&self.0) {
            match &mut feature.encoding {
                Encoding::Number(scale) => *scale = accumulator.scale(),
                Encoding::Categories(_) => feature.fill = accumulator.mode().filter(|_| imputes),
            }
        }
        if let Some((label, accumulator)) = schema.label.as_mut().zip(self.0.last())
            && let LabelKind::Regression(scale) = &mut label.kind
        {
            *scale = accumulator.scale();
        }
    }
}
