//! CUDA graphs of the recordings that recur on one card.
//!
//! A graph contains addresses, so its cache key is the whole list of calls and it is never stale.
//! Graphs are captured on a side stream, so that other threads' work cannot end up in them.

use std::collections::VecDeque;
use std::{env, ptr};

use cudarc::driver::result::{graph, stream};
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{self, CUgraphExec};
use tealight_sys::warn;

use super::recording::Call;
use super::status::Status;
use super::stream::Stream;
use super::{Gpu, Queue};
use crate::Result;

const MAX_RECORDINGS: usize = 256;
/// A graph with fewer launches costs more to capture than it saves.
const BREAK_EVEN_LAUNCHES: usize = 16;
/// Other CUDA code in the process breaks a capture if it waits for the whole card meanwhile.
const MOST_FAILURES_IN_A_ROW: usize = 3;

pub(super) struct Graphs {
    /// False once captures keep failing, or with `TEALIGHT_CUDA_GRAPHS=0`.
    pub is_enabled: bool,
    /// The most recently used comes first.
    cache: VecDeque<Entry>,
    /// How often a recording runs call by call before it is captured.
    runs_before_capture: usize,
    failures_in_a_row: usize,
    /// Where graphs are captured.
    side: Option<Queue>,
}

struct Entry {
    calls: Vec<Call>,
    /// Runs so far. Capturing the graph resets the count.
    runs: usize,
    graph: Option<Graph>,
}

impl Graphs {
    pub fn new() -> Self {
        let is_enabled = env::var_os("TEALIGHT_CUDA_GRAPHS").is_none_or(|value| value != "0");
        Self {
            is_enabled,
            cache: VecDeque::new(),
            runs_before_capture: 1,
            failures_in_a_row: 0,
            side: None,
        }
    }

    /// Queues a piece of a recording on the card's main stream.
    pub fn run(&mut self, gpu: &Gpu, calls: Vec<Call>) -> Result<()> {
        if calls.len() < 2 {
            return issue(gpu, &gpu.queue, &calls);
        }
        let mut entry = self.take(calls);
        if entry.graph.is_none() && entry.runs >= self.runs_before_capture && self.is_enabled {
            // If the capture fails, the calls run without a graph and report any error themselves.
            (entry.graph, entry.runs) = (self.try_capture(gpu, &entry.calls), 0);
        }
        entry.runs += 1;
        let outcome = match &entry.graph {
            Some(graph) => graph.launch(),
            None => issue(gpu, &gpu.queue, &entry.calls),
        };
        self.cache.push_front(entry);
        outcome
    }

    /// Frees the graphs.
    pub fn release(&mut self) {
        self.cache.clear();
    }

    /// Removes and returns the entry for these calls, or evicts the oldest for a new entry.
    fn take(&mut self, calls: Vec<Call>) -> Entry {
        let place = self.cache.iter().position(|entry| entry.calls == calls);
        if let Some(entry) = place.and_then(|place| self.cache.remove(place)) {
            return entry;
        }
        if self.cache.len() == MAX_RECORDINGS
            && let Some(Entry { graph: Some(_), runs: ..BREAK_EVEN_LAUNCHES, .. }) =
                self.cache.pop_back()
        {
            // The evicted graph did not pay for its capture, so capture less eagerly.
            self.runs_before_capture = self.runs_before_capture.saturating_add(1);
        }
        Entry { calls, runs: 0, graph: None }
    }

    fn try_capture(&mut self, gpu: &Gpu, calls: &[Call]) -> Option<Graph> {
        let outcome = self.capture(gpu, calls);
        self.failures_in_a_row = if outcome.is_ok() { 0 } else { self.failures_in_a_row + 1 };
        if let (Err(cause), MOST_FAILURES_IN_A_ROW) = (&outcome, self.failures_in_a_row) {
            self.is_enabled = false;
            warn(format_args!(
                "cuda:{} goes on without CUDA graphs, so recurrent layers are slower: {cause}. \
                 Other CUDA code in this process may be waiting for the whole card",
                gpu.card.ordinal
            ));
        }
        outcome.ok()
    }

    fn capture(&mut self, gpu: &Gpu, calls: &[Call]) -> Result<Graph> {
        let side = self.side.take().map_or_else(|| gpu.queue.new_side(), Ok)?;
        let side = self.side.insert(side);
        let (stream, mut handle) = (side.stream.bind()?, ptr::null_mut());
        // SAFETY: only this call uses the stream, and it ends the capture whatever happens between.
        // The driver copies the captured graph, which is not used after it is destroyed.
        unsafe {
            stream::begin_capture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
                .named("cuStreamBeginCapture")?;
            let issued = issue(gpu, side, calls);
            let captured = stream::end_capture(stream).named("cuStreamEndCapture")?;
            let made = issued.and_then(|()| {
                let status = sys::cuGraphInstantiateWithFlags(&raw mut handle, captured, 0);
                status.result().named("cuGraphInstantiate")
            });
            let _ = graph::destroy(captured);
            made.map(|()| Graph { handle, stream: gpu.queue.stream.clone() })
        }
    }
}

fn issue(gpu: &Gpu, queue: &Queue, calls: &[Call]) -> Result<()> {
    // SAFETY: a call is recorded only if it may be issued, and the recording holds its buffers.
    calls.iter().try_for_each(|call| unsafe { call.issue(gpu, queue) })
}

struct Graph {
    handle: CUgraphExec,
    stream: Stream,
}

// SAFETY: the driver takes the handle from any one thread, and each method binds its context.
unsafe impl Send for Graph {}

impl Graph {
    fn launch(&self) -> Result<()> {
        // SAFETY: the handle is alive, and its calls are those that have just been recorded.
        unsafe { graph::launch(self.handle, self.stream.bind()?) }.named("cuGraphLaunch")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if self.stream.bind().is_ok() {
            // SAFETY: this is the handle's last use. The driver lets its launches finish.
            let _ = unsafe { graph::exec_destroy(self.handle) };
        }
    }
}
