//! Matrix products. `benches/products` times other libraries beside them.

use tealight_kernels::{Buffer, DType, Matrix, Pack, Product, Result};

use crate::{Bench, rate, take_turns};

/// How the operands are stored.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `input × weightᵀ`.
    Forward,
    /// `gradient × weight`.
    InputGradient,
    /// `gradientᵀ × input`.
    WeightGradient,
}
use Form::*;

const ALL: &[Form] = &[Forward, InputGradient, WeightGradient];
const STEP: &[Form] = &[Forward, InputGradient];

/// A name, the products that it needs, then its tokens, inputs and outputs. The weights of a `step`
/// come packed.
const LAYERS: [(&str, &[Form], [usize; 3]); 27] = [
    ("LSTM 256, step", STEP, [64, 256, 1024]),
    ("LSTM 512, step", STEP, [64, 512, 2048]),
    ("LSTM 512, late step", STEP, [5, 512, 2048]),
    ("LSTM 256, input", ALL, [1280, 256, 1024]),
    ("LSTM 512, input", ALL, [1280, 256, 2048]),
    ("LSTM 256, state", &[WeightGradient], [4480, 256, 1024]),
    ("LSTM 512, state", &[WeightGradient], [1216, 512, 2048]),
    ("head of words", ALL, [64, 512, 20_000]),
    ("head of many words", ALL, [64, 512, 200_000]),
    ("head of characters", ALL, [4480, 256, 100]),
    ("head of subwords, tile", ALL, [512, 512, 2048]),
    ("DistilBERT, attention", ALL, [6144, 768, 768]),
    ("DistilBERT, widening", ALL, [6144, 768, 3072]),
    ("DistilBERT, narrowing", ALL, [6144, 3072, 768]),
    ("DistilBERT, span", ALL, [6144, 768, 2]),
    ("Transformer, attention", ALL, [4096, 512, 512]),
    ("Transformer, widening", ALL, [4096, 512, 2048]),
    ("Transformer, narrowing", ALL, [4096, 2048, 512]),
    ("SmolLM2, keys", STEP, [1024, 576, 192]),
    ("SmolLM2, queries", STEP, [1024, 576, 576]),
    ("SmolLM2, widening", STEP, [1024, 576, 1536]),
    ("SmolLM2, narrowing", STEP, [1024, 1536, 576]),
    ("SmolLM2, short batch", STEP, [300, 576, 1536]),
    ("SmolLM2, head", STEP, [256, 576, 49_152]),
    ("LoRA, down", ALL, [1024, 576, 16]),
    ("LoRA, up", ALL, [1024, 16, 1536]),
    ("square", &[InputGradient], [2048, 2048, 2048]),
];

/// The name of each product, its form, and its rows, columns and depth.
fn cases() -> impl Iterator<Item = (String, Form, [usize; 3])> {
    LAYERS.into_iter().flat_map(|(layer, forms, [tokens, inputs, outputs])| {
        forms.iter().map(move |&form| {
            let (pass, shape) = match form {
                Forward => ("forward", [tokens, outputs, inputs]),
                InputGradient => ("input gradient", [tokens, inputs, outputs]),
                WeightGradient => ("weight gradient", [outputs, inputs, tokens]),
            };
            (format!("{layer}: {pass}"), form, shape)
        })
    })
}

fn matrix(buffer: &Buffer, rows: usize, columns: usize, transposed: bool) -> Matrix<'_> {
    match transposed {
        true => Matrix::new(buffer.view(), columns, rows).transpose(),
        false => Matrix::new(buffer.view(), rows, columns),
    }
}

pub fn list() {
    for (name, _, [rows, columns, depth]) in cases() {
        println!("{name}\t{rows}\t{columns}\t{depth}");
    }
}

pub fn print_heading() {
    let rival = if cfg!(feature = "faer") { "   faer  median" } else { "" };
    println!("\n{:40} {:>22}    best  median {rival}", "GFLOP/s", "rows × columns × depth");
}

pub fn run(bench: &Bench) -> Result<()> {
    let random = |len: usize| bench.random_as(bench.dtype, len);
    for (name, form, [rows, columns, depth]) in cases().filter(|case| bench.wants(&case.0)) {
        let (left, right) = (random(rows * depth)?, random(depth * columns)?);
        let left = matrix(&left, rows, depth, form == WeightGradient);
        let right = matrix(&right, depth, columns, form == Forward);
        let out_type = if form == WeightGradient { DType::F32 } else { bench.dtype };
        let mut out = bench.random_as(out_type, rows * columns)?;
        let packed_len = bench.backend.packed_len(depth, columns).filter(|_| name.contains("step"));
        let mut packed = packed_len.map(|len| bench.random(len)).transpose()?;
        if let Some(packed) = &mut packed {
            bench.backend.pack(Pack { matrix: right, out: packed.view_mut() })?;
        }

        let (operations, packed_right) =
            (2 * rows * columns * depth, packed.as_ref().map(Buffer::view));
        let run = &mut || {
            let product = Product::new(left, right, out.view_mut());
            bench.backend.product(Product { packed_right, ..product })
        };
        if bench.takes_turns {
            return take_turns(operations, run);
        }
        let ours = rate(operations, run)?;
        print!("{name:40} {:>22} {ours}", format!("{rows} × {columns} × {depth}"));
        #[cfg(feature = "faer")]
        print!(
            " {}",
            rate(operations, &mut || {
                with_faer(left, right, crate::floats(&mut out));
                Ok(())
            })?
        );
        println!();
    }
    Ok(())
}

/// faer is at its best on column-major outputs, so this asks it for the transposed product.
#[cfg(feature = "faer")]
fn with_faer(left: Matrix<'_>, right: Matrix<'_>, out: &mut [f32]) {
    use faer::linalg::matmul::matmul;
    use faer::{Accum, MatMut, MatRef, Par};

    fn transposed(matrix: Matrix<'_>) -> MatRef<'_, f32> {
        let values = matrix.data.on_host().expect("the buffer holds float32");
        match matrix.transposed {
            true => MatRef::from_row_major_slice(values, matrix.columns, matrix.rows),
            false => MatRef::from_column_major_slice(values, matrix.columns, matrix.rows),
        }
    }
    let threads = match tealight_kernels::threads() {
        1 => Par::Seq,
        threads => Par::rayon(threads),
    };
    let out = MatMut::from_column_major_slice_mut(out, right.columns, left.rows);
    matmul(out, Accum::Replace, transposed(right), transposed(left), 1.0, threads);
}
