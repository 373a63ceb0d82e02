//! Matrix products, beside faer's.

use tealight_kernels::{Buffer, Matrix, Pack, Product, Result};

use crate::{Bench, rate, writable};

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

/// A name, the form, then rows, columns and depth. The weights of a `step` come packed.
const CASES: [(&str, Form, [usize; 3]); 19] = [
    ("step 256", Forward, [64, 1024, 256]),
    ("step 256, backward", InputGradient, [64, 256, 1024]),
    ("step 512", Forward, [64, 2048, 512]),
    ("step 512, backward", InputGradient, [64, 512, 2048]),
    ("step 512, few rows", Forward, [5, 2048, 512]),
    ("all steps", Forward, [1280, 2048, 256]),
    ("all steps, input gradient", InputGradient, [1280, 256, 2048]),
    ("all steps, weight gradient", WeightGradient, [2048, 256, 1280]),
    ("all steps, recurrent gradient", WeightGradient, [2048, 512, 1216]),
    ("all steps, long gradient", WeightGradient, [1024, 256, 4480]),
    ("head", Forward, [64, 20_000, 512]),
    ("head, input gradient", InputGradient, [64, 512, 20_000]),
    ("head, weight gradient", WeightGradient, [20_000, 512, 64]),
    ("wide head", Forward, [64, 100_000, 512]),
    ("wide head, input gradient", InputGradient, [64, 512, 100_000]),
    ("wide head, weight gradient", WeightGradient, [100_000, 512, 64]),
    ("narrow head", Forward, [4480, 100, 256]),
    ("feed-forward", Forward, [1536, 3072, 768]),
    ("square", InputGradient, [2048, 2048, 2048]),
];

fn matrix(buffer: &Buffer, rows: usize, columns: usize, transposed: bool) -> Matrix<'_> {
    match transposed {
        true => Matrix::new(buffer.view(), columns, rows).transpose(),
        false => Matrix::new(buffer.view(), rows, columns),
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let rival = if cfg!(feature = "faer") { "   faer  median" } else { "" };
    println!("\n{:30} {:>22}    best  median {rival}", "GFLOP/s", "rows × columns × depth");
    for (name, form, [rows, columns, depth]) in CASES.into_iter().filter(|case| bench.wants(case.0))
    {
        let (left, right) = (bench.random(rows * depth)?, bench.random(depth * columns)?);
        let left = matrix(&left, rows, depth, form == WeightGradient);
        let right = matrix(&right, depth, columns, form == Forward);
        let mut out = bench.random(rows * columns)?;
        let packed_len =
            bench.backend.packed_len(depth, columns).filter(|_| name.starts_with("step"));
        let mut packed = packed_len.map(|len| bench.random(len)).transpose()?;
        if let Some(packed) = &mut packed {
            bench.backend.pack(Pack { matrix: right, out: writable(packed) })?;
        }

        let (operations, packed_right) =
            (2 * rows * columns * depth, packed.as_ref().map(Buffer::view));
        let ours = rate(operations, &mut || {
            bench
                .backend
                .product(Product { packed_right, ..Product::new(left, right, writable(&mut out)) })
        })?;
        print!("{name:30} {:>22} {ours}", format!("{rows} × {columns} × {depth}"));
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
    use faer::{Accum, MatMut, MatRef, Par, linalg::matmul::matmul};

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
