//! Saved models.

use std::fs;

use tealight::candle_core;
use tealight::prelude::*;

use crate::support::{assert_refused, devices, language_model, weights};

#[test]
fn a_saved_model_loads_whole_on_any_device_and_saves_to_the_same_bytes() -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, language_model(0.0));
    let path = folder.path().join("model.safetensors");
    model.save(&path)?;
    let bytes = fs::read(&path)?;
    for device in devices() {
        let copy = language_model(0.0);
        copy.prepare(device, 1);
        copy.load(&path)?;
        copy.save(&path)?;
        assert_eq!(weights(&copy), weights(&model));
        assert!(fs::read(&path)? == bytes);
    }
    let tensors = candle_core::safetensors::load(&path, &candle_core::Device::Cpu)?;
    assert_eq!(tensors["1.weight_ih_l0"].dims(), [28, 5]);
    Ok(())
}

#[test]
fn weights_in_16_bits_load() -> Result<()> {
    let (folder, dense) = (tempfile::tempdir()?, Dense::new(2, 1).without_bias());
    let path = folder.path().join("half.safetensors");
    for dtype in [candle_core::DType::F16, candle_core::DType::BF16] {
        Tensor::new([0.5, -3.0], [1, 2])?
            .to_candle()?
            .to_dtype(dtype)?
            .save_safetensors("weight", &path)?;
        dense.load(&path)?;
        assert_eq!(weights(&dense), [0.5, -3.0]);
    }
    Ok(())
}

#[test]
fn a_file_that_does_not_fit_changes_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.safetensors");
    let two_layers = |outputs| Sequential::new().add(Dense::new(2, 3)).add(Dense::new(3, outputs));
    let model = two_layers(5);
    let before = weights(&model);

    assert_refused(model.load(&path), &["model.safetensors"]);
    two_layers(4).save(&path)?;
    assert_refused(model.load(&path), &["1.weight", "[4, 3]", "[5, 3]"]);
    two_layers(5).add(Dense::new(5, 1)).save(&path)?;
    assert_refused(model.load(&path), &["2."]);

    two_layers(5).save(&path)?;
    let bytes = fs::read(&path)?;
    fs::write(&path, &bytes[..bytes.len() - 4])?;
    assert_refused(model.load(&path), &["damaged"]);
    let version = br#""tealight_model":""#;
    let mut newer = bytes.clone();
    newer[bytes.windows(version.len()).position(|window| window == version).unwrap()
        + version.len()] = b'9';
    fs::write(&path, newer)?;
    assert_refused(model.load(&path), &["version 9", "Upgrade"]);
    assert_eq!(weights(&model), before);
    Ok(())
}
