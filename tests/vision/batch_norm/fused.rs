//! The fused forms, against their layers one after another.

use tealight::prelude::BatchStatistics::{Frozen, Groups, WholeBatch};
use tealight::prelude::*;

use super::support::*;
use crate::process::alone;

/// A ResNet's first layers.
#[derive(Module)]
pub struct Stem {
    pub conv: Conv2d,
    pub norm: BatchNorm,
    pool: MaxPool2d,
    activation: Option<Activation>,
    is_fused: bool,
}

impl Stem {
    pub fn new(conv: Conv2d, statistics: BatchStatistics) -> Self {
        let norm = BatchNorm::new(conv.weight().shape()[0]).statistics(statistics);
        let pool = MaxPool2d::new(3).stride(2).padding(1);
        Self { conv, norm, pool, activation: Some(Activation::Relu), is_fused: true }
    }
}

impl Layer for Stem {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        if self.is_fused {
            let fused = self.norm.fused().after(&self.conv).activation(self.activation);
            return fused.max_pool(&self.pool).forward(input.clone());
        }
        let normalized = self.norm.forward(&self.conv.forward(input)?)?;
        let activated = self.activation.map(|own| normalized.activate(own)).transpose()?;
        self.pool.forward(&activated.unwrap_or(normalized))
    }
}

fn tensor(shape: &[usize], seed: u64) -> Result<Tensor> {
    Tensor::new(numbers(shape.iter().product(), seed), shape)
}

/// The output, the input's gradient, and each parameter's gradient or new values, after one pass.
fn results(stem: &Stem, shape: [usize; 4], device: Device) -> Result<Vec<Vec<f32>>> {
    stem.prepare(device, 0);
    let channels = stem.norm.weight().element_count();
    let weights = Vec::from_iter([1.5, -0.5, 0.0].into_iter().cycle().take(channels));
    stem.norm.weight().set(&Tensor::new(weights, [channels])?)?;
    stem.norm.bias().set(&tensor(&[channels], 2)?)?;
    let input = tensor(&shape, 3)?.tracked()?;
    let output = Pass::training(0, 0).device(device).run(|| stem.forward(&input))?;
    output.mul(&tensor(output.shape(), 4)?)?.sum_all()?.backward()?;
    let of_parameter = |own: Parameter| Ok(own.gradient()?.unwrap_or(own.tensor()));
    let all = [Ok(output), Ok(input.gradient().unwrap())].into_iter();
    all.chain(stem.parameters().into_iter().map(of_parameter))
        .map(|own: Result<_>| own?.to_vec())
        .collect()
}

fn assert_fusing_changes_nothing(
    build: impl Fn() -> Stem,
    shape: [usize; 4],
    device: Device,
) -> Result<()> {
    let expected = results(&Stem { is_fused: false, ..build() }, shape, device)?;
    for (index, (found, expected)) in
        results(&build(), shape, device)?.iter().zip(&expected).enumerate()
    {
        assert_close(
            found,
            expected,
            1e-4,
            &(build().summary(), build().activation, device, index),
        );
    }
    Ok(())
}

#[test]
fn a_fused_stem_is_its_layers_under_weights_of_any_sign() -> Result<()> {
    let activations = [None, Some(Activation::LeakyRelu(0.2)), Some(Activation::Gelu)];
    for device in devices() {
        for (statistics, activation) in [WholeBatch, Groups(2), Frozen].into_iter().zip(activations)
        {
            let conv = || Conv2d::new(2, 6, 3).stride([2, 1]).padding(1).without_bias();
            assert_fusing_changes_nothing(
                || Stem { activation, ..Stem::new(conv(), statistics) },
                [5, 2, 9, 7],
                device,
            )?;
        }
        assert_fusing_changes_nothing(
            || Stem::new(Conv2d::new(2, 3, 1), Frozen),
            [2, 2, 5, 4],
            device,
        )?;
    }
    Ok(())
}

/// Three of these examples make a chunk. So chunks hold whole groups of one, and parts of the others.
#[test]
fn a_stem_in_chunks_has_the_statistics_of_the_batch_or_of_the_groups() -> Result<()> {
    for statistics in [WholeBatch, Groups(4), Groups(1)] {
        let stem = || {
            let stem = Stem::new(Conv2d::new(1, 9, 3).without_bias(), statistics);
            Stem { pool: MaxPool2d::new(9).stride(8), activation: None, ..stem }
        };
        assert_fusing_changes_nothing(stem, [5, 1, 251, 253], Device::cpu())?;
    }
    Ok(())
}

