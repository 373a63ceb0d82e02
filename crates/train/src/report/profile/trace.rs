//! The first events of a run in full, and their form as Chrome trace JSON.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::thread::{self, ThreadId};
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::MemorySample;
use super::table::layer_name;
use tealight_core::{Device, LayerName, MemoryKind, Phase};

const FORMAT: u32 = 1;
const PROCESS: u32 = 1;

/// The layer, op and phase by which time is added up.
pub(super) type Label = (LayerName, &'static str, Phase);

#[derive(Clone)]
enum Event {
    Op { label: Label, thread: usize, start: Duration, length: Duration },
    Memory(MemorySample),
}

pub(super) struct Trace {
    events: Vec<Event>,
    max_events: usize,
    /// Each thread's number, and its name if it has one.
    threads: HashMap<ThreadId, (usize, Option<String>)>,
    /// When the first event did not fit.
    full_at: Option<Duration>,
}

impl Trace {
    pub fn new(max_events: usize) -> Self {
        // Filled once, so that the pages are resident when the planner measures free memory.
        let mut events = vec![Event::Memory(MemorySample::empty(Device::cpu())); max_events];
        events.clear();
        Self { events, max_events, threads: HashMap::new(), full_at: None }
    }

    pub fn is_full(&self) -> bool {
        self.full_at.is_some()
    }

    pub fn add_op(&mut self, label: &Label, start: Duration, length: Duration) {
        if self.has_room(start + length) {
            let (current, next) = (thread::current(), self.threads.len() + 1);
            let named = || (next, current.name().map(String::from));
            let thread = self.threads.entry(current.id()).or_insert_with(named).0;
            self.events.push(Event::Op { label: label.clone(), thread, start, length });
        }
    }

    pub fn add_memory(&mut self, sample: MemorySample) {
        if self.has_room(sample.time) {
            self.events.push(Event::Memory(sample));
        }
    }

    fn has_room(&mut self, now: Duration) -> bool {
        if self.events.len() == self.max_events {
            self.full_at.get_or_insert(now);
        }
        !self.is_full()
    }

    /// `samples` show the memory after the last event.
    pub fn write(
        &self,
        out: impl Write,
        samples: &[MemorySample],
        waits_for_cards: bool,
    ) -> io::Result<()> {
        let mut threads = Vec::from_iter(self.threads.values());
        threads.sort();
        let names = threads.into_iter().map(|(number, name)| {
            let name = name.clone().unwrap_or_else(|| format!("thread {number}"));
            json!({"ph": "M", "name": "thread_name", "pid": PROCESS, "tid": number, "args": {"name": name}})
        });
        let events = self.events.iter().map(|event| match event {
            Event::Op { label, thread, start, length } => slice(label, *thread, *start, *length),
            Event::Memory(sample) => counters(sample),
        });
        let later =
            samples.iter().filter(|sample| self.full_at.is_some_and(|end| sample.time >= end));

        let mut out = BufWriter::new(out);
        let about = json!({"format": FORMAT, "has_all_ops": !self.is_full(), "waits_for_cards": waits_for_cards});
        let process = json!({"ph": "M", "name": "process_name", "pid": PROCESS, "args": {"name": "tealight"}});
        write!(out, "{{\"otherData\":{about},\"traceEvents\":[\n{process}")?;
        for event in names.chain(events).chain(later.map(counters)) {
            write!(out, ",\n{event}")?;
        }
        writeln!(out, "\n]}}")?;
        out.flush()
    }
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

fn slice((layer, op, phase): &Label, thread: usize, start: Duration, length: Duration) -> Value {
    json!({
        "ph": "X",
        "name": format!("{op} {phase}, {}", layer_name(layer)),
        "cat": phase.to_string(),
        "pid": PROCESS,
        "tid": thread,
        "ts": microseconds(start),
        "dur": microseconds(length),
        "args": {"layer": layer.path(), "type": layer.kind(), "op": op},
    })
}

fn counters(sample: &MemorySample) -> Value {
    let used = MemoryKind::ALL.map(|kind| (kind.to_string(), sample.bytes_of(kind).into()));
    let idle = sample.device.is_cpu().then(|| ("idle".into(), sample.idle_bytes.into()));
    json!({
        "ph": "C",
        "name": format!("bytes on {}:", sample.device),
        "pid": PROCESS,
        "ts": microseconds(sample.time),
        "args": Map::from_iter(used.into_iter().chain(idle)),
    })
}
