use std::iter::zip;

use tealight_kernels::DType::F32;
use tealight_kernels::{FactoredUpdate, GradientRows, NONE, Result, Rule, Update, Updates};

use crate::support::*;

const RULES: [Rule; 4] = [
    Rule::Plain,
    Rule::Momentum { momentum: 0.9 },
    Rule::Adam { first_rate: 0.1, second_rate: 0.001, root_scale: 1.7, epsilon: 1e-3 },
    Rule::RmsProp { rate: 0.1, epsilon: 1e-3 },
];
const STEP_SIZE: f32 = 0.25;
const DECAY: f32 = 0.875;
const GRADIENT_SCALE: f32 = 0.5;

/// One weight and its two states, after a step.
fn reference(rule: Rule, [weight, mut first, mut second]: [f64; 3], gradient: f64) -> [f64; 3] {
    let (gradient, wide) = (gradient * f64::from(GRADIENT_SCALE), <f64 as From<f32>>::from);
    let direction = match rule {
        Rule::Plain => gradient,
        Rule::Momentum { momentum } => {
            first = wide(momentum) * first + gradient;
            first
        }
        Rule::Adam { first_rate, second_rate, root_scale, epsilon } => {
            first += wide(first_rate) * (gradient - first);
            second += wide(second_rate) * (gradient * gradient - second);
            first / (second.sqrt() * wide(root_scale) + wide(epsilon))
        }
        Rule::RmsProp { rate, epsilon } => {
            first += wide(rate) * (gradient * gradient - first);
            gradient / (first.sqrt() + wide(epsilon))
        }
    };
    [weight * wide(DECAY) - wide(STEP_SIZE) * direction, first, second]
}

/// A tensor about to be updated, and what should become of it.
struct Subject<'a> {
    rule: Rule,
    /// The weights and both states, whether the rule keeps them or not.
    values: [Array<'a>; 3],
    gradient: Array<'a>,
    /// The gradient's rows, their width, and whether the others are updated.
    rows: Option<(Array<'a>, usize, bool)>,
    expected: [Vec<f64>; 3],
}

impl<'a> Subject<'a> {
    /// `gradients` has each weight's gradient, or `None` for a weight that must stay as it is.
    fn new(device: &'a Device, rule: Rule, gradient: Array<'a>, gradients: &[Option<f64>]) -> Self {
        let len = gradients.len();
        let positive = || Vec::from_iter(device.numbers(len, 1.0).iter().map(|x| x * x));
        let first = if matches!(rule, Rule::RmsProp { .. }) {
            positive()
        } else {
            device.numbers(len, 1.0)
        };
        let values =
            [device.numbers(len, 1.0), first, positive()].map(|values| device.array(F32, &values));
        let mut expected = values.each_ref().map(Array::read);
        for (at, gradient) in gradients.iter().enumerate() {
            let before = [0, 1, 2].map(|part| expected[part][at]);
            let after = gradient.map_or(before, |gradient| reference(rule, before, gradient));
            zip(&mut expected, after).for_each(|(expected, value)| expected[at] = value);
        }
        Self { rule, values, gradient, rows: None, expected }
    }

    fn dense(device: &'a Device, rule: Rule, len: usize) -> Self {
        let gradient = device.random(F32, len);
        let gradients = Vec::from_iter(gradient.read().into_iter().map(Some));
        Self::new(device, rule, gradient, &gradients)
    }

    fn by_rows(
        device: &'a Device,
        rule: Rule,
        [rows, width]: [usize; 2],
        held: &[u32],
        update_others: bool,
    ) -> Self {
        let gradient = device.random(F32, held.len() * width);
        let mut gradients = vec![update_others.then_some(0.0); rows * width];
        for (&row, values) in zip(held, gradient.read().chunks(width)) {
            let places = gradients.chunks_mut(width).nth(row as usize).unwrap_or_default();
            zip(places, values).for_each(|(place, &value)| *place = Some(value));
        }
        let rows = Some((device.indices(held), width, update_others));
        Self { rows, ..Self::new(device, rule, gradient, &gradients) }
    }

    fn assert_updated(&self, number: usize) {
        for (values, expected) in zip(&self.values, &self.expected) {
            values.assert_close(expected, 1.0, &(number, self.rule));
        }
    }

    fn update(&mut self) -> Update<'_> {
        let [weights, first, second] = self.values.each_mut().map(Array::view_mut);
        Update {
            rule: self.rule,
            step_size: STEP_SIZE,
            decay: DECAY,
            gradient_scale: GRADIENT_SCALE,
            weights,
            first: (self.rule.states() > 0).then_some(first),
            second: (self.rule.states() > 1).then_some(second),
            gradient: self.gradient.view(),
            rows: self.rows.as_ref().map(|&(ref indices, width, update_others)| GradientRows {
                indices: indices.view(),
                width,
                update_others,
            }),
        }
    }
}

