//! What a running profiler holds. Nothing here grows with the length of the run.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::timeline::Timeline;
use super::trace::{Label, Trace};
use super::{MemorySample, OpCost, Profile};
use tealight_core::internal::{Observer, OpRecord};
use tealight_core::{Device, Holder, LayerName, MemoryKind, MemoryUsage};

struct DeviceMemory {
    now: MemorySample,
    /// The bytes that each layer holds for each purpose, and the most that it has held.
    accounts: HashMap<(LayerName, MemoryKind), (usize, Holder)>,
    timeline: Timeline<MemorySample>,
}

impl DeviceMemory {
    fn sample(&mut self) {
        self.timeline.add(self.now.time.as_micros() as u64, self.now.used_bytes(), self.now);
    }
}

pub(super) struct Recorder {
    /// The size of each device's timeline.
    max_samples: usize,
    began: Instant,
    /// The start, or the end of the first update once there has been a second.
    costs_since: Instant,
    costs: HashMap<Label, OpCost>,
    /// When the first update ended, and the costs since, until a second update confirms them.
    after_warm_up: Option<(Instant, HashMap<Label, OpCost>)>,
    updates: usize,
    devices: BTreeMap<Device, DeviceMemory>,
    trace: Trace,
    waits_for_cards: bool,
}

impl Recorder {
    pub fn new(max_events: usize, max_samples: usize) -> Self {
        let (trace, began) = (Trace::new(max_events), Instant::now());
        Self {
            max_samples,
            began,
            costs_since: began,
            costs: HashMap::new(),
            after_warm_up: None,
            updates: 0,
            devices: BTreeMap::new(),
            trace,
            waits_for_cards: false,
        }
    }

    /// The first step initializes weights and faults pages in, so it counts only if no other follows.
    fn count_update(&mut self) {
        self.updates += 1;
        match self.after_warm_up.take() {
            Some(after_warm_up) => (self.costs_since, self.costs) = after_warm_up,
            None if self.updates == 1 => {
                self.after_warm_up = Some((Instant::now(), HashMap::new()))
            }
            None => {}
        }
    }

    pub fn into_profile(self) -> Profile {
        let mut ops = Vec::from_iter(self.costs.into_values());
        ops.sort_by(|a, b| {
            (b.time, &a.layer, a.op, a.phase).cmp(&(a.time, &b.layer, b.op, b.phase))
        });
        let (mut holders, mut memory) = (BTreeMap::new(), Vec::new());
        for (device, held) in self.devices {
            let mut own = Vec::from_iter(held.accounts.into_values().map(|(_, most)| most));
            own.sort_by(|a, b| (b.bytes, &a.layer, a.kind).cmp(&(a.bytes, &b.layer, b.kind)));
            holders.insert(device, own);
            memory.extend(held.timeline.samples().map(|(_, sample)| *sample));
        }
        let omits_first_step = self.updates > 1;
        Profile {
            ops,
            steps: self.updates - usize::from(omits_first_step),
            omits_first_step,
            elapsed: self.costs_since.elapsed(),
            holders,
            memory,
            trace: self.trace,
            waits_for_cards: self.waits_for_cards,
        }
    }
}

impl Observer for Recorder {
    fn op_finished(&mut self, op: &OpRecord) {
        // The op may have begun under an earlier profiler.
        let Some(start) = op.start.checked_duration_since(self.began) else { return };
        self.waits_for_cards |= op.waited_for_card;
        self.trace.add_op(&op.label, start, op.whole_time);
        for costs in self.after_warm_up.iter_mut().map(|(_, costs)| costs).chain([&mut self.costs])
        {
            let cost = costs.entry(op.label.clone()).or_insert_with_key(no_cost);
            cost.calls += 1;
            cost.time += op.own_time;
            cost.peak_bytes = cost.peak_bytes.max(op.peak_bytes);
            cost.kept_bytes = cost.kept_bytes.max(op.kept_bytes);
        }
        if op.ends_step {
            self.count_update();
        }
    }

    fn memory_at_start(&mut self, device: Device, usage: &MemoryUsage) {
        usage.holders.iter().for_each(|own| self.memory_changed(device, own, usage.idle_bytes));
        // The samples of that loop show states that the device was never in.
        if let Some(held) = self.devices.get_mut(&device) {
            held.timeline = Timeline::new(self.max_samples);
            held.sample();
        }
    }

    fn memory_changed(&mut self, device: Device, holder: &Holder, idle_bytes: usize) {
        let held = self.devices.entry(device).or_insert_with(|| DeviceMemory {
            now: MemorySample::empty(device),
            accounts: HashMap::new(),
            timeline: Timeline::new(self.max_samples),
        });
        let account = held.accounts.entry((holder.layer.clone(), holder.kind));
        let (held_bytes, most) = account.or_insert_with(|| (0, holder.clone()));
        let of_kind = &mut held.now.bytes_by_kind[holder.kind as usize];
        *of_kind = *of_kind + holder.bytes - std::mem::replace(held_bytes, holder.bytes);
        most.bytes = most.bytes.max(holder.bytes);
        (held.now.time, held.now.idle_bytes) = (self.began.elapsed(), idle_bytes);
        held.sample();
        self.trace.add_memory(held.now);
    }
}

fn no_cost((layer, op, phase): &Label) -> OpCost {
    let (layer, op, phase, time) = (layer.clone(), *op, *phase, Duration::ZERO);
    OpCost { layer, op, phase, calls: 0, time, peak_bytes: 0, kept_bytes: 0 }
}
