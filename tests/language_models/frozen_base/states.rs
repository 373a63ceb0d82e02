//! Freezing, unfreezing and setting weights that came from a file, and changes to that file.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use tealight::FileError;
use tealight::models::PretrainedDecoder;
use tealight::prelude::*;
use tempfile::tempdir;

use super::{adapted, adapted_from_file, files, lines, trained_weights, trainer, weight_bytes};
use crate::library_support::{assert_close, assert_refused, devices};
use crate::process::alone;

const SIZES: [usize; 3] = [16, 24, 2];

#[test]
fn weights_keep_their_type_exactly_while_they_are_frozen_and_unchanged() -> Result<()> {
    alone(&[], || {
        let (folder, expected) = (tempdir()?, Vec::from_iter(files::values(0, 64 * 32)));
        for device in devices() {
            let dense = Dense::new(32, 64).without_bias();
            files::write_and_load(&dense, DType::BF16, &folder.path().join("base"))?;
            dense.prepare(device, 0);
            let weight = dense.weight();
            for (is_frozen, bytes) in [(false, 4), (true, 2), (false, 4), (true, 2)] {
                weight.set_frozen(is_frozen);
                assert_eq!(weight.tensor().to_vec()?, expected);
                assert_eq!(weight.is_in_file(), is_frozen);
                assert_eq!(weight_bytes(device), bytes * expected.len());
                assert_eq!(dense.summary().rows()[0].bytes, bytes * expected.len());
            }
            // No bf16 is this value.
            weight.set(&Tensor::full(0.1, [64, 32], device)?)?;
            assert!(!weight.is_in_file());
            assert_eq!(weight.tensor().to_vec()?, [0.1; 64 * 32]);
        }
        Ok(())
    })
}

#[test]
fn an_unfrozen_base_trains_as_float32_weights_do() -> Result<()> {
    let (folder, data) = (tempdir()?, lines()?);
    let run = |model: Sequential| -> Result<_> {
        trainer(&model).fit(&data, 1)?;
        model.parameters().iter().for_each(|parameter| parameter.set_frozen(false));
        trainer(&model).fit(&data, 1)?;
        let weights = trained_weights(&model)?;
        assert!(!model.frozen().parameters().iter().any(Parameter::is_in_file));
        Ok(weights)
    };
    let found = run(adapted_from_file(SIZES, &folder.path().join("base"))?)?;
    assert_eq!(found, run(adapted(SIZES, files::set)?)?);
    Ok(())
}

#[test]
fn a_streamed_file_that_is_cut_or_written_over_stops_training_before_an_update() -> Result<()> {
    let (folder, data) = (tempdir()?, lines()?);
    let path = folder.path().join("base");
    let cut = |file: &File| file.set_len(file.metadata()?.len() / 2);
    let touch = |file: &File| file.set_modified(SystemTime::now() + Duration::from_secs(9));
    for change in [cut, touch] {
        let model = adapted_from_file(SIZES, &path)?.streamed();
        let mut trainer = Trainer::new(&model, Sgd::new(0.1)).progress(false);
        trainer.fit_steps(&data, 1)?;
        let before = trained_weights(&model)?;
        change(&File::options().write(true).open(&path)?)?;

        let error = trainer.fit_steps(&data, 2).unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(FileError::Overwritten { .. })), "{error}");
        assert!(error.to_string().contains(path.to_str().unwrap()));
        assert_eq!(trained_weights(&model)?, before);
    }
    Ok(())
}

#[test]
fn a_pretrained_base_may_move_while_it_is_streamed_but_not_be_replaced() -> Result<()> {
    let (folder, ids) =
        (tempdir()?, Tensor::ids([3, 1, 4], [3])?.with_rows(Rows::sequences([3])?)?);
    let fixture = Path::new("tests/fixtures/decoders/qwen2");
    for name in ["config.json", "model.safetensors"] {
        fs::copy(fixture.join(name), folder.path().join(name))?;
    }
    let model = PretrainedDecoder::open(folder.path().to_str().unwrap())?.model()?;
    let (model, path) = (model.frozen().streamed(), folder.path().join("model.safetensors"));
    model.prepare(Device::cpu(), 0);
    let expected = model.forward(&ids)?.to_vec()?;

    fs::rename(&path, folder.path().join("moved"))?;
    assert_eq!(model.forward(&ids)?.to_vec()?, expected);
    fs::write(&path, "another base")?;
    assert_refused(model.forward(&ids), &["model.safetensors", "written over"]);
    Ok(())
}

#[test]
#[ignore = "needs 2 cards"]
#[cfg(feature = "cuda")]
fn two_cards_stream_one_host_copy_and_train_as_the_cpu_does() -> Result<()> {
    alone(&[("CUDA_EMU_DEVICES", "4096,4096")], || {
        let (folder, data) = (tempdir()?, lines()?);
        let expected = {
            let plain = adapted(SIZES, files::set)?;
            trainer(&plain).fit(&data, 1)?;
            trained_weights(&plain)?
        };
        let model = adapted_from_file(SIZES, &folder.path().join("base"))?.streamed();
        let trainer = Trainer::new(&model, Sgd::new(0.1)).batch_size(4).precision(Precision::F32);
        trainer.devices([Device::cuda(0)?, Device::cuda(1)?]).progress(false).fit(&data, 1)?;
        assert_close("adapters", &trained_weights(&model)?, &expected, 1e-4);
        assert!(model.parameters().iter().all(|own| own.is_in_file() == own.is_frozen()));
        Ok(())
    })
}

#[test]
fn a_streamed_model_may_be_saved_over_the_file_that_it_was_loaded_from() -> Result<()> {
    let folder = tempdir()?;
    let (path, dense) = (folder.path().join("base"), Dense::new(3, 5).frozen().streamed());
    files::write_and_load(&dense, DType::BF16, &path)?;
    dense.prepare(Device::cpu(), 0);
    dense.save(&path)?;
    let (copy, expected) = (Dense::new(3, 5), Vec::from_iter(files::values(0, 15)));
    copy.load(&path)?;
    fs::remove_file(&path)?;
    assert_eq!(copy.weight().tensor().to_vec()?, expected);
    assert_eq!(dense.module().weight().tensor().to_vec()?, expected);
    Ok(())
}

#[test]
fn workers_share_one_copy_of_the_base_and_train_as_one_does() -> Result<()> {
    alone(&[], || {
        let (folder, data, cpu) = (tempdir()?, lines()?, Device::cpu());
        let expected = {
            let plain = adapted(SIZES, files::set)?;
            trainer(&plain).fit(&data, 1)?;
            trained_weights(&plain)?
        };
        let model = adapted_from_file(SIZES, &folder.path().join("base"))?;
        let mut trainer = trainer(&model).devices([cpu, cpu]);
        trainer.fit(&data, 1)?;
        assert_close("adapters", &trained_weights(&model)?, &expected, 1e-5);

        let bytes = |own: Parameter| {
            assert_eq!(own.is_in_file(), own.is_frozen());
            own.element_count() * if own.is_frozen() && own.shape().len() == 2 { 2 } else { 2 * 4 }
        };
        assert_eq!(weight_bytes(cpu), model.parameters().into_iter().map(bytes).sum::<usize>());
        Ok(())
    })
}
