//! candle and candle-nn computations as layers.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::GradientCheck;
use tealight::candle_core::Tensor as CandleTensor;
use tealight::candle_nn::{self, VarBuilder, ops};
use tealight::prelude::*;

use crate::support::{assert_refused, devices, random, take_gradients, weights};

/// Noisy 6 × 6 pictures of one bar, across (class 0) or down (class 1).
fn bars(count: usize) -> Result<Dataset> {
    let mut random = StdRng::seed_from_u64(0);
    let picture = |index: usize| {
        let (class, place) = (index % 2, random.random_range(0..6));
        let is_bar = |pixel: usize| [pixel / 6, pixel % 6][class] == place;
        let pixels = (0..36).map(|pixel| f32::from(is_bar(pixel)) + random.random_range(-0.3..0.3));
        Example::new(
            Field::shaped(Vec::from_iter(pixels), &[1, 6, 6]).unwrap(),
            Field::id(class as u32),
        )
    };
    Ok(Dataset::from_examples((0..count).map(picture))?)
}

#[test]
fn a_convolutional_net_learns_to_tell_bars_apart() -> Result<()> {
    let (train, validation) = bars(160)?.split(0.25);
    for device in devices() {
        let model = Sequential::new()
            .add(CandleLayer::new(|weights| {
                candle_nn::conv2d(1, 4, 3, Default::default(), weights)
            })?)
            .add(CandleLayer::function(|maps| max_pool2d(&maps.relu()?, 2)?.flatten_from(1)))
            .add(Dropout::new(0.1))
            .add(SoftmaxHead::new(16, 2));
        let mut trainer = Trainer::new(&model, Adam::new(0.03)).device(device).progress(false);
        let before = trainer.evaluate(&validation)?.accuracy().unwrap();
        trainer.fit(&train, 12)?;
        let after = trainer.evaluate(&validation)?.accuracy().unwrap();
        assert!(before < 0.8 && after >= 0.95, "from {before} to {after} on {device}");
    }
    Ok(())
}

/// Linear, a norm, and Linear again.
fn sandwich(
    norm: fn(
        &CandleTensor,
        &CandleTensor,
        &CandleTensor,
    ) -> tealight::candle_core::Result<CandleTensor>,
) -> Result<CandleLayer> {
    CandleLayer::new(move |weights: VarBuilder| {
        let parts = candle_nn::layer_norm(6, 1e-5, weights.pp("norm"))?;
        Ok(candle_nn::seq()
            .add(candle_nn::linear(4, 6, weights.pp("first"))?)
            .add_fn(move |input| norm(input, parts.weight(), parts.bias().unwrap()))
            .add(candle_nn::linear(6, 3, weights.pp("second"))?))
    })
}

fn backward(layer: &CandleLayer) -> Result<()> {
    let output = Pass::training(0, 0).run(|| layer.forward(&random(&[5, 4], 0).tracked()?))?;
    output.mul(&random(output.shape(), 1))?.sum_all()?.backward()
}

#[test]
fn gradients_that_layer_norm_drops_are_named_and_the_slow_form_has_them() -> Result<()> {
    let fast = sandwich(|input, weight, bias| {
        input.apply(&candle_nn::LayerNorm::new(weight.clone(), bias.clone(), 1e-5))
    })?;
    assert_refused(backward(&fast), &["`first.weight`", "`norm.bias`", "layer_norm_slow"]);

    let slow = sandwich(|input, weight, bias| ops::layer_norm_slow(input, weight, bias, 1e-5))?;
    backward(&slow)?;
    assert_eq!(take_gradients(&slow).len(), slow.parameter_count());
    let check = GradientCheck::new().parameters(slow.parameters());
    check.run(&[random(&[5, 4], 0)], |input| slow.forward(&input[0]))
}

#[test]
fn a_gradient_dropped_behind_a_residual_connection_is_noticed() {
    let layer = CandleLayer::function(|input| input + ops::softmax_last_dim(input)?);
    assert_refused(backward(&layer), &["the input", "softmax"]);
}

#[test]
fn candles_own_random_numbers_are_refused() {
    let layer = CandleLayer::function(|input| ops::dropout(input, 0.5));
    assert_refused(backward(&layer), &["tealight's `Dropout`"]);
}

#[test]
fn running_statistics_change_only_when_a_step_is_committed() -> Result<()> {
    let norm = CandleLayer::new(|weights| candle_nn::batch_norm(4, 1e-5, weights))?;
    let mut optimizer = Optimizer::new(Sgd::new(0.0), norm.parameters());
    let before = weights(&norm);

    backward(&norm)?;
    optimizer.clear_gradients();
    optimizer.step()?;
    assert_eq!(weights(&norm), before);

    backward(&norm)?;
    assert_eq!(weights(&norm), before);
    optimizer.step()?;
    assert_ne!(weights(&norm), before);
    Ok(())
}

