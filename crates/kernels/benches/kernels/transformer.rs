//! Attention and layer norm, with dropout on.

use tealight_kernels::*;

use crate::{Bench, rate};

/// Sequences, their length, and heads.
const ATTENTION: [[usize; 3]; 3] = [[16, 384, 12], [128, 32, 8], [1, 2048, 12]];
const HEAD_WIDTH: usize = 64;
/// DistilBERT's tokens and width.
const NORM: [usize; 2] = [16 * 384, 768];

fn mask(places: &[u32]) -> DropoutMask<'_> {
    DropoutMask { places: places.into(), stream: 1, threshold: u32::MAX / 10, scale: 1.0 / 0.9 }
}

pub fn run(bench: &Bench) -> Result<()> {
    println!("\n{:63}    best  median", "GFLOP/s, not counting what is computed again");
    for shape @ [sequences, time, heads] in ATTENTION {
        let name = format!("attention {sequences} × {time}, {heads} heads");
        if bench.wants(&name) {
            attention(bench, &name, shape)?;
        }
    }
    println!("\n{:63}    best  median", "GB/s, read and written");
    if bench.wants("layer norm") { layer_norm(bench) } else { Ok(()) }
}

fn attention(bench: &Bench, name: &str, [sequences, time, count]: [usize; 3]) -> Result<()> {
    let (backend, len) = (&bench.backend, sequences * time * count * HEAD_WIDTH);
    let offsets = &Vec::from_iter((0..=sequences).map(|sequence| (sequence * time) as u32));
    let places = Vec::from_iter(0..(2 * sequences * time) as u32);
    let (queries, keys, values) = (bench.random(len)?, bench.random(len)?, bench.random(len)?);
    let inputs = AttentionInputs {
        heads: Heads::new(count, HEAD_WIDTH, [offsets, offsets]),
        queries: queries.view(),
        keys: keys.view(),
        values: values.view(),
        dropout: Some(mask(&places)),
        bias: None,
    };
    let (mut out, mut scratch) = (bench.random(len)?, bench.random(0)?);
    let (mut for_keys, mut for_values) = (bench.random(len)?, bench.random(len)?);

    let forward = rate(4 * len * time, &mut || {
        let (scratch, out) = (scratch.view_mut(), out.view_mut());
        backend.attention(Attention { inputs, scratch, out })
    })?;
    println!("{name:63} {forward}");
    let backward = rate(8 * len * time, &mut || {
        // A gradient that was reused as the next input would shrink to denormal numbers.
        backend.fill(Fill { out: out.view_mut(), value: 0.5 })?;
        backend.attention_backward(AttentionBackward {
            inputs,
            scratch: scratch.view_mut(),
            gradient: out.view_mut(),
            key_gradient: for_keys.view_mut(),
            value_gradient: for_values.view_mut(),
            bias_gradient: None,
        })
    })?;
    println!("{:63} {backward}", format!("{name}, backward"));
    Ok(())
}

fn layer_norm(bench: &Bench) -> Result<()> {
    let (backend, [rows, width]) = (&bench.backend, NORM);
    let len = rows * width;
    let time = |name: &str, tensors: usize, run: &mut dyn FnMut() -> Result<()>| {
        rate(tensors * len * size_of::<f32>(), run).map(|rate| println!("{name:63} {rate}"))
    };
    let (input, residual) = (bench.random(len)?, bench.random(len)?);
    let (mut sum, mut out) = (bench.random(len)?, bench.random(len)?);
    let (mut weight, mut statistics) = (bench.random(width)?, bench.random(2 * rows)?);
    let places = Vec::from_iter(0..2 * rows as u32);

    time("layer norm of dropout and residual", 4, &mut || {
        let (values, dropout) = (residual.view(), Some(mask(&places)));
        backend.layer_norm(LayerNorm {
            input: input.view(),
            residual: Some(Residual { values, bias: None, dropout, sum: sum.view_mut() }),
            weight: weight.view(),
            bias: Some(weight.view()),
            epsilon: 1e-5,
            statistics: statistics.view_mut(),
            out: out.view_mut(),
        })
    })?;
    let rows = Normalized { width, input: sum.view(), statistics: statistics.view() };
    time("layer norm, backward", 3, &mut || {
        let (weight, gradient) = (weight.view(), out.view_mut());
        backend.layer_norm_backward(LayerNormBackward {
            rows,
            weight,
            is_centred: true,
            gradient,
            addend: None,
        })
    })?;
    time("layer norm, the weight's gradient", 2, &mut || {
        backend.layer_norm_weight_gradient(LayerNormWeightGradient {
            rows,
            gradient: input.view(),
            out: weight.view_mut(),
            accumulate: false,
            bias: None,
        })
    })
}
