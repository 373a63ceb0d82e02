//! A run names its frozen base, and holds no copy of it.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tealight::models::{Decoder, Export, PretrainedDecoder};
use tealight::prelude::*;
use tealight::{Adapters, DType, SavedAdapters};
use tealight_nn::TensorFile;
use tempfile::tempdir;

use super::{contents, copy_of, decoder, frozen, logits, quantize, save_adapters};
use crate::library_support::{assert_close, assert_refused, devices, lines};

fn adapted(base: &Path) -> Result<Decoder> {
    let model = PretrainedDecoder::open(base)?.model()?;
    model.lora(2).apply(&model).map(|()| model)
}

fn trainer<'a, M: Model>(model: &'a M, folder: &Path) -> Trainer<'a, M> {
    let checkpoints = Checkpoints::new(folder).resume(true).handle_signals(false);
    Trainer::new(model, AdamW::new(0.02)).batch_size(2).checkpoints(checkpoints).progress(false)
}

/// Two batches.
fn data() -> Dataset {
    lines(&[3, 5, 2, 4])
}

fn fit(model: &Decoder, folder: &Path, epochs: usize) -> Result<History> {
    trainer(model, folder).fit(&data(), epochs)
}

fn change_a_byte(base: &Path) -> Result<()> {
    let path = base.join("model.safetensors");
    let mut bytes = fs::read(&path)?;
    let middle = bytes.len() / 4 * 2;
    bytes[middle] ^= 1;
    Ok(fs::write(path, bytes)?)
}

struct StopAt(usize, Arc<AtomicBool>);

impl Callback for StopAt {
    fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.1.store(run.history().steps() == self.0, Ordering::SeqCst);
        Ok(())
    }
}

#[test]
fn a_run_that_keeps_every_kind_of_copy_holds_no_base_and_resumes_to_the_same_bits() -> Result<()> {
    for (device, is_nf4, averaged) in
        devices().into_iter().flat_map(|own| [(own, false, 1), (own, true, 2)])
    {
        let run = |folder: &Path, stop_step| {
            let (model, flag) = (adapted(&decoder("qwen2"))?, Arc::<AtomicBool>::default());
            if is_nf4 {
                quantize(&model)?;
            }
            let checkpoints = Checkpoints::new(folder).resume(true).average(averaged);
            trainer(&model, folder)
                .device(device)
                .checkpoints(checkpoints.handle_signals(false))
                .validation(&lines(&[6]))
                .ema(0.5)
                .keep_best(Monitor::default())
                .callback(EarlyStopping::new(9))
                .callback(KeepBest::new(folder.join("best.safetensors")))
                .callback(StopAt(stop_step, flag.clone()))
                .stop_flag(flag)
                .fit(&data(), 2)?;
            let stays =
                |(name, own): &(String, Parameter)| name.contains("lora") || own.is_in_file();
            assert!(model.named_parameters().iter().all(stays));
            Ok(())
        };
        let (unbroken, broken) = (tempdir()?, tempdir()?);
        run(unbroken.path(), 0)?;
        assert_refused(run(broken.path(), 3), &["stopped after step 3"]);
        run(broken.path(), 0)?;

        for name in ["model", "best", "checkpoints/step-0000000004"] {
            let [expected, found] =
                [&unbroken, &broken].map(|own| own.path().join(format!("{name}.safetensors")));
            assert!(fs::read(&expected)? == fs::read(&found)?, "{name}");
            let file = TensorFile::open(&found)?;
            let is_small =
                |name: &String| name == "history.losses" || file.shape(name).unwrap().contains(&2);
            assert!(file.names().iter().all(is_small), "{:?}", file.names());
        }
    }
    Ok(())
}

#[test]
fn a_base_that_has_moved_or_is_in_other_shards_still_resumes() -> Result<()> {
    let (first, sharded, run) = (copy_of(&decoder("qwen2"))?, tempdir()?, tempdir()?);
    fit(&adapted(first.path())?, run.path(), 1)?;
    let (pretrained, model) = frozen(first.path())?;
    Export::new(&pretrained, &model).shard_bytes(30_000).merged(&sharded)?;
    first.close()?;

    let resumed = fit(&adapted(sharded.path())?, run.path(), 2)?;
    let unbroken = fit(&adapted(&decoder("qwen2"))?, tempdir()?.path(), 2)?;
    assert_eq!(resumed.losses(), unbroken.losses());
    Ok(())
}

#[test]
fn a_base_with_one_other_bit_is_refused_by_checkpoints_models_and_adapters() -> Result<()> {
    let (base, run) = (copy_of(&decoder("qwen2"))?, tempdir()?);
    let (model, adapter) = (adapted(base.path())?, run.path().join("adapter"));
    fit(&model, run.path(), 1)?;
    save_adapters(&model, &PretrainedDecoder::open(&base)?, &adapter)?;
    let reopened = adapted(base.path())?;
    reopened.load(run.path().join("model.safetensors"))?;
    assert_eq!(logits(&reopened)?, logits(&model)?);
    let before = contents(&run.path().join("checkpoints"))?;

    change_a_byte(base.path())?;
    let folder = base.path().file_name().unwrap().to_str().unwrap();
    let parts = ["was trained on the base in", folder, "the weights there have changed"];
    assert_refused(fit(&adapted(base.path())?, run.path(), 2), &parts);
    assert_refused(adapted(base.path())?.load(run.path().join("model.safetensors")), &parts);
    let plain = PretrainedDecoder::open(&base)?.model()?;
    assert_refused(Adapters::load(&plain, &adapter), &parts);
    assert!(
        Adapters::of(&plain).is_empty() && !plain.parameters().iter().any(Parameter::is_frozen)
    );
    assert!(contents(&run.path().join("checkpoints"))? == before);
    Ok(())
}

