use std::iter::zip;

use tealight_kernels::DType::{self, *};
use tealight_kernels::Sampling::{self, Adaptive, Linear, Nearest, Sliding};
use tealight_kernels::{
    MaxPool, MaxPoolBackward, PlaneAxis, Planes, Resample, ResampleBackward, Result, SlidingWindow,
};

use crate::contracts::assert_refused;
use crate::support::*;

fn sized(input: usize, output: usize, sampling: Sampling) -> PlaneAxis {
    PlaneAxis { input, output, sampling }
}

/// `[size, stride, padding, dilation]`. Padding counts in an average if the input's size is even.
fn sliding(
    input: usize,
    output: usize,
    [size, stride, padding, dilation]: [usize; 4],
) -> PlaneAxis {
    let counts_padding = input.is_multiple_of(2);
    sized(input, output, Sliding(SlidingWindow { size, stride, padding, dilation, counts_padding }))
}

fn windows() -> Vec<Planes> {
    let line = sliding(1, 1, [1, 1, 0, 1]);
    let cases = [
        (6, [sliding(9, 5, [3, 2, 1, 1]), sliding(38, 19, [3, 2, 1, 1])]),
        (2, [sliding(6, 4, [3, 2, 1, 1]), sliding(7, 3, [2, 3, 0, 1])]),
        (3, [sliding(4, 3, [2, 1, 0, 1]), sliding(21, 21, [5, 1, 2, 1])]),
        (0, [line, sliding(4, 2, [2, 2, 0, 1])]),
        (5, [sized(7, 3, Adaptive), sized(5, 8, Adaptive)]),
        // Windows with more choices than a byte has, and one that is wider than a block.
        (2, [sliding(18, 2, [17, 1, 0, 1]), sliding(19, 4, [16, 1, 0, 1])]),
        (3, [line, sized(1300, 1, Adaptive)]),
        // Several tiles in each direction, and enough work for threads.
        (1, [line, sliding(1101, 551, [3, 2, 1, 1])]),
        (4, [sliding(95, 24, [5, 4, 1, 1]), sliding(90, 15, [7, 6, 1, 1])]),
    ];
    cases.map(|(count, axes)| Planes { count, axes }).into()
}

/// The positions that an output reads, each with its weight.
fn taps(PlaneAxis { input, output, sampling }: PlaneAxis, at: usize) -> Vec<(usize, f64)> {
    let (ratio, centre) = (input as f64 / output as f64, at as f64);
    let weighted = |positions: Vec<usize>, count: usize| {
        positions.into_iter().map(|position| (position, 1.0 / count as f64)).collect()
    };
    match sampling {
        Sliding(SlidingWindow { size, stride, padding, dilation, counts_padding }) => {
            let padded = (0..size).map(|tap| at * stride + tap * dilation);
            let padded = padded.filter(|&position| position < input + 2 * padding);
            let inside = padded.clone().filter_map(|position| position.checked_sub(padding));
            let inside = Vec::from_iter(inside.filter(|&position| position < input));
            let count = if counts_padding { padded.count() } else { inside.len() };
            weighted(inside, count)
        }
        Adaptive => {
            let overlaps =
                |own: &usize| (own + 1) * output > at * input && own * output < (at + 1) * input;
            weighted((0..input).filter(overlaps).collect(), (0..input).filter(overlaps).count())
        }
        Nearest => vec![(at * input / output, 1.0)],
        Linear { align_corners } => {
            let centre = match align_corners {
                true => centre * (input - 1) as f64 / (output - 1).max(1) as f64,
                false => ((centre + 0.5) * ratio - 0.5).clamp(0.0, (input - 1) as f64),
            };
            let nearness = (0..input).map(|own| (own, 1.0 - (own as f64 - centre).abs()));
            nearness.filter(|&(_, weight)| weight > 0.0).collect()
        }
    }
}

