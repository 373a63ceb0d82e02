//! Convolution, pooling and upsampling layers in a model: what they keep, refuse and learn.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::prelude::*;
use tealight::{MemoryKind, Parts};

const STEPS: usize = 4;

fn devices() -> Vec<Device> {
    let card = cfg!(feature = "cuda").then(|| Device::cuda(0).unwrap());
    [Device::cpu()].into_iter().chain(card).collect()
}

fn noise(shape: [usize; 4]) -> Result<Tensor> {
    let values = (0..shape.iter().product()).map(|index: usize| (index as f32).sin());
    Tensor::new(Vec::from_iter(values), shape)
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    let is_close = found.iter().zip(expected).all(|(own, other)| (own - other).abs() <= tolerance);
    assert!(is_close && found.len() == expected.len(), "{found:?} for {expected:?}");
}

/// Noisy images of 7 × 9 with a bright row or a bright column.
fn bars() -> Result<Dataset> {
    let mut random = StdRng::seed_from_u64(0);
    let image = |index: usize| {
        let (class, place) = (index % 2, random.random_range(0..7));
        let pixel = |at: usize| {
            f32::from([at / 9, at % 9][class] == place) * 2.0 + random.random_range(-0.2..0.2)
        };
        let pixels = Vec::from_iter((0..63).map(pixel));
        Ok(Example::new(Field::shaped(pixels, &[1, 7, 9])?, Field::id(class as u32)))
    };
    Ok(Dataset::from_examples((0..24).map(image).collect::<Result<Vec<_>>>()?)?)
}

/// Has a layer for each way in which a card convolves.
fn features() -> Sequential {
    Sequential::new()
        .add(Conv2d::new(1, 4, 3).padding(1))
        .add(Lambda::new(Tensor::relu))
        .add(MaxPool2d::new(3).stride(2).padding(1))
        .add(Conv2d::new(4, 8, 3).same_padding().groups(4))
        .add(Upsample::new(2).linear())
        .add(Conv2d::new(8, 4, 1))
        .add(Dropout::new(0.1))
        .add(AvgPool2d::new(3).ceil_mode(true))
        .add(ConvTranspose2d::new(4, 6, 3).stride(2).without_bias())
        .add(AdaptiveMaxPool2d::new(1))
        .add(Flatten::new())
}

fn classifier(features: impl Layer) -> Sequential {
    Sequential::new().add(features).add(SoftmaxHead::new(6, 2))
}

fn trainer(model: &Sequential, device: Device) -> Trainer<'_, Sequential> {
    Trainer::new(model, Sgd::new(0.3))
        .device(device)
        .precision(Precision::F32)
        .batch_size(6)
        .progress(false)
}

fn losses(mut trainer: Trainer<'_, Sequential>) -> Result<Vec<f32>> {
    Ok(trainer.fit_steps(&bars()?, STEPS)?.losses().to_vec())
}

#[test]
fn every_device_and_plan_gives_the_losses_of_the_whole_batch_on_the_cpu() -> Result<()> {
    let expected = losses(trainer(&classifier(features()), Device::cpu()))?;
    for device in devices() {
        let split = losses(trainer(&classifier(features()), device).micro_batch(4))?;
        assert_close(&split, &expected, 1e-5);
        let lean = classifier(features().recomputed().examples_at_a_time(5).streamed());
        assert_close(&losses(trainer(&lean, device))?, &expected, 1e-5);
    }
    let shared =
        losses(trainer(&classifier(features()), Device::cpu()).devices([Device::cpu(); 2]))?;
    assert_close(&shared, &expected, 1e-5);
    Ok(())
}

#[test]
fn a_convolutional_model_learns_in_16_bits() -> Result<()> {
    for device in devices() {
        let precision =
            if device.is_cpu() { Precision::MixedBf16 } else { Precision::fastest_on(device) };
        let model = classifier(features());
        let trainer = Trainer::new(&model, Adam::new(0.03)).device(device).precision(precision);
        let history = trainer.batch_size(8).progress(false).fit_steps(&bars()?, 30)?;
        let losses = history.losses();
        assert!(losses[27..].iter().all(|&loss| loss < 0.2), "{losses:?}");
    }
    Ok(())
}

