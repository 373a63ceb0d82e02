//! The flags, as clap parses them.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::origin::Origin;
use super::values::Usage;
use crate::train::Workers;
use crate::{Device, MemoryLimit, Precision, Result};

/// The flags of a training program. Add them to yours with `#[command(flatten)]`.
///
/// [`configure`](Self::configure) and [`fit`](Self::fit) apply most flags. The program applies
/// those about the data and the model. `fit` refuses a file, `--encoding`, `--vocab`, `--dropout`,
/// `--model` or `--synthetic` that the user gave and the program never read.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Flags {
    /// The training data; several files are read as one. Default: a small built-in data set
    #[arg(long, value_name = "PATH", num_args = 1.., help_heading = "Data")]
    pub(super) data: Vec<PathBuf>,
    /// A file to validate on, or the fraction of the data to hold out (0 for none). Default: 0.2, up to 10,000 examples
    #[arg(long, value_name = "PATH|FRACTION", value_parser = Validation::parse, help_heading = "Data")]
    pub(super) validation: Option<Validation>,
    /// The other side of parallel files, or a table's separate labels
    #[arg(long, value_name = "PATH", num_args = 1.., requires = "data", help_heading = "Data")]
    pub(super) targets: Vec<PathBuf>,
    /// The same for the validation file
    #[arg(long, value_name = "PATH", requires = "validation", help_heading = "Data")]
    pub(super) validation_targets: Option<PathBuf>,
    /// The encoding of the data files, such as gbk, big5 or windows-1252. Default: UTF-8, or what a byte-order mark says
    #[arg(long, value_name = "NAME", help_heading = "Data")]
    pub(super) encoding: Option<String>,
    /// Skip and count bad rows, and do not stop at the first
    #[arg(long, help_heading = "Data")]
    pub(super) skip_bad_rows: bool,
    /// Train on random data of fixed shapes, for timing
    #[arg(long, conflicts_with = "data", help_heading = "Data")]
    pub(super) synthetic: bool,
    /// The size of the vocabulary
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Data")]
    pub(super) vocab: Option<u32>,

    /// Passes over the data, counted from the run's start
    #[arg(long, value_name = "N", help_heading = "Training")]
    pub(super) epochs: Option<usize>,
    /// Updates, counted from the run's start, in place of epochs; 0 only evaluates
    #[arg(long, value_name = "N", help_heading = "Training")]
    pub(super) steps: Option<usize>,
    /// Examples in each update
    #[arg(long, value_name = "N", help_heading = "Training")]
    pub(super) batch_size: Option<usize>,
    /// Examples in each pass; fewer need less memory and give the same result. Default: planned
    #[arg(long, value_name = "N", help_heading = "Training")]
    pub(super) micro_batch: Option<usize>,
    /// The optimizer's step size
    #[arg(long, value_name = "X", allow_negative_numbers = true, help_heading = "Training")]
    pub(super) learning_rate: Option<f64>,
    /// The bits of the optimizer's state. 8 takes a quarter of the memory, and changes the numbers a little
    #[arg(long, value_name = "BITS", value_parser = ["8", "32"], help_heading = "Training")]
    pub(super) optimizer_bits: Option<String>,
    /// The dropout probability
    #[arg(long, value_name = "P", allow_negative_numbers = true, help_heading = "Training")]
    pub(super) dropout: Option<f32>,
    /// Fixes the first weights, the order of the examples and the dropout. Default: 0
    #[arg(long, value_name = "N", help_heading = "Training")]
    pub(super) seed: Option<u64>,
    /// Keep the examples in their order
    #[arg(long, help_heading = "Training")]
    pub(super) no_shuffle: bool,

    /// auto (the GPU with most free memory, or else the CPU), cpu, cuda:N, or several as cuda:1,2,3
    #[arg(long, default_value = "auto", value_parser = Devices::parse, help_heading = "Hardware")]
    pub(super) device: Devices,
    /// Keep on each card or process only a part of the optimizer's state. Default: if memory is short
    #[arg(long, help_heading = "Hardware")]
    pub(super) shard_optimizer: bool,
    /// f32, tf32, f16 or bf16. Default: f16 on a GPU of capability 7.0 or more, otherwise f32
    #[arg(long, help_heading = "Hardware")]
    pub(super) precision: Option<Precision>,
    /// CPU threads. Default: all that the process may use
    #[arg(long, value_name = "N", help_heading = "Hardware")]
    pub(super) threads: Option<NonZeroUsize>,
    /// A budget for the process's memory, such as 1.5GiB. Default: what is free
    #[arg(long, value_name = "SIZE", value_parser = checked_limit, help_heading = "Hardware")]
    pub(super) memory: Option<String>,
    /// A budget for each GPU, such as 2GiB or 30%. Default: what is free
    #[arg(long, value_name = "SIZE", value_parser = checked_limit, help_heading = "Hardware")]
    pub(super) gpu_memory: Option<String>,
    /// Print how the run would fit in memory, and stop
    #[arg(long, help_heading = "Hardware")]
    pub(super) plan: bool,
    /// Where to spill what does not fit in memory. Default: the temporary or the cache folder
    #[arg(long, value_name = "DIR", help_heading = "Hardware")]
    pub(super) spill_folder: Option<PathBuf>,

    /// Start from this model
    #[arg(long, value_name = "NAME|DIR", help_heading = "Files")]
    pub(super) model: Option<PathBuf>,
    /// A folder for the finished model, checkpoints, logs and report.html
    #[arg(long, value_name = "DIR", help_heading = "Files")]
    pub(super) out: Option<PathBuf>,
    /// Also save a checkpoint after every so many updates
    #[arg(long, value_name = "STEPS", requires = "out", help_heading = "Files")]
    pub(super) checkpoint_every: Option<usize>,
    /// End with the mean of the weights in so many checkpoints: the last, and those of epochs or --checkpoint-every
    #[arg(long, value_name = "N", requires = "out", help_heading = "Files")]
    pub(super) average: Option<NonZeroUsize>,
    /// Go on from the newest checkpoint in --out, if there is one
    #[arg(long, requires = "out", help_heading = "Files")]
    pub(super) resume: bool,
    /// Replace an earlier run's results in --out
    #[arg(long, requires = "out", help_heading = "Files")]
    pub(super) overwrite: bool,
    /// Write the losses, speed and peak memory as JSON
    #[arg(long, value_name = "FILE", help_heading = "Files")]
    pub(super) report: Option<PathBuf>,
    /// Print time and memory by layer and op, and write a trace for Perfetto
    #[arg(long, value_name = "FILE", conflicts_with = "plan", help_heading = "Files")]
    pub(super) profile: Option<PathBuf>,

    #[arg(skip)]
    pub(super) usage: Arc<Mutex<Usage>>,
    #[arg(skip)]
    pub(super) origin: Arc<Origin>,
    /// What checkpoints store of these flags, for a resumed run.
    #[arg(skip)]
    pub(super) kept: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Validation {
    Fraction(f64),
    File(PathBuf),
}

impl Validation {
    fn parse(text: &str) -> Result<Self, Infallible> {
        Ok(text.parse().map_or_else(|_| Self::File(text.into()), Self::Fraction))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Devices(pub Vec<Device>);

impl Devices {
    fn parse(text: &str) -> Result<Self> {
        let workers = Workers::join()?;
        // If each process chose the GPU with most free memory, all would choose the same.
        let is_auto = workers.count_on_machine() > 1 && text.trim().eq_ignore_ascii_case("auto");
        match Device::list().ok().filter(|_| is_auto) {
            Some(cards) => Ok(Self(vec![Device::cuda(
                cards[workers.index_on_machine() % cards.len()].ordinal,
            )?])),
            None => Device::parse_list(text).map(Self),
        }
    }
}

fn checked_limit(text: &str) -> Result<String> {
    text.parse::<MemoryLimit>().map(|_| text.into())
}
