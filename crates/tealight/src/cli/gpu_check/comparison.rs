//! Runs one computation on the CPU and on a card, and judges the difference.

use std::iter::zip;

use crate::{Device, Precision, Result};

/// Results that are judged together, such as one tensor, and their name.
pub(super) type Values = (String, Vec<f32>);

type Computation = dyn Fn(Device, Precision) -> Result<Vec<Values>>;

pub(super) struct Case {
    pub name: String,
    compute: Box<Computation>,
}

#[derive(Debug)]
pub(super) enum Verdict {
    /// With the largest difference.
    Passed(f32),
    Failed(String),
}

impl Case {
    pub fn new(
        name: impl Into<String>,
        compute: impl Fn(Device, Precision) -> Result<Vec<Values>> + 'static,
    ) -> Self {
        Self { name: name.into(), compute: Box::new(compute) }
    }

    pub fn compare(&self, device: Device, precision: Precision) -> Verdict {
        match [Device::cpu(), device].map(|device| (self.compute)(device, precision)) {
            [Ok(expected), Ok(found)] => judge(&found, &expected, tolerance(precision)),
            [Err(error), _] => Verdict::Failed(format!("on the CPU: {error}")),
            [_, Err(error)] => Verdict::Failed(error.to_string()),
        }
    }
}

/// The two devices round at different points, so 16 bits get about ten roundings of their type.
pub(super) fn tolerance(precision: Precision) -> f32 {
    match precision {
        Precision::F32 => 1e-4,
        Precision::MixedBf16 => 4e-2,
        _ => 5e-3,
    }
}

fn judge(found: &[Values], expected: &[Values], tolerance: f32) -> Verdict {
    let sizes = |results: &[Values]| Vec::from_iter(results.iter().map(|(_, values)| values.len()));
    if sizes(found) != sizes(expected) {
        return Verdict::Failed(format!("sizes {:?}, and not {:?}", sizes(found), sizes(expected)));
    }
    let mut largest = 0.0_f32;
    for ((name, found), (_, expected)) in zip(found, expected) {
        let scale = expected.iter().fold(f32::MIN_POSITIVE, |most, value| value.abs().max(most));
        for (index, (found, expected)) in zip(found, expected).enumerate() {
            let difference = (found - expected).abs() / scale;
            if difference.is_nan() || difference > tolerance {
                return Verdict::Failed(format!(
                    "element {index} of {name} is {found}, and on the CPU {expected}"
                ));
            }
            largest = largest.max(difference);
        }
    }
    Verdict::Passed(largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_missing_or_undefined_element_fails() {
        let verdict = |found: &[f32]| {
            let named = |values: &[f32]| [("the output".into(), values.to_vec())];
            format!("{:?}", judge(&named(found), &named(&[1.0, -8.0, 0.0]), 1e-2))
        };
        assert_eq!(verdict(&[1.0625, -8.0, 0.0]), "Passed(0.0078125)");
        assert!(verdict(&[1.0, -8.0, 0.1]).contains("element 2 of the output is 0.1"));
        assert!(verdict(&[f32::NAN, -8.0, 0.0]).contains("element 0 of the output is NaN"));
        assert!(verdict(&[1.0, -8.0]).contains("sizes [2], and not [3]"));
    }
}
