use std::array;

use tealight_kernels::DType::{self, *};
use tealight_kernels::{GateInputs, GruStep, GruStepBackward, LstmStep, LstmStepBackward, Result};

use crate::support::*;

#[derive(Clone, Copy, Debug)]
struct Case {
    rows: usize,
    width: usize,
    dtype: DType,
    /// Whether the optional arguments are given.
    has_past: bool,
}

const CASES: [Case; 9] = [
    Case { rows: 0, width: 3, dtype: F32, has_past: true },
    Case { rows: 1, width: 1, dtype: F32, has_past: true },
    Case { rows: 5, width: 37, dtype: F32, has_past: false },
    Case { rows: 2, width: 1041, dtype: F32, has_past: true },
    Case { rows: 87, width: 128, dtype: F32, has_past: true },
    Case { rows: 7, width: 19, dtype: F16, has_past: true },
    Case { rows: 1, width: 1030, dtype: F16, has_past: false },
    Case { rows: 3, width: 70, dtype: BF16, has_past: true },
    Case { rows: 3, width: 16, dtype: BF16, has_past: false },
];

impl Case {
    fn len(self) -> usize {
        self.rows * self.width
    }

    fn optional(self, device: &Device, dtype: DType, len: usize) -> Option<Array<'_>> {
        self.has_past.then(|| device.random(dtype, len))
    }

    /// The gates of the unit at one place of the state.
    fn unit<const GATES: usize>(self, values: &[f64], at: usize) -> [f64; GATES] {
        array::from_fn(|gate| {
            values[(at / self.width * GATES + gate) * self.width + at % self.width]
        })
    }

    /// Lays out `[rows, gates × width]` from each unit's gates.
    fn gates(self, gates: usize, value: &dyn Fn(usize, usize) -> f64) -> Vec<f64> {
        let (width, places) = (self.width, 0..gates * self.len());
        places
            .map(|at| value(at / (gates * width) * width + at % width, at / width % gates))
            .collect()
    }

    fn states(self, value: &dyn Fn(usize) -> f64) -> Vec<f64> {
        (0..self.len()).map(value).collect()
    }

    /// A backward pass starts from gates rounded to their type, and finite differences do not.
    #[track_caller]
    fn assert_gradient(self, found: &Array<'_>, expected: &[f64]) {
        found.assert_within(expected, 2e-6 + 2.0 * rounding(self.dtype), 2.0, &self);
    }
}

/// A step's inputs, and what they add up to on the input's side and on the hidden state's.
struct Inputs<'a> {
    gates: Array<'a>,
    recurrent: Option<Array<'a>>,
    biases: [Array<'a>; 2],
    sides: [Vec<f64>; 2],
}

impl<'a> Inputs<'a> {
    fn new(device: &'a Device, case: Case, count: usize) -> Self {
        let len = count * case.len();
        let gates = device.array(case.dtype, &device.numbers(len, 3.0));
        let recurrent = case.optional(device, F32, len);
        let biases = [(); 2].map(|()| device.random(F32, count * case.width));
        let mut sides = [gates.read(), read_or(&recurrent, 0.0, len)];
        for (side, bias) in sides.iter_mut().zip(&biases) {
            side.iter_mut().zip(bias.read().iter().cycle()).for_each(|(sum, bias)| *sum += bias);
        }
        Self { gates, recurrent, biases, sides }
    }

    fn borrow(&mut self) -> GateInputs<'_> {
        let [input_bias, hidden_bias] = self.biases.each_ref().map(Array::view);
        GateInputs {
            one_hot: None,
            gates: self.gates.view_mut(),
            recurrent: view_of(&self.recurrent),
            input_bias,
            hidden_bias,
        }
    }
}

/// The slope of a function along one of its arguments.
fn partial<const COUNT: usize>(
    function: &dyn Fn([f64; COUNT]) -> f64,
    at: [f64; COUNT],
    along: usize,
) -> f64 {
    slope(
        &|x| function(array::from_fn(|index| if index == along { x } else { at[index] })),
        at[along],
    )
}

/// From the four sums and the previous cell, to the activated gates, the cell and the hidden state.
fn lstm([input, forget, candidate, output, previous]: [f64; 5]) -> [f64; 6] {
    let (input, forget, output) = (sigmoid(input), sigmoid(forget), sigmoid(output));
    let cell = forget * previous + input * candidate.tanh();
    [input, forget, candidate.tanh(), output, cell, output * cell.tanh()]
}

/// From the sums of both sides and the previous state, to the activated gates and the hidden state.
fn gru(
    [reset, keep, candidate, past_reset, past_keep, hidden_term, previous]: [f64; 7],
) -> [f64; 4] {
    let (reset, keep) = (sigmoid(reset + past_reset), sigmoid(keep + past_keep));
    let candidate = (candidate + reset * hidden_term).tanh();
    [reset, keep, candidate, (1.0 - keep) * candidate + keep * previous]
}

