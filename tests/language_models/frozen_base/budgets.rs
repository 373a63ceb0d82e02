//! Plans for a base that is larger than the budget.

use tealight::MemoryLimit;
use tealight::prelude::*;
use tealight::train::TrainError;
use tealight_nn::TensorFile;
use tempfile::tempdir;

use super::{adapted, adapted_from_file, files, lines, trained_weights, trainer, weight_bytes};
use crate::library_support::{assert_close, assert_refused, devices};
use crate::process::alone;

/// Twelve matrices of 128 KiB, and a table of 150 KiB.
const SIZES: [usize; 3] = [128, 512, 6];
const KIB: usize = 1 << 10;

fn limit(device: Device, bytes: Option<usize>) -> Result<()> {
    device.limit_memory(bytes.map(MemoryLimit::bytes))
}

#[test]
fn a_base_that_does_not_fit_gives_the_same_updates_and_is_never_spilled() -> Result<()> {
    alone(&[], || {
        let (folder, data) = (tempdir()?, lines()?);
        let (losses, weights) = {
            let plain = adapted(SIZES, files::set)?;
            (trainer(&plain).fit(&data, 2)?.losses().to_vec(), trained_weights(&plain)?)
        };
        for device in devices() {
            let model = adapted_from_file(SIZES, &folder.path().join("base"))?;
            let mut trainer = trainer(&model).device(device);
            // From a card the base goes to the host, which has no room for it either.
            limit(device, Some(1100 * KIB))?;
            limit(Device::cpu(), Some(if device.is_cpu() { 1500 } else { 700 } * KIB))?;
            let history = trainer.fit(&data, 2)?;
            let plan = trainer.current_plan().unwrap().to_string();
            assert!(plan.contains("read from their file") && !plan.contains("on disk"), "{plan}");
            assert_eq!(history.recoveries(), 0);
            assert_close("losses", history.losses(), &losses, 1e-5);
            assert_close("adapters", &trained_weights(&model)?, &weights, 1e-4);
            assert!(!device.is_cpu() || weight_bytes(device) > 300 * KIB, "what fits stays");
            [device, Device::cpu()].into_iter().try_for_each(|device| limit(device, None))?;
        }
        Ok(())
    })
}

#[test]
fn nf4_is_suggested_where_it_would_fit_and_gives_the_same_losses_in_any_budget() -> Result<()> {
    alone(&[], || {
        let (folder, data, cpu) = (tempdir()?, lines()?, Device::cpu());
        let run = |is_nf4: bool, kibibytes: Option<usize>| -> Result<_> {
            // Only a base can have 4 bits.
            let model = adapted(SIZES, |model| {
                let path = folder.path().join("base");
                files::write(model, DType::BF16, &path)?;
                let file = TensorFile::open(&path)?;
                model.named_parameters().iter().try_for_each(|(name, own)| file.attach(name, own))
            })?;
            let is_linear = |own: &Parameter| own.is_frozen() && own.shape().contains(&SIZES[1]);
            let matrices = model.parameters().into_iter().filter(|own| own.shape().len() == 2);
            matrices
                .filter(|own| is_nf4 && is_linear(own))
                .try_for_each(|own| own.quantize_to_nf4())?;
            limit(cpu, kibibytes.map(|size| size * KIB))?;
            let mut trainer = trainer(&model);
            let history = trainer.fit(&data, 1)?;
            assert_eq!(history.recoveries(), 0);
            Ok((history.losses().to_vec(), trainer.current_plan().unwrap()))
        };
        assert_eq!(run(false, None)?.1.suggestion(), None);
        assert!(run(false, Some(1800))?.1.suggestion().unwrap().contains("--base-bits 4"));
        assert_refused(run(false, Some(100)), &["too small", "--base-bits 4"]);

        let ((free, _), (tight, plan)) = (run(true, None)?, run(true, Some(900))?);
        assert!(plan.to_string().contains("read from their file") && plan.suggestion().is_none());
        assert_close("losses", &tight, &free, 1e-5);
        Ok(())
    })
}

#[test]
fn inference_keeps_what_fits_and_reads_the_rest_from_the_file() -> Result<()> {
    alone(&[], || {
        let (folder, cpu, ids) = (tempdir()?, Device::cpu(), Tensor::ids([3, 1, 4], [3])?);
        let run = |model: &Sequential| Predictor::new(model).run(|own| own.forward(&ids)?.to_vec());
        let expected = run(&adapted(SIZES, files::set)?)?;
        let model = adapted_from_file(SIZES, &folder.path().join("base"))?;
        limit(cpu, Some(1500 * KIB))?;
        assert_eq!(run(&model)?, expected);
        assert!((500 * KIB..=750 * KIB).contains(&weight_bytes(cpu)));
        Ok(())
    })
}

#[cfg(target_os = "linux")]
#[test]
fn the_smallest_budget_holds_by_the_systems_count_and_has_no_room_for_one_matrix() -> Result<()> {
    alone(&[], || {
        let (folder, data, sizes) = (tempdir()?, lines()?, [512, 16 << 10, 1]);
        let model = adapted_from_file(sizes, &folder.path().join("base"))?;
        let refusal = trainer(&model).memory("1MiB").plan(&data).unwrap_err();
        let Some(&TrainError::DoesNotFit { memory_bytes: Some(budget), .. }) =
            refusal.downcast_ref()
        else {
            panic!("{refusal}");
        };
        trainer(&model).memory(MemoryLimit::bytes(budget)).fit(&data, 1)?;

        let status = std::fs::read_to_string("/proc/self/status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        assert!(peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() * KIB <= budget);
        assert!(Device::cpu().memory().peak_bytes < 2 * sizes[0] * sizes[1]);
        Ok(())
    })
}

#[cfg(target_os = "linux")]
#[test]
fn eight_billion_weights_are_planned_in_512_mib_or_in_1_gib_of_a_card() -> Result<()> {
    use tealight::models::{Decoder, DecoderConfig};

    alone(&[], || {
        tealight::set_threads(2);
        let config = serde_json::json!({
            "model_type": "llama", "vocab_size": 128_256, "hidden_size": 4096,
            "intermediate_size": 14_336, "num_hidden_layers": 32, "num_attention_heads": 32,
            "num_key_value_heads": 8, "max_position_embeddings": 8192, "tie_word_embeddings": false,
        });
        let (folder, config) = (tempdir()?, DecoderConfig::from_json(&config.to_string())?);
        let (model, path) = (Decoder::new(&config), folder.path().join("base"));
        files::write_zeros(&model, DType::BF16, &path)?;
        model.load(&path)?;
        model.lora(16).apply(&model)?;
        let ids = || Field::id_sequence(Vec::from_iter(0..512));
        let data = Dataset::from_examples([Example::new(ids(), ids())])?;
        for device in devices() {
            let trainer = Trainer::new(&model, AdamW::new(1e-4)).batch_size(1).device(device);
            let trainer = trainer.precision(Precision::fastest_on(device)).progress(false);
            let plan = trainer.memory("512MiB").gpu_memory("1GiB").plan(&data)?;
            let budget = if device.is_cpu() { 512 << 20 } else { 1 << 30 };
            assert!(plan.peak_bytes(device).unwrap() <= budget);
            assert!(plan.to_string().contains("GiB of frozen weights read from their"), "{plan}");
        }
        assert!(model.parameters().iter().all(|own| own.is_in_file() == own.is_frozen()));
        Ok(())
    })
}
