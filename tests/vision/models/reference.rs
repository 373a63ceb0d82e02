//! The tiny models against `timm` and `transformers` in float64.

use tealight::models::ImageClassifier;
use tealight::prelude::*;

use super::{
    Tensors, assert_close, classifiers, difference, fixture, floats, infer, open, pattern, tensors,
};

/// So many elements of a gradient are stored, after its norm.
const SAMPLED: usize = 64;

/// The largest differences from Python, each as a share of its tensor's largest value.
#[derive(Debug, Default)]
pub struct Differences {
    pub logits: f32,
    pub gradient_norms: f32,
    pub gradients: f32,
    pub statistics: f32,
}

/// Infers, and then runs one training pass, as the script's `one_step` does.
pub fn compare(
    model: &ImageClassifier,
    device: Device,
    images: &Tensor,
    expected: &Tensors,
) -> Result<Differences> {
    model.prepare(device, 0);
    let examples = images.shape()[0];
    let labels = Vec::from_iter((0..examples as u32).map(|example| example % 3));
    let inferred = Pass::inference().device(device).run(|| model.forward(images))?;
    let (trained, loss) = Pass::training(0, 0).device(device).run(|| {
        let logits = model.forward(images)?;
        let loss = logits.cross_entropy(&Tensor::ids(labels, [examples])?)?;
        Ok((logits, loss))
    })?;
    loss.backward_scaled(1.0 / examples as f32)?;

    let mut worst = Differences::default();
    let raise = |worst: &mut f32, found: &[f32], expected: &[f32], floor| {
        *worst = worst.max(difference(found, expected, floor));
    };
    raise(&mut worst.logits, &inferred.to_vec()?, &floats(&expected["logits"]), 0.0);
    raise(&mut worst.logits, &trained.to_vec()?, &floats(&expected["training_logits"]), 0.0);
    let mut left = expected.clone();
    left.retain(|name, _| name.contains('.') && !name.starts_with("map."));
    for (name, parameter) in model.named_parameters() {
        let expected = floats(&left.remove(&name).unwrap_or_else(|| panic!("{name} is unknown")));
        let Some(gradient) = parameter.gradient()? else {
            raise(&mut worst.statistics, &parameter.tensor().to_vec()?, &expected, 1e-3);
            continue;
        };
        // Adding to every key changes no attention, so this gradient is only rounding.
        if name.ends_with("key.bias") {
            continue;
        }
        let gradient = gradient.to_vec()?;
        let norm = gradient.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
        let sample = gradient.iter().copied().step_by(gradient.len().div_ceil(SAMPLED));
        let typical = expected[0] / (gradient.len() as f32).sqrt();
        raise(&mut worst.gradient_norms, &[norm as f32], &expected[..1], 1e-6);
        raise(&mut worst.gradients, &Vec::from_iter(sample), &expected[1..], typical.max(1e-6));
    }
    assert!(left.is_empty(), "the model lacks {:?}", left.keys());
    Ok(worst)
}

#[test]
fn logits_gradients_and_running_statistics_are_pythons() -> Result<()> {
    let card = cfg!(feature = "cuda").then(|| Device::cuda(0)).transpose()?;
    for device in [Device::cpu()].into_iter().chain(card) {
        for name in classifiers() {
            let expected = tensors(&fixture(name).join("reference.safetensors"));
            let found = compare(&open(name)?, device, &pattern(name, 4)?, &expected)?;
            eprintln!("{name} on {device}: {found:?}");
            let Differences { logits, gradient_norms, gradients, statistics } = found;
            assert!(logits.max(statistics) < 2e-5 && gradients.max(gradient_norms) < 2e-4);
        }
    }
    Ok(())
}

#[test]
fn a_backbone_gives_the_features_and_the_maps_that_transformers_does() -> Result<()> {
    for (name, like, maps) in [("resnet-basic", "resnet-basic", 2), ("vit-bare", "vit", 1)] {
        let expected = tensors(&fixture(like).join("reference.safetensors"));
        let (backbone, images) =
            (ImageClassifier::builder().open_backbone(fixture(name))?, pattern(name, 4)?);
        let found = Pass::inference().run(|| backbone.feature_maps(&images))?;
        assert_eq!(found.len(), maps);
        for (index, map) in found.iter().enumerate() {
            let expected = &expected[&format!("map.{index}")];
            assert_eq!((map.shape().len(), map.shape()[1]), (4, expected.dims()[1]));
            assert_close(name, &map.slice(0, 0..1)?.to_vec()?, &floats(expected));
        }

        let classifier = open(like)?;
        let features = Pass::inference().run(|| classifier.features(&images))?;
        assert_eq!(features.shape(), [4, backbone.width()]);
        assert_close(name, &infer(&backbone, &images)?, &features.to_vec()?);
        if let Some(expected) = expected.get("features") {
            assert_close(name, &features.to_vec()?, &floats(expected));
        }
    }
    Ok(())
}

#[test]
fn an_untrained_resnet18_has_the_sizes_and_the_initial_values_of_transformers() -> Result<()> {
    let model = ImageClassifier::builder().untrained_resnet18(1000)?;
    model.prepare(Device::cpu(), 0);
    let mut trained = model.named_parameters();
    trained.retain(|(_, parameter)| !parameter.is_frozen());
    assert_eq!(trained.iter().map(|(_, own)| own.element_count()).sum::<usize>(), 11_689_512);

    let uniform = (3.0f32 * 512.0).sqrt().recip();
    for (name, expected) in [
        ("resnet.embedder.embedder.convolution.weight", (2.0f32 / (64.0 * 49.0)).sqrt()),
        ("resnet.encoder.stages.1.layers.0.shortcut.convolution.weight", (2.0f32 / 128.0).sqrt()),
        ("resnet.encoder.stages.3.layers.1.layer.1.normalization.weight", 1.0),
        ("classifier.1.weight", uniform),
        ("classifier.1.bias", uniform),
    ] {
        let values = trained.iter().find(|(own, _)| own == name).unwrap().1.tensor().to_vec()?;
        let mean_square = values.iter().map(|own| own * own).sum::<f32>() / values.len() as f32;
        assert!((mean_square.sqrt() / expected - 1.0).abs() < 0.05, "{name}: {mean_square}");
    }
    Ok(())
}
