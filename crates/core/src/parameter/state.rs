use super::{
    Gradient,
    values::{DeviceCopy, Source},
};
use crate::{
    Device, Entered, LayerName, Replica, Residence,
    autograd::tape,
    context::random::Key,
    memory::array::Array,
    parameter::store::{PrefetchGroup, Store},
};

/// All of a parameter that can change.
pub(crate) struct State {
    // Before `values`: dropping those releases the device's idle memory, these included.
    pub gradient: Option<Gradient>,
    pub(super) scaler: Option<u64>,
    /// A running statistic's next values, which the next update takes over.
    pub proposed: Option<Array>,
    pub(super) visitor: Option<DeviceCopy>,
    pub values: Option<Store>,
    /// Where the values will come from, if not from the initializer.
    pub(super) source: Option<Source>,
    pub(super) was_loaded: bool,
    /// Counts changes of the values, so that the tape can tell that they are not those it saw.
    pub version: u64,
    /// The version that all workers last had.
    pub(super) agreed_version: Option<u64>,
    /// No op with a lower number has used it in this pass, so none will add to its gradient.
    pub first_use: Option<u64>,
    pub is_row_wise: bool,
    pub device: Device,
    pub(super) residence: Residence,
    pub stop: Option<PrefetchGroup>,
    pub(super) name: String,
    pub(super) owner: LayerName,
    pub(super) key: Key,
    pub(super) is_pinned: bool,
    pub(super) is_frozen: bool,
    pub(super) is_table: bool,
    pub(super) is_looked_up: bool,
    /// Whether it has been used in any other way than by looking rows up.
    pub(super) is_multiplied: bool,
    /// The row that a rehearsal looks up next.
    pub(super) next_row: usize,
}

impl State {
    pub(super) fn new(key: Key) -> Self {
        Self {
            gradient: None,
            scaler: None,
            proposed: None,
            visitor: None,
            values: None,
            source: None,
            was_loaded: false,
            version: 0,
            agreed_version: None,
            first_use: None,
            is_row_wise: false,
            device: Device::cpu(),
            residence: Residence::default(),
            stop: None,
            name: "an unnamed parameter".into(),
            owner: LayerName::default(),
            key,
            is_pinned: false,
            is_frozen: false,
            is_table: false,
            is_looked_up: false,
            is_multiplied: false,
            next_row: 0,
        }
    }

    /// The same settings, before any use.
    pub(super) fn understudy(&self) -> Self {
        let Self { is_row_wise, device, residence, is_pinned, is_frozen, is_table, .. } = *self;
        let (name, owner) = (self.name.clone(), self.owner.clone());
        let blank = Self::new(self.key);
        Self {
            is_row_wise,
            device,
            residence,
            is_pinned,
            is_frozen,
            is_table,
            name,
            owner,
            ..blank
        }
    }

    pub fn note_use(&mut self) {
        self.first_use.get_or_insert_with(tape::next_number);
    }

    pub(super) fn is_borrowed(&self) -> bool {
        self.is_pinned && Replica::current() > 0
    }

    /// Charges memory to the parameter's layer, or to the running one if no model has named it.
    pub fn enter(&self) -> Option<Entered> {
        self.owner.is_layer().then(|| self.owner.enter())
    }
}
