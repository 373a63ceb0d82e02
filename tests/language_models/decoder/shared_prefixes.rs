//! Sequences that begin alike are computed once, which changes only the rounding.

use serde_json::json;
use tealight::IGNORED_LABEL;
use tealight::jobs::NextToken;
use tealight::models::{Decoder, DecoderConfig};
use tealight::prelude::*;
use tealight_core::internal::{DryRun, ParameterExt, SharedPrefixes, take_recent_footprint};

use super::{FAMILIES, changed, fixture, open, pack};
use crate::library_support::{assert_close, random, weights};
use crate::process::alone;

/// Two beginnings, a sequence that starts another, an exact copy, and one that is like no other.
fn sequences() -> Vec<Vec<u32>> {
    let [first, second] = [[7, 8, 9, 10, 11].as_slice(), &[7, 8, 40, 41]];
    let parts: [[&[u32]; 2]; 7] = [
        [first, &[20, 21]],
        [second, &[22]],
        [first, &[]],
        [first, &[20, 23, 24]],
        [&[8, 9, 10], &[]],
        [second, &[22]],
        [second, &[25, 26]],
    ];
    parts.map(|parts| parts.concat()).into()
}

fn labels(ids: &[u32]) -> Vec<u32> {
    let label = |(at, id): (u32, &u32)| if at % 3 == 0 { IGNORED_LABEL } else { id * 5 + at };
    (0..).zip(ids).map(label).collect()
}

fn with_adapters(model: Decoder, dropout: f32) -> Result<Decoder> {
    model.lora(3).dropout(dropout).apply(&model)?;
    let ups = model.named_parameters().into_iter().filter(|(name, _)| name.contains("lora_B"));
    for (seed, (_, up)) in (0..).zip(ups) {
        up.set(&random(up.shape(), seed).scale(0.1)?)?;
    }
    Ok(model)
}

/// The loss and all gradients, with shared prefixes and without.
fn both_ways(model: &Decoder) -> Result<[Vec<f32>; 2]> {
    let all = Vec::from_iter(sequences().iter().flat_map(|ids| labels(ids)));
    let (ids, labels) = (pack(&sequences())?, Tensor::ids(all.clone(), [all.len()])?);
    model.prepare(Device::cpu(), 0);
    let run = |forward: fn(&Decoder, &Tensor) -> Result<Tensor>| {
        Pass::training(0, 0).run(|| {
            let loss = forward(model, &ids)?.cross_entropy(&labels)?;
            loss.backward()?;
            let mut found = loss.to_vec()?;
            for own in model.parameters().iter().filter(|own| !own.is_frozen()) {
                found.extend(own.gradient()?.unwrap().to_vec()?);
                own.clear_gradient();
            }
            Ok(found)
        })
    };
    Ok([run(Decoder::forward_sharing_prefixes)?, run(Decoder::forward)?])
}

#[test]
fn each_beginning_is_kept_once_and_a_batch_with_few_repeats_is_left_alone() -> Result<()> {
    let (all, ids) = (sequences().concat(), pack(&sequences())?);
    let shared = SharedPrefixes::find(&ids)?.unwrap();
    let values = Tensor::new(Vec::from_iter(all.iter().map(|&id| id as f32)), [all.len(), 1])?;
    let distinct = shared.distinct(&values)?;
    let expected = [7, 8, 9, 10, 11, 20, 21, 40, 41, 22, 11, 23, 24, 8, 9, 10, 22, 25, 26];
    assert_eq!(distinct.to_vec()?, expected.map(|id| id as f32));
    assert_eq!(shared.repeated(&distinct)?.to_vec()?, values.to_vec()?);

    let unlike = pack(&[vec![1, 2, 3, 4], vec![1, 3, 3, 4], vec![2, 2, 3, 4]])?;
    assert!(SharedPrefixes::find(&unlike)?.is_none());
    Ok(())
}

