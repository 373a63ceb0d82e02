//! However a step is computed, its losses are the same.

use tealight::models::ImageClassifier;
use tealight::prelude::*;

use super::{assert_close, classifiers, fixture, labelled, pattern};

type Options<'a, M> = &'a dyn Fn(Trainer<'_, M>) -> Trainer<'_, M>;

fn with_dropout(name: &str) -> Result<ImageClassifier> {
    ImageClassifier::builder().dropout(0.1).open(fixture(name))
}

/// Three steps on six images: their losses, and then every weight and running statistic.
fn outcome<M: Layer>(name: &str, model: &M, options: Options<'_, M>) -> Result<[Vec<f32>; 2]> {
    let trainer = Trainer::new(model, Sgd::new(0.002)).device(Device::cpu()).progress(false);
    let mut trainer = options(trainer.precision(Precision::F32).batch_size(6));
    let losses = trainer.fit_steps(&labelled(&pattern(name, 6)?)?, 3)?.losses().to_vec();
    let values = model.parameters().into_iter().map(|own| own.tensor().to_vec());
    Ok([losses, values.collect::<Result<Vec<_>>>()?.concat()])
}

#[track_caller]
fn assert_alike(name: &str, found: &[Vec<f32>; 2], expected: &[Vec<f32>; 2]) {
    found.iter().zip(expected).for_each(|(found, expected)| assert_close(name, found, expected));
}

#[test]
fn recomputed_and_streamed_models_give_the_same_losses() -> Result<()> {
    for name in classifiers() {
        let plain = outcome(name, &with_dropout(name)?, &|trainer| trainer.planned(false))?;
        let lean = with_dropout(name)?.recomputed().streamed();
        assert_alike(name, &outcome(name, &lean, &|trainer| trainer)?, &plain);
    }
    Ok(())
}

#[test]
fn a_vit_and_a_resnet_with_frozen_statistics_give_the_same_losses_in_micro_batches() -> Result<()> {
    for name in ["vit", "timm-basic", "resnet-bottleneck"] {
        let [whole, split] = [with_dropout(name)?, with_dropout(name)?];
        [&whole, &split].into_iter().try_for_each(|model| BatchStatistics::Frozen.apply(model))?;
        let whole = outcome(name, &whole, &|trainer| trainer.planned(false))?;
        assert_alike(name, &outcome(name, &split, &|trainer| trainer.micro_batch(4))?, &whole);
    }
    Ok(())
}

#[cfg(feature = "cuda")]
#[test]
fn a_card_gives_the_losses_of_the_cpu() -> Result<()> {
    let card = Device::cuda(0)?;
    for name in ["timm-resnext", "resnet-basic", "vit"] {
        let on_cpu = outcome(name, &with_dropout(name)?, &|trainer| trainer)?;
        let on_card = outcome(name, &with_dropout(name)?, &|trainer| trainer.device(card))?;
        assert_alike(name, &on_card, &on_cpu);
    }
    Ok(())
}

/// On a card the default is f16.
#[test]
fn the_default_device_and_precision_learn_new_classes() -> Result<()> {
    for name in ["resnet-basic", "vit"] {
        let model = ImageClassifier::open(fixture(name))?.with_classes(["x", "y", "z"])?;
        let mut trainer = Trainer::new(&model, Adam::new(0.03)).batch_size(6).progress(false);
        let history = trainer.fit_steps(&labelled(&pattern(name, 6)?)?, 20)?;
        let [first, .., last] = history.losses() else { panic!("too few steps") };
        assert!(*last < 0.6 * first, "{name}: {:?}", history.losses());
    }
    Ok(())
}