fn check(device: &Device, mut subjects: Vec<Subject<'_>>) -> Result<()> {
    device.backend.update(Updates(subjects.iter_mut().map(Subject::update).collect()))?;
    subjects.iter().enumerate().for_each(|(number, subject)| subject.assert_updated(number));
    Ok(())
}

#[test]
fn each_rule_follows_its_formula() -> Result<()> {
    on_every_device(|device| {
        RULES.into_iter().try_for_each(|rule| {
            check(device, [0, 1, 67, 40_003].map(|len| Subject::dense(device, rule, len)).into())
        })
    })
}

#[test]
fn one_call_takes_any_number_of_tensors_and_rules() -> Result<()> {
    on_every_device(|device| {
        let mut subjects =
            Vec::from_iter((0..300).map(|len| Subject::dense(device, RULES[len % 4], len)));
        subjects.insert(70, Subject::by_rows(device, RULES[2], [5, 3], &[1, 4], false));
        check(device, subjects)?;
        check(device, Vec::new())
    })
}

#[test]
fn a_gradient_of_some_rows_updates_those_or_all() -> Result<()> {
    on_every_device(|device| {
        let most = Vec::from_iter((0..400).filter(|row| row % 7 != 3));
        let cases: [([usize; 2], &[u32]); 4] =
            [([4, 3], &[]), ([6, 1], &[0, 5, 6, NONE]), ([5, 1100], &[1, 2]), ([390, 101], &most)];
        for rule in RULES {
            for update_others in [false, true] {
                check(
                    device,
                    cases
                        .map(|(shape, held)| {
                            Subject::by_rows(device, rule, shape, held, update_others)
                        })
                        .into(),
                )?;
            }
        }
        Ok(())
    })
}

#[test]
fn factors_update_as_their_product_does() -> Result<()> {
    const SHAPES: [[usize; 3]; 6] =
        [[0, 3, 1], [1, 1, 1], [7, 1031, 3], [131, 67, 17], [601, 70, 5], [50, 16, 256]];
    on_every_device(|device| {
        // Sixteenths, whose sums are exact in any order.
        let factor = |len| {
            let sixteenths = device.numbers(len, 1.0).into_iter().map(|x| (4.0 * x).round() / 16.0);
            device.array(F32, &Vec::from_iter(sixteenths))
        };
        for (number, [rows, width, depth]) in SHAPES.into_iter().enumerate() {
            for rule in RULES {
                let (left, right) = (factor(depth * rows), factor(depth * width));
                let (lefts, rights) = (left.read(), right.read());
                let term = |at: usize, level: usize| {
                    lefts[level * rows + at / width] * rights[level * width + at % width]
                };
                let product =
                    (0..rows * width).map(|at| Some((0..depth).map(|level| term(at, level)).sum()));
                let mut subject = Subject::new(device, rule, left, &Vec::from_iter(product));
                let mut scratch =
                    device.random(F32, device.backend.packed_len(depth, width).unwrap_or(0));

                device.backend.factored_update(FactoredUpdate {
                    update: subject.update(),
                    right: right.view(),
                    width,
                    scratch: scratch.view_mut(),
                })?;

                subject.assert_updated(number);
            }
        }
        Ok(())
    })
}
