use std::iter::zip;

use tealight_kernels::DType::*;
use tealight_kernels::{Dropout, DropoutMask, GatherRows, NONE, Result, SumRows, random_bits};

use crate::support::*;

const SHAPES: [(usize, usize); 5] = [(0, 4), (1, 1), (150, 7), (9, 1030), (270, 128)];

#[test]
fn gathering_gives_zeros_past_the_table() -> Result<()> {
    on_every_device(|device| {
        for (rows, width) in SHAPES {
            for (dtype, out_type) in [(F32, F32), (F32, F16), (F16, F16), (BF16, F32), (BF16, F16)]
            {
                let table = device.random(dtype, 11 * width);
                let mut picks = device.below(rows, 12);
                picks.iter_mut().skip(5).step_by(50).for_each(|pick| *pick = NONE);
                let (indices, mut out) =
                    (device.indices(&picks), device.blank(out_type, rows * width));
                let (indices, values) = (indices.view(), table.read());
                device.backend.gather_rows(GatherRows {
                    width,
                    table: table.view(),
                    indices,
                    out: out.view_mut(),
                })?;

                let (table, zeros) = (Vec::from_iter(values.chunks(width)), vec![0.0; width]);
                let expected =
                    picks.iter().map(|&pick| *table.get(pick as usize).unwrap_or(&&zeros[..]));
                out.assert_equal(&Vec::from_iter(expected).concat(), &(rows, width, dtype));
            }
        }
        Ok(())
    })
}

#[test]
fn groups_are_summed_into_their_targets_and_strays_are_skipped() -> Result<()> {
    on_every_device(|device| {
        for (groups, width) in SHAPES {
            for (dtype, accumulate) in [(F32, false), (F32, true), (F16, true), (BF16, false)] {
                let (source_rows, out_rows) = (20, 2 * groups.max(2) - 2);
                let source = device.random(dtype, source_rows * width);
                let mut out = device.random(F32, out_rows * width);
                let members = device.below(3 * groups, source_rows as u32 + 2);
                let mut starts = device.below(groups + 1, 4 * groups as u32 + 1);
                starts.sort_unstable();
                let targets =
                    Vec::from_iter(zip(0.., device.below(groups, 2)).map(|(at, odd)| 2 * at + odd));

                let (values, mut expected) = (source.read(), out.read());
                for (&target, bounds) in zip(&targets, starts.windows(2)) {
                    let Some(sum) = expected.chunks_mut(width).nth(target as usize) else {
                        continue;
                    };
                    if !accumulate {
                        sum.fill(0.0);
                    }
                    let group = members.iter().take(bounds[1] as usize).skip(bounds[0] as usize);
                    for row in group.filter_map(|&member| values.chunks(width).nth(member as usize))
                    {
                        zip(&mut *sum, row).for_each(|(sum, value)| *sum += value);
                    }
                }
                let [members, starts, targets] =
                    [members, starts, targets].map(|all| device.indices(&all));
                device.backend.sum_rows(SumRows {
                    width,
                    source: source.view(),
                    members: members.view(),
                    starts: starts.view(),
                    targets: targets.view(),
                    out: out.view_mut(),
                    accumulate,
                })?;
                out.assert_close(&expected, 2.0, &(groups, width, dtype, accumulate));
            }
        }
        Ok(())
    })
}

#[test]
fn dropout_follows_each_rows_random_bits() -> Result<()> {
    on_every_device(|device| {
        let (threshold, scale) = (u32::MAX / 5, 1.25);
        for (rows, width) in SHAPES {
            for (dtype, is_in_place) in [(F32, true), (F32, false), (F16, false), (BF16, true)] {
                let (input, places) =
                    (device.random(dtype, rows * width), device.below(2 * rows, u32::MAX));
                let values = input.read();
                let mut out = match is_in_place {
                    true => device.array(dtype, &values),
                    false => device.blank(dtype, values.len()),
                };
                device.backend.dropout(Dropout {
                    width,
                    mask: DropoutMask {
                        places: device.indices(&places).view(),
                        stream: STREAM,
                        threshold,
                        scale,
                    },
                    input: (!is_in_place).then(|| input.view()),
                    out: out.view_mut(),
                })?;
                let expected = values.iter().enumerate().map(|(at, value)| {
                    let bits = mask_bits(&places, at / width, at % width);
                    if bits >= threshold { value * f64::from(scale) } else { 0.0 }
                });
                out.assert_equal(&Vec::from_iter(expected), &(rows, width, is_in_place));
            }
        }
        Ok(())
    })
}

#[test]
fn neighbouring_streams_are_fair_and_unrelated() {
    const DRAWS: u32 = 100_000;
    let share = |holds: &dyn Fn(u32) -> bool| {
        (0..DRAWS).filter(|&at| holds(at)).count() as f64 / f64::from(DRAWS)
    };
    let coin = |key, counter| random_bits(key, counter) >= 1 << 31;
    let shares = [
        share(&|at| coin([5, 9], at)),
        share(&|at| coin([5, 9], at) == coin([5, 9], at + 1)),
        share(&|at| coin([5, 9], at) == coin([5, 8], at)),
        share(&|at| coin([5, 9], at + 1) == coin([6, 10], at)),
    ];
    // Five standard deviations.
    assert!(shares.iter().all(|share| (share - 0.5).abs() < 0.008), "{shares:?}");
}
