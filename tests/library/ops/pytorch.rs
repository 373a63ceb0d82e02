//! Compares ops with PyTorch's values and gradients, which `scripts/pytorch_ops.py` stores.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::iter::zip;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tealight::prelude::*;

use super::table::Run;
use crate::support::devices;

/// A tensor, with its numbers as text.
#[derive(Deserialize)]
pub struct Stored {
    shape: Vec<usize>,
    #[serde(flatten)]
    values: Values,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Values {
    Floats(String),
    Ids(String),
}

impl Stored {
    /// Floats go to `device`, and ids stay on the CPU.
    pub fn tensor(&self, device: Device) -> Result<Tensor> {
        match &self.values {
            Values::Floats(text) => {
                let values = text.split_whitespace().map(|value| value.parse().unwrap());
                Tensor::new(Vec::from_iter(values), &self.shape)?.to_device(device)
            }
            Values::Ids(text) => {
                let values = text.split_whitespace().map(|value| value.parse().unwrap());
                Tensor::ids(Vec::from_iter(values), &self.shape)
            }
        }
    }
}

#[derive(Deserialize)]
struct Case {
    op: String,
    inputs: Vec<Stored>,
    output: Stored,
    gradients: Vec<Option<Stored>>,
}

pub fn fixture<T: DeserializeOwned>(group: &str) -> Vec<T> {
    let text = fs::read_to_string(format!("tests/fixtures/pytorch/ops/{group}.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// NaN and the infinities must be in the same places.
fn expect_same(what: &str, found: &Tensor, expected: &Stored) -> Result<()> {
    let expected = expected.tensor(Device::cpu())?;
    let is_same = if (found.shape(), found.dtype()) != (expected.shape(), expected.dtype()) {
        false
    } else if expected.dtype().is_float() {
        let (found, expected) = (found.to_vec()?, expected.to_vec()?);
        let sizes = expected.iter().filter(|value| value.is_finite()).map(|value| value.abs());
        let cancellation = 1e-6 * sizes.fold(0.0, f32::max).min(1.0);
        zip(found, expected).all(|(found, expected)| match expected.is_finite() {
            true => (found - expected).abs() <= 4e-6 * expected.abs() + cancellation,
            false => found == expected || (found.is_nan() && expected.is_nan()),
        })
    } else {
        found.to_ids()? == expected.to_ids()?
    };
    if is_same { Ok(()) } else { Err(format!("{what} is\n{found:?}, not\n{expected:?}").into()) }
}

fn check(case: &Case, run: Run, device: Device) -> Result<()> {
    let input = |stored: &Stored| match stored.values {
        Values::Floats(_) => stored.tensor(device)?.tracked(),
        Values::Ids(_) => stored.tensor(device),
    };
    let inputs: Vec<_> = case.inputs.iter().map(input).collect::<Result<_>>()?;
    let output = Pass::training(0, 0).run(|| run(&inputs))?;
    expect_same("the value", &output, &case.output)?;
    if case.gradients.iter().any(Option::is_some) {
        let weights = (0..output.element_count()).map(|at| (at % 7) as f32 * 0.5 - 1.25);
        output
            .mul(&Tensor::new(Vec::from_iter(weights), output.shape())?)?
            .sum_all()?
            .backward()?;
    }
    for (index, (input, expected)) in zip(&inputs, &case.gradients).enumerate() {
        let Some(expected) = expected else { continue };
        let found = input.gradient().ok_or(format!("input {index} has no gradient"))?;
        expect_same(&format!("the gradient of input {index}"), &found, expected)?;
    }
    Ok(())
}

/// Runs every case of a group on every device. `ops` must have exactly the group's names.
pub fn compare(group: &str, ops: impl IntoIterator<Item = (&'static str, Run)>) {
    let (cases, ops) = (fixture::<Case>(group), BTreeMap::from_iter(ops));
    let stored = BTreeSet::from_iter(cases.iter().map(|case| &*case.op));
    assert_eq!(stored, ops.keys().copied().collect());
    let mut faults = Vec::new();
    for (line, case) in (1..).zip(&cases) {
        for device in devices() {
            if let Err(error) = check(case, ops[&*case.op], device) {
                faults.push(format!("{}, line {line}, on {device}: {error}", case.op));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
