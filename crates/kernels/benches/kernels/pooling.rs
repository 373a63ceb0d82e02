//! Pooling and upsampling, on the shapes of ResNet and of a U-Net.

use tealight_kernels::*;

use crate::{Bench, rate};

fn square(count: usize, input: usize, output: usize, sampling: Sampling) -> Planes {
    Planes { count, axes: [PlaneAxis { input, output, sampling }; 2] }
}

fn halving(size: usize, padding: usize) -> Sampling {
    Sampling::Sliding(SlidingWindow { size, stride: 2, padding, dilation: 1, counts_padding: true })
}

pub fn run(bench: &Bench) -> Result<()> {
    let linear = Sampling::Linear { align_corners: false };
    let mut global = square(32 * 2048, 1, 1, Sampling::Adaptive);
    global.axes[1].input = 7 * 7;
    let cases = [
        ("max pool 3 × 3 of 32 × 64 × 112²", square(32 * 64, 112, 56, halving(3, 1))),
        ("average pool 2 × 2 of 32 × 64 × 56²", square(32 * 64, 56, 28, halving(2, 0))),
        ("global average pool of 32 × 2048 × 7²", global),
        ("upsample 32 × 64 × 28², nearest", square(32 * 64, 28, 56, Sampling::Nearest)),
        ("upsample 32 × 64 × 28², bilinear", square(32 * 64, 28, 56, linear)),
    ];
    println!("\n{:63}    best  median", "GB/s, read and written");
    let mut wanted = cases.into_iter().filter(|(name, _)| bench.wants(name));
    wanted.try_for_each(|(name, planes)| time(bench, name, planes))
}

fn time(bench: &Bench, name: &str, planes: Planes) -> Result<()> {
    let (backend, Planes { count, axes: [height, width] }) = (&bench.backend, planes);
    let lens = [count * height.input * width.input, count * height.output * width.output];
    let (mut images, mut results) = (bench.random(lens[0])?, bench.random(lens[1])?);
    let mut choices = backend.allocate(DType::U32, count * planes.choice_words())?;
    let (bytes, is_max, accumulate) = (4 * (lens[0] + lens[1]), name.starts_with("max"), false);
    let forward = rate(bytes, &mut || {
        let (input, out, choices) = (images.view(), results.view_mut(), Some(choices.view_mut()));
        match is_max {
            true => backend.max_pool(MaxPool { planes, input, signs: None, out, choices }),
            false => backend.resample(Resample { planes, input, out }),
        }
    })?;
    let backward = rate(bytes, &mut || {
        let (gradient, choices, out) = (results.view(), choices.view(), images.view_mut());
        match is_max {
            true => backend.max_pool_backward(MaxPoolBackward {
                planes,
                gradient,
                choices,
                out,
                accumulate,
            }),
            false => {
                backend.resample_backward(ResampleBackward { planes, gradient, out, accumulate })
            }
        }
    })?;
    println!("{name:63} {forward}\n{:63} {backward}", "  backward");
    Ok(())
}
