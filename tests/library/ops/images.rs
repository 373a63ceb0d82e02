//! Convolution, pooling and upsampling: their rows of the table, and PyTorch's numbers for the layers.

use std::iter::zip;

use tealight::candle_core::{self, Tensor as Exact};
use tealight::prelude::*;

use super::pytorch::compare;
use super::table::Input::*;
use super::table::{Row, Run, op};

pub fn rows() -> Vec<Row> {
    convolutions().into_iter().chain(poolings()).collect()
}

fn with_bias(images: Exact, bias: &Exact) -> candle_core::Result<Exact> {
    images.broadcast_add(
        &bias.reshape([&[bias.elem_count()], &[1; 2][4 - images.rank()..]].concat())?,
    )
}

fn convolutions() -> Vec<Row> {
    fn halving() -> ConvOptions {
        ConvOptions::new().stride(2).padding(1)
    }
    vec![
        op(
            "conv2d",
            |x| x[0].conv2d(&x[1], Some(&x[2]), halving()),
            |x| with_bias(x[0].conv2d(&x[1], 1, 2, 1, 1)?, &x[2]),
        )
        .on(&[Floats(&[2, 3, 5, 7]), Floats(&[5, 3, 3, 3]), Floats(&[5])])
        .refuses(&[Floats(&[3, 5, 7]), Floats(&[5, 3, 3, 3]), Floats(&[5])], "`unsqueeze`")
        .refuses(&[Floats(&[2, 5, 7, 3]), Floats(&[5, 3, 3, 3]), Floats(&[5])], "takes 3 channels")
        .refuses(&[Floats(&[2, 3, 5, 7]), Floats(&[5, 3, 3]), Floats(&[5])], "takes a weight")
        .refuses(
            &[Floats(&[2, 3, 5, 7]), Floats(&[5, 3, 3, 3]), Floats(&[3])],
            "each of 5 channels",
        )
        .refuses(&[Floats(&[2, 3, 1, 7]), Floats(&[5, 3, 4, 3]), Floats(&[5])], "spans 4 × 3")
        .refuses(&[Floats(&[2, 3, 0, 7]), Floats(&[5, 3, 1, 1]), Floats(&[5])], "no size of 0")
        .refuses(&[Ids(&[1]), Floats(&[5, 3, 3, 3]), Floats(&[5])], "floats"),
        op(
            "conv2d in groups",
            |x| x[0].conv2d(&x[1], None, ConvOptions::new().groups(3).dilation(2).same_padding()),
            |x| x[0].conv2d(&x[1], 2, 1, 2, 3),
        )
        .on(&[Floats(&[2, 6, 4, 5]), Floats(&[3, 2, 3, 3])])
        .on(&[Floats(&[2, 3, 4, 5]), Floats(&[6, 1, 3, 3])])
        .refuses(&[Floats(&[2, 4, 4, 5]), Floats(&[3, 1, 3, 3])], "4 channels into 3 groups")
        .refuses(&[Floats(&[2, 3, 4, 5]), Floats(&[5, 1, 3, 3])], "5 channels into 3 groups"),
        op(
            "conv1d",
            |x| x[0].conv1d(&x[1], Some(&x[2]), halving()),
            |x| with_bias(x[0].conv1d(&x[1], 1, 2, 1, 1)?, &x[2]),
        )
        .on(&[Floats(&[3, 2, 11]), Floats(&[5, 2, 4]), Floats(&[5])])
        .refuses(
            &[Floats(&[3, 2, 1]), Floats(&[5, 2, 4]), Floats(&[5])],
            "spans 4 into an input of 1",
        ),
        op(
            "conv_transpose2d",
            |x| x[0].conv_transpose2d(&x[1], Some(&x[2]), halving().output_padding(1)),
            |x| with_bias(x[0].conv_transpose2d(&x[1], 1, 1, 2, 1)?, &x[2]),
        )
        .on(&[Floats(&[2, 3, 3, 4]), Floats(&[3, 5, 3, 3]), Floats(&[5])])
        .refuses(&[Floats(&[2, 3, 3, 4]), Floats(&[5, 3, 3, 3]), Floats(&[3])], "takes 5 channels")
        .refuses(&[Floats(&[2, 3, 1, 4]), Floats(&[3, 5, 1, 1]), Floats(&[5])], "nothing left"),
        op(
            "conv_transpose1d",
            |x| x[0].conv_transpose1d(&x[1], None, halving()),
            |x| x[0].conv_transpose1d(&x[1], 1, 0, 2, 1, 1),
        )
        .on(&[Floats(&[2, 3, 5]), Floats(&[3, 2, 4])]),
    ]
}

