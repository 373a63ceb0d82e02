//! Mild random crops and flips. Checkpoints rely on these draws, so they use only arithmetic that
//! is the same on every machine.

use std::ops::RangeInclusive;

use tealight_picture::{Region, Size};

use crate::random::random;

/// Of the largest crop with the input's proportions.
const AREA_SHARE: RangeInclusive<f64> = 0.6..=1.0;
/// How much wider, or taller, than the input's proportions a crop is.
const STRETCH: RangeInclusive<f64> = 1.0..=1.2;

/// A region of `picture` to resize to `input`, and whether to mirror it.
pub(super) fn draw(key: u64, picture: Size, input: Size) -> (Region, bool) {
    let within = |counter, range: RangeInclusive<f64>| {
        let share = (random(key, counter) >> 11) as f64 / (1u64 << 53) as f64;
        range.start() + share * (range.end() - range.start())
    };
    let is_heads = |counter| random(key, counter) & 1 == 1;
    let fit = |whole: u32, part: u32| f64::from(whole) / f64::from(part);
    let largest = fit(picture.width, input.width).min(fit(picture.height, input.height));
    let scale = largest * within(0, AREA_SHARE).sqrt();
    let stretch = within(1, STRETCH).sqrt();
    let stretch = if is_heads(2) { stretch } else { 1.0 / stretch };
    let place = |counter, side: f64, whole: u32| {
        let side = (side.round() as u32).clamp(1, whole);
        ((random(key, counter) % u64::from(whole - side + 1)) as u32, side)
    };
    let (left, width) = place(3, f64::from(input.width) * scale * stretch, picture.width);
    let (top, height) = place(4, f64::from(input.height) * scale / stretch, picture.height);
    (Region { left, top, size: Size { width, height } }, is_heads(5))
}
