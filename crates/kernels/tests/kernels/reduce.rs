use std::iter::zip;

use tealight_kernels::DType::*;
use tealight_kernels::{PARTIAL_SUMS, Reduce, Reduction, Result, SumSquares};

use crate::support::*;

#[test]
fn sums_and_maxima_fold_the_middle_dimension() -> Result<()> {
    const SHAPES: [[usize; 3]; 10] = [
        [0, 3, 2],
        [2, 0, 3],
        [2, 3, 0],
        [1, 1, 1],
        [1, 33_001, 1],
        [1100, 33, 1],
        [1, 41, 1301],
        [1, 700, 5],
        [90, 7, 3],
        [3, 50, 300],
    ];
    on_every_device(|device| {
        for shape @ [outer, len, inner] in SHAPES {
            for (dtype, out_type, accumulate) in
                [(F32, F32, false), (F16, F32, true), (BF16, BF16, true)]
            {
                let input = device.random(dtype, outer * len * inner);
                let values = input.read();
                for reduction in [Reduction::Sum, Reduction::Max] {
                    let (mut out, mut expected) =
                        device.output(out_type, outer * inner, accumulate);
                    for (at, expected) in expected.iter_mut().enumerate() {
                        let run = (0..len)
                            .map(|step| values[(at / inner * len + step) * inner + at % inner]);
                        *expected += match reduction {
                            Reduction::Sum => run.sum(),
                            Reduction::Max => run.fold(f64::NEG_INFINITY, f64::max),
                        };
                    }
                    let input = input.view();
                    device.backend.reduce(Reduce {
                        reduction,
                        shape,
                        input,
                        out: out.view_mut(),
                        accumulate,
                    })?;
                    out.assert_close(&expected, (len as f64).sqrt(), &(reduction, shape, dtype));
                }
            }
        }
        Ok(())
    })
}

#[test]
fn a_maximum_is_nan_wherever_the_nan_is() -> Result<()> {
    on_every_device(|device| {
        for (inner, place) in [(1, 0), (1, 40), (1, 99), (2, 0), (2, 40), (2, 99)] {
            let mut values = vec![-2.0; 100 * inner];
            values[place * inner] = f64::NAN;
            let (input, mut out) = (device.array(F32, &values), device.random(F32, inner));
            device.backend.reduce(Reduce {
                reduction: Reduction::Max,
                shape: [1, 100, inner],
                input: input.view(),
                out: out.view_mut(),
                accumulate: false,
            })?;
            out.assert_equal(&[f64::NAN, -2.0][..inner], &(inner, place));
        }
        Ok(())
    })
}

fn sums_of_squares(device: &Device, arrays: &[Array<'_>]) -> Result<Vec<f64>> {
    let mut out = device.blank(F32, arrays.len() * PARTIAL_SUMS);
    let tensors = &Vec::from_iter(arrays.iter().map(Array::view));
    device.backend.sum_squares(SumSquares { tensors, out: out.view_mut() })?;
    Ok(out.read().chunks(PARTIAL_SUMS).map(|parts| parts.iter().sum()).collect())
}

#[test]
fn partial_sums_add_up_to_each_sum_of_squares() -> Result<()> {
    on_every_device(|device| {
        let lens = [0, 1, 127, 5000, 150_001].into_iter().chain(2..80);
        let arrays = Vec::from_iter(lens.map(|len| device.random(F32, len)));
        for (found, array) in zip(sums_of_squares(device, &arrays)?, &arrays) {
            let expected: f64 = array.read().iter().map(|x| x * x).sum();
            assert!((found - expected).abs() <= 1e-6 * expected, "{found}, not {expected}");
        }
        assert!(sums_of_squares(device, &[])?.is_empty());
        Ok(())
    })
}

#[test]
fn one_overflow_spoils_only_its_own_sum_of_squares() -> Result<()> {
    on_every_device(|device| {
        let arrays = [(0, f64::NAN), (7, 1.0), (20_000, f64::NEG_INFINITY)].map(|(at, value)| {
            let mut values = device.numbers(20_001, 1.0);
            values[at] = value;
            device.array(F32, &values)
        });
        let sums = sums_of_squares(device, &arrays)?;
        assert_eq!(Vec::from_iter(sums.into_iter().map(f64::is_finite)), [false, true, false]);
        Ok(())
    })
}