#[test]
fn a_run_remembers_that_its_base_was_in_4_bits() -> Result<()> {
    let (base, run) = (decoder("qwen2"), tempdir()?);
    let (model, adapter) = (adapted(&base)?, run.path().join("adapter"));
    quantize(&model)?;
    fit(&model, run.path(), 1)?;
    let (pretrained, plain) = frozen(&base)?;
    save_adapters(&model, &pretrained, &adapter)?;

    assert_refused(fit(&adapted(&base)?, run.path(), 2), &["NF4", "--base-bits"]);
    assert_refused(Adapters::load(&plain, &adapter), &["NF4", "--base-bits"]);
    assert!(SavedAdapters::open(&adapter)?.is_base_nf4());
    quantize(&plain)?;
    Adapters::load(&plain, &adapter)?;
    assert_eq!(logits(&plain)?, logits(&model)?);
    Ok(())
}

#[test]
fn a_run_never_replaces_its_own_base() -> Result<()> {
    let (base, (pretrained, model)) = (tempdir()?, frozen(&decoder("qwen2"))?);
    pretrained.save(&model, &base)?;
    let (weights, model) = (base.path().join("model.safetensors"), adapted(base.path())?);
    let before = fs::read(&weights)?;

    let overwriting = Checkpoints::new(base.path()).overwrite(true).handle_signals(false);
    let outcome = trainer(&model, base.path()).checkpoints(overwriting).fit(&data(), 1);
    assert_refused(outcome, &["model.safetensors", "one of its inputs"]);
    let outcome =
        trainer(&model, tempdir()?.path()).callback(KeepBest::new(&weights)).fit(&data(), 1);
    assert_refused(outcome, &["model.safetensors", "frozen base"]);
    assert!(fs::read(&weights)? == before);
    Ok(())
}

#[test]
fn weights_from_module_load_are_no_base_and_a_run_holds_them_all() -> Result<()> {
    let build =
        || Sequential::new().add(Embedding::new(13, 4).frozen()).add(SoftmaxHead::new(4, 13));
    let (folder, run) = (tempdir()?, tempdir()?);
    let (path, first) = (folder.path().join("model.safetensors"), build());
    first.save(&path)?;
    first.load(&path)?;
    trainer(&first, run.path()).fit(&data(), 1)?;
    let (unbroken, resumed) = (build(), build());
    unbroken.load(&path)?;
    let expected = trainer(&unbroken, tempdir()?.path()).fit(&data(), 2)?;
    resumed.load(&path)?;
    trainer(&resumed, run.path()).fit(&data(), 1)?;
    assert!(resumed.parameters()[0].is_in_file(), "or its plan would differ");
    folder.close()?;

    build().load(run.path().join("model.safetensors"))?;
    assert_eq!(trainer(&build(), run.path()).fit(&data(), 2)?.losses(), expected.losses());
    Ok(())
}

#[test]
fn a_full_run_holds_every_weight_and_exports_as_it_is() -> Result<()> {
    let (pretrained, run, out) =
        (PretrainedDecoder::open(decoder("qwen2"))?, tempdir()?, tempdir()?);
    let (model, reopened) = (pretrained.model()?, Decoder::new(pretrained.config()));
    fit(&model, run.path(), 1)?;
    reopened.load(run.path().join("model.safetensors"))?;
    Export::new(&pretrained, &reopened).dtype(DType::F32).merged(&out)?;
    assert_eq!(logits(&PretrainedDecoder::open(&out)?.model()?)?, logits(&model)?);
    Ok(())
}

#[test]
fn several_workers_resume_on_a_base_that_stays_in_its_file() -> Result<()> {
    let (base, run) = (decoder("qwen2"), tempdir()?);
    let expected = fit(&adapted(&base)?, tempdir()?.path(), 2)?;
    for epochs in [1, 2] {
        let model = adapted(&base)?;
        let workers = trainer(&model, run.path()).devices([Device::cpu(); 2]);
        let history = workers.sharded_optimizer().fit(&data(), epochs)?;
        assert_close("losses", history.losses(), &expected.losses()[..2 * epochs], 1e-4);
        assert!(model.block_weights().iter().all(Parameter::is_in_file));
    }
    Ok(())
}

struct Unfreeze(Parameter);

impl Callback for Unfreeze {
    fn after_step(&mut self, _: &mut Run<'_>) -> Result<()> {
        self.0.set_frozen(false);
        Ok(())
    }
}

#[test]
fn a_weight_that_leaves_the_base_during_a_run_is_saved_from_then_on() -> Result<()> {
    let (base, run) = (decoder("qwen2"), tempdir()?);
    let (model, resumed, other) = (adapted(&base)?, adapted(&base)?, adapted(&base)?);
    let unfreeze = |model: &Decoder| Unfreeze(model.block_weights()[0].clone());
    trainer(&model, run.path()).callback(unfreeze(&model)).fit(&data(), 1)?;
    fit(&resumed, run.path(), 1)?;
    assert_eq!(logits(&resumed)?, logits(&model)?);

    let folder = tempdir()?;
    let best = trainer(&other, folder.path()).validation(&data()).keep_best(Monitor::default());
    assert_refused(best.callback(unfreeze(&other)).fit(&data(), 1), &["q_proj", "Unfreeze it"]);
    Ok(())
}