#[test]
fn an_lstm_step_matches_its_formulas_and_their_finite_differences() -> Result<()> {
    on_every_device(|device| {
        for case @ Case { width, dtype, .. } in CASES {
            let len = case.len();
            let (mut inputs, previous) =
                (Inputs::new(device, case, 4), case.optional(device, F32, len));
            let (mut cell, mut hidden) = (device.blank(F32, len), device.blank(dtype, len));
            let previous_cell = view_of(&previous);
            device.backend.lstm_step(LstmStep {
                width,
                inputs: inputs.borrow(),
                previous_cell,
                cell: cell.view_mut(),
                hidden: hidden.view_mut(),
                relay: None,
            })?;

            let previous = read_or(&previous, 0.0, len);
            let unit = |at: usize| {
                let [own, past] = inputs.sides.each_ref().map(|side| case.unit::<4>(side, at));
                array::from_fn(|gate| if gate < 4 { own[gate] + past[gate] } else { previous[at] })
            };
            inputs.gates.assert_close(&case.gates(4, &|at, gate| lstm(unit(at))[gate]), 1.0, &case);
            cell.assert_close(&case.states(&|at| lstm(unit(at))[4]), 1.0, &case);
            hidden.assert_close(&case.states(&|at| lstm(unit(at))[5]), 1.0, &case);

            let (from_above, mut from_next) =
                (case.optional(device, dtype, len), device.random(F32, len));
            let mut cell_gradient = device.random(F32, len);
            let incoming = [read_or(&from_above, 0.0, len), from_next.read(), cell_gradient.read()];
            device.backend.lstm_step_backward(LstmStepBackward {
                width,
                gates: inputs.gates.view_mut(),
                previous_cell,
                cell: cell.view(),
                output_gradient: view_of(&from_above),
                hidden_gradient: from_next.view_mut(),
                cell_gradient: cell_gradient.view_mut(),
                relay: None,
            })?;
            let gradient = |at: usize, along: usize| {
                let loss = |unit| {
                    let [.., cell, hidden] = lstm(unit);
                    hidden * (incoming[0][at] + incoming[1][at]) + cell * incoming[2][at]
                };
                partial(&loss, unit(at), along)
            };
            case.assert_gradient(&inputs.gates, &case.gates(4, &gradient));
            case.assert_gradient(&cell_gradient, &case.states(&|at| gradient(at, 4)));
        }
        Ok(())
    })
}

#[test]
fn a_gru_step_matches_its_formulas_and_their_finite_differences() -> Result<()> {
    on_every_device(|device| {
        for case @ Case { width, dtype, .. } in CASES {
            let len = case.len();
            let (mut inputs, previous) =
                (Inputs::new(device, case, 3), case.optional(device, dtype, len));
            let (mut hidden_term, mut hidden) = (device.blank(F32, len), device.blank(dtype, len));
            let previous_hidden = view_of(&previous);
            device.backend.gru_step(GruStep {
                width,
                inputs: inputs.borrow(),
                previous_hidden,
                hidden_term: hidden_term.view_mut(),
                hidden: hidden.view_mut(),
                relay: None,
            })?;

            let previous = read_or(&previous, 0.0, len);
            let unit = |at: usize| {
                let [own, past] = inputs.sides.each_ref().map(|side| case.unit::<3>(side, at));
                [own[0], own[1], own[2], past[0], past[1], past[2], previous[at]]
            };
            inputs.gates.assert_close(&case.gates(3, &|at, gate| gru(unit(at))[gate]), 1.0, &case);
            hidden_term.assert_close(&case.states(&|at| unit(at)[5]), 1.0, &case);
            hidden.assert_close(&case.states(&|at| gru(unit(at))[3]), 1.0, &case);

            let (from_above, mut from_next) =
                (case.optional(device, dtype, len), device.random(F32, len));
            let mut recurrent_gradient = device.blank(dtype, 3 * len);
            let incoming = [read_or(&from_above, 0.0, len), from_next.read()];
            device.backend.gru_step_backward(GruStepBackward {
                width,
                gates: inputs.gates.view_mut(),
                recurrent_gradient: recurrent_gradient.view_mut(),
                previous_hidden,
                hidden_term: hidden_term.view(),
                output_gradient: view_of(&from_above),
                hidden_gradient: from_next.view_mut(),
                relay: None,
            })?;
            let gradient = |at: usize, along: usize| {
                partial(&|unit| gru(unit)[3] * (incoming[0][at] + incoming[1][at]), unit(at), along)
            };
            case.assert_gradient(&inputs.gates, &case.gates(3, &gradient));
            case.assert_gradient(
                &recurrent_gradient,
                &case.gates(3, &|at, gate| gradient(at, 3 + gate)),
            );
            case.assert_gradient(&from_next, &case.states(&|at| gradient(at, 6)));
        }
        Ok(())
    })
}

#[test]
fn saturated_gates_stay_finite_and_a_nan_gets_through() -> Result<()> {
    on_every_device(|device| {
        let sums = [[1e4, -1e4, f64::NAN], [1e4, -1e4, 0.0], [1e4, -1e4, 0.0], [1e4, -1e4, 0.0]];
        let (mut gates, bias) = (device.array(F32, &sums.concat()), device.array(F32, &[0.0; 12]));
        let (mut cell, mut hidden) = (device.random(F32, 3), device.random(F32, 3));
        let (input_bias, hidden_bias) = (bias.view(), bias.view());
        device.backend.lstm_step(LstmStep {
            width: 3,
            inputs: GateInputs {
                one_hot: None,
                gates: gates.view_mut(),
                recurrent: None,
                input_bias,
                hidden_bias,
            },
            previous_cell: None,
            cell: cell.view_mut(),
            hidden: hidden.view_mut(),
            relay: None,
        })?;
        cell.assert_close(&[1.0, 0.0, f64::NAN], 0.0, &"cell");
        hidden.assert_close(&[1f64.tanh(), 0.0, f64::NAN], 0.0, &"hidden");
        Ok(())
    })
}
