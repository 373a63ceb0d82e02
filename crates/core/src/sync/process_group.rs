//! Connecting workers: by NCCL where they can be, and otherwise through the host.

use std::{collections::HashSet, sync::Arc};

use tealight_kernels::{Collective, Communicator};

use super::{Bucket, Pending, Transport, threads::ThreadTransport};
use crate::{Device, Error, ErrorKind, Result};
use tealight_sys::warn;

/// This process's workers, and their connection to each other or to other processes.
pub struct ProcessGroup {
    devices: Vec<Device>,
    /// One for each device, or none.
    nccl: Vec<Arc<Communicator>>,
    processes: Option<Arc<dyn Transport>>,
}

/// One worker, for the length of a step.
pub struct Worker {
    link: Arc<dyn Transport>,
    nccl: Option<Arc<Communicator>>,
    pub(super) bucket_device: Device,
    /// Whether the others are threads of this process.
    pub(super) is_thread: bool,
}

impl ProcessGroup {
    /// A thread for each device. It opens the cards.
    pub fn of_threads(devices: &[Device]) -> Result<Self> {
        let backends: Vec<_> =
            devices.iter().map(|device| device.real_backend()).collect::<Result<_>>()?;
        let nccl = match devices.iter().any(|device| device.is_cpu()) {
            true => Vec::new(),
            false => Communicator::among(&backends)
                .inspect_err(|reason| go_through_host(reason))
                .unwrap_or_default(),
        };
        Ok(Self {
            devices: devices.into(),
            nccl: nccl.into_iter().map(Arc::new).collect(),
            processes: None,
        })
    }

    /// One worker in each of several processes, which all call this.
    pub fn of_processes(link: Arc<dyn Transport>, device: Device) -> Result<Self> {
        let nccl = Vec::from_iter(join(&*link, device)?.map(Arc::new));
        Ok(Self { devices: vec![device], nccl, processes: Some(link) })
    }

    /// Whether gradients go from card to card.
    pub fn uses_nccl(&self) -> bool {
        !self.nccl.is_empty()
    }

    /// One for each device.
    pub fn workers(&self) -> Vec<Worker> {
        let links: Vec<Arc<dyn Transport>> = match &self.processes {
            Some(link) => vec![link.clone()],
            None => {
                ThreadTransport::among(self.devices.len()).map(|link| Arc::new(link) as _).collect()
            }
        };
        let worker = |(index, link)| Worker {
            link,
            nccl: self.nccl.get(index).cloned(),
            ..self.understudy(index)
        };
        links.into_iter().enumerate().map(worker).collect()
    }

    /// The worker on a device as a rehearsal sees it: with others that all say what it says.
    pub fn understudy(&self, index: usize) -> Worker {
        let place = self.processes.as_ref().map(|link| (link.rank(), link.count()));
        let (rank, count) = place.unwrap_or((index, self.devices.len()));
        Worker {
            link: Arc::new(DryRunTransport { rank, count }),
            nccl: None,
            bucket_device: if self.uses_nccl() { self.devices[index] } else { Device::cpu() },
            is_thread: self.processes.is_none(),
        }
    }
}

impl Worker {
    /// For messages.
    pub fn link(&self) -> &dyn Transport {
        &*self.link
    }

    pub(super) fn send(&self, collective: Collective, mut bucket: Bucket) -> Result<Pending> {
        let Some(nccl) = &self.nccl else { return Ok(self.link.begin(collective, bucket)) };
        let booked = nccl
            .prepare(bucket.view_mut())
            .map(|call| bucket.call = Some(call))
            .map_err(Error::from);
        if self.is_thread {
            return booked.map(|()| self.link.begin(collective, bucket));
        }
        booked
            .and_then(|()| Bucket::combine(collective, std::slice::from_mut(&mut bucket)))
            .inspect_err(|cause| self.link.abandon(cause))?;
        Ok(Box::new(move || Ok(bucket)))
    }
}

/// Starts NCCL in all processes, or in none.
fn join(link: &dyn Transport, device: Device) -> Result<Option<Communicator>> {
    let cards =
        link.gather(device.card().map(|card| card.uuid.clone().into()).unwrap_or_default())?;
    if cards.iter().any(Vec::is_empty) {
        return Ok(None);
    }
    let all_succeed = |failure: Option<&Error>| -> Result<bool> {
        let failures =
            link.gather(failure.map(|error| error.to_string().into()).unwrap_or_default())?;
        let first = failures.iter().enumerate().find(|(_, text)| !text.is_empty());
        if let Some((rank, text)) = first.filter(|_| link.rank() == 0) {
            go_through_host(format_args!("on worker {rank}, {}", String::from_utf8_lossy(text)));
        }
        Ok(first.is_none())
    };
    let prepare = || {
        if HashSet::<_>::from_iter(&cards).len() < cards.len() {
            return Err(ErrorKind::Setting.error("NCCL wants a card for each worker"));
        }
        let backend = device.real_backend()?;
        let id = if link.rank() == 0 {
            Communicator::new_id()
        } else {
            Communicator::check().map(|()| Vec::new())
        };
        Ok((backend, id?))
    };
    let prepared = prepare();
    let (true, Ok((backend, id))) = (all_succeed(prepared.as_ref().err())?, prepared) else {
        return Ok(None);
    };
    let joined = Communicator::join(backend, &link.gather(id)?[0], link.rank(), link.count())
        .map_err(Error::from);
    Ok(all_succeed(joined.as_ref().err())?.then_some(joined.ok()).flatten())
}

fn go_through_host(reason: impl std::fmt::Display) {
    warn(format_args!("gradients go through the host, which is slower than NCCL: {reason}"));
}

struct DryRunTransport {
    rank: usize,
    count: usize,
}

impl Transport for DryRunTransport {
    fn rank(&self) -> usize {
        self.rank
    }

    fn count(&self) -> usize {
        self.count
    }

    fn gather(&self, message: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        Ok(vec![message; self.count])
    }

    fn begin(&self, _: Collective, bucket: Bucket) -> Pending {
        Box::new(move || Ok(bucket))
    }
}
