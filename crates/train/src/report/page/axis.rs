//! A chart's axis: round ticks, and the position of a value.

use std::ops::RangeInclusive;

/// Beyond this size, the arithmetic of an axis could overflow.
const LARGEST: f64 = 1e150;

/// Whether a value can be drawn.
pub(super) fn is_drawable(value: f64) -> bool {
    value.abs() < LARGEST
}

pub(super) struct Axis {
    low: f64,
    high: f64,
    pub is_logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// An axis with round ends that covers `values`, which must all be [drawable](is_drawable).
    pub fn around(values: impl Iterator<Item = f64>) -> Self {
        let ends = values.map(|value| (value, value));
        let (low, high) = ends.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 1.0));
        if low > LARGEST.recip() && high > 200.0 * low {
            return Self::powers_of_ten(low.log10().floor() as i32..=high.log10().ceil() as i32);
        }
        let size = low.abs().max(high.abs());
        let margin = match high - low {
            _ if size < LARGEST.recip() => 1.0,
            spread if spread < 1e-4 * size => size / 10.0,
            _ => 0.0,
        };
        let step = round_step(high - low + 2.0 * margin);
        let low = if low >= 0.0 { (low - margin).max(0.0) } else { low - margin };
        let (low, high) = ((low / step).floor() * step, ((high + margin) / step).ceil() * step);
        Self::even(low, high, step, |value| match size {
            1e-3..1e5 => decimal(value, step),
            _ => scientific(value),
        })
    }

    /// An axis from 0 to at least `most` bytes.
    pub fn bytes(most: usize) -> Self {
        const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
        let most = most.max(4);
        let power = (most.ilog(1024) as usize).min(UNITS.len() - 1);
        let unit = 1024f64.powi(power as i32);
        let step = round_step(most as f64 / unit);
        let high = (most as f64 / unit / step).ceil() * step;
        Self::even(0.0, high * unit, step * unit, |bytes| match bytes {
            0.0 => "0".into(),
            _ => format!("{} {}", decimal(bytes / unit, step), UNITS[power]),
        })
    }

    pub fn steps(first: f64, last: f64) -> Self {
        let last = last.max(first + 1.0);
        let step = round_step(last - first).max(1.0);
        let units = [(1e6, "M"), (1e3, "k")];
        let (unit, suffix) = units
            .into_iter()
            .find(|(unit, _)| last >= *unit && step >= unit / 2.0)
            .unwrap_or((1.0, ""));
        Self::even(first, last, step, |value| match value {
            0.0 => "0".into(),
            _ => format!("{}{suffix}", value / unit),
        })
    }

    pub fn up_to(high: f64) -> Self {
        let high = high.max(1e-3);
        let step = round_step(high);
        Self::even(0.0, high, step, |value| decimal(value, step))
    }

    /// The position of `value`: 0 at the low end, and 1 at the high end.
    pub fn place(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        let value = value.clamp(self.low, self.high);
        (scaled(value) - scaled(self.low)) / (scaled(self.high) - scaled(self.low))
    }

    fn even(low: f64, high: f64, step: f64, label: impl Fn(f64) -> String) -> Self {
        // An end that is a multiple of the step may have been rounded to either side of it.
        let multiples = (low / step - 1e-6).ceil() as i64..=(high / step + 1e-6).floor() as i64;
        let ticks = multiples.map(|multiple| multiple as f64 * step).map(|at| (at, label(at)));
        Self { low, high, is_logarithmic: false, ticks: ticks.collect() }
    }

    fn powers_of_ten(powers: RangeInclusive<i32>) -> Self {
        let (low, high) = (10f64.powi(*powers.start()), 10f64.powi(*powers.end()));
        let stride = powers.clone().count().div_ceil(7);
        let ticks = powers.step_by(stride).map(|power| match (10f64.powi(power), power) {
            (value, -3..=4) => (value, decimal(value, value)),
            (value, _) => (value, scientific(value)),
        });
        Self { low, high, is_logarithmic: true, ticks: ticks.collect() }
    }
}

/// 1, 2 or 5 times a power of ten, which cuts `length` into at most five parts.
fn round_step(length: f64) -> f64 {
    let least = length / 5.0;
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= least).unwrap_or(10.0) * power
}

/// Formats `value` with as many decimals as multiples of `step` need.
fn decimal(value: f64, step: f64) -> String {
    format!("{value:.*}", (-step.log10() - 1e-6).ceil().max(0.0) as usize)
}

fn scientific(value: f64) -> String {
    let text = format!("{value:.4e}");
    match text.split_once('e').filter(|_| value != 0.0) {
        Some((digits, power)) => {
            format!("{}e{power}", digits.trim_end_matches('0').trim_end_matches('.'))
        }
        None => "0".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_values_get_a_few_distinct_ticks_and_lie_between_the_ends() {
        let values = [-9e149, -3.0, -1e-9, 0.0, 5e-324, 1e-7, 0.3, 0.30004, 1.0, 97.0, 1e12, 9e149];
        for (one, other) in values.iter().flat_map(|&one| values.map(|other| (one, other))) {
            let axis = Axis::around([one, other].into_iter());
            let mut labels = Vec::from_iter(axis.ticks.iter().map(|(_, label)| label));
            labels.dedup();
            let is_readable = (2..=8).contains(&labels.len()) && labels.len() == axis.ticks.len();
            assert!(is_readable, "{one} to {other}: {labels:?}");
            assert!((0.0..=1.0).contains(&axis.place(one)), "{one} to {other}");
        }
    }
}
