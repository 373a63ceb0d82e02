//! Noticing that another worker has died. MPI itself would wait for it for ever.

use std::time::{Duration, Instant};
use std::{env, thread};

use mpi::request::{Request, StaticScope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use tealight_sys::{NoticeLevel, notice_at, warn};

const BEAT: Duration = Duration::from_secs(1);
/// Silence is counted in beats and not by the clock, so suspending a whole job does not end it.
const TIMEOUT_BEATS: u32 = 30;
const TIMEOUT_SETTING: &str = "TEALIGHT_WORKER_PATIENCE";

static ALIVE: u8 = 0;
static GOODBYE: u8 = 1;

pub(super) struct Heartbeat {
    world: SimpleCommunicator,
    peers: Vec<Peer>,
    last_beat: Instant,
    timeout_beats: u32,
    has_seen_signal: bool,
}

struct Peer {
    rank: i32,
    silent_beats: u32,
    has_said_goodbye: bool,
    unsent: Option<Request<'static, u8, StaticScope>>,
}

impl Peer {
    fn has_received_all(&mut self) -> bool {
        self.unsent = self.unsent.take().and_then(|request| request.test().err());
        self.unsent.is_none()
    }
}

impl Heartbeat {
    pub fn new(world: SimpleCommunicator) -> Self {
        let peer = |rank| Peer { rank, silent_beats: 0, has_said_goodbye: false, unsent: None };
        let peers = (0..world.size()).filter(|&rank| rank != world.rank()).map(peer).collect();
        let timeout = env::var(TIMEOUT_SETTING).ok().and_then(|seconds| seconds.parse().ok());
        let timeout_beats = timeout.unwrap_or(TIMEOUT_BEATS).max(3);
        Self { world, peers, last_beat: Instant::now(), timeout_beats, has_seen_signal: false }
    }

    /// To be called several times a second. It ends the process if another worker is silent.
    pub fn tick(&mut self) {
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
            self.send(&ALIVE);
            self.listen();
        }
    }

    /// Waits until all have said goodbye, so that no message is under way when MPI ends.
    pub fn stop(&mut self) {
        self.wait_until(Peer::has_received_all);
        self.send(&GOODBYE);
        self.wait_until(|peer| peer.has_received_all() && peer.has_said_goodbye);
    }

    fn wait_until(&mut self, is_done: fn(&mut Peer) -> bool) {
        while !self.peers.iter_mut().all(is_done) {
            self.listen();
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn send(&mut self, message: &'static u8) {
        for peer in &mut self.peers {
            if peer.has_received_all() {
                peer.unsent = Some(
                    self.world.process_at_rank(peer.rank).immediate_send(StaticScope, message),
                );
            }
        }
    }

    fn listen(&mut self) {
        let is_beat = self.last_beat.elapsed() >= BEAT;
        if is_beat {
            self.last_beat = Instant::now();
        }
        for peer in self.peers.iter_mut().filter(|peer| !peer.has_said_goodbye) {
            let source = self.world.process_at_rank(peer.rank);
            peer.silent_beats += u32::from(is_beat);
            // A probe that finds nothing fetches what has come meanwhile, for the next to find.
            while let Some((message, _)) =
                source.immediate_matched_probe().or_else(|| source.immediate_matched_probe())
            {
                (peer.silent_beats, peer.has_said_goodbye) =
                    (0, message.matched_receive::<u8>().0 == GOODBYE);
            }
            if peer.silent_beats > self.timeout_beats {
                notice_at(
                    NoticeLevel::Error,
                    format_args!(
                        "worker {} has been silent for {} s, so worker {} stops. A run with \
                     checkpoints goes on with --resume. {TIMEOUT_SETTING} sets the seconds",
                        peer.rank,
                        self.timeout_beats,
                        self.world.rank()
                    ),
                );
                // The training thread may be waiting inside the CUDA driver, where no error reaches it.
                self.world.abort(1);
            }
        }
    }
}
