//! What tealight's other crates need to name and place parameters.

use tealight_kernels::coded_len;

use super::{Parameter, gradient::Gradient};
use crate::{Device, Initializer, LayerName, MemoryKind, Residence, context::random::Key};

#[doc(hidden)]
impl Parameter {
    /// Names the parameter, which with `seed` fixes its first values.
    pub fn adopt(&self, name: &str, owner: &LayerName, seed: u64) {
        let mut state = self.state();
        (state.name, state.owner) = (name.into(), owner.clone());
        state.key = Key::new(seed).named(name);
    }

    /// Moves the parameter, on its next use, unless it is pinned.
    pub fn place(&self, device: Device) {
        let mut state = self.state();
        if !state.is_pinned && state.device != device {
            (state.device, state.gradient, state.proposed, state.visitor) =
                (device, None, None, None);
        }
    }

    /// Moves the parameter for good.
    pub fn pin(&self, device: Device) {
        self.state().is_pinned = false;
        self.place(device);
        self.state().is_pinned = true;
    }

    /// Whether the user has chosen its device.
    pub fn is_pinned(&self) -> bool {
        self.state().is_pinned
    }

    /// Says where it rests from its next use on. It visits on no tour until it is put on one.
    pub fn set_residence(&self, Residence { weights, moments }: Residence) {
        let mut state = self.state();
        state.residence = Residence { weights, moments: moments.max(weights) };
        (state.stop, state.visitor) = (None, None);
    }

    /// The size of its values.
    pub fn bytes(&self) -> usize {
        self.element_count().saturating_mul(size_of::<f32>())
    }

    /// Where it rests.
    pub fn residence(&self) -> Residence {
        self.state().residence
    }

    /// Whether the weights rest elsewhere than they are used.
    pub fn is_streamed(&self) -> bool {
        self.state().is_streamed()
    }

    /// Whether streaming it can pay. Biases and norms are small and wanted all the time.
    pub fn is_worth_streaming(&self) -> bool {
        self.shape().len() > 1 || self.element_count() > 1 << 20
    }

    /// Says that this is an embedding's table, of which a batch touches few rows.
    pub fn mark_as_table(&self) {
        self.state().is_table = true;
    }

    /// Whether rows of it have been looked up, and nothing else done with it.
    pub fn is_only_looked_up(&self) -> bool {
        let state = self.state();
        state.is_looked_up && !state.is_multiplied
    }

    /// Zeros for an optimizer to keep beside this parameter, in 8 bits if that is asked for and
    /// safe. A table's rare rows would be lost beside its common ones, and small tensors gain nothing.
    pub fn new_optimizer_state(&self, wants_8_bits: bool) -> Self {
        const FEWEST_CODED: usize = 4096;
        let is_table = self.is_row_wise() || self.state().is_table;
        let is_coded = wants_8_bits && !is_table && self.element_count() >= FEWEST_CODED;
        let shape =
            if is_coded { vec![coded_len(self.element_count())] } else { self.shape().to_vec() };
        let companion = Self::of_kind(&shape, Initializer::ZEROS, MemoryKind::Optimizer, is_coded);
        companion.colocate_with(self);
        companion
    }

    /// Whether its elements are 8-bit codes, and only stored as floats.
    pub fn is_coded(&self) -> bool {
        self.0.is_coded
    }

    /// Takes on another parameter's device and layer, and rests where that one's moments do.
    pub fn colocate_with(&self, leader: &Self) {
        let (device, owner, tier) = {
            let leader = leader.state();
            (leader.device, leader.owner.clone(), leader.residence.moments)
        };
        self.place(device);
        self.set_residence(Residence { weights: tier, moments: tier });
        self.state().owner = owner;
    }

    /// Rises whenever the values change.
    pub fn version(&self) -> u64 {
        self.state().version
    }

    /// Whether a gradient has accumulated.
    pub fn has_gradient(&self) -> bool {
        self.state().gradient.is_some()
    }

    /// Whether the next update will touch only the gradient's rows.
    pub fn updates_row_wise(&self) -> bool {
        let state = self.state();
        state.is_row_wise && matches!(state.gradient, None | Some(Gradient::Rows { .. }))
    }
}