#[test]
fn a_frozen_convolution_stays_in_its_file_and_passes_the_gradient_on() -> Result<()> {
    let (folder, conv) = (tempfile::tempdir()?, || Conv2d::new(64, 128, 3).stride(2));
    let (path, saved) = (folder.path().join("conv.safetensors"), conv());
    saved.save(&path)?;
    for device in devices() {
        let results = |layer: Block<Conv2d>| {
            layer.prepare(device, 0);
            layer.load(&path)?;
            let input = noise([1, 64, 3, 4])?.tracked()?;
            let output = Pass::training(0, 0).device(device).run(|| layer.forward(&input))?;
            output.sum_all()?.backward()?;
            let weight = layer.module().weight();
            assert_eq!(weight.is_in_file(), weight.gradient()?.is_none());
            Ok::<_, Error>([output.to_vec()?, input.gradient().unwrap().to_vec()?])
        };
        let expected = results(Block::new(conv()))?;
        assert_eq!(results(Block::new(conv().frozen()))?, expected);
        assert_eq!(results(conv().frozen().streamed())?, expected);
    }
    Ok(())
}

/// Gives layers a path that no other test has, since tests share the ledger.
struct Counted(Sequential);

impl Module for Counted {
    fn visit(&self, parts: &mut Parts) {
        parts.add("counted_layers", &self.0);
    }
}

#[test]
fn the_tape_keeps_a_byte_for_each_maximum_and_no_image_that_no_gradient_needs() -> Result<()> {
    let model = Counted(
        Sequential::new()
            .add(Upsample::new(2))
            .add(Conv2d::new(4, 4, 1).frozen())
            .add(AvgPool2d::new(3).stride(1).padding(1))
            .add(MaxPool2d::new(3).stride(2).padding(1)),
    );
    model.prepare(Device::cpu(), 0);
    let input = noise([4, 4, 32, 32])?.tracked()?;
    let output = Pass::training(0, 0).run(|| model.0.forward(&input))?;

    let holders = Device::cpu().memory().holders.into_iter();
    let own = holders.filter(|held| held.layer.path().starts_with("counted_layers"));
    let held = own.filter(|held| held.kind == MemoryKind::Activations).map(|held| held.bytes);
    assert_eq!(held.sum::<usize>(), (4 + 1) * output.element_count());
    Ok(())
}

#[test]
fn weights_have_the_names_shapes_and_initial_range_of_pytorch() -> Result<()> {
    let layers: [(Sequential, &[usize], usize, f32); _] = [
        (Sequential::new().add(Conv2d::new(8, 60, [3, 2]).groups(2)), &[60, 4, 3, 2], 60, 24.0),
        (Sequential::new().add(Conv1d::new(8, 60, 2)), &[60, 8, 2], 60, 16.0),
        (Sequential::new().add(ConvTranspose2d::new(8, 60, 2).groups(4)), &[8, 15, 2, 2], 60, 60.0),
        (Sequential::new().add(ConvTranspose1d::new(8, 60, 3)), &[8, 60, 3], 60, 180.0),
    ];
    for (layer, weight, bias, fan_in) in layers {
        let parameters = layer.named_parameters();
        let found = parameters.iter().map(|(name, own)| (name.as_str(), own.shape()));
        assert_eq!(Vec::from_iter(found), [("0.weight", weight), ("0.bias", &[bias])]);
        for (_, parameter) in &parameters {
            let largest = parameter.tensor().abs()?.max_all()?.to_scalar()? * fan_in.sqrt();
            assert!((0.9..=1.0).contains(&largest), "{parameter:?}: {largest}");
        }
    }
    Ok(())
}

#[test]
fn an_empty_batch_gives_an_empty_result_and_gradients_of_zero() -> Result<()> {
    for device in devices() {
        let model = features();
        model.prepare(device, 0);
        let input = noise([0, 1, 7, 9])?.with_rows(Rows::examples(0))?;
        let output = Pass::training(0, 0).device(device).run(|| model.forward(&input))?;
        assert_eq!((output.shape(), output.rows()), (&[0, 6][..], input.rows()));
        output.sum_all()?.backward()?;
        for parameter in model.parameters() {
            assert!(parameter.gradient()?.unwrap().to_vec()?.iter().all(|&value| value == 0.0));
        }
    }
    Ok(())
}