/// The gradient of the sum of a layer's output.
fn input_gradient(layer: &CandleLayer, input: &Tensor) -> Result<Vec<f32>> {
    let input = input.tracked()?;
    Pass::training(0, 0).run(|| layer.forward(&input))?.sum_all()?.backward()?;
    input.gradient().unwrap().to_vec()
}

#[test]
fn max_pooling_gives_each_windows_gradient_to_one_largest_element() -> Result<()> {
    #[rustfmt::skip]
    let (pixels, expected) = (
        [1., 4., 5., 5., 9.,
         2., 3., 5., 5., 9.,
         9., 9., 9., 9., 9.],
        [0., 1., 1., 0., 0.,
         0., 0., 0., 0., 0.,
         0., 0., 0., 0., 0.],
    );
    let pool = CandleLayer::function(|images| max_pool2d(images, 2));
    assert_eq!(input_gradient(&pool, &Tensor::new(pixels, [1, 1, 3, 5])?)?, expected);

    for device in devices() {
        let images = random(&[2, 3, 7, 8], 0).to_device(device)?.to_candle()?;
        let values = |pooled| Tensor::from_candle(&pooled)?.to_vec();
        assert_eq!(values(max_pool2d(&images, (2, 3))?)?, values(images.max_pool2d((2, 3))?)?);
    }
    assert_refused(pool.forward(&random(&[1, 1, 1, 4], 0)), &["2 × 2", "1 × 4"]);
    Ok(())
}

type Function = fn(&CandleTensor) -> tealight::candle_core::Result<CandleTensor>;

#[test]
fn candles_wrong_gradients_are_refused() -> Result<()> {
    let functions: [Function; 6] = [
        |images| images.max_pool2d(2),
        |images| images.relu()?.max_pool2d((1, 2)),
        |images| images.abs()?.log()?.max_pool2d(2),
        |images| images.avg_pool2d(2)? + (images.max_pool2d(2)? * 0.2)?,
        |images| images.avg_pool2d(3),
        // The upsampling's gradient replaces the other path's.
        |images| images.upsample_nearest2d(16, 16)?.avg_pool2d(2)? + images.sqr()?,
    ];
    for (index, function) in functions.into_iter().enumerate() {
        let shape = [2, 2, 8, 8];
        let flat = Tensor::full(0.0, shape, Device::cpu())?;
        for images in [random(&shape, 0), random(&shape, 1).scale(100.0)?, flat] {
            println!("function {index}");
            let gradient = input_gradient(&CandleLayer::function(function), &images);
            assert_refused(gradient, &["the input", "tealight::layers::max_pool2d"]);
        }
    }
    Ok(())
}

#[test]
fn a_gradient_that_is_wrong_only_for_a_later_shape_or_a_thawed_weight_is_refused() -> Result<()> {
    let pool = CandleLayer::function(|images| images.avg_pool2d(2));
    assert_eq!(input_gradient(&pool, &random(&[1, 1, 4, 4], 0))?, [0.25; 16]);
    assert_refused(input_gradient(&pool, &random(&[1, 1, 5, 5], 0)), &["avg_pool2d"]);

    let shifted = CandleLayer::new(|weights| {
        let shift = weights.get((1, 1, 4, 4), "shift")?;
        Ok(candle_nn::func(move |input| input.broadcast_add(&shift.max_pool2d(2)?)))
    })?;
    let images = random(&[3, 1, 2, 2], 0);
    shifted.parameters()[0].set_frozen(true);
    assert_eq!(input_gradient(&shifted, &images)?, [1.0; 12]);
    shifted.parameters()[0].set_frozen(false);
    assert_refused(input_gradient(&shifted, &images), &["`shift`"]);
    Ok(())
}

#[test]
fn right_gradients_pass_whatever_their_kinks_and_jumps() -> Result<()> {
    let functions: [Function; 7] = [
        |input| input.relu(),
        |input| (input - 0.3)?.abs()?.sum_all(),
        |input| input.clamp(-0.4, 0.4)?.max_keepdim(3),
        |input| max_pool2d(&input.relu()?, 2),
        |input| input * input.gt(0.3)?.to_dtype(input.dtype())?,
        |input| (input * 50.0)?.sin(),
        // Each fold doubles the number of points that have no derivative.
        |input| (0..6).try_fold(input.clone(), |folded, _| (folded.abs()? * 2.0)? - 1.0),
    ];
    for seed in 0..20 {
        let input = random(&[2, 1, 2 + seed as usize % 3, 4], seed);
        for function in functions {
            input_gradient(&CandleLayer::function(function), &input)?;
        }
        let net = CandleLayer::new(|weights| {
            let layer =
                |name, inputs, outputs| candle_nn::linear(inputs, outputs, weights.pp(name));
            let gate = weights.get(1, "gate")?;
            Ok(candle_nn::seq()
                .add(layer("first", 4, 8)?)
                .add_fn(move |input| (input.broadcast_mul(&gate)? + input.tanh()?)?.relu())
                .add(layer("second", 8, 2)?)
                .add_fn(|input| input.relu()))
        })?;
        net.prepare(Device::cpu(), seed);
        input_gradient(&net, &input)?;
    }
    Ok(())
}
