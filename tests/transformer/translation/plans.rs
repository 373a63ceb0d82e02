//! No plan changes the gradients or the translations.

use tealight::GradientCheck;
use tealight::models::BeamSearch;
use tealight_core::internal::{Residence, Tier};
use tealight_nn::{Arrangement, Handling};

use super::*;
use crate::support::*;

fn arrangements(model: &Transformer, device: Device) -> [Arrangement; 4] {
    let below = Tier::below(device);
    let paths = ["embedding", "encoder.layers.0", "decoder.layers.0", "decoder.layers.1", "head"];
    let recomputed = |parking, examples_at_a_time| {
        let handling = Handling { is_recomputed: true, parking, examples_at_a_time };
        Arrangement {
            blocks: paths.map(|path| (path.into(), handling)).into(),
            ..Arrangement::default()
        }
    };
    let names = model.named_parameters().into_iter().map(|(name, _)| name);
    let residences =
        names.map(|name| (name, Residence { weights: below, moments: below })).collect();
    [
        recomputed(Tier::Device, None),
        recomputed(Tier::Device, Some(2)),
        Arrangement { on_host: ["embedding.weight".into()].into(), ..Arrangement::default() },
        Arrangement { residences, ..recomputed(below, Some(1)) },
    ]
}

#[test]
fn every_plan_gives_the_same_gradients_and_translations_with_dropout_on() -> Result<()> {
    let (batch, task) =
        (Batch::from_examples(copies(3))?, Classification::new().label_smoothing(0.1));
    on_every_device(|device| {
        let model = prepared(Transformer::new(&config().with_dropout(0.2))?, device)?;
        let gradients = |parts: &[Batch]| {
            for part in parts {
                let pass = Pass::training(3, 5).device(device);
                pass.run(|| task.score(&model, part))?.loss().backward()?;
            }
            take_gradients(&model)
        };
        let translations = || {
            let pass = Pass::inference().device(device);
            pass.run(|| model.translate(&sentences(2), START_AND_STOP, &BeamSearch::new(2)))
        };
        let expected = (gradients(&[batch.slice(0..3)])?, translations()?);
        for arrangement in arrangements(&model, device) {
            arrangement.apply(&model, device);
            assert_close(&gradients(&[batch.slice(0..3)])?, &expected.0, 1e-5);
            assert_close(&gradients(&[batch.slice(0..1), batch.slice(1..3)])?, &expected.0, 1e-5);
            assert_eq!(translations()?, expected.1);
        }
        Ok(())
    })
}

#[test]
fn mixed_precision_follows_float32() -> Result<()> {
    on_every_device(|device| {
        let run = |precision| {
            let model = Transformer::new(&config())?;
            let mut trainer = trainer(&model, 0.01, device).precision(precision);
            let history = trainer.fit_steps(&Dataset::from_examples(copies(8))?, 1)?;
            trainer
                .inference()?
                .run(|| model.translate(&[[2]], START_AND_STOP, &BeamSearch::new(2)))?;
            Result::<_>::Ok(history.losses().to_vec())
        };
        let expected = run(Precision::F32)?;
        assert_close(&run(Precision::MixedF16)?, &expected, 2e-3);
        assert_close(&run(Precision::MixedBf16)?, &expected, 2e-2);
        Ok(())
    })
}

#[test]
fn gradients_with_dropout_and_an_empty_source_match_finite_differences() -> Result<()> {
    let batch =
        Batch::from_examples([pair(&[], &[START, 4, STOP]), pair(&[2, 3], &[START, STOP])])?;
    let config = config().with_layers(1, 1).with_sizes(4, 2, 3).with_dropout(0.2);
    on_every_device(|device| {
        let model = prepared(Transformer::new(&config)?, device)?;
        let task = Classification::new().label_smoothing(0.1);
        let mut checked = model.named_parameters();
        checked.retain(|(name, _)| name.ends_with("linear1.bias") || name == "encoder.norm.bias");
        assert_eq!(checked.len(), 3);
        let check = GradientCheck::new()
            .parameters(Vec::from_iter(checked.into_iter().map(|(_, own)| own)));
        check.run(&[], |_| Ok(task.score(&model, &batch)?.loss().clone()))
    })
}
