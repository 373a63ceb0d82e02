//! The choice of what batch norm takes its statistics from, for one layer or a whole model.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use parking_lot::Mutex;
use tealight_core::internal::{Mixing, new_layer_name};
use tealight_core::{Error, Result};

use super::{Module, ModuleTree};

/// What a `BatchNorm` takes its means and variances from in training. This is a choice of recipe:
/// each gives other numbers, and the same ones under every plan.
///
/// As text it is `whole`, `frozen`, or the number of examples in a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchStatistics {
    /// The whole batch, which therefore runs in one pass on one worker.
    #[default]
    WholeBatch,
    /// Each group of so many examples, counted from the batch's first (ghost batch norm). A shorter
    /// rest is a group of its own. Batches are split only between groups.
    Groups(usize),
    /// The running statistics, which stay as they are. Batches can be split anywhere.
    Frozen,
}

/// One layer's choice, which a walk through the model can reach.
#[derive(Clone, Default)]
pub(crate) struct StatisticsSlot(Arc<Mutex<BatchStatistics>>);

impl StatisticsSlot {
    pub fn get(&self) -> BatchStatistics {
        *self.0.lock()
    }

    pub fn set(&self, statistics: BatchStatistics) {
        *self.0.lock() = statistics;
    }
}

impl BatchStatistics {
    /// Gives this choice to every `BatchNorm` in `model`. Call it before `fit`.
    pub fn apply(self, model: &(impl Module + ?Sized)) -> Result<()> {
        if self == Self::Groups(0) {
            return Err(Error::setting("the examples in a batch norm's group", 0, "at least 1"));
        }
        ModuleTree::of(model).attached::<StatisticsSlot>().for_each(|(_, slot)| slot.set(self));
        Ok(())
    }

    /// Each batch norm's path and choice.
    #[doc(hidden)]
    pub fn all_in(model: &(impl Module + ?Sized)) -> Vec<(String, Self)> {
        let tree = ModuleTree::of(model);
        tree.attached::<StatisticsSlot>().map(|(path, slot)| (path.into(), slot.get())).collect()
    }

    /// The layers in `model` that have this choice.
    pub(crate) fn count_in(self, model: &(impl Module + ?Sized)) -> usize {
        Self::all_in(model).iter().filter(|(_, own)| *own == self).count()
    }

    /// The number of examples at whose multiples every group in `model` starts, if there are groups.
    #[doc(hidden)]
    pub fn common_group(model: &(impl Module + ?Sized)) -> Option<usize> {
        let sizes = groups_in(model).map(|(_, size)| size);
        sizes.reduce(|one, other| (one / greatest_common_divisor(one, other)).saturating_mul(other))
    }

    /// The first layer in `model` whose groups fail a test of their size.
    #[doc(hidden)]
    pub fn find_groups(
        model: &(impl Module + ?Sized),
        fails: impl Fn(usize) -> bool,
    ) -> Option<Mixing> {
        let (path, size) = groups_in(model).find(|(_, size)| fails(*size))?;
        Some(Mixing::of_groups(new_layer_name(&path, "BatchNorm"), size))
    }
}

fn groups_in(model: &(impl Module + ?Sized)) -> impl Iterator<Item = (String, usize)> {
    BatchStatistics::all_in(model).into_iter().filter_map(|(path, own)| match own {
        BatchStatistics::Groups(size @ 1..) => Some((path, size)),
        _ => None,
    })
}

fn greatest_common_divisor(one: usize, other: usize) -> usize {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}

impl fmt::Display for BatchStatistics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WholeBatch => formatter.pad("whole"),
            Self::Groups(examples) => examples.fmt(formatter),
            Self::Frozen => formatter.pad("frozen"),
        }
    }
}

impl FromStr for BatchStatistics {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text.trim().to_ascii_lowercase().as_str(), text.trim().parse()) {
            ("whole", _) => Ok(Self::WholeBatch),
            ("frozen", _) => Ok(Self::Frozen),
            (_, Ok(examples @ 1..)) => Ok(Self::Groups(examples)),
            _ => Err(Error::setting(
                "batch norm's statistics",
                format!("{text:?}"),
                "whole, frozen, or the number of examples in a group",
            )),
        }
    }
}
