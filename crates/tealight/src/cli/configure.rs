//! The flags that are options of the trainer.

use std::num::NonZeroUsize;

use super::outputs::{LOG_FILE, PAGE_FILE};
use super::values::CONFIGURE;
use super::{Flags, joined};
use crate::train::{Checkpoints, CsvLog, Trainer};
use crate::{Device, Module, Precision, set_threads};

impl Flags {
    const SYNTHETIC_STEPS: usize = 20;

    /// Applies the flags to a trainer that has the program's defaults. With `--synthetic`, an epoch
    /// is 20 batches.
    pub fn configure<'a, M: Module>(&self, trainer: Trainer<'a, M>) -> Trainer<'a, M> {
        self.mark_read(CONFIGURE, ());
        if let Some(threads) = self.threads {
            set_threads(threads.get());
        }
        let mut trainer = trainer
            .devices(self.devices())
            .workers(&joined())
            .precision(self.precision_or(Precision::fastest_on))
            .seed(self.seed())
            .shuffle(!self.no_shuffle);
        if let Some(rate) = self.learning_rate {
            trainer = trainer.learning_rate(rate);
        }
        if let Some(examples) = self.batch_size {
            trainer = trainer.batch_size(examples);
        }
        if let Some(examples) = self.micro_batch {
            trainer = trainer.micro_batch(examples);
        }
        if self.shard_optimizer {
            trainer = trainer.sharded_optimizer();
        }
        if let Some(bits) = &self.optimizer_bits {
            trainer = trainer.eight_bit_state(bits == "8");
        }
        if let Some(limit) = &self.memory {
            trainer = trainer.memory(limit);
        }
        if let Some(limit) = &self.gpu_memory {
            trainer = trainer.gpu_memory(limit);
        }
        if self.synthetic {
            trainer = trainer.steps_per_epoch(Self::SYNTHETIC_STEPS);
        }
        let Some((folder, checkpoints)) = self.out.as_ref().zip(self.checkpoints()) else {
            return trainer;
        };
        trainer
            .checkpoints(checkpoints)
            .callback(CsvLog::new(folder.join(LOG_FILE)))
            .tensorboard(folder)
            .html_report(folder.join(PAGE_FILE))
    }

    /// The value of `--precision`, or else the one that `fastest` gives for all devices, or else float32.
    pub fn precision_or(&self, fastest: impl Fn(Device) -> Precision) -> Precision {
        let first = fastest(self.devices()[0]);
        let suits_all = self.devices().iter().all(|&device| fastest(device) == first);
        self.precision.unwrap_or(if suits_all { first } else { Precision::F32 })
    }

    /// The checkpoint options from the flags, if there is an `--out`.
    /// [`configure`](Self::configure) applies them.
    pub fn checkpoints(&self) -> Option<Checkpoints> {
        let folder = self.out.as_ref()?;
        let checkpoints = Checkpoints::new(folder)
            .every(self.checkpoint_every)
            .average(self.average.map_or(1, NonZeroUsize::get))
            .resume(self.resume)
            // Giving the same folder as `--model` and `--out` asks for its model to be replaced.
            .overwrite(self.overwrite || self.is_own_model());
        Some(self.with_origin(self.with_kept(checkpoints)))
    }
}
