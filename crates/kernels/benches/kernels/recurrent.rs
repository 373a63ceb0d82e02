//! The steps of an LSTM layer, in which products and gates take turns with the threads and caches.

use std::ops::Range;

use tealight_kernels::{
    Buffer, GateInputs, LstmStep, LstmStepBackward, Matrix, Pack, Product, Result,
};

use crate::{Bench, rate};

const ROWS: usize = 64;

fn step_of(step: usize, width: usize) -> Range<usize> {
    step * ROWS * width..(step + 1) * ROWS * width
}

fn packed(bench: &Bench, matrix: Matrix<'_>) -> Result<Buffer> {
    let len = bench.backend.packed_len(matrix.rows, matrix.columns).expect("the CPU packs");
    let mut packed = bench.random(len)?;
    bench.backend.pack(Pack { matrix, out: packed.view_mut() }).map(|()| packed)
}

pub fn run(bench: &Bench) -> Result<()> {
    println!("\n{:63}    best  median", "GFLOP/s of the products, with the gates' time");
    for (width, steps) in [(256, 65), (512, 20)] {
        let name = format!("LSTM {width}, {steps} steps");
        if bench.wants(&name) {
            layer(bench, &name, width, steps)?;
        }
    }
    Ok(())
}

fn layer(bench: &Bench, name: &str, width: usize, steps: usize) -> Result<()> {
    let (backend, operations) = (&bench.backend, 8 * ROWS * width * width * steps);
    let (weight, bias) = (bench.random(4 * width * width)?, bench.random(4 * width)?);
    let weight = Matrix::new(weight.view(), 4 * width, width);
    let (mut gates, mut recurrent) =
        (bench.random(steps * ROWS * 4 * width)?, bench.random(ROWS * 4 * width)?);
    let states = (steps + 1) * ROWS * width;
    let (mut hidden, mut cell) = (bench.random(states)?, bench.random(states)?);

    let panels = packed(bench, weight.transpose())?;
    let forward = rate(operations, &mut || {
        (0..steps).try_for_each(|step| {
            let left = Matrix::new(hidden.view().slice(step_of(step, width)), ROWS, width);
            let product = Product::new(left, weight.transpose(), recurrent.view_mut());
            backend.product(Product { packed_right: Some(panels.view()), ..product })?;
            let (earlier, later) = cell.view_mut().split_at(step_of(step, width).end);
            backend.lstm_step(LstmStep {
                width,
                inputs: GateInputs {
                    one_hot: None,
                    gates: gates.view_mut().slice(step_of(step, 4 * width)),
                    recurrent: Some(recurrent.view()),
                    input_bias: bias.view(),
                    hidden_bias: bias.view(),
                },
                previous_cell: Some(earlier.view().slice(step_of(step, width))),
                cell: later.slice(step_of(0, width)),
                hidden: hidden.view_mut().slice(step_of(step + 1, width)),
                relay: None,
            })
        })
    })?;
    println!("{name:63} {forward}");

    let panels = packed(bench, weight)?;
    let (mut for_hidden, mut for_cell) = (bench.random(ROWS * width)?, bench.random(ROWS * width)?);
    let backward = rate(operations, &mut || {
        (0..steps).rev().try_for_each(|step| {
            backend.lstm_step_backward(LstmStepBackward {
                width,
                gates: gates.view_mut().slice(step_of(step, 4 * width)),
                previous_cell: Some(cell.view().slice(step_of(step, width))),
                cell: cell.view().slice(step_of(step + 1, width)),
                output_gradient: Some(hidden.view().slice(step_of(step, width))),
                hidden_gradient: for_hidden.view_mut(),
                cell_gradient: for_cell.view_mut(),
                relay: None,
            })?;
            let left = Matrix::new(gates.view().slice(step_of(step, 4 * width)), ROWS, 4 * width);
            let product = Product::new(left, weight, for_hidden.view_mut());
            backend.product(Product { packed_right: Some(panels.view()), ..product })
        })
    })?;
    println!("{:63} {backward}", format!("{name}, backward"));
    Ok(())
}
