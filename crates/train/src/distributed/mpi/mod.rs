//! The link between processes. One thread makes all of MPI's calls, so that gradients travel while
//! the others compute.

mod heartbeat;
mod requests;

use std::{
    sync::{Mutex, PoisonError, mpsc},
    thread::{self, JoinHandle},
};

use requests::{MpiThread, Request};
use tealight_core::{
    Error, ErrorKind, Result,
    internal::{Bucket, Collective, Pending, Transport},
    set_threads, threads,
};
use tealight_sys::{NoticeLevel, notice_at, platform};

use super::{Processes, agree, launch::ALONE};
use crate::TrainError;

/// A message's last byte.
const WORKING: u8 = 0;
const LEAVING: u8 = 1;

/// For each worker that has left, its complaint, which may be empty.
type ExitReasons = Vec<Option<String>>;

pub(super) struct MpiLink {
    rank: usize,
    count: usize,
    on_this_machine: (usize, usize),
    /// `None` only while it is dropped.
    courier: Option<(mpsc::Sender<Request>, JoinHandle<()>)>,
    /// `None` until a worker has left.
    farewells: Mutex<Option<ExitReasons>>,
}

impl MpiLink {
    pub fn connect(started: usize) -> Result<Self> {
        let ((errands, inbox), (report, outcome)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::Builder::new().name("tealight-mpi".into()).spawn(move || {
            let courier = MpiThread::start();
            let _ = report.send(courier.as_ref().map(MpiThread::place));
            courier.into_iter().for_each(|courier| courier.serve(&inbox));
        })?;
        let (rank, count, machine) = outcome.recv().ok().flatten().ok_or_else(|| {
            ErrorKind::Workers.error(
                "MPI has been started before. Call `Workers::join` first, and keep its result",
            )
        })?;
        let (courier, farewells) = (Some((errands, thread)), Mutex::default());
        let mut link = Self { rank, count, on_this_machine: (0, 1), courier, farewells };
        if count != started {
            return Err(ErrorKind::Workers.error(format!(
                "{started} copies of this program were started, but MPI has connected {count}. Use the \
                 mpirun of the MPI that it was built with, or srun --mpi=pmix, or set {ALONE}=1"
            )));
        }
        let all = agree(
            &link,
            "starting",
            Ok((machine, platform().allowed_cores().unwrap_or_default())),
        )?;
        let is_neighbour = |other: &&(String, String)| other.0 == all[rank].0;
        link.on_this_machine = (
            all[..rank].iter().filter(is_neighbour).count(),
            all.iter().filter(is_neighbour).count(),
        );
        set_threads(threads() / all.iter().filter(|other| **other == all[rank]).count());
        Ok(link)
    }

    /// If the courier is gone, the errand's reply goes with it, which its receiver notices.
    fn send(&self, errand: Request) {
        if let Some((errands, _)) = &self.courier {
            let _ = errands.send(errand);
        }
    }

    /// Every worker's message, or else the farewells of those that have left.
    fn exchange(
        &self,
        mut message: Vec<u8>,
        kind: u8,
    ) -> Result<Result<Vec<Vec<u8>>, ExitReasons>> {
        let mut farewells = self.farewells.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(farewells) = &*farewells {
            return Ok(Err(farewells.clone()));
        }
        message.push(kind);
        let (reply, outcome) = mpsc::channel();
        self.send(Request::Gather(message, reply));
        let mut all = outcome.recv().map_err(|_| Error::WorkerLeft)?;
        let farewell = |message: &mut Vec<u8>| {
            (message.pop() == Some(LEAVING)).then(|| String::from_utf8_lossy(message).into_owned())
        };
        let said = Vec::from_iter(all.iter_mut().map(farewell));
        Ok(match said.iter().any(Option::is_some) {
            true => Err(farewells.insert(said).clone()),
            false => Ok(all),
        })
    }
}

impl Transport for MpiLink {
    fn rank(&self) -> usize {
        self.rank
    }

    fn count(&self) -> usize {
        self.count
    }

    fn gather(&self, message: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        self.exchange(message, WORKING)?.map_err(|farewells| {
            let left =
                farewells.into_iter().enumerate().find_map(|(worker, said)| Some((worker, said?)));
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
        self.send(Request::Carry(collective, bucket, reply));
        Box::new(move || outcome.recv().map_err(|_| Error::WorkerLeft))
    }

    fn abandon(&self, cause: &Error) {
        notice_at(NoticeLevel::Error, format_args!("worker {}: {cause}", self.rank));
        self.send(Request::Abort);
    }
}

impl Processes for MpiLink {
    fn on_this_machine(&self) -> (usize, usize) {
        self.on_this_machine
    }

    fn leave(&self, complaint: &str) -> bool {
        let Ok(Err(farewells)) = self.exchange(complaint.into(), LEAVING) else { return true };
        // A worker that only passes on another's complaint ends in that one's words.
        let is_told = |(worker, said): (usize, &Option<String>)| match said {
            Some(said) if said == complaint => worker < self.rank,
            Some(said) => !said.is_empty() && complaint.ends_with(said),
            None => worker < self.rank && farewells[self.rank].is_none(),
        };
        !farewells.iter().enumerate().any(is_told)
    }
}

impl Drop for MpiLink {
    fn drop(&mut self) {
        // After a panic the others may be anywhere. They notice when the process has ended.
        if thread::panicking() {
            return std::mem::forget(self.courier.take());
        }
        self.leave("");
        if let Some((errands, thread)) = self.courier.take() {
            drop(errands);
            let _ = thread.join();
        }
    }
}