/// The most memory that `work` takes beyond what is in use, in multiples of `tensor_bytes`.
fn peak_of(tensor_bytes: usize, work: impl Fn() -> Result<()>) -> Result<f64> {
    let before = Device::cpu().memory().used_bytes;
    Device::cpu().release()?;
    Device::cpu().reset_peak();
    work().map(|()| (Device::cpu().memory().peak_bytes - before) as f64 / tensor_bytes as f64)
}

#[test]
fn a_stem_never_holds_its_convolutions_output() -> Result<()> {
    alone(&[], || {
        let (stem, input) =
            (Stem::new(Conv2d::new(1, 64, 1), WholeBatch), tensor(&[64, 1, 64, 64], 0)?);
        let stem = Stem { pool: MaxPool2d::new(4), ..stem };
        let step = || Pass::training(0, 0).run(|| stem.forward(&input)?.sum_all())?.backward();
        let peak = peak_of(64 * 64 * 64 * 64 * 4, step)?;
        assert!(peak < 0.5, "{peak}");
        Ok(())
    })
}

#[derive(Module)]
struct Residual {
    convs: [Conv2d; 2],
    norms: [BatchNorm; 2],
}

impl Layer for Residual {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [first, second] = [0, 1]
            .map(|at| self.norms[at].fused().after(&self.convs[at]).activation(Activation::Relu));
        second.residual(input).forward(first.forward(input.clone())?)
    }
}

fn residual(channels: usize) -> Residual {
    let convs = [(); 2].map(|()| Conv2d::new(channels, channels, 3).padding(1).without_bias());
    Residual { convs, norms: [(); 2].map(|()| BatchNorm::new(channels)) }
}

#[test]
fn a_residual_block_keeps_three_tensors_and_infers_in_place() -> Result<()> {
    alone(&[], || {
        let (block, input) = (residual(4), tensor(&[256, 4, 32, 32], 0)?.tracked()?);
        let bytes = 4 * input.element_count();
        let inference =
            peak_of(bytes, || Pass::inference().run(|| block.forward(&input)).map(drop))?;
        let forward = || Pass::training(0, 0).run(|| block.forward(&input)?.sum_all());
        let kept = peak_of(bytes, || forward().map(drop))?;
        let step = peak_of(bytes, || forward()?.backward())?;
        // Beside the input. The rest is the convolutions' scratch space.
        assert!(inference < 2.5 && kept < 3.5 && step < 4.5, "{inference}, {kept}, {step}");
        Ok(())
    })
}

#[test]
fn a_small_resnet_trains_alike_under_every_plan_and_in_16_bits() -> Result<()> {
    let labels = Field::id_rows(Vec::from_iter((0..8).map(|at| at % 3)));
    let data =
        Dataset::from_arrays([Field::float_rows(numbers(8 * 72, 0), &[2, 6, 6])?], [labels])?;
    let build = |is_fused, is_recomputed| {
        let stem = Stem { is_fused, ..Stem::new(Conv2d::new(2, 3, 3).padding(1), WholeBatch) };
        let body = Block::new(Sequential::new().add(stem).add(residual(3)));
        let body = if is_recomputed { body.recomputed().streamed() } else { body };
        let model =
            Sequential::new().add(body).add(Lambda::new(Tensor::flatten)).add(Dense::new(27, 3));
        Groups(2).apply(&model).map(|()| model)
    };
    let plain = build(false, false)?;
    let losses = trainer(&plain, 8).fit(&data, 2)?.losses().to_vec();
    let model = build(true, true)?;
    trainer(&model, 8).devices([Device::cpu(); 2]).micro_batch(2).fit(&data, 2)?;
    assert_state(&model, &state(&plain), &"split");

    let device = *devices().last().unwrap();
    for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::MixedBf16, 5e-2)] {
        let model = build(true, true)?;
        let history = trainer(&model, 8).device(device).precision(precision).fit(&data, 2)?;
        assert_close(history.losses(), &losses, tolerance, &precision);
    }
    WholeBatch.apply(&model)?;
    assert_refused(
        trainer(&model, 8).micro_batch(2).fit(&data, 1),
        &["`0.0.norm`", "--batch-norm frozen"],
    );
    Ok(())
}