/// Doubles the last dimension: each element becomes two, a quarter of the way to each neighbour.
fn doubled(x: &Exact) -> candle_core::Result<Exact> {
    let (last, padded) = (x.rank() - 1, x.pad_with_same(x.rank() - 1, 1, 1)?);
    let towards = |start| (x * 0.75)? + (padded.narrow(last, start, x.dim(last)?)? * 0.25)?;
    Exact::stack(&[towards(0)?, towards(2)?], last + 1)?.flatten_from(last)
}

fn poolings() -> Vec<Row> {
    let of_images = [
        op("max_pool2d", |x| x[0].max_pool2d([2, 3]), |x| x[0].max_pool2d((2, 3))),
        op(
            "avg_pool2d",
            |x| x[0].avg_pool2d(PoolOptions::new(3).stride(2)),
            |x| x[0].avg_pool2d_with_stride(3, 2),
        ),
        op(
            "adaptive_max_pool2d",
            |x| x[0].adaptive_max_pool2d([3, 2]),
            |x| x[0].max_pool2d((1, 3)),
        ),
        op("adaptive_avg_pool2d", |x| x[0].adaptive_avg_pool2d(1), |x| x[0].mean_keepdim((2, 3))),
        op(
            "upsample_nearest2d",
            |x| x[0].upsample_nearest2d(12),
            |x| x[0].upsample_nearest2d(12, 12),
        ),
        op(
            "upsample_bilinear2d",
            |x| x[0].upsample_bilinear2d([6, 12], false),
            |x| doubled(&doubled(&x[0])?.t()?)?.t(),
        ),
    ];
    let of_lines = [
        op("max_pool1d", |x| x[0].max_pool1d(3), |x| x[0].reshape((2, 3, 2, 3))?.max(3)),
        op("avg_pool1d", |x| x[0].avg_pool1d(2), |x| x[0].reshape((2, 3, 3, 2))?.mean(3)),
        op("adaptive_max_pool1d", |x| x[0].adaptive_max_pool1d(1), |x| x[0].max_keepdim(2)),
        op("adaptive_avg_pool1d", |x| x[0].adaptive_avg_pool1d(1), |x| x[0].mean_keepdim(2)),
        op("upsample_nearest1d", |x| x[0].upsample_nearest1d(12), |x| x[0].upsample_nearest1d(12)),
        op("upsample_linear1d", |x| x[0].upsample_linear1d(12, false), |x| doubled(&x[0])),
    ];
    let of_images = of_images.map(|row| {
        row.on(&[Floats(&[2, 2, 3, 6])])
            .refuses(&[Floats(&[2, 3, 6])], "[examples, channels, height, width]")
            .refuses(&[Floats(&[2, 2, 3, 0])], "no size of 0")
    });
    let of_lines = of_lines.map(|row| {
        row.on(&[Floats(&[2, 3, 6])])
            .refuses(&[Floats(&[2, 2, 3, 6])], "[examples, channels, length]")
    });
    of_images.into_iter().chain(of_lines).collect()
}

/// The op with a layer's options, after checking that the layer takes those weights and gives the same.
macro_rules! as_in {
    ($op:ident, $layer:expr) => {
        |x| {
            let layer = $layer;
            let output = x[0].$op(&x[1], x.get(2), layer.options())?;
            assert_eq!(layer.parameters().len(), x.len() - 1);
            zip(layer.parameters(), &x[1..])
                .try_for_each(|(own, values)| own.set(&values.detach()?))?;
            assert_eq!(layer.forward(&x[0])?.to_vec()?, output.to_vec()?);
            Ok(output)
        }
    };
}

