//! A thread pool in which the caller never waits for a worker that has not yet joined its job.

use std::any::Any;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a waiting thread spins.
const SPIN: Duration = Duration::from_micros(20);
/// How long a waiting thread yields before it parks.
const STAY_AWAKE: Duration = Duration::from_micros(200);

/// The low bits of [`STATE`] count the workers inside the job.
const ACTIVE_MASK: u64 = OPEN - 1;
/// Set while workers may enter.
const OPEN: u64 = 1 << 16;
/// The high bits number the job, so that a worker enters each job once.
const NEXT_JOB: u64 = OPEN << 1;

static STATE: AtomicU64 = AtomicU64::new(0);
static JOB: AtomicPtr<Job<'static>> = AtomicPtr::new(std::ptr::null_mut());
/// Locked by the caller whose job is running.
static WORKERS: Mutex<Vec<Thread>> = Mutex::new(Vec::new());
/// The caller that is parked until the workers have left its job.
static PARKED_CALLER: Mutex<Option<Thread>> = Mutex::new(None);
static THREADS: LazyLock<AtomicUsize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).into());

/// The most threads that a CPU kernel uses, the caller's included.
///
/// The default is the number of cores that the process may use, within its container's quota.
pub fn threads() -> usize {
    THREADS.load(Relaxed)
}

/// Sets [`threads`] for the whole process; zero counts as one. It changes no result.
pub fn set_threads(threads: usize) {
    THREADS.store(threads.clamp(1, ACTIVE_MASK as usize), Relaxed);
}

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    threads: usize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    fn run(&self, thread: usize) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (self.work)(thread))) {
            *self.panic.lock() = Some(panic);
        }
    }
}

/// Calls `work(0)` on this thread, and `work(1)` to `work(threads - 1)` on the workers that join
/// before `work(0)` returns.
///
/// Possibly no worker joins, as when the pool is busy with another caller. So each call of `work`
/// must continue until no task is left.
pub(super) fn broadcast(threads: usize, work: &(dyn Fn(usize) + Sync)) {
    let Some(mut workers) = (threads > 1).then(|| WORKERS.try_lock()).flatten() else {
        return work(0);
    };
    for number in workers.len() + 1..threads {
        let builder = thread::Builder::new().name(format!("tealight-{number}"));
        // Where the system refuses a thread, the others do its share.
        let Ok(worker) = builder.spawn(move || worker_loop(number)) else { break };
        workers.push(worker.thread().clone());
    }

    let job = Job { work, threads, panic: Mutex::new(None) };
    JOB.store((&raw const job).cast_mut().cast(), Relaxed);
    STATE.fetch_add(NEXT_JOB | OPEN, Release);
    workers.iter().take(threads - 1).for_each(Thread::unpark);
    job.run(0);
    STATE.fetch_and(!OPEN, Relaxed);

    let all_have_left = || STATE.load(Acquire) & ACTIVE_MASK == 0;
    if !wait_briefly(all_have_left) {
        *PARKED_CALLER.lock() = Some(thread::current());
        while !all_have_left() {
            thread::park();
        }
        *PARKED_CALLER.lock() = None;
    }
    if let Some(panic) = job.panic.into_inner() {
        resume_unwind(panic);
    }
}

fn worker_loop(number: usize) {
    let mut last_job = 0;
    let mut was_wanted = true;
    loop {
        let is_new = move |state: u64| state & OPEN != 0 && state / NEXT_JOB != last_job;
        if !was_wanted || !wait_briefly(|| is_new(STATE.load(Relaxed))) {
            thread::park();
        }
        was_wanted = true;
        let enter = |state| is_new(state).then_some(state + 1);
        let Ok(state) = STATE.fetch_update(Acquire, Relaxed, enter) else { continue };
        last_job = state / NEXT_JOB;

        // SAFETY: the caller published the job before it set `OPEN`, and keeps the job alive until
        // every worker that entered has left.
        let job = unsafe { &*JOB.load(Relaxed) };
        was_wanted = number < job.threads;
        if was_wanted {
            job.run(number);
        }
        let is_last_out = STATE.fetch_sub(1, Release) & (OPEN | ACTIVE_MASK) == 1;
        if is_last_out && let Some(caller) = &*PARKED_CALLER.lock() {
            caller.unpark();
        }
    }
}

/// Spins, then yields. Returns whether the condition came true before it was time to park.
fn wait_briefly(condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        match start.elapsed() {
            waited if waited < SPIN => std::hint::spin_loop(),
            waited if waited < STAY_AWAKE => thread::yield_now(),
            _ => return false,
        }
    }
    true
}