/// For each output, the inputs that it reads, in order and with their weights.
fn reads(Planes { count, axes: [height, width] }: Planes) -> Vec<Vec<(usize, f64)>> {
    let [rows, columns] =
        [height, width].map(|axis| Vec::from_iter((0..axis.output).map(|at| taps(axis, at))));
    let mut all = Vec::new();
    for plane in 0..count {
        for (rows, columns) in
            rows.iter().flat_map(|own| columns.iter().map(move |other| (own, other)))
        {
            let of_row = |&(row, tall): &(usize, f64)| {
                let start = (plane * height.input + row) * width.input;
                columns.iter().map(move |&(column, wide)| (start + column, tall * wide))
            };
            all.push(rows.iter().flat_map(of_row).collect());
        }
    }
    all
}

fn input_len(planes: Planes) -> usize {
    planes.count * planes.axes[0].input * planes.axes[1].input
}

/// Each case in float32 and in one 16-bit type, adding to the gradient in one of the two.
fn variants(cases: Vec<Planes>) -> impl Iterator<Item = (Planes, DType, bool)> {
    zip(0.., cases).flat_map(|(index, planes)| {
        [(planes, F32, index % 2 == 0), (planes, [F16, BF16][index / 2 % 2], index % 2 == 1)]
    })
}

#[test]
fn a_maximum_is_the_first_of_equals_or_the_last_nan_and_gets_the_gradient() -> Result<()> {
    on_every_device(|device| {
        let dilated = [sliding(9, 4, [3, 2, 1, 2]), sliding(40, 36, [3, 1, 1, 3])];
        let in_the_padding = [sliding(3, 3, [1, 1, 0, 1]), sliding(2, 3, [2, 1, 1, 3])];
        let more = [dilated, in_the_padding].map(|axes| Planes { count: 2, axes });
        for case @ (planes, dtype, accumulate) in variants([windows(), more.into()].concat()) {
            let values =
                device.below(input_len(planes), 400).into_iter().map(|number| match number {
                    0..4 => f64::NAN,
                    4..160 => f64::NEG_INFINITY,
                    _ => f64::from(number % 7) - 5.0,
                });
            let (values, reads) = (Vec::from_iter(values), reads(planes));
            let choose = |reads: &Vec<(usize, f64)>| {
                let better = |best, at: usize| values[at] > values[best] || values[at].is_nan();
                reads
                    .iter()
                    .map(|read| read.0)
                    .reduce(|best, at| if better(best, at) { at } else { best })
            };
            let chosen = Vec::from_iter(reads.iter().map(choose));
            let largest = chosen.iter().map(|at| at.map_or(f64::NEG_INFINITY, |at| values[at]));
            let (input, largest) = (device.array(dtype, &values), Vec::from_iter(largest));
            let mut choices = device.blank(U32, planes.count * planes.choice_words());
            for choices in [None, Some(choices.view_mut())] {
                let mut out = device.blank(dtype, reads.len());
                let (input, signs) = (input.view(), None);
                let args = MaxPool { planes, input, signs, out: out.view_mut(), choices };
                device.backend.max_pool(args)?;
                out.assert_equal(&largest, &case);
            }
            choices.assert_margins();

            let gradient = device.random(dtype, reads.len());
            let (mut out, mut expected) = device.output(dtype, values.len(), accumulate);
            device.backend.max_pool_backward(MaxPoolBackward {
                planes,
                gradient: gradient.view(),
                choices: choices.view(),
                out: out.view_mut(),
                accumulate,
            })?;
            for (at, gradient) in zip(chosen, gradient.read()) {
                at.into_iter().for_each(|at| expected[at] += gradient);
            }
            out.assert_close(&expected, 1.0, &case);
        }
        Ok(())
    })
}

#[test]
fn signs_choose_the_largest_the_smallest_or_the_first_element() -> Result<()> {
    on_every_device(|device| {
        let signs = [-0.5, 0.0, 3.0];
        for case @ (planes, dtype, _) in variants(windows()) {
            let values =
                Vec::from_iter(device.below(input_len(planes), 9).into_iter().map(f64::from));
            let key = |at: usize| values[at] * signs[at / (values.len() / planes.count) % 3];
            let choose = |reads: &Vec<(usize, f64)>| {
                let positions = reads.iter().map(|read| read.0);
                values[positions
                    .reduce(|best, at| if key(at) > key(best) { at } else { best })
                    .unwrap()]
            };
            let expected = Vec::from_iter(reads(planes).iter().map(choose));
            let (input, signs) = (device.array(dtype, &values), device.array(F32, &signs));
            let mut out = device.blank(dtype, expected.len());
            let (input, signs) = (input.view(), Some(signs.view()));
            device.backend.max_pool(MaxPool {
                planes,
                input,
                signs,
                out: out.view_mut(),
                choices: None,
            })?;
            out.assert_equal(&expected, &case);
        }
        Ok(())
    })
}

