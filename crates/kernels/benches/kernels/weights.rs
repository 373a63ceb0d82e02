//! Products with a language model's frozen weights, which come from memory and not from a cache.

use tealight_kernels::DType::{BF16, F16, F32};
use tealight_kernels::{DequantizeNf4, Matrix, Product, Result, nf4_len};

use crate::{Bench, rate};

/// Each run goes through more weights than a cache holds.
const ELEMENTS: usize = 48 << 20;
/// The outputs and inputs of layers of SmolLM2-135M and of SmolLM2-1.7B.
const SHAPES: [[usize; 2]; 3] = [[1536, 576], [576, 1536], [2048, 2048]];
/// The tokens, and whether the pass is the forward one.
const PASSES: [(usize, bool); 6] =
    [(1, true), (4, true), (16, true), (32, true), (256, true), (256, false)];

pub fn run(bench: &Bench) -> Result<()> {
    println!("\n{:63}    best  median", "GFLOP/s, which for one token in 16 bits is also GB/s");
    for dtype in [F32, BF16, F16] {
        let name = |(tokens, is_forward), [outputs, inputs]: [usize; 2]| {
            let pass = if is_forward { "forward" } else { "input gradient" };
            format!("frozen {dtype}, {tokens} tokens: {pass}, {inputs} to {outputs}")
        };
        let cases = PASSES.into_iter().flat_map(|pass| SHAPES.map(|shape| (pass, shape)));
        let cases = Vec::from_iter(cases.filter(|&(pass, shape)| bench.wants(&name(pass, shape))));
        if cases.is_empty() {
            continue;
        }
        let weights = bench.random_as(dtype, ELEMENTS)?;

        for (pass @ (tokens, is_forward), shape @ [outputs, inputs]) in cases {
            let (len, mut layer) = (outputs * inputs, 0);
            let [columns, depth] = if is_forward { shape } else { [inputs, outputs] };
            let (left, mut out) = (bench.random(tokens * depth)?, bench.random(tokens * columns)?);
            let rate = rate(2 * tokens * len, &mut || {
                layer = (layer + 1) % (ELEMENTS / len);
                let weight = weights.view().slice(layer * len..(layer + 1) * len);
                let weight = Matrix::new(weight, outputs, inputs);
                let right = if is_forward { weight.transpose() } else { weight };
                let left = Matrix::new(left.view(), tokens, depth);
                bench.backend.product(Product::new(left, right, out.view_mut()))
            })?;
            println!("{:63} {rate}", name(pass, shape));
        }
    }
    decode(bench)
}

fn decode(bench: &Bench) -> Result<()> {
    let (name, len) = ("frozen NF4, billions of weights decoded each second", 1536 * 576);
    if bench.wants(name) {
        let (codes, mut out) = (bench.random(nf4_len(len))?, bench.random(len)?);
        let rate = rate(len, &mut || {
            let (codes, out) = (codes.view(), out.view_mut());
            bench.backend.dequantize_nf4(DequantizeNf4 { codes, first: 0, out })
        })?;
        println!("{name:63} {rate}");
    }
    Ok(())
}
