//! Logits, gradients and greedy tokens, against those of `transformers` and PEFT.

use std::iter::zip;

use tealight::IGNORED_LABEL;
use tealight::models::{Decoder, Generator, PretrainedDecoder, Sampling};
use tealight::prelude::*;

use super::{FAMILIES, Results, fixture, open, pack};
use crate::library_support::devices;

/// The largest difference, as a share of the largest expected value.
fn error(found: &[f32], expected: &[f32]) -> f32 {
    assert!(found.len() == expected.len() && found.iter().all(|value| value.is_finite()));
    let largest = expected.iter().fold(0.0, |most, value| value.abs().max(most));
    zip(found, expected).fold(0.0, |most, (one, other)| (one - other).abs().max(most)) / largest
}

/// The errors of the logits, and of the worst adapter's gradient.
fn errors(
    model: &Decoder,
    results: &Results,
    device: Device,
    precision: Precision,
) -> Result<[f32; 2]> {
    let (prompts, mut labels) = (results.prompts(), Vec::new());
    for (prompt, own) in zip(&prompts, results.ids("labels").chunks(2)) {
        labels.extend([&vec![IGNORED_LABEL; prompt.len() - 2], own].concat());
    }
    let rows = Vec::from_iter(
        (0..labels.len() as u32).filter(|&row| labels[row as usize] != IGNORED_LABEL),
    );
    let (ids, labels) = (pack(&prompts)?, Tensor::ids(labels.as_slice(), [labels.len()])?);

    model.lora(2).apply(model)?;
    model.prepare(device, 0);
    let logits =
        Pass::inference().precision(precision).run(|| model.logits_at(&ids, &rows)?.to_vec())?;

    let mut adapters = model.named_parameters();
    adapters.retain(|(_, own)| !own.is_frozen());
    assert_eq!(adapters.len(), results.0.keys().filter(|name| name.ends_with(".gradient")).count());
    for (name, own) in &adapters {
        own.set(&Tensor::new(results.floats(name), own.shape())?)?;
    }
    let loss = Pass::training(0, 0)
        .precision(precision)
        .run(|| model.forward(&ids)?.cross_entropy(&labels))?;
    loss.backward()?;
    let mut worst = error(&loss.to_vec()?, &results.floats("loss"));
    for (name, own) in &adapters {
        let found = own.gradient()?.expect("each adapter is used").to_vec()?;
        worst = worst.max(error(&found, &results.floats(&format!("{name}.gradient"))));
    }
    Ok([error(&logits, &results.floats("logits")), worst])
}

/// The reference ran its sequences one by one, and here they are packed.
pub fn compare(pretrained: &PretrainedDecoder, results: &Results, device: Device) -> Result<()> {
    let model = pretrained.model()?.frozen();
    model.prepare(device, 0);
    let generator = Generator::new(Sampling::greedy(), 10);
    let generated = Pass::inference().run(|| model.generate(&generator, &results.prompts()))?;
    assert_eq!(generated.concat(), results.ids("greedy"), "{}", pretrained.name());

    let [logits, gradients] = errors(&model, results, device, Precision::F32)?;
    println!("{} on {device}: logits {logits:.1e}, gradients {gradients:.1e}", pretrained.name());
    assert!(logits < 1e-4 && gradients < 1e-4);
    Ok(())
}

#[test]
fn each_family_computes_what_transformers_and_peft_do() -> Result<()> {
    for family in FAMILIES {
        let (pretrained, results) = (open(fixture(family))?, Results::of(family)?);
        devices().into_iter().try_for_each(|device| compare(&pretrained, &results, device))?;
    }
    Ok(())
}

#[test]
fn sixteen_bits_stay_near_the_reference() -> Result<()> {
    for (family, precision, allowed) in
        [("gemma3", Precision::MixedBf16, 0.15), ("qwen2", Precision::MixedF16, 0.04)]
    {
        for device in devices().into_iter().filter(|&device| precision.check(device).is_ok()) {
            let model = open(fixture(family))?.model()?.recomputed_blocks();
            let errors = errors(&model, &Results::of(family)?, device, precision)?;
            println!("{family} on {device} in {precision}: {errors:?}");
            assert!(
                errors.iter().all(|&error| error < allowed),
                "{family} on {device}: {errors:?}"
            );
        }
    }
    Ok(())
}
