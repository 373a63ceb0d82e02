//! Kernels that are bound by memory, or by a function of each element.

use tealight_kernels::*;

use crate::{Bench, floats, rate};

/// Well beyond the last cache.
const WEIGHTS: usize = 50_000 * 512;
/// A tile of logits, which fits in the last cache.
const TILE: [usize; 2] = [64, 10_048];

pub fn run(bench: &Bench) -> Result<()> {
    println!("\n{:63}    best  median", "GB/s, read and written");
    let time = |name: &str, floats: usize, run: &mut dyn FnMut() -> Result<()>| {
        if bench.wants(name) {
            println!("{name:63} {}", rate(floats * size_of::<f32>(), run)?);
        }
        Ok(())
    };
    if ["fill", "sum of squares", "Adam"].iter().any(|name| bench.wants(name)) {
        on_weights(bench, &time)?;
    }
    for (kind, is_signed) in [("signed", true), ("unsigned", false)] {
        on_codes(bench, &time, kind, is_signed)?;
    }
    on_a_tile(bench, &time)
}

/// Takes a name, the number of floats that are moved, and the work.
type Timer<'a> = dyn Fn(&str, usize, &mut dyn FnMut() -> Result<()>) -> Result<()> + 'a;

fn on_weights(bench: &Bench, time: &Timer<'_>) -> Result<()> {
    let backend = &bench.backend;
    let (mut weights, gradient) = (bench.random(WEIGHTS)?, bench.random(WEIGHTS)?);
    let (mut first, mut second) = (bench.random(WEIGHTS)?, bench.random(WEIGHTS)?);
    let mut sums = bench.random(2 * PARTIAL_SUMS)?;
    time("fill", WEIGHTS, &mut || backend.fill(Fill { out: weights.view_mut(), value: 0.5 }))?;
    time("sum of squares", 2 * WEIGHTS, &mut || {
        backend.sum_squares(SumSquares {
            tensors: &[gradient.view(), first.view()],
            out: sums.view_mut(),
        })
    })?;
    time("Adam", 7 * WEIGHTS, &mut || {
        backend.update(Updates(vec![Update {
            rule: Rule::Adam {
                first_rate: 0.1,
                second_rate: 0.001,
                root_scale: 1.0,
                epsilon: 1e-7,
            },
            step_size: 1e-3,
            decay: 1.0,
            gradient_scale: 1.0,
            weights: weights.view_mut(),
            first: Some(first.view_mut()),
            second: Some(second.view_mut()),
            gradient: gradient.view(),
            rows: None,
        }]))
    })
}

fn on_codes(bench: &Bench, time: &Timer<'_>, kind: &str, is_signed: bool) -> Result<()> {
    let names = ["encode", "decode"].map(|kernel| format!("{kernel}, {kind}"));
    if !names.iter().any(|name| bench.wants(name)) {
        return Ok(());
    }
    let (backend, moved) = (&bench.backend, WEIGHTS + coded_len(WEIGHTS));
    let (mut values, mut codes) = (bench.random(WEIGHTS)?, bench.random(coded_len(WEIGHTS))?);
    time(&names[0], moved, &mut || {
        let (values, out) = (values.view(), codes.view_mut());
        backend.encode(Encode { values, is_signed, seed: 1, first_index: 0, out })
    })?;
    time(&names[1], moved, &mut || {
        backend.decode(Decode { codes: codes.view(), is_signed, out: values.view_mut() })
    })
}

fn on_a_tile(bench: &Bench, time: &Timer<'_>) -> Result<()> {
    let (backend, [rows, classes]) = (&bench.backend, TILE);
    let len = rows * classes;
    let (mut logits, mut out, mut bias) =
        (bench.random(len)?, bench.random(len)?, bench.random(classes)?);
    let mut running = bench.random(rows * RUNNING_WIDTH)?;
    let numbers = Vec::from_iter(0..2 * rows as u32);
    let (keys, labels, scale) = (numbers[..].into(), numbers[..rows].into(), [1f32][..].into());

    time("softmax", len, &mut || {
        let tile = LogitTile {
            logits: logits.view_mut(),
            classes,
            first_class: 0,
            bias: Some(bias.view()),
            labels,
            smoothing: Default::default(),
        };
        backend.softmax_tile(SoftmaxTile { tile, running: running.view_mut() })
    })?;
    time("softmax gradient", 2 * len, &mut || {
        let tile = LogitTile {
            logits: logits.view_mut(),
            classes,
            first_class: 0,
            bias: Some(bias.view()),
            labels,
            smoothing: Default::default(),
        };
        backend.softmax_gradient(SoftmaxGradient {
            tile,
            running: running.view(),
            weights: None,
            scale,
        })
    })?;
    floats(&mut logits).fill(0.5);
    let input = logits.view();
    time("sum of rows", len, &mut || {
        let (reduction, shape) = (Reduction::Sum, [1, rows, classes]);
        backend.reduce(Reduce { reduction, shape, input, out: bias.view_mut(), accumulate: false })
    })?;
    time("gather", 2 * len, &mut || {
        backend.gather_rows(GatherRows {
            width: classes,
            table: input,
            indices: labels,
            out: out.view_mut(),
        })
    })?;
    time("dropout", 2 * len, &mut || {
        let (input, out) = (Some(input), out.view_mut());
        let mask = DropoutMask { places: keys, stream: 1, threshold: 1 << 30, scale: 1.25 };
        backend.dropout(Dropout { width: classes, mask, input, out })
    })?;
    for (name, function) in [("tanh", Function::Tanh), ("GELU", Function::Gelu)] {
        time(name, 2 * len, &mut || {
            backend.unary(Unary { function, input: Some(input), bias: None, out: out.view_mut() })
        })?;
    }
    Ok(())
}
