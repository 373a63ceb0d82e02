//! The speeds that a card reaches on large, plain work.

use std::time::{Duration, Instant};

use crate::{AttentionOptions, DType, Device, Pass, Precision, Result, Rows, Tensor};

/// The side of a matrix. Three of them in float32 take 192 MiB, more than any card's cache.
const SIDE: usize = 4096;
/// The emulator shows only that the measurement runs.
const EMULATED_SIDE: usize = 64;
const ENOUGH: Duration = Duration::from_millis(200);

/// A line for each rate, or for the error that prevented it.
pub(super) fn measure(device: Device, is_emulated: bool, precisions: &[Precision]) -> Vec<String> {
    let side = if is_emulated { EMULATED_SIDE } else { SIDE };
    let bench = Bench { device, side };
    let mut lines = Vec::new();
    let mut add = |name: &str, unit: &str, rate: Result<f64>| {
        lines.push(match rate {
            Ok(_) if is_emulated => format!("{name}: emulated, so not timed"),
            Ok(rate) => format!("{name}: {rate:.1} {unit}"),
            Err(error) => format!("{name}: not measured: {error}"),
        });
    };
    for &precision in precisions {
        let pass = Pass::training(0, 0).device(device).precision(precision);
        let tera = |rate: fn(&Bench, DType) -> Result<f64>| {
            Ok(pass.run(|| rate(&bench, precision.dtype()))? / 1e12)
        };
        add(&format!("speed of products in {precision}"), "TFLOP/s", tera(Bench::product));
        add(&format!("speed of attention in {precision}"), "TFLOP/s", tera(Bench::attention));
    }
    add("speed of memory", "GB/s", bench.memory().map(|rate| rate / 1e9));
    add("speed of copies to the card", "GB/s", bench.upload().map(|rate| rate / 1e9));
    add("time of a small op", "µs", bench.small_op().map(|seconds| seconds * 1e6));
    lines
}

struct Bench {
    device: Device,
    side: usize,
}

impl Bench {
    /// Noise, because cards draw less power and run faster on constants.
    fn matrix(&self, columns: usize, dtype: DType) -> Result<Tensor> {
        let angles = Tensor::linspace(0.0, 1e6, self.side * columns, self.device)?;
        angles.sin()?.to_dtype(dtype)?.reshape([self.side, columns])
    }

    /// FLOP a second.
    fn product(&self, dtype: DType) -> Result<f64> {
        let matrix = self.matrix(self.side, dtype)?;
        Ok(2.0 * self.side.pow(3) as f64 / seconds_of(|| matrix.matmul(&matrix))?)
    }

    /// FLOP a second, forward and backward, for 8 sequences and heads of 64. Recomputed scores
    /// are not counted.
    fn attention(&self, dtype: DType) -> Result<f64> {
        let (length, width) = (self.side / 8, (self.side / 4).max(64));
        let tokens = self.matrix(width, dtype)?.with_rows(Rows::sequences([length; 8])?)?;
        let seconds = seconds_of(|| {
            let x = tokens.tracked()?;
            let sum = x.attention(&x, &x, AttentionOptions::new(width / 64))?.sum_all()?;
            sum.backward()?;
            Ok(sum)
        })?;
        Ok(12.0 * (self.side * length * width) as f64 / seconds)
    }

    /// Bytes read and written a second.
    fn memory(&self) -> Result<f64> {
        let [a, b] = [self.matrix(self.side, DType::F32)?, self.matrix(self.side, DType::F32)?];
        Ok(12.0 * self.side.pow(2) as f64 / seconds_of(|| a.add(&b))?)
    }

    /// Bytes a second, from ordinary memory.
    fn upload(&self) -> Result<f64> {
        let on_host = Tensor::ones([self.side, self.side], Device::cpu())?;
        Ok(4.0 * self.side.pow(2) as f64 / seconds_of(|| on_host.to_device(self.device))?)
    }

    fn small_op(&self) -> Result<f64> {
        let one = Tensor::ones([1], self.device)?;
        seconds_of(|| one.neg())
    }
}

/// The time of one call, from runs of ever more calls. The first run warms the card up.
fn seconds_of(call: impl Fn() -> Result<Tensor>) -> Result<f64> {
    let run = |calls: u32| -> Result<Duration> {
        let start = Instant::now();
        (1..calls).try_for_each(|_| call().map(drop))?;
        // Reading a value waits for the card.
        let last = call()?.detach()?;
        last.reshape([last.element_count()])?.slice(0, 0..1)?.to_vec()?;
        Ok(start.elapsed())
    };
    run(1)?;
    let mut calls = 1;
    loop {
        let time = run(calls)?;
        if time >= ENOUGH {
            return Ok(time.as_secs_f64() / f64::from(calls));
        }
        calls *= 2;
    }
}
