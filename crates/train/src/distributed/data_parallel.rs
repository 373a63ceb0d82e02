//! A trainer's workers: the cards of this process, or one device in each of several processes.

use tealight_core::internal::{ParameterExt, ProcessGroup, Replica};
use tealight_core::{Device, Error, ErrorKind, Parameter, Result, instruction_set};
use tealight_data::Batching;

use super::Workers;
use crate::Optimizer;

pub(crate) struct DataParallel {
    pub processes: Workers,
    /// The devices as the user listed them.
    pub listed: Vec<Device>,
    /// This never turns false again: workers have freed the optimizer state that others own.
    pub is_sharded: bool,
    /// `None` for a single worker, and until [`connect`](Self::connect).
    pub group: Option<ProcessGroup>,
    /// The numbers of processes and of threads that the optimizer's state is spread over.
    trained_on: Option<(usize, usize)>,
    replicas: Option<Replicas>,
}

/// Frees the other cards' copies of the parameters when the trainer is done with them.
struct Replicas(Vec<Parameter>);

impl Drop for Replicas {
    fn drop(&mut self) {
        self.0.iter().for_each(Parameter::drop_replicas);
    }
}

impl DataParallel {
    pub fn new() -> Self {
        Self {
            processes: Workers::default(),
            listed: vec![Device::cpu()],
            is_sharded: false,
            group: None,
            trained_on: None,
            replicas: None,
        }
    }

    /// The device of each worker in this process.
    pub fn devices(&self) -> &[Device] {
        if self.processes.count() == 1 {
            return &self.listed;
        }
        self.listed.chunks(1).cycle().nth(self.processes.index_on_machine()).unwrap_or_default()
    }

    /// The number of workers in this process.
    pub fn threads(&self) -> usize {
        self.devices().len().max(1)
    }

    /// The number of workers in all processes.
    pub fn count(&self) -> usize {
        self.processes.count() * self.threads()
    }

    /// The number among all workers of this process's worker `index`.
    pub fn rank(&self, index: usize) -> usize {
        self.processes.index() + index
    }

    /// Restricts `batching` to this process's share of each batch.
    pub fn own_share(&self, batching: Batching) -> Batching {
        batching.share(self.processes.index(), self.processes.count())
    }

    /// Whether there is one worker now, and any training so far had one too.
    pub fn has_only_had_one_worker(&self) -> bool {
        self.count() == 1 && self.trained_on.is_none_or(|before| before == (1, 1))
    }

    /// Checks the list of devices, and gives each further card a replica of the parameters.
    pub fn replicate(&mut self, optimizer: &Optimizer) -> Result<()> {
        self.check_devices()?;
        // A custom rule's products may round differently on each card, and the copies would drift apart.
        let has_custom_rule =
            (0..optimizer.parameters.len()).any(|at| optimizer.has_custom_rule(at));
        self.is_sharded |= has_custom_rule && self.count() > 1;
        if self.threads() == 1 {
            self.replicas = None;
            return Ok(());
        }
        let parameters = &optimizer.parameters;
        if let Some(pinned) =
            parameters.iter().find(|own| own.is_pinned() && !own.device().is_cpu())
        {
            return Err(ErrorKind::Setting.error(format!(
                "`{}` is pinned to {}, but each of several cards runs the whole model. Pin it to the CPU, \
                 where it exists once, or not at all",
                pinned.name(),
                pinned.device()
            )));
        }
        self.replicas.get_or_insert_with(|| Replicas(parameters.clone()));
        for index in 1..self.threads() {
            let _replica = Replica::enter(index);
            for (parameter, moments) in parameters.iter().zip(&optimizer.moments) {
                parameter.sync_with_first_replica();
                // Creating a replica locks the first one, which would deadlock during an update.
                moments.iter().for_each(|moment| moment.colocate_with(parameter));
            }
        }
        Ok(())
    }

    /// All processes must call this. It comes before any plan, because NCCL takes memory of its own.
    pub fn connect(&mut self) -> Result<()> {
        if self.count() == 1 || self.group.is_some() {
            return Ok(());
        }
        let device = self.devices()[0];
        // Workers whose arithmetic rounds differently would drift apart if each updated its own copy.
        let kind = (device.is_cpu(), instruction_set().to_owned());
        let kinds = self.processes.agree("connecting", Ok(kind))?;
        self.is_sharded |= kinds.iter().any(|kind| *kind != kinds[0]);
        self.group = Some(match self.processes.transport() {
            Some(transport) => ProcessGroup::of_processes(transport, device)?,
            None => ProcessGroup::of_threads(self.devices())?,
        });
        Ok(())
    }

    /// Refuses to continue training on workers that lack the optimizer's state so far.
    pub fn expect_optimizer_state(&mut self, optimizer: &Optimizer) -> Result<()> {
        let now = (self.processes.count(), self.threads());
        let lacks_state = |before: (usize, usize)| {
            now.0 > before.0
                || now.1 > before.1
                || (self.is_sharded && now != before && before != (1, 1))
        };
        if optimizer.updates() > 0 && self.trained_on.is_some_and(lacks_state) {
            return Err(ErrorKind::Setting.error(
                "this trainer has made updates on other workers, which keep its optimizer's state. To go \
                 on with these, make a new trainer and resume from a checkpoint",
            ));
        }
        self.trained_on = Some(now);
        Ok(())
    }

    fn check_devices(&self) -> Result<()> {
        let refusal = |expected: String| {
            let names = Vec::from_iter(self.listed.iter().map(Device::to_string));
            Err(Error::setting("the list of devices", format!("[{}]", names.join(", ")), expected))
        };
        let cards = Vec::from_iter(self.listed.iter().filter(|device| !device.is_cpu()));
        let here = self.processes.count_on_machine();
        if self.listed.is_empty() || ![0, self.listed.len()].contains(&cards.len()) {
            return refusal("either cards or the CPU".into());
        }
        if let Some(card) =
            (1..cards.len()).find_map(|at| cards[..at].contains(&cards[at]).then_some(cards[at]))
        {
            return refusal(format!("one that names {card} only once"));
        }
        if self.processes.count() > 1 && self.listed.len() > here {
            return refusal(format!(
                "no longer than the {here} started on this machine, because each process takes one device"
            ));
        }
        Ok(())
    }
}
