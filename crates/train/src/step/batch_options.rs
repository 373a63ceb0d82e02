//! The trainer's options for batches.

use std::fmt;

use tealight_data::Batching;

#[derive(Clone, Copy)]
pub(crate) enum BatchSize {
    Examples(usize),
    Tokens(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct BatchOptions {
    pub size: BatchSize,
    pub shuffle: bool,
    pub bucket_by_length: bool,
    pub steps_per_epoch: Option<usize>,
    /// Training splits a batch only at multiples of this, for the sake of batch norm's groups.
    pub group: Option<usize>,
}

impl Default for BatchOptions {
    fn default() -> Self {
        Self {
            size: BatchSize::Examples(32),
            shuffle: true,
            bucket_by_length: false,
            steps_per_epoch: None,
            group: None,
        }
    }
}

impl BatchOptions {
    /// Every example once, in its order and without augmentation.
    pub fn in_order(&self) -> Batching {
        let sized = match self.size {
            BatchSize::Examples(examples) => Batching::examples(examples),
            BatchSize::Tokens(tokens) => Batching::tokens(tokens),
        };
        sized.shuffle(false).augment(false)
    }

    pub fn for_training(&self, seed: u64) -> Batching {
        let mixed = self.in_order().shuffle(self.shuffle).augment(true).seed(seed);
        let mixed = mixed.bucket_by_length(self.bucket_by_length);
        mixed.steps_per_epoch(self.steps_per_epoch).share_groups(self.group)
    }
}

/// Checkpoints store this text and compare it.
impl fmt::Display for BatchOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.size {
            BatchSize::Examples(examples) => write!(formatter, "{examples} examples")?,
            BatchSize::Tokens(tokens) => write!(formatter, "{tokens} tokens")?,
        }
        formatter.write_str(if self.shuffle { ", shuffled" } else { ", in order" })?;
        formatter.write_str(if self.bucket_by_length { ", bucketed" } else { "" })?;
        self.steps_per_epoch.map_or(Ok(()), |steps| write!(formatter, ", {steps} to an epoch"))
    }
}
