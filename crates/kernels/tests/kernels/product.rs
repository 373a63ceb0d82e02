use std::iter::zip;

use tealight_kernels::DType::{self, *};
use tealight_kernels::{Matrix, Pack, Product, Result, instruction_set, set_threads};

use crate::process::alone;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
struct Case {
    /// Rows, columns and depth.
    shape: [usize; 3],
    batches: usize,
    dtype: DType,
    out_type: DType,
    transposed: [bool; 2],
    /// Unused elements after each stored row of an operand.
    gap: usize,
    accumulate: bool,
    is_packed: bool,
}

const PLAIN: Case = Case {
    shape: [0; 3],
    batches: 1,
    dtype: F32,
    out_type: F32,
    transposed: [false; 2],
    gap: 0,
    accumulate: false,
    is_packed: false,
};
const LAYOUTS: [[bool; 2]; 4] = [[false, false], [false, true], [true, false], [true, true]];

/// A random operand, whose gaps hold NaN so that reading one shows.
struct Operand<'a> {
    array: Array<'a>,
    shape: [usize; 2],
    stride: usize,
    transposed: bool,
}

impl<'a> Operand<'a> {
    fn new(device: &'a Device, case: Case, shape: [usize; 2], transposed: bool) -> Self {
        let [rows, columns] = if transposed { [shape[1], shape[0]] } else { shape };
        let mut values = Vec::new();
        for _ in 0..case.batches * rows {
            values.extend(device.numbers(columns, 1.0));
            values.extend(vec![f64::NAN; case.gap]);
        }
        values.truncate(values.len().saturating_sub(case.gap));
        Self {
            array: device.array(case.dtype, &values),
            shape,
            stride: columns + case.gap,
            transposed,
        }
    }

    fn matrix(&self) -> Matrix<'_> {
        let Self { shape: [rows, columns], stride, transposed, .. } = *self;
        Matrix { data: self.array.view(), rows, columns, stride, transposed }
    }

    /// Every batch's matrix, row by row.
    fn rows(&self, batches: usize) -> Vec<Vec<f64>> {
        let (values, [rows, columns]) = (self.array.read(), self.shape);
        let element = |row: usize, column: usize| match self.transposed {
            true => values[(row / rows * columns + column) * self.stride + row % rows],
            false => values[row * self.stride + column],
        };
        (0..batches * rows)
            .map(|row| (0..columns).map(|column| element(row, column)).collect())
            .collect()
    }
}

fn check(device: &Device, case: Case) -> Result<()> {
    let Case { shape: [rows, columns, depth], batches, accumulate, .. } = case;
    let left = Operand::new(device, case, [rows, depth], case.transposed[0]);
    let right = Operand::new(device, case, [depth, columns], case.transposed[1]);
    let (mut out, mut expected) =
        device.output(case.out_type, batches * rows * columns, accumulate);

    let packed_len = device.backend.packed_len(depth, columns).filter(|_| case.is_packed);
    let mut packed = packed_len.map(|len| device.blank(F32, len));
    if let Some(packed) = &mut packed {
        device.backend.pack(Pack { matrix: right.matrix(), out: packed.view_mut() })?;
    }
    let product = Product::new(left.matrix(), right.matrix(), out.view_mut());
    device.backend.product(Product {
        packed_right: view_of(&packed),
        batches,
        accumulate,
        ..product
    })?;

    let right = right.rows(batches);
    for (row, factors) in left.rows(batches).iter().enumerate() {
        for (factor, right) in zip(factors, &right[row / rows * depth..]) {
            zip(&mut expected[row * columns..], right)
                .for_each(|(sum, right)| *sum += factor * right);
        }
    }
    out.assert_close(&expected, 1.0 + depth as f64 / 8.0, &case);
    Ok(())
}

#[test]
fn every_edge_of_a_tile_is_right() -> Result<()> {
    on_every_device(|device| {
        for rows in 1..=13 {
            for columns in [1, 4, 8, 12, 16, 17, 32, 48, 63, 64, 65] {
                let (depth, variant) = (1 + (rows + columns) % 19, rows * 3 + columns);
                let (transposed, accumulate) = (LAYOUTS[variant % 4], variant % 3 == 0);
                check(
                    device,
                    Case { shape: [rows, columns, depth], transposed, accumulate, ..PLAIN },
                )?;
            }
        }
        Ok(())
    })
}

