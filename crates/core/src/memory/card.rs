//! What a limit on a card covers beside tensors: the steps of the driver's pool, and cuBLAS's workspace.

use tealight_kernels::{Backend, Card};

const MIB: usize = 1 << 20;
/// The driver's pool reserves memory in steps of this size.
const POOL_STEP_BYTES: usize = 32 * MIB;

/// How a card's memory is divided under a limit. The parts together fit in the limit's whole steps
/// of the pool, or in one step if the limit is smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardBudget {
    /// The most that the pool may keep.
    pub pool_bytes: usize,
    /// What cuBLAS gets.
    pub workspace_bytes: usize,
    /// What is left for tensors.
    pub tensor_bytes: usize,
}

impl CardBudget {
    /// Without a limit, the workspace has the size that cuBLAS's manual recommends.
    pub fn of(card: &Card, limit_bytes: Option<usize>) -> Self {
        let limit_bytes = limit_bytes.unwrap_or(usize::MAX);
        let pool_bytes = (limit_bytes / POOL_STEP_BYTES).max(1) * POOL_STEP_BYTES;
        let recommended = if card.capability.0 >= 9 { 32 * MIB } else { 4 * MIB };
        let workspace_bytes = recommended.min(pool_bytes / 32).min(card.total_bytes / 256) & !255;
        Self {
            pool_bytes,
            workspace_bytes,
            tensor_bytes: limit_bytes.min(pool_bytes - workspace_bytes),
        }
    }

    /// The least limit that has room for so many bytes of tensors.
    pub fn limit_for(card: &Card, tensor_bytes: usize) -> usize {
        let first_step = tensor_bytes.div_ceil(POOL_STEP_BYTES);
        let mut limits =
            [tensor_bytes].into_iter().chain((first_step..).map(|steps| steps * POOL_STEP_BYTES));
        let has_room = |&limit: &usize| Self::of(card, Some(limit)).tensor_bytes >= tensor_bytes;
        limits.find(has_room).expect("the steps do not end")
    }
}

/// What the ledger of an open card has, and those of the host and of dry runs have not.
pub(super) struct CardLedger {
    pub budget: CardBudget,
    /// The workspace that cuBLAS has now.
    pub workspace_bytes: usize,
    /// The weights and optimizer state dropped since the last release, if nothing was allocated since.
    dropped_bytes: Option<usize>,
}

impl CardLedger {
    pub fn new(budget: CardBudget) -> Self {
        Self { budget, workspace_bytes: 0, dropped_bytes: None }
    }

    pub fn note_allocation(&mut self) {
        self.dropped_bytes = None;
    }

    pub fn set_workspace(
        &mut self,
        backend: &Backend,
        bytes: usize,
    ) -> tealight_kernels::Result<()> {
        if std::mem::take(&mut self.workspace_bytes) + bytes > 0 {
            backend.set_blas_workspace(bytes)?;
        }
        self.workspace_bytes = bytes;
        Ok(())
    }

    /// Whether to release the card after such a drop. That waits for its streams, and a model has
    /// hundreds of tensors, so it is repeated only when the pool may have a whole step to return.
    pub fn is_release_due(&mut self, dropped_bytes: usize) -> bool {
        let total = self.dropped_bytes.map(|earlier| earlier + dropped_bytes);
        let pending = total.filter(|&total| total < POOL_STEP_BYTES);
        self.dropped_bytes = pending.or(Some(0));
        pending.is_none()
    }
}
