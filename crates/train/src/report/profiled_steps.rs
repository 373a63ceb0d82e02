//! Op times and memory from a few profiled steps near the start of a run.

use std::collections::BTreeMap;
use std::time::Duration;

use tealight_core::{Device, LayerName, MemoryKind, Phase};

use super::profile::Profile;

use super::MemoryBands;
use crate::history::Timings;

const MAX_STEPS: usize = 7;
const MAX_TIME: Duration = Duration::from_secs(2);
/// A short run profiles at most one step in this many, so that the others measure its speed.
const STEPS_PER_PROFILE: usize = 4;

#[derive(Default)]
pub(crate) struct ProfiledSteps {
    pub steps: usize,
    spent: Duration,
    /// Each op's time in each step that it ran in.
    times: BTreeMap<(LayerName, &'static str, Phase), Vec<Duration>>,
    /// The peak bytes of each memory kind, by layer path and device.
    pub held: BTreeMap<(String, Device), [usize; MemoryKind::ALL.len()]>,
    /// The duration of the fastest profiled step, and each device's memory during it.
    pub length: Duration,
    pub memory: BTreeMap<Device, Vec<(Duration, MemoryBands)>>,
}

impl ProfiledSteps {
    pub fn is_wanted(&self, steps_made: usize, steps_left: usize) -> bool {
        let is_warm = steps_made >= Timings::WARM_UP || steps_left <= 1;
        let share = steps_made.saturating_add(steps_left) / STEPS_PER_PROFILE;
        is_warm && self.steps < share.clamp(1, MAX_STEPS) && self.spent < MAX_TIME
    }

    pub fn add(&mut self, profile: &Profile, took: Duration, devices: &[Device]) {
        for cost in profile.ops() {
            let key = (cost.layer.clone(), cost.op, cost.phase);
            self.times.entry(key).or_default().push(cost.time);
        }
        for &device in devices {
            for holder in profile.holders(device) {
                let held = self.held.entry((holder.layer.path().into(), device)).or_default();
                held[holder.kind as usize] = held[holder.kind as usize].max(holder.bytes);
            }
        }
        if self.steps == 0 || took < self.length {
            (self.length, self.memory) = (took, BTreeMap::new());
            for sample in profile.memory() {
                let samples = self.memory.entry(sample.device()).or_default();
                samples.push((sample.time(), sample.into()));
            }
        }
        (self.steps, self.spent) = (self.steps + 1, self.spent + took);
    }

    /// Each op's median time in a step. The median ignores delays from other processes.
    pub fn ops(&self) -> impl Iterator<Item = (&(LayerName, &'static str, Phase), Duration)> {
        self.times.iter().map(|(label, times)| {
            let mut times = times.clone();
            times.resize(self.steps, Duration::ZERO);
            times.sort();
            (label, times[(self.steps - 1) / 2])
        })
    }
}
