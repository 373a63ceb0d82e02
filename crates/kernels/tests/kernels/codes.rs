//! Eight-bit codes against a search among their levels, and as an optimizer's state.

use std::iter::zip;

use tealight_kernels::DType::F32;
use tealight_kernels::*;

use crate::contracts::assert_refused;
use crate::support::*;

/// The floats with three bits of mantissa, from 2⁻¹⁰⁰ up.
fn levels() -> Vec<f64> {
    let doubling = |power| (8..16).map(move |eighths| f64::from(eighths) / 8.0 * 2f64.powi(power));
    (-100..128).flat_map(doubling).collect()
}

/// The words of the documented format, and the values that they stand for.
fn reference(values: &[f64], is_signed: bool, seed: u32, first: usize) -> (Vec<u32>, Vec<f64>) {
    let (levels, count) = (levels(), if is_signed { 127 } else { 255 });
    let magnitude = |value: f64| value.abs().min(levels[levels.len() - 1]);
    let (mut words, mut decoded) = (Vec::new(), Vec::new());
    for block in values.chunks(256) {
        let largest = block.iter().copied().map(magnitude).fold(0.0, f64::max);
        let levels = levels.windows(count).find(|levels| levels[count - 1] >= largest).unwrap();
        let mut bytes = [0u8; 256];
        for (&value, byte) in zip(block, &mut bytes) {
            let draw = random_bits([seed; 2], (first + decoded.len()) as u32);
            let chance = |bits: u32| f64::from(draw >> (32 - bits)) / f64::from(1 << bits);
            let magnitude = magnitude(value);
            let below = levels.partition_point(|&level| level <= magnitude);
            let goes_up = match below {
                0 if is_signed => f64::from((chance(24) * levels[0]) as f32) < magnitude,
                0 => magnitude > 0.0,
                _ if below == count => false,
                _ => magnitude + chance(20) * (levels[below] - levels[below - 1]) >= levels[below],
            };
            let code = below + usize::from(goes_up);
            let is_negative = is_signed && code > 0 && value < 0.0;
            let level = if code == 0 { 0.0 } else { levels[code - 1] };
            *byte = code as u8 + 128 * u8::from(is_negative);
            decoded.push(if is_negative { -level } else { level });
        }
        words.push((levels[0] as f32).to_bits());
        words.extend(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    }
    (words, decoded)
}

/// Replaces values with what their codes stand for.
fn round(device: &Device, values: &mut Array<'_>, is_signed: bool, seed: u32) -> Result<()> {
    let mut codes = device.blank(F32, coded_len(values.view().len()));
    let (backend, out) = (device.backend, codes.view_mut());
    backend.encode(Encode { values: values.view(), is_signed, seed, first_index: 0, out })?;
    backend.decode(Decode { codes: codes.view(), is_signed, out: values.view_mut() })
}

/// Encodes `piece` values at a time, and compares every bit with the reference.
fn assert_follows_format(
    device: &Device,
    values: &[f64],
    first: usize,
    piece: usize,
) -> Result<()> {
    let (backend, values, len) = (device.backend, device.array(F32, values), values.len());
    for (is_signed, seed) in [(true, 5), (false, u32::MAX)] {
        let (mut codes, mut decoded) = (device.blank(F32, coded_len(len)), device.blank(F32, len));
        for start in (0..len.max(1)).step_by(piece) {
            let end = len.min(start + piece);
            let (values, first_index) = (values.view().slice(start..end), first + start);
            let out = codes.view_mut().slice(coded_len(start)..coded_len(end));
            backend.encode(Encode { values, is_signed, seed, first_index, out })?;
        }
        backend.decode(Decode { codes: codes.view(), is_signed, out: decoded.view_mut() })?;

        let (expected_words, expected) = reference(&values.read(), is_signed, seed, first);
        let mut words = vec![0f32; coded_len(len)];
        backend.download(&mut [(codes.view(), words.as_mut_slice().into())])?;
        assert!(bytemuck::cast_slice::<f32, u32>(&words) == expected_words, "{len}, {is_signed}");
        assert_eq!(codes.read().len(), words.len(), "reading also checks the margins");
        decoded.assert_equal(&expected, &(len, is_signed));
    }
    Ok(())
}

/// Numbers of both signs, over more doublings than a block's codes span.
fn spread(device: &Device, len: usize) -> Vec<f64> {
    let pairs = zip(device.numbers(len, 1.0), device.numbers(len, 20.0));
    pairs.map(|(value, power)| value * power.exp2()).collect()
}

#[test]
fn codes_follow_the_format_whatever_the_length_and_the_pieces() -> Result<()> {
    on_every_device(|device| {
        for len in [0, 1, 3, 255, 256, 257, 2049, 50_001] {
            assert_follows_format(device, &spread(device, len), 0, 1 << 20)?;
        }
        assert_follows_format(device, &spread(device, 1300), 768, 512)?;
        assert_follows_format(device, &spread(device, 600), u32::MAX as usize - 255, 1024)
    })
}

#[test]
fn zeros_and_the_ends_of_float32_follow_the_format() -> Result<()> {
    on_every_device(|device| {
        for block in [
            [0.0, -0.0, 0.0, 0.0],
            [1e-45, -1e-40, 1e-38, 0.0],
            [5e-31, -7e-31, 1e-30, 1e-25],
            [f32::MAX.into(), -3e38, 1e30, 1e-45],
            [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1.0],
        ] {
            assert_follows_format(device, &block, 0, 256)?;
        }
        Ok(())
    })
}

#[test]
fn words_that_are_all_zero_hold_zeros() -> Result<()> {
    on_every_device(|device| {
        for is_signed in [true, false] {
            let (codes, mut out) = (device.array(F32, &[0.0; 130]), device.blank(F32, 300));
            device.backend.decode(Decode {
                codes: codes.view(),
                is_signed,
                out: out.view_mut(),
            })?;
            out.assert_equal(&[0.0; 300], &is_signed);
        }
        Ok(())
    })
}

#[test]
fn a_positive_square_never_becomes_zero() -> Result<()> {
    on_every_device(|device| {
        let mut squares = device.array(F32, &[1e30, 1.0, 1e-20, 1e-45, 0.0]);

        round(device, &mut squares, false, 1)?;

        let is_positive = Vec::from_iter(squares.read().iter().map(|&square| square > 0.0));
        assert_eq!(is_positive, [true, true, true, true, false]);
        Ok(())
    })
}

#[test]
fn rounding_has_no_bias_from_one_seed_to_the_next() -> Result<()> {
    const SEEDS: u32 = 1000;
    on_every_device(|device| {
        // With each value, the step between the two numbers that it can become.
        let in_range = [(1.0, 0.0), (0.99, 1.0 / 16.0), (0.26, 1.0 / 32.0)];
        let negative = [(-0.3, 1.0 / 32.0), (-5e-6, 1.25 / 65536.0)];
        for (is_signed, cases) in
            [(false, &in_range[..]), (true, &[&in_range[..], &negative].concat())]
        {
            let values = Vec::from_iter(cases.iter().map(|case| case.0));
            let mut means = vec![0.0; values.len()];
            for seed in 0..SEEDS {
                let mut values = device.array(F32, &values);
                round(device, &mut values, is_signed, seed)?;
                zip(&mut means, values.read()).for_each(|(mean, x)| *mean += x / f64::from(SEEDS));
            }
            for (mean, (value, step)) in zip(means, cases) {
                let deviation = step / 2.0 / f64::from(SEEDS).sqrt();
                assert!((mean - value).abs() <= 4.0 * deviation + 1e-12, "{mean} for {value}");
            }
        }
        Ok(())
    })
}

#[test]
fn a_decay_far_smaller_than_a_level_does_not_stall() -> Result<()> {
    on_every_device(|device| {
        let mut squares = vec![1.0; 1024];
        for seed in 0..300 {
            let mut decayed = device.array(F32, &Vec::from_iter(squares.iter().map(|x| x * 0.999)));
            round(device, &mut decayed, false, seed)?;
            squares = decayed.read();
        }

        // One square wanders by about 0.13, and so their mean by 0.004.
        let mean = squares.iter().sum::<f64>() / 1024.0;
        assert!((mean - 0.999f64.powi(300)).abs() < 0.016, "{mean}");
        Ok(())
    })
}

/// Weights that started at one, after Adam has pulled them towards zero through noise. The
/// gradients in each block span a factor of a thousand.
fn descend(device: &Device, is_coded: bool) -> Result<Vec<f64>> {
    const LEN: usize = 512;
    let [mut weights, mut first, mut second] =
        [1.0, 0.0, 0.0].map(|x| device.array(F32, &[x; LEN]));
    for step in 1..=300 {
        let gradient = weights.read().into_iter().zip(0..).map(|(weight, at)| {
            let noise = f64::from(random_bits([at, 77], step)) / 2f64.powi(31) - 1.0;
            (weight + noise) * 0.1f64.powi(at as i32 % 4)
        });
        let gradient = device.array(F32, &Vec::from_iter(gradient));
        let root_scale = (1.0 - 0.999f32.powi(step as i32)).sqrt().recip();
        device.backend.update(Updates(vec![Update {
            rule: Rule::Adam { first_rate: 0.1, second_rate: 0.001, root_scale, epsilon: 1e-7 },
            step_size: 0.005 / (1.0 - 0.9f32.powi(step as i32)),
            decay: 1.0,
            gradient_scale: 1.0,
            weights: weights.view_mut(),
            first: Some(first.view_mut()),
            second: Some(second.view_mut()),
            gradient: gradient.view(),
            rows: None,
        }]))?;
        if is_coded {
            round(device, &mut first, true, 2 * step)?;
            round(device, &mut second, false, 2 * step + 1)?;
        }
    }
    Ok(weights.read())
}

#[test]
fn adam_with_coded_state_tracks_adam_with_float32() -> Result<()> {
    on_every_device(|device| {
        let (exact, coded) = (descend(device, false)?, descend(device, true)?);

        let travel = |weights: &[f64]| weights.iter().map(|weight| 1.0 - weight).sum::<f64>();
        let apart = zip(&exact, &coded).map(|(exact, coded)| (exact - coded).abs()).sum::<f64>();
        let (ratio, apart) = (travel(&coded) / travel(&exact), apart / travel(&exact));
        println!("the coded run went {ratio} times as far, and ended {apart} of the way apart");
        assert!(travel(&exact) > 0.7 * exact.len() as f64);
        assert!((ratio - 1.0).abs() < 0.01 && apart < 0.05);
        Ok(())
    })
}

#[test]
fn a_wrong_length_or_a_start_inside_a_block_is_refused() -> Result<()> {
    on_every_device(|device| {
        let (backend, is_signed) = (device.backend, true);
        let (mut values, mut codes) = (device.random(F32, 257), device.blank(F32, 65));

        for (len, first_index, reason) in [(257, 0, "130 of f32"), (256, 4, "inside a block")] {
            let (values, out) = (values.view().slice(0..len), codes.view_mut());
            let args = Encode { values, is_signed, seed: 0, first_index, out };
            assert_refused(backend.encode(args), reason);
        }
        let args = Decode { codes: codes.view(), is_signed, out: values.view_mut() };
        assert_refused(backend.decode(args), "130 of f32");
        Ok(())
    })
}
