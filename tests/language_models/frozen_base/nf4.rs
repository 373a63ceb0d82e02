//! A base in 4 bits computes with the values that NF4 defines, wherever it is kept.

use tealight::prelude::*;
use tempfile::tempdir;

use super::{files, output_and_gradient, weight_bytes};
use crate::library_support::{assert_close, assert_refused, devices};
use crate::process::alone;

/// From appendix E of the QLoRA paper.
const LEVELS: [f32; 16] = [
    -1.0,
    -0.6961928,
    -0.52507305,
    -0.3949175,
    -0.28444138,
    -0.18477343,
    -0.091050036,
    0.0,
    0.0795803,
    0.1609302,
    0.2461123,
    0.33791524,
    0.44070983,
    0.562617,
    0.72295684,
    1.0,
];

/// Each block of 64 is scaled by its largest magnitude, and each value takes the nearest level.
fn rounded(values: &[f32]) -> Vec<f32> {
    let middles = Vec::from_iter(LEVELS.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0));
    let block = |block: &[f32]| {
        let largest = block.iter().fold(0.0, |most, value| value.abs().max(most));
        let level = |value: f32| LEVELS[middles.partition_point(|&middle| middle < value)];
        Vec::from_iter(block.iter().map(|value| largest * level(value / largest)))
    };
    values.chunks(64).flat_map(block).collect()
}

#[test]
fn nf4_gives_the_same_results_resident_or_streamed_in_a_little_over_a_quarter() -> Result<()> {
    alone(&[], || {
        // Neither a row nor the matrix is a whole number of blocks.
        let (folder, [inputs, outputs]) = (tempdir()?, [2051, 601]);
        let (path, count) = (folder.path().join("base"), inputs * outputs);
        let dense = || Dense::new(inputs, outputs).without_bias().frozen();
        files::write(&dense(), DType::BF16, &path)?;
        let values = rounded(&Vec::from_iter(files::values(0, count)));
        for device in devices() {
            let on = (device, Precision::F32);
            let expected = {
                let plain = dense();
                plain.weight().set(&Tensor::new(&values, [outputs, inputs])?)?;
                output_and_gradient(&plain, inputs, on)?
            };
            let streamed = (dense().streamed(), 0);
            for (layer, bytes) in [(Block::new(dense()), count.div_ceil(64) * 36), streamed] {
                layer.load(&path)?;
                let weight = layer.module().weight();
                weight.quantize_to_nf4()?;
                let found = output_and_gradient(&layer, inputs, on)?;
                assert_close("output", &found[0], &expected[0], 1e-5);
                assert_close("gradient", &found[1], &expected[1], 1e-5);
                assert!(weight.is_nf4());
                assert_eq!(weight_bytes(device), bytes);

                let row = weight.tensor().look_up(&Tensor::ids([5], [1])?)?.to_vec()?;
                assert_close("a row", &row, &values[5 * inputs..6 * inputs], 1e-6);
                weight.set_frozen(false);
                assert_close("unfrozen", &weight.tensor().to_vec()?, &values, 1e-6);
            }
        }
        Ok(())
    })
}

#[test]
fn only_a_matrix_from_a_file_can_be_kept_in_4_bits() -> Result<()> {
    let (folder, dense) = (tempdir()?, Dense::new(3, 5).frozen());
    dense.prepare(Device::cpu(), 0);
    assert_refused(dense.weight().quantize_to_nf4(), &["`weight`", "loaded from a file"]);
    files::write_and_load(&dense, DType::F32, &folder.path().join("base"))?;
    assert_refused(dense.bias().unwrap().quantize_to_nf4(), &["`bias`", "a matrix"]);
    Ok(())
}
