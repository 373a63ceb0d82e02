//! Products with a weight that stays in its own type, whole or in slices.

use std::iter::zip;

use tealight_kernels::DType::*;
use tealight_kernels::{DequantizeNf4, LowRank, Matrix, Product, QuantizeNf4, Result, nf4_len};

use crate::support::*;

/// A weight `[outputs, inputs]` as the right operand of the forward or of the backward pass.
fn weight<'a>(array: &'a Array<'_>, [outputs, inputs]: [usize; 2], is_forward: bool) -> Matrix<'a> {
    let stored = Matrix::new(array.view(), outputs, inputs);
    if is_forward { stored.transpose() } else { stored }
}

/// `start + left × right`, for the first rows of `left`.
fn multiply<'a>(
    device: &'a Device,
    (left, rows): (&Array<'_>, usize),
    right: Matrix<'_>,
    start: Option<&[f64]>,
) -> Result<Array<'a>> {
    let len = rows * right.columns;
    let mut out =
        start.map_or_else(|| device.blank(F32, len), |all| device.array(F32, &all[..len]));
    let product = Product::new(Matrix::new(left.view(), rows, right.rows), right, out.view_mut());
    device.backend.product(Product { accumulate: start.is_some(), ..product })?;
    Ok(out)
}

#[test]
fn a_sixteen_bit_weight_gives_the_bits_of_the_widened_one_for_any_number_of_rows() -> Result<()> {
    on_every_device(|device| {
        if !device.is_cpu() {
            return Ok(());
        }
        let shapes = [[3, 5], [16, 32], [47, 33], [70, 300], [209, 547]];
        for (shape @ [outputs, inputs], dtype) in shapes.into_iter().flat_map(with_each_type) {
            let narrow = device.random(dtype, outputs * inputs);
            let wide = device.array(F32, &narrow.read());
            for is_forward in [true, false] {
                let [narrow, wide] = [&narrow, &wide].map(|all| weight(all, shape, is_forward));
                let most = 29;
                let left = device.random(F32, most * wide.rows);
                let start = device.numbers(most * wide.columns, 1.0);
                for start in [None, Some(&start[..])] {
                    let expected = multiply(device, (&left, most), wide, start)?.read();
                    for rows in [1, 2, 3, 5, 9, 16, most] {
                        multiply(device, (&left, rows), narrow, start)?.assert_equal(
                            &expected[..rows * wide.columns],
                            &(shape, dtype, is_forward, rows),
                        );
                    }
                }
            }
        }
        Ok(())
    })
}

fn with_each_type<T: Copy>(case: T) -> [(T, tealight_kernels::DType); 3] {
    FLOATS.map(|dtype| (case, dtype))
}

#[test]
fn every_finite_float16_is_widened_exactly() -> Result<()> {
    on_every_device(|device| {
        if !device.is_cpu() {
            return Ok(());
        }
        let magnitudes = (0..0x7c00).map(|bits| half::f16::from_bits(bits).to_f64());
        let values = Vec::from_iter(magnitudes.flat_map(|magnitude| [magnitude, -magnitude]));
        let (inputs, outputs) = (32, values.len() / 32);
        let identity = (0..inputs * inputs).map(|at| f64::from(at % (inputs + 1) == 0));
        let identity = device.array(F32, &Vec::from_iter(identity));
        let stored = device.array(F16, &values);
        for rows in [16, inputs] {
            let right = weight(&stored, [outputs, inputs], true);
            let expected =
                (0..rows * outputs).map(|at| values[at % outputs * inputs + at / outputs]);
            multiply(device, (&identity, rows), right, None)?
                .assert_equal(&Vec::from_iter(expected), &rows);
        }
        Ok(())
    })
}

#[test]
fn slices_of_a_weight_give_the_whole_product() -> Result<()> {
    on_every_device(|device| {
        let shape @ [outputs, inputs] = [601, 37];
        let step = Product::depth_step(outputs, F32);
        for (rows, dtype) in zip([2, 29, 29], FLOATS) {
            let stored = device.random(if device.is_cpu() { dtype } else { F32 }, outputs * inputs);
            let input = device.random(F32, rows * inputs);
            let gradient = device.random(F32, rows * outputs);
            let mut output = device.blank(F32, rows * outputs);
            let mut for_input = device.blank(F32, rows * inputs);
            for slice in [0..2 * step, 2 * step..outputs] {
                let (first, len) = (slice.start, slice.len());
                let part = stored.view().slice(first * inputs..slice.end * inputs);
                let (part, rest) = (Matrix::new(part, len, inputs), first..rows * outputs);

                let left = Matrix::new(input.view(), rows, inputs);
                let out = output.view_mut().slice(rest.clone());
                let forward = Product::new(left, part.transpose(), out);
                device.backend.product(Product { out_stride: Some(outputs), ..forward })?;

                let left = Matrix::new(gradient.view().slice(rest), rows, len);
                let left = Matrix { stride: outputs, ..left };
                let backward = Product::new(left, part, for_input.view_mut());
                let (accumulate, whole_depth) = (first > 0, Some(outputs));
                device.backend.product(Product { accumulate, whole_depth, ..backward })?;
            }
            for (sliced, left, is_forward) in [(output, input, true), (for_input, gradient, false)]
            {
                let right = weight(&stored, shape, is_forward);
                let whole = multiply(device, (&left, rows), right, None)?.read();
                match device.is_cpu() {
                    true => sliced.assert_equal(&whole, &(dtype, is_forward)),
                    false => sliced.assert_close(&whole, right.rows as f64 / 8.0, &is_forward),
                }
            }
        }
        Ok(())
    })
}

