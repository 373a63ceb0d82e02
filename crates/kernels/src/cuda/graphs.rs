//! CUDA graphs of the recordings that recur on one card.
//!
//! A graph holds addresses, so it is found by its whole list of calls and can never be stale. It is
//! captured on a stream of its own, which other threads' work on the card never enters.

use std::{collections::VecDeque, env, ptr};

use cudarc::driver::{
    result::{graph, stream},
    sys::{self, CUgraphExec, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL},
};

use super::{Gpu, Queue, recording::Call, status::Status, stream::Stream};
use crate::Result;

const MOST_RECORDINGS: usize = 64;
const MOST_CALLS: usize = 4096;
/// A graph that is launched less often has cost more than it saved.
const PAYING_LAUNCHES: usize = 16;

pub(super) struct Graphs {
    /// False once a capture has failed, or if the user says so.
    pub are_used: bool,
    /// The latest first.
    known: VecDeque<Known>,
    /// How often a recording is queued call by call before it gets a graph.
    patience: usize,
    /// Where graphs are captured.
    side: Option<Queue>,
}

struct Known {
    calls: Vec<Call>,
    /// Its runs without a graph, or else those of its graph.
    runs: usize,
    graph: Option<Graph>,
}

impl Graphs {
    pub fn new() -> Self {
        let are_used = env::var_os("TEALIGHT_CUDA_GRAPHS").is_none_or(|value| value != "0");
        Self { are_used, known: VecDeque::new(), patience: 1, side: None }
    }

    /// Queues the calls of a recording on the card's main stream.
    pub fn run(&mut self, gpu: &Gpu, calls: Vec<Call>) -> Result<()> {
        if !(2..=MOST_CALLS).contains(&calls.len()) {
            return issue(gpu, &gpu.queue, &calls);
        }
        let mut known = self.take(calls);
        if known.graph.is_none() && known.runs >= self.patience && self.are_used {
            // The calls run as well without a graph, and then report any fault of their own.
            (known.graph, known.runs) = (self.capture(gpu, &known.calls).ok(), 0);
            self.are_used = known.graph.is_some();
        }
        known.runs += 1;
        let outcome = match &known.graph {
            Some(graph) => graph.launch(),
            None => issue(gpu, &gpu.queue, &known.calls),
        };
        self.known.push_front(known);
        outcome
    }

    /// Frees the graphs, and the cuBLAS handle that captures them. The context must be bound.
    pub fn release(&mut self) {
        self.known.clear();
        self.side = None;
    }

    /// Takes out what is known of these calls, and leaves room to put it back.
    fn take(&mut self, calls: Vec<Call>) -> Known {
        let place = self.known.iter().position(|known| known.calls == calls);
        if let Some(known) = place.and_then(|place| self.known.remove(place)) {
            return known;
        }
        if self.known.len() == MOST_RECORDINGS
            && let Some(Known { graph: Some(_), runs: ..PAYING_LAUNCHES, .. }) =
                self.known.pop_back()
        {
            // Shapes come and go here, so captures must become rarer.
            self.patience = self.patience.saturating_add(1);
        }
        Known { calls, runs: 0, graph: None }
    }

    fn capture(&mut self, gpu: &Gpu, calls: &[Call]) -> Result<Graph> {
        let side = self.side.take().map_or_else(|| gpu.queue.sibling(), Ok)?;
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