#[test]
fn a_wrong_setting_is_refused_in_the_name_of_its_layer() -> Result<()> {
    fn refuses(layer: impl Layer, problem: &str) {
        let (kind, model) = (layer.kind(), Sequential::new().add(layer));
        model.prepare(Device::cpu(), 0);
        let message = model.forward(&noise([2, 4, 5, 6]).unwrap()).unwrap_err().to_string();
        assert!(message.contains(kind) && message.contains(problem), "{message}");
    }
    let (conv, transposed) = (|| Conv2d::new(4, 6, 3), || ConvTranspose2d::new(4, 6, 3));
    refuses(conv().stride([1, 0]), "the stride");
    refuses(conv().dilation(0), "the dilation");
    refuses(conv().dilation(3), "spans 7 × 7 into an input of 5 × 6");
    refuses(conv().dilation(1 << 27), "a window's span");
    refuses(conv().padding(usize::MAX), "the padding");
    refuses(conv().padding(1 << 20), "cannot have an output");
    refuses(conv().same_padding().stride(2), "`same_padding`");
    refuses(conv().groups(0), "into 0 groups");
    refuses(conv().groups(4), "6 channels into 4 groups");
    refuses(Conv2d::new(5, 6, 3).groups(2), "5 channels into 2 groups");
    refuses(Conv2d::new(3, 6, 3), "takes 3 channels");
    refuses(Conv2d::new(4, 0, 3), "no size of 0");
    refuses(Conv2d::new(4, 6, usize::MAX), "a window's span");
    refuses(Conv2d::new(4, usize::MAX, 3), "cannot have an output");
    refuses(Conv1d::new(4, 6, 3), "[examples, channels, length]");
    refuses(transposed().stride(2).output_padding(2), "below the stride");
    refuses(transposed().stride(1 << 27), "cannot have an output");
    refuses(transposed().padding(4), "nothing left");
    refuses(MaxPool2d::new(0), "the kernel's size");
    refuses(MaxPool2d::new(6), "spans 6 × 6 into an input of 5 × 6");
    refuses(MaxPool2d::new(2).stride(0), "the stride");
    refuses(MaxPool2d::new(1 << 20).padding(1 << 19), "cannot have a window");
    refuses(AvgPool2d::new(3).padding(2), "half the kernel's size");
    refuses(AdaptiveAvgPool2d::new([0, 1]), "the output's size");
    refuses(AdaptiveMaxPool2d::new(1 << 20), "cannot have an output");
    refuses(Upsample::new(0), "the output's size");
    refuses(Upsample::new(usize::MAX), "the output's size");
    refuses(Upsample::new([1, 1 << 23]), "takes sides up to");
    refuses(Upsample::new(2).align_corners(true), "`linear()`");
    refuses(Lambda::new(|x| x.avg_pool2d(PoolOptions::new(2).dilation(2))), "1 for an average");
    refuses(Lambda::new(|x| x.reshape([2, 4, 30])?.max_pool1d([1, 2])), "one number");
    Ok(())
}

#[test]
fn a_summary_shows_each_layers_settings() -> Result<()> {
    let model = Sequential::new()
        .add(Conv2d::new(3, 16, 3).padding(1))
        .add(Lambda::new(Tensor::relu))
        .add(MaxPool2d::new(2))
        .add(Conv2d::new(16, 32, 3).stride(2).padding(1))
        .add(AdaptiveAvgPool2d::new(1))
        .add(Flatten::new())
        .add(SoftmaxHead::new(32, 10));
    let images = Tensor::new(vec![0.5; 2 * 3 * 28 * 28], [2, 3, 28, 28])?;
    assert_eq!(model.forward(&images)?.shape(), [2, 10]);

    let summary = model.summary().to_string();
    assert!(summary.contains("16 → 32, kernel 3, stride 2, padding 1"), "{summary}");
    Ok(())
}
