//! The convolutions of ResNet, ViT and MobileNet, on a batch of 32 images of 224 × 224.

use tealight_kernels::ConvPass::{Forward, InputGradient, WeightGradient};
use tealight_kernels::{Conv, ConvGeometry, ConvInputGradient, ConvWeightGradient, Result};

use crate::{Bench, rate};

const BATCH: usize = 32;
/// The model; the input's side, the input and output channels and the groups; the kernel's side,
/// the stride and the padding.
const LAYERS: [(&str, [usize; 4], [usize; 3]); 18] = [
    ("ResNet-18", [224, 3, 64, 1], [7, 2, 3]),
    ("ResNet-18", [56, 64, 64, 1], [3, 1, 1]),
    ("ResNet-18", [28, 128, 128, 1], [3, 1, 1]),
    ("ResNet-18", [14, 256, 256, 1], [3, 1, 1]),
    ("ResNet-18", [7, 512, 512, 1], [3, 1, 1]),
    ("ResNet-18", [56, 64, 128, 1], [3, 2, 1]),
    ("ResNet-18", [28, 128, 256, 1], [3, 2, 1]),
    ("ResNet-18", [14, 256, 512, 1], [3, 2, 1]),
    ("ResNet-18", [56, 64, 128, 1], [1, 2, 0]),
    ("ResNet-18", [28, 128, 256, 1], [1, 2, 0]),
    ("ResNet-18", [14, 256, 512, 1], [1, 2, 0]),
    ("ResNet-50", [56, 64, 256, 1], [1, 1, 0]),
    ("ResNet-50", [14, 1024, 256, 1], [1, 1, 0]),
    ("ResNet-50", [7, 512, 2048, 1], [1, 1, 0]),
    ("ViT", [224, 3, 768, 1], [16, 16, 0]),
    ("MobileNet depthwise", [56, 144, 144, 144], [3, 1, 1]),
    ("MobileNet depthwise", [56, 144, 144, 144], [3, 2, 1]),
    ("MobileNet depthwise", [14, 576, 576, 576], [3, 1, 1]),
];

pub fn run(bench: &Bench) -> Result<()> {
    println!("\n{:79}    best  median", "GFLOP/s, counted as direct convolution");
    for (model, [side, inputs, outputs, groups], [kernel, stride, padding]) in LAYERS {
        let plain = ConvGeometry::new([BATCH, inputs, side, side], outputs, [kernel; 2]);
        let geometry =
            ConvGeometry { groups, stride: [stride; 2], padding: [padding; 2], ..plain }.fitted();
        for (pass, label) in [
            (Forward, "forward"),
            (InputGradient, "input gradient"),
            (WeightGradient, "weight gradient"),
        ] {
            let name = format!(
                "{model} conv {kernel}x{kernel}/{stride}, {inputs} to {outputs} at {side}: {label}"
            );
            // Pictures need no gradient.
            if !bench.wants(&name) || (pass == InputGradient && inputs == 3) {
                continue;
            }
            let random = |shape: [usize; 4]| bench.random(shape.iter().product());
            let (mut input, mut weight) =
                (random(geometry.input_shape())?, random(geometry.weight_shape())?);
            let (mut output, backend) = (random(geometry.output_shape())?, &bench.backend);
            let mut scratch = bench.random(backend.conv_scratch_len(&geometry, pass))?;
            let rate = rate(geometry.flop() as usize, &mut || {
                let (scratch, bias, accumulate) = (scratch.view_mut(), None, false);
                match pass {
                    Forward => {
                        let (input, weight, out) = (input.view(), weight.view(), output.view_mut());
                        backend.conv(Conv {
                            geometry,
                            input,
                            weight,
                            bias,
                            scratch,
                            out,
                            accumulate,
                        })
                    }
                    InputGradient => {
                        let (gradient, weight, out) =
                            (output.view(), weight.view(), input.view_mut());
                        let args = ConvInputGradient {
                            geometry,
                            gradient,
                            weight,
                            bias,
                            scratch,
                            out,
                            accumulate,
                        };
                        backend.conv_input_gradient(args)
                    }
                    WeightGradient => {
                        let (input, gradient, out) =
                            (input.view(), output.view(), weight.view_mut());
                        let args = ConvWeightGradient {
                            geometry,
                            input,
                            gradient,
                            scratch,
                            out,
                            accumulate,
                        };
                        backend.conv_weight_gradient(args)
                    }
                }
            })?;
            println!("{name:79} {rate}");
        }
    }
    Ok(())
}
