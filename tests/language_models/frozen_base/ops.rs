//! Ops give what they give for a float32 copy of the weights.

use tealight::prelude::*;
use tempfile::tempdir;

use super::{files, output_and_gradient};
use crate::library_support::{assert_close, devices, random};
use crate::process::alone;

/// `[inputs, outputs]` of a matrix that takes several slices on `device`, the last one shorter.
fn sliced(device: Device) -> [usize; 2] {
    if device.is_cpu() { [2051, 601] } else { [2051, 2101] }
}

fn block<L: Layer>(layer: L, is_streamed: bool) -> Block<L> {
    if is_streamed { layer.streamed() } else { Block::new(layer) }
}

#[test]
fn linear_in_slices_gives_the_output_and_gradient_of_whole_weights() -> Result<()> {
    let folder = tempdir()?;
    for device in devices() {
        let [inputs, outputs] = sliced(device);
        let dense = || Dense::new(inputs, outputs).activation(Activation::Tanh).frozen();
        let plain = dense();
        files::set(&plain)?;
        let (half, dtypes) = match device.is_cpu() {
            true => (Precision::MixedF16, &[DType::BF16, DType::F16, DType::F32][..]),
            false => (Precision::fastest_on(device), &[DType::BF16][..]),
        };
        let path = |dtype| folder.path().join(format!("{device}-{dtype}").replace(':', ""));
        dtypes.iter().try_for_each(|&dtype| files::write(&plain, dtype, &path(dtype)))?;
        for precision in [Precision::F32, half] {
            let expected = output_and_gradient(&plain, inputs, (device, precision))?;
            let tolerance = match (precision, device.is_cpu()) {
                (Precision::F32, true) => 0.0,
                (Precision::F32, false) => 1e-5,
                _ => 2e-3,
            };
            for (&dtype, is_streamed) in dtypes.iter().flat_map(|own| [(own, false), (own, true)]) {
                let layer = block(dense(), is_streamed);
                layer.load(path(dtype))?;
                let found = output_and_gradient(&layer, inputs, (device, precision))?;
                let what = format!("{dtype} in {precision} on {device}, streamed: {is_streamed}");
                assert_close(&what, &found[0], &expected[0], tolerance);
                assert_close(&what, &found[1], &expected[1], tolerance);
                assert!(layer.parameters().iter().all(Parameter::is_in_file));
            }
        }
    }
    Ok(())
}

#[test]
fn a_tied_table_gives_the_rows_logits_and_loss_of_whole_weights() -> Result<()> {
    let folder = tempdir()?;
    for device in devices() {
        let [width, words] = sliced(device);
        let ids = Tensor::ids([words as u32 - 1, 0, 7, 8, 7], [5])?;
        let results = |table: &Block<Embedding>| {
            table.prepare(device, 0);
            let input = random(&[5, width], 3).tracked()?;
            Pass::training(0, 0).device(device).run(|| {
                let (rows, weight) = (table.forward(&ids)?, table.module().weight().tensor());
                let loss = rows.add(&input)?.logits(&weight, None)?.cross_entropy(&ids)?;
                loss.backward()?;
                let all = [rows, input.logits(&weight, None)?, loss, input.gradient().unwrap()];
                all.iter().map(Tensor::to_vec).collect::<Result<Vec<_>>>()
            })
        };
        let table = |is_streamed| block(Embedding::new(words, width).frozen(), is_streamed);
        let (plain, path) = (table(false), folder.path().join(format!("{words}")));
        files::set(&plain)?;
        files::write(&plain, DType::BF16, &path)?;
        let expected = results(&plain)?;
        for is_streamed in [false, true] {
            let table = table(is_streamed);
            table.load(&path)?;
            for (found, expected) in results(&table)?.iter().zip(&expected) {
                assert_close(&format!("{device}, streamed: {is_streamed}"), found, expected, 2e-5);
            }
        }
    }
    Ok(())
}

#[test]
fn other_ops_and_empty_inputs_work_on_weights_in_a_file() -> Result<()> {
    let folder = tempdir()?;
    let dense = Dense::new(3, 5).frozen().streamed();
    files::write_and_load(&dense, DType::F16, &folder.path().join("base"))?;
    let weight = dense.module().weight();
    for device in devices() {
        dense.prepare(device, 0);
        let doubled = weight.tensor().add(&weight.tensor())?.to_vec()?;
        assert_eq!(doubled, Vec::from_iter(files::values(0, 15).map(|value| 2.0 * value)));
        let nothing = Tensor::new([], [0, 3])?.tracked()?;
        dense.forward(&nothing)?.sum_all()?.backward()?;
        assert_eq!(nothing.gradient().unwrap().shape(), [0, 3]);
    }
    assert!(weight.is_in_file());
    Ok(())
}

#[test]
fn a_matrix_is_never_widened_whole_and_a_streamed_one_is_never_whole_at_all() -> Result<()> {
    alone(&[], || {
        let (folder, cpu, [inputs, outputs]) = (tempdir()?, Device::cpu(), [1024, 4096]);
        let (path, stored_bytes) = (folder.path().join("base"), 2 * inputs * outputs);
        let dense = || Dense::new(inputs, outputs).without_bias().frozen();
        files::write(&dense(), DType::BF16, &path)?;
        for precision in [Precision::F32, Precision::MixedF16] {
            for (is_streamed, resident_bytes) in [(false, stored_bytes), (true, 0)] {
                let layer = block(dense(), is_streamed);
                layer.load(&path)?;
                cpu.release()?;
                cpu.reset_peak();
                output_and_gradient(&layer, inputs, (cpu, precision))?;
                assert_eq!(super::weight_bytes(cpu), resident_bytes);
                assert!(cpu.memory().peak_bytes < resident_bytes + stored_bytes * 6 / 10);
            }
        }
        Ok(())
    })
}
