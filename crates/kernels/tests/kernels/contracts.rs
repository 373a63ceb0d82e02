//! Transfers, and arguments that break a contract.

use tealight_kernels::DType::*;
use tealight_kernels::{
    Error, Fill, Function, GatherRows, Matrix, Product, Result, Strided, StridedCopy, Unary,
};

use crate::support::*;

#[track_caller]
pub fn assert_refused(outcome: Result<()>, reason: &str) {
    match outcome {
        Err(Error::Contract { problem, .. }) => assert!(problem.contains(reason), "{problem}"),
        other => panic!("expected a refusal for {reason:?}, but got {other:?}"),
    }
}

#[test]
fn every_type_comes_back_as_it_went() -> Result<()> {
    on_every_device(|device| {
        for len in [0, 1, 70_001] {
            let values = Vec::from_iter(device.below(len, 256).into_iter().map(f64::from));
            for dtype in [F32, F16, BF16, U32] {
                assert_eq!(device.array(dtype, &values).read(), values);
            }
        }
        Ok(())
    })
}

#[test]
fn wrong_arguments_are_refused_before_anything_is_written() -> Result<()> {
    on_every_device(|device| {
        let (backend, mut out) = (device.backend, device.array(F32, &[5.0; 6]));
        let (six, halves, mut ids) =
            (device.random(F32, 6), device.random(F16, 6), device.indices(&[0, 1]));
        let matrix = |rows, columns| Matrix::new(six.view(), rows, columns);

        assert_refused(backend.fill(Fill { out: ids.view_mut(), value: 0.0 }), "floats");
        assert_refused(backend.upload([0f32; 5][..].into(), out.view_mut()), "6 elements");
        let (function, bias) = (Function::Relu, Some(six.view().slice(0..4)));
        assert_refused(
            backend.unary(Unary { function, input: None, bias, out: out.view_mut() }),
            "`out`",
        );
        for (width, reason) in [(0, "width is zero"), (2, "`indices`")] {
            let args =
                GatherRows { width, table: six.view(), indices: ids.view(), out: out.view_mut() };
            assert_refused(backend.gather_rows(args), reason);
        }
        for (strides, out_strides, reason) in [
            (&[4, 1], &[3, 1], "`source`"),
            (&[usize::MAX, 1], &[3, 1], "`source`"),
            (&[3, 1], &[2, 1], "overlaps"),
        ] {
            let source = Strided { data: six.view(), strides };
            let args = StridedCopy {
                shape: &[2, 3],
                source,
                out: out.view_mut(),
                out_strides,
                accumulate: false,
            };
            assert_refused(backend.copy(args), reason);
        }
        for (left, right, reason) in [
            (matrix(2, 3), matrix(2, 3), "inner sizes"),
            (matrix(2, 3), matrix(3, 3), "`right`"),
            (matrix(2, 2), matrix(2, 2), "`out`"),
        ] {
            assert_refused(backend.product(Product::new(left, right, out.view_mut())), reason);
        }
        // The CPU converts the right operand.
        if !device.is_cpu() {
            let mixed =
                Product::new(Matrix::new(halves.view(), 2, 2), matrix(2, 3), out.view_mut());
            assert_refused(backend.product(mixed), "types differ");
        }
        for (stride, reason) in [(2, "overlap"), (4, "`out`")] {
            let product = Product::new(matrix(2, 2), matrix(2, 3), out.view_mut());
            assert_refused(
                backend.product(Product { out_stride: Some(stride), ..product }),
                reason,
            );
        }
        if !device.is_cpu() {
            let right = Matrix::new(halves.view(), 2, 3);
            let product = Product::new(matrix(2, 2), right, out.view_mut());
            assert_refused(backend.product(product), "types differ");
        }
        if backend.packed_len(2, 3).is_some() {
            let product = Product::new(matrix(2, 2), matrix(2, 3), out.view_mut());
            let packed_right = Some(six.view().slice(0..5));
            assert_refused(backend.product(Product { packed_right, ..product }), "packed");
        }
        out.assert_equal(&[5.0; 6], &"the output");
        Ok(())
    })
}

#[test]
fn an_impossible_allocation_is_an_error() -> Result<()> {
    on_every_device(|device| {
        for len in [1 << 58, usize::MAX] {
            assert!(matches!(device.backend.allocate(F32, len), Err(Error::OutOfMemory { .. })));
        }
        Ok(())
    })
}