#[test]
fn tall_wide_and_deep_products_are_right_in_every_layout() -> Result<()> {
    on_every_device(|device| {
        for shape in [
            [421, 70, 35],
            [11, 1100, 67],
            [5, 1100, 35],
            [8, 99, 530],
            [19, 83, 1101],
            [101, 300, 270],
        ] {
            for (transposed, gap) in zip(LAYOUTS, [3, 0, 0, 5]) {
                check(device, Case { shape, transposed, gap, accumulate: gap > 0, ..PLAIN })?;
            }
        }
        Ok(())
    })
}

#[test]
fn sixteen_bit_products_sum_in_float32() -> Result<()> {
    on_every_device(|device| {
        for (dtype, out_type) in [(F16, F16), (F16, F32), (BF16, BF16), (BF16, F32)] {
            for (transposed, shape) in
                zip(LAYOUTS, [[401, 70, 9], [7, 290, 31], [53, 17, 600], [9, 71, 300]])
            {
                for accumulate in [false, true] {
                    let gap = usize::from(accumulate);
                    check(
                        device,
                        Case { shape, dtype, out_type, transposed, gap, accumulate, ..PLAIN },
                    )?;
                }
            }
        }
        Ok(())
    })
}

#[test]
fn bfloat16_is_right_at_odd_and_even_depths_in_every_layout() -> Result<()> {
    on_every_device(|device| {
        for shape in
            [[1, 1, 1], [7, 33, 2], [8, 80, 67], [67, 48, 34], [9, 131, 513], [3, 16, 1026]]
        {
            for (variant, transposed) in LAYOUTS.into_iter().enumerate() {
                for is_packed in [false, true] {
                    let (gap, accumulate) = (variant % 3, is_packed == transposed[0]);
                    let case = Case { shape, dtype: BF16, transposed, gap, is_packed, ..PLAIN };
                    check(device, Case { accumulate, ..case })?;
                }
            }
        }
        Ok(())
    })
}

/// The real instruction's order of additions is not specified. The other tests bound its error.
#[test]
fn the_emulated_bfloat16_instruction_adds_the_later_of_each_pair_first() -> Result<()> {
    match instruction_set() {
        "avx512-bf16" => alone(&[("TEALIGHT_ISA", "emulated-bf16")], check_order_of_bfloat16_sums),
        _ => check_order_of_bfloat16_sums(),
    }
}

fn check_order_of_bfloat16_sums() -> Result<()> {
    on_every_device(|device| {
        if !device.is_cpu() {
            return Ok(());
        }
        let (rows, columns, depth) = (7, 70, 200);
        // Sizes far apart make each sum round.
        let spread = |len: usize| {
            let numbers = zip(device.numbers(len, 1.0), device.numbers(len, 8.0));
            device.array(BF16, &Vec::from_iter(numbers.map(|(x, power)| x * power.exp2())))
        };
        let (left, right) = (spread(rows * depth), spread(depth * columns));
        let mut out = device.blank(F32, rows * columns);
        let matrices =
            (Matrix::new(left.view(), rows, depth), Matrix::new(right.view(), depth, columns));
        device.backend.product(Product::new(matrices.0, matrices.1, out.view_mut()))?;

        let (left, right) = (left.read(), right.read());
        let swap = usize::from(instruction_set().ends_with("bf16"));
        // A product of two bfloat16 is exact in float32, so fusing changes nothing.
        let element = |place: usize| {
            let term =
                |at| left[place / columns * depth + at] * right[at * columns + place % columns];
            f64::from((0..depth).map(|at| term(at ^ swap) as f32).sum::<f32>())
        };
        out.assert_equal(&Vec::from_iter((0..rows * columns).map(element)), &"bits");
        Ok(())
    })
}

#[test]
fn rows_are_all_covered_where_threads_end_in_smaller_tasks() -> Result<()> {
    on_every_device(|device| {
        for (shape, is_packed) in
            [([64, 530, 40], true), ([77, 70, 300], true), ([9301, 9, 7], false)]
        {
            check(device, Case { shape, is_packed, accumulate: true, ..PLAIN })?;
        }
        Ok(())
    })
}

#[test]
fn batches_follow_one_another() -> Result<()> {
    on_every_device(|device| {
        for (batches, shape) in [(2, [1, 1, 1]), (3, [7, 67, 20]), (9, [25, 33, 40])] {
            for (transposed, dtype) in zip(LAYOUTS, [F32, F16, F32, BF16]) {
                let (gap, accumulate) = (batches % 3, transposed[0]);
                let case = Case {
                    shape,
                    batches,
                    dtype,
                    out_type: dtype,
                    transposed,
                    gap,
                    accumulate,
                    ..PLAIN
                };
                check(device, case)?;
            }
        }
        Ok(())
    })
}

