//! How much of a data set a split holds out.

/// The share that a split holds out. A plain fraction, such as `0.2`, converts to one.
///
/// ```
/// # use tealight_data::{Dataset, Field, HoldOut};
/// let dataset = Dataset::from_arrays([Field::id_rows(Vec::from_iter(0..1000))], [])?;
/// let (_, validation) = dataset.split(HoldOut::new(0.2).at_most(50));
/// assert_eq!(validation.len(), Some(50));
/// # Ok::<(), tealight_data::DataError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct HoldOut {
    pub(super) fraction: f64,
    pub(super) most_examples: Option<usize>,
}

impl HoldOut {
    /// A fraction from 0 to below 1.
    pub fn new(fraction: f64) -> Self {
        Self { fraction, most_examples: None }
    }

    /// Limits the number of held-out examples, which lowers the fraction for large data. The limit
    /// is approximate where whole lines or paragraphs are held out. Default: no limit.
    pub fn at_most(self, examples: impl Into<Option<usize>>) -> Self {
        Self { most_examples: examples.into(), ..self }
    }

    /// The fraction that is held out of a data set with this many examples.
    pub fn fraction_of(self, examples: usize) -> f64 {
        match self.most_examples {
            Some(most) if self.fraction < 1.0 && self.fraction * examples as f64 > most as f64 => {
                most as f64 / examples as f64
            }
            _ => self.fraction,
        }
    }
}

impl From<f64> for HoldOut {
    fn from(fraction: f64) -> Self {
        Self::new(fraction)
    }
}
