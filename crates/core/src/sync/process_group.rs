//! Connecting workers: by NCCL where they can be, and otherwise through the host.

use std::collections::HashSet;
use std::sync::Arc;

use tealight_kernels::{Collective, Communicator};

use super::threads::ThreadTransport;
use super::warm_up::WarmUp;
use super::{Bucket, Pending, Transport};
use crate::{Device, Error, ErrorKind, Result};
use tealight_sys::warn;

/// This process's workers, and their connection to each other or to other processes.
pub struct ProcessGroup {
    devices: Vec<Device>,
    /// One for each device, or none.
    nccl: Vec<Arc<Communicator>>,
    processes: Option<Arc<dyn Transport>>,
}

/// One worker's connection to the others, for the length of a step.
pub struct Endpoint {
    transport: Arc<dyn Transport>,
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
        let connect = || -> Result<_> {
            let nccl = Vec::from_iter(Communicator::among(&backends)?.into_iter().map(Arc::new));
            WarmUp::new(devices)?.run(&nccl).map(|()| nccl)
        };
        let nccl = match devices.iter().any(|device| device.is_cpu()) {
            true => Vec::new(),
            false => connect().inspect_err(|reason| warn_of_host_path(reason)).unwrap_or_default(),
        };
        Ok(Self { devices: devices.into(), nccl, processes: None })
    }

    /// One worker in each of several processes, which all call this.
    pub fn of_processes(transport: Arc<dyn Transport>, device: Device) -> Result<Self> {
        let nccl = Vec::from_iter(start_nccl(&*transport, device)?);
        Ok(Self { devices: vec![device], nccl, processes: Some(transport) })
    }

    /// One for each device.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        let transports: Vec<Arc<dyn Transport>> = match &self.processes {
            Some(transport) => vec![transport.clone()],
            None => ThreadTransport::among(self.devices.len())
                .map(|transport| Arc::new(transport) as _)
                .collect(),
        };
        let endpoint = |(index, transport)| Endpoint {
            transport,
            nccl: self.nccl.get(index).cloned(),
            ..self.dry_run_endpoint(index)
        };
        transports.into_iter().enumerate().map(endpoint).collect()
    }

    /// An endpoint for dry runs. A gather returns this worker's own message for every rank.
    pub fn dry_run_endpoint(&self, index: usize) -> Endpoint {
        let place = self.processes.as_ref().map(|transport| (transport.rank(), transport.count()));
        let (rank, count) = place.unwrap_or((index, self.devices.len()));
        Endpoint {
            transport: Arc::new(DryRunTransport { rank, count }),
            nccl: None,
            bucket_device: if self.nccl.is_empty() { Device::cpu() } else { self.devices[index] },
            is_thread: self.processes.is_none(),
        }
    }
}

impl Endpoint {
    /// The transport for messages.
    pub fn transport(&self) -> &dyn Transport {
        &*self.transport
    }

    pub(super) fn send(&self, collective: Collective, mut bucket: Bucket) -> Result<Pending> {
        let Some(nccl) = &self.nccl else { return Ok(self.transport.begin(collective, bucket)) };
        let call = nccl.prepare(bucket.view_mut()).map_err(Error::from);
        let prepared = call.map(|call| bucket.call = Some(call));
        if self.is_thread {
            return prepared.map(|()| self.transport.begin(collective, bucket));
        }
        prepared
            .and_then(|()| Bucket::combine(collective, std::slice::from_mut(&mut bucket)))
            .inspect_err(|cause| self.transport.abandon(cause))?;
        Ok(Box::new(move || Ok(bucket)))
    }
}

/// Starts NCCL in all processes, or in none.
fn start_nccl(transport: &dyn Transport, device: Device) -> Result<Option<Arc<Communicator>>> {
    let cards =
        transport.gather(device.card().map(|card| card.uuid.clone().into()).unwrap_or_default())?;
    if cards.iter().any(Vec::is_empty) {
        return Ok(None);
    }
    let all_succeed = |failure: Option<&Error>| -> Result<bool> {
        let failures =
            transport.gather(failure.map(|error| error.to_string().into()).unwrap_or_default())?;
        let first = failures.iter().enumerate().find(|(_, text)| !text.is_empty());
        if let Some((rank, text)) = first.filter(|_| transport.rank() == 0) {
            warn_of_host_path(format_args!("on worker {rank}, {}", String::from_utf8_lossy(text)));
        }
        Ok(first.is_none())
    };
    let prepare = || {
        if HashSet::<_>::from_iter(&cards).len() < cards.len() {
            return Err(ErrorKind::Setting.error("NCCL wants a card for each worker"));
        }
        let backend = device.real_backend()?;
        let id = if transport.rank() == 0 {
            Communicator::new_id()
        } else {
            Communicator::check().map(|()| Vec::new())
        };
        Ok((backend, id?, WarmUp::new(&[device])?))
    };
    let prepared = prepare();
    let (true, Ok((backend, id, warm_up))) = (all_succeed(prepared.as_ref().err())?, prepared)
    else {
        return Ok(None);
    };
    let joined =
        Communicator::join(backend, &transport.gather(id)?[0], transport.rank(), transport.count())
            .map_err(Error::from);
    let (true, Ok(own)) = (all_succeed(joined.as_ref().err())?, joined.map(Arc::new)) else {
        return Ok(None);
    };
    warm_up.run(std::slice::from_ref(&own)).inspect_err(|cause| transport.abandon(cause))?;
    Ok(Some(own))
}

fn warn_of_host_path(reason: impl std::fmt::Display) {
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