#[test]
fn convolutions_give_the_values_and_gradients_of_pytorch() {
    let layers: [(_, Run); _] = [
        ("strided", as_in!(conv2d, Conv2d::new(3, 2, (3, 2)).stride((2, 3)).padding((1, 2)))),
        ("grouped", as_in!(conv2d, Conv2d::new(4, 6, 2).dilation([2, 3]).groups(2))),
        ("same", as_in!(conv2d, Conv2d::new(2, 1, [2, 4]).same_padding().dilation([3, 1]))),
        (
            "depthwise",
            as_in!(conv2d, Conv2d::new(2, 4, 3).without_bias().stride(2).padding(1).groups(2)),
        ),
        ("pointwise", as_in!(conv2d, Conv2d::new(3, 2, 1).stride(2).without_bias())),
        ("line", as_in!(conv1d, Conv1d::new(4, 2, 3).stride(2).padding(3).dilation(2).groups(2))),
        ("same line", as_in!(conv1d, Conv1d::new(2, 3, 4).same_padding())),
        (
            "transposed",
            as_in!(conv_transpose2d, {
                ConvTranspose2d::new(3, 2, [3, 4]).stride(2).padding(1).output_padding([1, 0])
            }),
        ),
        (
            "transposed with gaps",
            as_in!(conv_transpose2d, {
                let layer = ConvTranspose2d::new(4, 2, 2).stride([3, 2]).padding([0, 1]);
                layer.output_padding(2).groups(2).dilation([1, 3])
            }),
        ),
        (
            "transposed line",
            as_in!(conv_transpose1d, {
                let layer = ConvTranspose1d::new(2, 3, 3).stride(2).padding(2);
                layer.output_padding(1).without_bias().dilation(2)
            }),
        ),
    ];
    compare("convolution", layers);
}

#[test]
fn poolings_give_the_values_and_gradients_of_pytorch() {
    let layers: [(_, Run); _] = [
        ("max", |x| MaxPool2d::new(2).forward(&x[0])),
        ("overlapping max", |x| MaxPool2d::new(3).stride(2).padding(1).forward(&x[0])),
        ("dilated max", |x| {
            let layer = MaxPool2d::new([2, 3]).stride([3, 2]).padding(1).dilation([2, 1]);
            layer.ceil_mode(true).forward(&x[0])
        }),
        ("max of a line", |x| {
            MaxPool1d::new(3).stride(2).padding(1).dilation(2).ceil_mode(true).forward(&x[0])
        }),
        ("adaptive max", |x| AdaptiveMaxPool2d::new([2, 4]).forward(&x[0])),
        ("adaptive max of a line", |x| AdaptiveMaxPool1d::new(4).forward(&x[0])),
        ("average", |x| AvgPool2d::new([3, 4]).stride(2).padding(1).ceil_mode(true).forward(&x[0])),
        ("average without padding", |x| {
            let layer = AvgPool2d::new(3).stride([2, 3]).padding(1).ceil_mode(true);
            layer.count_include_pad(false).forward(&x[0])
        }),
        ("average of a line", |x| AvgPool1d::new(2).padding(1).ceil_mode(true).forward(&x[0])),
        ("adaptive average", |x| AdaptiveAvgPool2d::new([3, 4]).forward(&x[0])),
        ("global average", |x| Flatten::new().forward(&AdaptiveAvgPool2d::new(1).forward(&x[0])?)),
        ("adaptive average of a line", |x| AdaptiveAvgPool1d::new(3).forward(&x[0])),
        ("nearest", |x| Upsample::new([2, 3]).forward(&x[0])),
        ("nearest to a size", |x| Upsample::to_size([3, 8]).forward(&x[0])),
        ("nearest of a line", |x| Upsample::to_size(82).forward(&x[0])),
        ("bilinear", |x| Upsample::new(2).linear().forward(&x[0])),
        ("bilinear with corners", |x| {
            Upsample::to_size([3, 8]).linear().align_corners(true).forward(&x[0])
        }),
        ("linear", |x| Upsample::new(3).linear().forward(&x[0])),
    ];
    compare("pooling", layers);
}