#[test]
fn a_packed_operand_gives_the_same_product() -> Result<()> {
    on_every_device(|device| {
        for shape in [[1, 1, 1], [5, 70, 3], [13, 530, 130], [31, 65, 1050]] {
            for (transposed, dtype) in zip(LAYOUTS, [F32, F32, F16, BF16]) {
                let accumulate = transposed[1];
                check(
                    device,
                    Case { shape, dtype, transposed, gap: 2, accumulate, is_packed: true, ..PLAIN },
                )?;
            }
        }
        Ok(())
    })
}

#[test]
fn an_empty_product_is_zero() -> Result<()> {
    on_every_device(|device| {
        for (batches, shape) in [(1, [0, 3, 2]), (1, [3, 0, 2]), (1, [3, 2, 0]), (0, [2, 2, 2])] {
            for accumulate in [false, true] {
                check(
                    device,
                    Case { shape, batches, accumulate, is_packed: batches == 1, ..PLAIN },
                )?;
            }
        }
        Ok(())
    })
}

#[test]
fn on_the_cpu_a_row_keeps_its_bits_in_any_batch_on_any_threads() -> Result<()> {
    on_every_device(|device| {
        if !device.is_cpu() {
            return Ok(());
        }
        let (rows, columns, depth) = (230, 90, 700);
        let (left, right) = (device.random(F32, rows * depth), device.random(F32, columns * depth));
        for right in [
            Matrix::new(right.view(), columns, depth).transpose(),
            Matrix::new(right.view(), depth, columns),
        ] {
            let first_rows = |rows: usize| {
                let mut out = device.blank(F32, rows * columns);
                let left = Matrix::new(left.view(), rows, depth);
                device.backend.product(Product::new(left, right, out.view_mut())).map(|()| out)
            };
            let whole = first_rows(rows)?.read();
            for (rows, threads) in [(1, 2), (7, 5), (64, 1), (64, 16), (rows, 7)] {
                set_threads(threads);
                first_rows(rows)?.assert_equal(&whole[..rows * columns], &rows);
            }
        }
        Ok(())
    })
}

/// Few rows, aligned pairs and sums that last for several slabs each have a path of their own.
#[test]
fn on_the_cpu_a_sixteen_bit_row_is_its_float32_sums_rounded_once_in_any_batch() -> Result<()> {
    on_every_device(|device| {
        if !device.is_cpu() {
            return Ok(());
        }
        let (most, columns) = (101, 83);
        for (dtype, depth) in [(F16, 46), (F16, 531), (BF16, 46), (BF16, 531), (BF16, 1070)] {
            let (left, right) =
                (device.numbers(most * depth, 1.0), device.numbers(columns * depth, 1.0));
            let start = device.array(dtype, &device.numbers(most * columns, 1.0)).read();
            // An operand at an odd offset has no aligned pairs.
            let multiply = |out_type, rows: usize, offsets: [usize; 2], accumulate| {
                let arrays = [(&left, offsets[0]), (&right, offsets[1])].map(|(values, offset)| {
                    device.array(dtype, &[&vec![f64::NAN; offset], &values[..]].concat())
                });
                let [left, right] = [(0, rows), (1, columns)].map(|(side, rows)| {
                    let data =
                        arrays[side].view().slice(offsets[side]..offsets[side] + rows * depth);
                    Matrix::new(data, rows, depth)
                });
                let mut out = device.array(out_type, &start[..rows * columns]);
                let product = Product::new(left, right.transpose(), out.view_mut());
                device.backend.product(Product { accumulate, ..product }).map(|()| out)
            };
            for accumulate in [false, true] {
                let sums = multiply(F32, most, [1, 1], accumulate)?.read();
                let rounded = device.array(dtype, &sums).read();
                let cases = [(1, [0, 0]), (3, [1, 0]), (7, [0, 1]), (15, [0, 0]), (most, [0, 0])];
                for (rows, offsets) in cases {
                    for (out_type, expected) in [(F32, &sums), (dtype, &rounded)] {
                        multiply(out_type, rows, offsets, accumulate)?.assert_equal(
                            &expected[..rows * columns],
                            &(dtype, out_type, depth, rows, accumulate),
                        );
                    }
                }
            }
        }
        Ok(())
    })
}