/// Shapes with several slabs, ragged panels, and rows that do and do not start a block of NF4.
const CONVERTED_SHAPES: [[usize; 2]; 5] = [[3, 5], [47, 34], [70, 576], [300, 64], [531, 547]];

#[test]
fn a_weight_of_any_type_or_of_nf4_gives_the_bits_of_its_converted_copy() -> Result<()> {
    on_every_device(|device| {
        let cases = CONVERTED_SHAPES.into_iter().flat_map(with_each_type);
        for (shape @ [outputs, inputs], dtype) in cases.filter(|_| device.is_cpu()) {
            let (len, start) = (outputs * inputs, if inputs == 576 { 0 } else { 37 });
            let mut codes = device.blank(F32, nf4_len(start + len));
            let values = device.random(F32, start + len);
            device
                .backend
                .quantize_nf4(QuantizeNf4 { values: values.view(), out: codes.view_mut() })?;
            let mut decoded = device.blank(F32, len);
            let out = decoded.view_mut();
            device.backend.dequantize_nf4(DequantizeNf4 {
                codes: codes.view(),
                first: start,
                out,
            })?;

            let plain = FLOATS.map(|stored| device.random(stored, len));
            let plain = plain.iter().map(|stored| (stored, None, stored.read()));
            for (stored, nf4_start, values) in plain.chain([(&codes, Some(start), decoded.read())])
            {
                let converted = device.array(dtype, &values);
                for (rows, is_forward) in
                    [(1, true), (9, true), (29, true), (2, false), (29, false)]
                {
                    let left = device.random(dtype, rows * shape[usize::from(is_forward)]);
                    let multiply = |all: &Array<'_>, nf4_start| {
                        let right = weight(all, shape, is_forward);
                        let mut out = device.blank(dtype, rows * right.columns);
                        let left = Matrix::new(left.view(), rows, right.rows);
                        let product = Product::new(left, right, out.view_mut());
                        device.backend.product(Product { nf4_start, ..product }).map(|()| out)
                    };
                    let case = (shape, dtype, stored.view().dtype(), nf4_start, rows, is_forward);
                    multiply(stored, nf4_start)?
                        .assert_equal(&multiply(&converted, None)?.read(), &case);
                }
            }
        }
        Ok(())
    })
}

#[test]
fn a_low_rank_term_gives_the_bits_of_a_second_product_and_is_rounded_with_the_first() -> Result<()>
{
    on_every_device(|device| {
        let cases = CONVERTED_SHAPES.into_iter().flat_map(with_each_type);
        for (shape @ [outputs, inputs], dtype) in cases.filter(|_| device.is_cpu()) {
            let stored = device.random(F32, outputs * inputs);
            for (rows, rank, is_forward) in
                [(1, 16, true), (53, 5, true), (8, 64, false), (53, 1, false)]
            {
                let right = weight(&stored, shape, is_forward);
                let (input, columns) = (device.random(dtype, rows * right.rows), right.columns);
                let [narrow, thin] = [rows, columns].map(|len| device.random(F32, len * rank));
                let term = LowRank {
                    left: Matrix::new(narrow.view(), rows, rank),
                    right: weight(
                        &thin,
                        if is_forward { [columns, rank] } else { [rank, columns] },
                        is_forward,
                    ),
                };
                let left = Matrix::new(input.view(), rows, right.rows);

                let mut apart = device.blank(F32, rows * columns);
                device.backend.product(Product::new(left, right, apart.view_mut()))?;
                let second = Product::new(term.left, term.right, apart.view_mut());
                device.backend.product(Product { accumulate: true, ..second })?;
                let mut together = device.blank(dtype, rows * columns);
                let both = Product::new(left, right, together.view_mut());
                device.backend.product(Product { low_rank: Some(term), ..both })?;
                together.assert_equal(&apart.read(), &(shape, dtype, rows, rank));
            }
        }
        Ok(())
    })
}

#[test]
fn too_few_codes_or_a_term_of_other_sizes_is_refused() -> Result<()> {
    on_every_device(|device| {
        let (values, mut out) = (device.random(F32, 128), device.blank(F32, 2));
        let (left, codes) =
            (Matrix::new(values.view(), 1, 64), values.view().slice(0..nf4_len(128)));
        let product = Product::new(left, Matrix::new(codes, 64, 2), out.view_mut());
        assert!(device.backend.product(Product { nf4_start: Some(1), ..product }).is_err());

        let right = Matrix::new(values.view(), 64, 2);
        let low_rank = Some(LowRank { left, right: Matrix { columns: 1, ..right } });
        let product = Product::new(left, right, out.view_mut());
        assert!(device.backend.product(Product { low_rank, ..product }).is_err());
        Ok(())
    })
}
