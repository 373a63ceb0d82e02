//! A quantity over a run of any length, in a bounded number of samples.

/// Keeps the highest sample of each interval, and doubles the intervals when there are too many.
#[derive(Debug)]
pub(crate) struct Timeline<T> {
    /// Each sample with its time and its height.
    samples: Vec<(u64, usize, T)>,
    max_samples: usize,
    /// An interval's length is two to this power.
    coarseness: u32,
}

impl<T> Timeline<T> {
    /// A timeline of at most `max_samples`, which must be at least 2.
    pub fn new(max_samples: usize) -> Self {
        Self { samples: Vec::new(), max_samples, coarseness: 0 }
    }

    /// `time` is in any unit, and never goes back.
    pub fn add(&mut self, time: u64, height: usize, sample: T) {
        while self.samples.len() == self.max_samples {
            self.coarseness += 1;
            std::mem::take(&mut self.samples).into_iter().for_each(|old| self.merge(old));
        }
        self.merge((time, height, sample));
    }

    fn merge(&mut self, new: (u64, usize, T)) {
        let interval = |time: u64| time >> self.coarseness;
        match self.samples.last_mut().filter(|last| interval(last.0) == interval(new.0)) {
            Some(last) if last.1 <= new.1 => *last = new,
            Some(_) => {}
            None => self.samples.push(new),
        }
    }

    /// The samples with their times, the oldest first.
    pub fn samples(&self) -> impl Iterator<Item = (u64, &T)> {
        self.samples.iter().map(|(time, _, sample)| (*time, sample))
    }
}
