//! What a meta device counts for a call. Plans come from these counts.

use tealight_kernels::DType::*;
use tealight_kernels::*;

const CARD: Location = Location::Cuda(0);

/// The cost of `call`, which gets a meta device and three buffers of 24 elements.
fn cost(
    location: Location,
    dtype: DType,
    call: impl FnOnce(&Backend, [ViewMut<'_>; 3]) -> Result<()>,
) -> Result<Work> {
    let backend = Backend::meta(location);
    let mut buffer = backend.allocate(dtype, 3 * 24)?;
    let (first, rest) = buffer.view_mut().split_at(24);
    let (second, third) = rest.split_at(24);
    call(&backend, [first, second, third])?;
    Ok(take_meta_work()[&location])
}

fn moving(bytes: f64) -> Work {
    Work { bytes, calls: 1.0, ..Work::default() }
}

#[test]
fn a_kernel_costs_the_bytes_of_its_views_by_default() -> Result<()> {
    let work = cost(CARD, F16, |backend, [saved, gradient, _]| {
        let (function, saved) = (Function::Relu, saved.view());
        backend.unary_backward(UnaryBackward { function, saved, gradient })
    })?;

    assert_eq!(work, moving(2.0 * 48.0));
    Ok(())
}

#[test]
fn a_strided_copy_costs_only_the_elements_that_it_copies() -> Result<()> {
    let work = cost(CARD, F32, |backend, [source, out, _]| {
        let source = Strided { data: source.view(), strides: &[4] };
        backend.copy(StridedCopy { shape: &[5], source, out, out_strides: &[1], accumulate: false })
    })?;

    assert_eq!(work, moving(2.0 * 20.0));
    Ok(())
}

#[test]
fn a_product_costs_operations_of_its_type_and_packing_on_the_cpu() -> Result<()> {
    let product = |backend: &Backend, [left, right, out]: [ViewMut<'_>; 3]| {
        let (left, right) = (Matrix::new(left.view(), 4, 6), Matrix::new(right.view(), 6, 4));
        backend.product(Product::new(left, right, out.slice(0..16)))
    };
    let (flop, elements) = (2.0 * 4.0 * 6.0 * 4.0, 24.0 + 24.0 + 16.0);

    assert_eq!(cost(CARD, F32, product)?, Work { flop, ..moving(4.0 * elements) });
    assert_eq!(cost(CARD, BF16, product)?, Work { half_flop: flop, ..moving(2.0 * elements) });
    let with_packing = moving(4.0 * (elements + 2.0 * 24.0));
    assert_eq!(cost(Location::Cpu, F32, product)?, Work { flop, ..with_packing });
    Ok(())
}

#[test]
fn only_a_transfer_to_a_card_uses_the_bus() -> Result<()> {
    let upload =
        |backend: &Backend, [out, ..]: [ViewMut<'_>; 3]| backend.upload([0f32; 24][..].into(), out);

    assert_eq!(cost(CARD, F32, upload)?, Work { bus_bytes: 96.0, ..moving(2.0 * 96.0) });
    assert_eq!(cost(Location::Cpu, F32, upload)?, moving(2.0 * 96.0));
    Ok(())
}
