//! cuBLAS: the memory that it takes for itself, its statuses on a full card, and TF32.

use tealight_kernels::{Backend, DType, Error, Matrix, Product, Result, cards};

use crate::emulator::{assert_costs, emulated, set_busy};
use crate::support::{MIB, assert_says, get, put};

const LOADS_CODE: (&str, &str) = ("CUDA_EMU_LIBRARY_MIB", "4");

fn square(gpu: &Backend, dtype: DType, batches: usize) -> Result<()> {
    let len = 4 * batches;
    let (matrix, mut out) = (gpu.allocate(dtype, len)?, gpu.allocate(dtype, len)?);
    let matrix = Matrix::new(matrix.view(), 2, 2);
    gpu.product(Product { batches, ..Product::new(matrix, matrix, out.view_mut()) })
}

#[test]
#[ignore = "needs the emulator"]
fn the_code_for_each_type_is_loaded_when_a_card_is_opened() -> Result<()> {
    emulated(&[LOADS_CODE], || {
        let gpu = Backend::cuda(0)?;
        assert_costs(&[("bytes", 0)], || {
            [DType::F32, DType::F16, DType::BF16]
                .into_iter()
                .try_for_each(|own| square(&gpu, own, 1))
        })
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_card_without_room_for_cublas_is_said_to_be_full() -> Result<()> {
    emulated(&[LOADS_CODE, ("CUDA_EMU_DEVICES", "64")], || {
        // There is no room for the handle, and then none for the first product.
        for free in [3, 7] {
            set_busy(0, (64 - free) * MIB);
            assert_says(Backend::cuda(0), &["cannot open cuda:0", "no room", "another card"]);
        }
        set_busy(0, 0);
        Backend::cuda(0).map(drop)
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_product_that_fails_on_a_full_card_has_run_out_of_memory() -> Result<()> {
    emulated(&[LOADS_CODE, ("CUDA_EMU_DEVICES", "64")], || {
        let gpu = Backend::cuda(0)?;

        set_busy(0, 45 * MIB);
        let outcome = square(&gpu, DType::F32, 2);
        set_busy(0, 0);

        assert!(matches!(outcome, Err(Error::CardIsFull { ordinal: 0 })), "{outcome:?}");
        square(&gpu, DType::F32, 2)
    })
}

#[test]
#[ignore = "needs compute capability 8.0"]
fn only_a_backend_that_allows_tf32_rounds_to_ten_bits() -> Result<()> {
    assert!(cards()?[0].capability >= (8, 0));
    // Large enough for cuBLAS to choose tensor cores.
    const SIDE: usize = 256;
    let (gpu, fine) = (Backend::cuda(0)?, 1.0 + 2f32.powi(-12));
    let identity = (0..SIDE * SIDE).map(|at| f32::from(u8::from(at % (SIDE + 1) == 0)));
    let operands = [put(&gpu, &vec![fine; SIDE * SIDE])?, put(&gpu, &Vec::from_iter(identity))?];
    let mut out = gpu.allocate(DType::F32, SIDE * SIDE)?;
    let [left, right] = operands.each_ref().map(|own| Matrix::new(own.view(), SIDE, SIDE));

    // Twice each, since the second run is a graph's.
    let rounding = gpu.allowing_tf32();
    for (backend, expected) in [(&gpu, fine), (&rounding, 1.0), (&gpu, fine)].repeat(2) {
        let recording = backend.record();
        (0..2).try_for_each(|_| backend.product(Product::new(left, right, out.view_mut())))?;
        recording.run(None)?;
        assert!(get(&gpu, &out)?.iter().all(|&value| value == expected));
    }
    Ok(())
}
