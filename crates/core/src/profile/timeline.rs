//! A device's memory over a run of any length, in a bounded number of samples.

use super::MemorySample;

const MOST_SAMPLES: usize = 2048;

/// Keeps the highest sample of each interval, and doubles the intervals when there are too many.
pub(super) struct Timeline {
    samples: Vec<MemorySample>,
    /// An interval is two to this power, in microseconds.
    coarseness: u32,
}

impl Timeline {
    pub fn new() -> Self {
        Self { samples: Vec::new(), coarseness: 0 }
    }

    pub fn add(&mut self, sample: MemorySample) {
        while self.samples.len() == MOST_SAMPLES {
            self.coarseness += 1;
            std::mem::take(&mut self.samples).into_iter().for_each(|old| self.merge(old));
        }
        self.merge(sample);
    }

    fn merge(&mut self, sample: MemorySample) {
        let interval = |sample: &MemorySample| sample.time.as_micros() >> self.coarseness;
        match self.samples.last_mut().filter(|last| interval(last) == interval(&sample)) {
            Some(last) if last.used_bytes() <= sample.used_bytes() => *last = sample,
            Some(_) => {}
            None => self.samples.push(sample),
        }
    }

    pub fn into_samples(self) -> Vec<MemorySample> {
        self.samples
    }
}