#[test]
fn averages_and_interpolations_are_weighted_sums_with_the_transpose_as_gradient() -> Result<()> {
    on_every_device(|device| {
        let mut cases = windows();
        for how in [Nearest, Linear { align_corners: false }, Linear { align_corners: true }] {
            let sizes = [[3, 7, 5, 12], [9, 4, 7, 1], [1, 3, 6, 6], [1, 1, 33, 513]];
            cases.extend(sizes.map(|[tall, taller, wide, wider]| Planes {
                count: 2,
                axes: [sized(tall, taller, how), sized(wide, wider, how)],
            }));
        }
        for case @ (planes, dtype, accumulate) in variants(cases) {
            // An interpolation's position is a float32 as large as the input's side.
            let is_linear = matches!(planes.axes[1].sampling, Linear { .. });
            let terms = if is_linear { planes.axes[1].input as f64 } else { 1.0 };
            let (input, reads) = (device.random(dtype, input_len(planes)), reads(planes));
            let (values, mut out) = (input.read(), device.blank(dtype, reads.len()));
            device.backend.resample(Resample {
                planes,
                input: input.view(),
                out: out.view_mut(),
            })?;
            let sum =
                |own: &Vec<(usize, f64)>| own.iter().map(|&(at, weight)| weight * values[at]).sum();
            out.assert_close(&Vec::from_iter(reads.iter().map(sum)), terms, &case);

            let gradient = device.random(dtype, reads.len());
            let (mut out, mut expected) = device.output(dtype, values.len(), accumulate);
            let args = ResampleBackward {
                planes,
                gradient: gradient.view(),
                out: out.view_mut(),
                accumulate,
            };
            device.backend.resample_backward(args)?;
            for (reads, gradient) in zip(&reads, gradient.read()) {
                reads.iter().for_each(|&(at, weight)| expected[at] += weight * gradient);
            }
            out.assert_close(&expected, terms, &case);
        }
        Ok(())
    })
}

#[test]
fn choices_from_elsewhere_stay_inside_the_gradient() -> Result<()> {
    on_every_device(|device| {
        for planes in &windows()[..6] {
            let (planes, gradient) = (*planes, device.random(F32, reads(*planes).len()));
            let choices =
                device.indices(&device.below(planes.count * planes.choice_words(), u32::MAX));
            let mut out = device.blank(F32, input_len(planes));
            device.backend.max_pool_backward(MaxPoolBackward {
                planes,
                gradient: gradient.view(),
                choices: choices.view(),
                out: out.view_mut(),
                accumulate: false,
            })?;
            out.assert_margins();
        }
        Ok(())
    })
}

#[test]
fn planes_that_make_no_sense_are_refused() -> Result<()> {
    on_every_device(|device| {
        let (input, mut out) = (device.random(F32, 4), device.blank(F32, 2));
        for (width, problem) in [
            (sliding(4, 2, [2, 0, 0, 1]), "above zero"),
            (sliding(4, 2, [2, usize::MAX, 0, 1]), "too long"),
            (sliding(4, 2, [2, 1, 0, 2]), "no dilation"),
            (sized(0, 2, Nearest), "empty"),
            (sized(4, usize::MAX, Adaptive), "too large"),
            (sized(5, 2, Adaptive), "`input`"),
        ] {
            let planes = Planes { count: 1, axes: [sized(1, 1, Adaptive), width] };
            let args = Resample { planes, input: input.view(), out: out.view_mut() };
            assert_refused(device.backend.resample(args), problem);
        }
        Ok(())
    })
}