#[test]
fn sharing_gives_the_loss_and_gradients_of_separate_sequences_in_every_family() -> Result<()> {
    for family in FAMILIES {
        let model = || open(fixture(family))?.model();
        for model in [model()?, with_adapters(model()?.recomputed_blocks(), 0.0)?] {
            let [shared, separate] = both_ways(&model)?;
            assert_close(family, &shared, &separate, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn under_dropout_each_sequence_keeps_its_own_masks() -> Result<()> {
    let folder = changed("llama", &json!({ "attention_dropout": 0.3 }))?;
    for model in [open(&folder)?.model()?, with_adapters(open(fixture("llama"))?.model()?, 0.3)?] {
        let [shared, separate] = both_ways(&model)?;
        assert_eq!(shared, separate);
    }
    Ok(())
}

#[test]
fn micro_batches_that_share_less_or_nothing_train_alike() -> Result<()> {
    let example = |ids: Vec<u32>| {
        let labels = labels(&ids);
        Example::new(Field::id_sequence(ids), Field::id_sequence(labels))
    };
    let data = Dataset::from_examples(sequences().into_iter().map(example))?;
    let train = |micro_batch: usize| {
        let model = with_adapters(open(fixture("qwen3"))?.model()?, 0.0)?;
        let mut trainer = Trainer::with_task(&model, Sgd::new(0.05), NextToken)
            .device(Device::cpu())
            .batch_size(7)
            .micro_batch(micro_batch)
            .progress(false);
        let losses = trainer.fit(&data, 3)?.losses().to_vec();
        drop(trainer);
        Ok::<_, Error>([losses, weights(&model)].concat())
    };
    let alone = train(1)?;
    for micro_batch in [3, 7] {
        assert_close("losses and weights", &train(micro_batch)?, &alone, 1e-5);
    }
    Ok(())
}

#[test]
fn a_pass_that_shares_takes_no_more_memory_than_its_dry_run() -> Result<()> {
    alone(&[], || {
        // The narrowest feed-forward layer of the published models, and little else to free.
        let config = json!({
            "model_type": "llama", "vocab_size": 64, "hidden_size": 96, "num_attention_heads": 4,
            "intermediate_size": 256, "num_hidden_layers": 2,
        });
        let config = DecoderConfig::from_json(&config.to_string())?.with_random_weights();
        // Of 4 × 45 tokens, three prefixes of 10 are just enough to be shared.
        let ways = [(false, false), (true, false), (true, true)];
        for (prefix, (trains, is_recomputed)) in
            [10, 40].into_iter().flat_map(|prefix| ways.map(|way| (prefix, way)))
        {
            let ids =
                |own: u32| Vec::from_iter((0..45).map(|at| if at < prefix { at } else { own }));
            let ids = pack(&[50, 51, 52, 53].map(ids))?;
            assert!(SharedPrefixes::find(&ids)?.is_some());
            let model = Decoder::new(&config);
            let model = if is_recomputed { model.recomputed_blocks() } else { model };
            model.lora(2).apply(&model)?;
            model.prepare(Device::cpu(), 0);
            let pass = || {
                model.parameters().iter().try_for_each(Parameter::materialize)?;
                let loss = || model.forward_sharing_prefixes(&ids)?.cross_entropy(&ids);
                match trains {
                    true => Pass::training(0, 0).run(|| loss()?.backward()),
                    false => Pass::inference().run(|| loss().map(drop)),
                }
            };

            let dry_run = DryRun::begin();
            pass()?;
            let planned = dry_run.footprints()[&Device::cpu()].needed_bytes;
            drop(dry_run);
            take_recent_footprint(Device::cpu());
            let before = take_recent_footprint(Device::cpu()).needed_bytes;
            pass()?;
            let taken = take_recent_footprint(Device::cpu()).needed_bytes - before;
            assert!(taken <= planned, "{prefix}, {trains}, {is_recomputed}: {taken} for {planned}");
        }
        Ok(())
    })
}
