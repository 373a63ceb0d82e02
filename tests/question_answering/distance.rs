//! How far numbers are from PyTorch's.

use tealight::prelude::*;

pub fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |most, value| value.abs().max(most))
}

/// The largest difference, or infinity if there is a NaN.
#[track_caller]
pub fn distance(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    let differences = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs());
    differences.map(|own| if own.is_nan() { f32::INFINITY } else { own }).fold(0.0, f32::max)
}

/// Returns the largest error, as a share of what is allowed.
pub fn compare_gradients(
    model: &impl Module,
    expected: impl Fn(&str) -> Result<Vec<f32>>,
) -> Result<f32> {
    let mut errors = Vec::new();
    for (name, parameter) in model.named_parameters() {
        let expected = expected(&name)?;
        let found = parameter.gradient()?.unwrap_or_else(|| panic!("{name} has no gradient"));
        errors.push((name, distance(&found.to_vec()?, &expected), largest(&expected)));
    }
    // Some gradients are zero but for rounding, such as that of the keys' bias.
    let floor = 1e-6 * errors.iter().fold(0.0, |most, (.., own)| own.max(most));
    Ok(errors.into_iter().fold(0.0, |worst, (name, error, largest)| {
        let allowed = 1e-4 * largest + floor;
        assert!(error <= allowed, "the gradient of {name} is off by {error}, not {allowed}");
        (error / allowed).max(worst)
    }))
}
