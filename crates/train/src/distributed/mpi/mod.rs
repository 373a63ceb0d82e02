//! The transport between processes. One thread makes all of MPI's calls, so that gradients travel while
//! the others compute.

mod heartbeat;
mod requests;

use std::sync::{Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use requests::{MpiThread, ThreadRequest};
use tealight_core::internal::{Bucket, Collective, Pending, Transport};
use tealight_core::{Error, ErrorKind, Result, set_threads, threads};
use tealight_sys::{NoticeLevel, notice_at, platform};

use super::launch::ALONE;
use super::{Processes, agree};
use crate::TrainError;

/// A message's last byte.
const WORKING: u8 = 0;
const LEAVING: u8 = 1;

/// For each worker that has left, its error message, which may be empty.
type ExitReasons = Vec<Option<String>>;

pub(super) struct MpiTransport {
    rank: usize,
    count: usize,
    on_this_machine: (usize, usize),
    /// `None` only while it is dropped.
    mpi_thread: Option<(mpsc::Sender<ThreadRequest>, JoinHandle<()>)>,
    /// `None` until a worker has left.
    exit_reasons: Mutex<Option<ExitReasons>>,
}

impl MpiTransport {
    pub fn connect(started: usize) -> Result<Self> {
        let ((requests, inbox), (report, outcome)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::Builder::new().name("tealight-mpi".into()).spawn(move || {
            let mpi = MpiThread::start();
            let _ = report.send(mpi.as_ref().map(MpiThread::identity));
            mpi.into_iter().for_each(|mpi| mpi.serve(&inbox));
        })?;
        let (rank, count, machine) = outcome.recv().ok().flatten().ok_or_else(|| {
            ErrorKind::Workers.error(
                "MPI has been started before. Call `Workers::join` first, and keep its result",
            )
        })?;
        let (mpi_thread, exit_reasons) = (Some((requests, thread)), Mutex::default());
        let mut transport = Self { rank, count, on_this_machine: (0, 1), mpi_thread, exit_reasons };
        if count != started {
            return Err(ErrorKind::Workers.error(format!(
                "{started} copies of this program were started, but MPI has connected {count}. Use the \
                 mpirun of the MPI that it was built with, or srun --mpi=pmix, or set {ALONE}=1"
            )));
        }
        let all = agree(
            &transport,
            "starting",
            Ok((machine, platform().allowed_cores().unwrap_or_default())),
        )?;
        let is_on_this_machine = |other: &&(String, String)| other.0 == all[rank].0;
        transport.on_this_machine = (
            all[..rank].iter().filter(is_on_this_machine).count(),
            all.iter().filter(is_on_this_machine).count(),
        );
        set_threads(threads() / all.iter().filter(|other| **other == all[rank]).count());
        Ok(transport)
    }

    /// If the MPI thread has ended, the request's reply channel is dropped, which its receiver notices.
    fn send(&self, request: ThreadRequest) {
        if let Some((requests, _)) = &self.mpi_thread {
            let _ = requests.send(request);
        }
    }

    /// Every worker's message, or else the reasons of those that have left.
    fn exchange(
        &self,
        mut message: Vec<u8>,
        kind: u8,
    ) -> Result<Result<Vec<Vec<u8>>, ExitReasons>> {
        let mut exit_reasons = self.exit_reasons.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(exit_reasons) = &*exit_reasons {
            return Ok(Err(exit_reasons.clone()));
        }
        message.push(kind);
        let (reply, outcome) = mpsc::channel();
        self.send(ThreadRequest::Gather(message, reply));
        let mut all = outcome.recv().map_err(|_| Error::WorkerLeft)?;
        let exit_reason = |message: &mut Vec<u8>| {
            (message.pop() == Some(LEAVING)).then(|| String::from_utf8_lossy(message).into_owned())
        };
        let reason = Vec::from_iter(all.iter_mut().map(exit_reason));
        Ok(match reason.iter().any(Option::is_some) {
            true => Err(exit_reasons.insert(reason).clone()),
            false => Ok(all),
        })
    }
}

impl Transport for MpiTransport {
    fn rank(&self) -> usize {
        self.rank
    }

    fn count(&self) -> usize {
        self.count
    }

    fn gather(&self, message: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        self.exchange(message, WORKING)?.map_err(|exit_reasons| {
            let left = exit_reasons
                .into_iter()
                .enumerate()
                .find_map(|(worker, reason)| Some((worker, reason?)));
            let (worker, mut cause) = left.unwrap_or_default();
            if cause.is_empty() {
                cause = "it has ended. All workers must run the same program with the same flags"
                    .into();
            }
            TrainError::WorkerFailed { worker, cause }.into()
        })
    }

    fn begin(&self, collective: Collective, bucket: Bucket) -> Pending {
        let (reply, outcome) = mpsc::channel();
        self.send(ThreadRequest::Collective(collective, bucket, reply));
        Box::new(move || outcome.recv().map_err(|_| Error::WorkerLeft))
    }

    fn abandon(&self, cause: &Error) {
        notice_at(NoticeLevel::Error, format_args!("worker {}: {cause}", self.rank));
        self.send(ThreadRequest::Abort);
    }
}

impl Processes for MpiTransport {
    fn on_this_machine(&self) -> (usize, usize) {
        self.on_this_machine
    }

    fn leave(&self, own: &str) -> bool {
        let Ok(Err(exit_reasons)) = self.exchange(own.into(), LEAVING) else { return true };
        // A worker that only reports another's error has that error's text at the end of its own.
        let is_printed_by = |(worker, reason): (usize, &Option<String>)| match reason {
            Some(reason) if reason == own => worker < self.rank,
            Some(reason) => !reason.is_empty() && own.ends_with(reason),
            None => worker < self.rank && exit_reasons[self.rank].is_none(),
        };
        !exit_reasons.iter().enumerate().any(is_printed_by)
    }
}

impl Drop for MpiTransport {
    fn drop(&mut self) {
        // After a panic the others may be anywhere. They notice when the process has ended.
        if thread::panicking() {
            return std::mem::forget(self.mpi_thread.take());
        }
        self.leave("");
        if let Some((requests, thread)) = self.mpi_thread.take() {
            drop(requests);
            let _ = thread.join();
        }
    }
}
