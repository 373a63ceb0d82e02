//! Noticing that another worker has died. MPI itself would wait for it for ever.

use std::{
    env, thread,
    time::{Duration, Instant},
};

use mpi::{
    request::{Request, StaticScope},
    topology::SimpleCommunicator,
    traits::*,
};
use tealight_sys::{NoticeLevel, notice_at, warn};

const BEAT: Duration = Duration::from_secs(1);
/// Silence is counted in beats and not by the clock, so a job that was suspended whole goes on.
const PATIENCE_BEATS: u32 = 30;
const PATIENCE_SETTING: &str = "TEALIGHT_WORKER_PATIENCE";

static ALIVE: u8 = 0;
static GOODBYE: u8 = 1;

pub(super) struct Heartbeat {
    world: SimpleCommunicator,
    others: Vec<Other>,
    last_beat: Instant,
    patience_beats: u32,
    has_seen_signal: bool,
}

struct Other {
    rank: i32,
    silent_beats: u32,
    has_said_goodbye: bool,
    unsent: Option<Request<'static, u8, StaticScope>>,
}

impl Other {
    fn has_got_all(&mut self) -> bool {
        self.unsent = self.unsent.take().and_then(|request| request.test().err());
        self.unsent.is_none()
    }
}

impl Heartbeat {
    pub fn new(world: SimpleCommunicator) -> Self {
        let other = |rank| Other { rank, silent_beats: 0, has_said_goodbye: false, unsent: None };
        let others = (0..world.size()).filter(|&rank| rank != world.rank()).map(other).collect();
        let patience = env::var(PATIENCE_SETTING).ok().and_then(|seconds| seconds.parse().ok());
        let patience_beats = patience.unwrap_or(PATIENCE_BEATS).max(3);
        Self { world, others, last_beat: Instant::now(), patience_beats, has_seen_signal: false }
    }

    /// To be called several times a second. It ends the process if another worker is silent.
    pub fn keep(&mut self) {
        // A launcher that has lost one worker signals the rest, and kills them a second later.
        if tealight_sys::SignalListener::any_received()
            && !std::mem::replace(&mut self.has_seen_signal, true)
        {
            warn(format_args!(
                "worker {} was told to stop, by you or because another worker has died. Go on with --resume",
                self.world.rank()
            ));
        }
        if self.last_beat.elapsed() >= BEAT {
            self.say(&ALIVE);
            self.listen();
        }
    }

    /// Waits until all have said goodbye, so that no message is under way when MPI ends.
    pub fn stop(&mut self) {
        self.wait_until(Other::has_got_all);
        self.say(&GOODBYE);
        self.wait_until(|other| other.has_got_all() && other.has_said_goodbye);
    }

    fn wait_until(&mut self, is_done: fn(&mut Other) -> bool) {
        while !self.others.iter_mut().all(is_done) {
            self.listen();
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn say(&mut self, word: &'static u8) {
        for other in &mut self.others {
            if other.has_got_all() {
                other.unsent =
                    Some(self.world.process_at_rank(other.rank).immediate_send(StaticScope, word));
            }
        }
    }

    fn listen(&mut self) {
        let is_beat = self.last_beat.elapsed() >= BEAT;
        if is_beat {
            self.last_beat = Instant::now();
        }
        for other in self.others.iter_mut().filter(|other| !other.has_said_goodbye) {
            let source = self.world.process_at_rank(other.rank);
            other.silent_beats += u32::from(is_beat);
            // A probe that finds nothing fetches what has come meanwhile, for the next to find.
            while let Some((message, _)) =
                source.immediate_matched_probe().or_else(|| source.immediate_matched_probe())
            {
                (other.silent_beats, other.has_said_goodbye) =
                    (0, message.matched_receive::<u8>().0 == GOODBYE);
            }
            if other.silent_beats > self.patience_beats {
                notice_at(
                    NoticeLevel::Error,
                    format_args!(
                        "worker {} has been silent for {} s, so worker {} stops. A run with \
                     checkpoints goes on with --resume. {PATIENCE_SETTING} sets the seconds",
                        other.rank,
                        self.patience_beats,
                        self.world.rank()
                    ),
                );
                // The training thread may be waiting inside the CUDA driver, where no error reaches it.
                self.world.abort(1);
            }
        }
    }
}
