//! A parameter's values: where they come from, where they are stored, and when they changed.

use std::sync::Arc;

use super::Definition;
use super::observations::Observations;
use super::store::{Backed, DeviceCopy, PrefetchGroup, Residence, Store, StoreLocation};
use crate::DType::F32;
use crate::context::random::Key;
use crate::context::replica::Replica;
use crate::memory::array::Array;
use crate::{Device, Result};

/// Fills a slice with a parameter's elements, starting at the given index.
pub(super) type ValueSource = Arc<dyn Fn(usize, &mut [f32]) -> Result<()> + Send + Sync>;

/// Values are lazy. They are created, or moved to where the placement says, by
/// [`materialize`](Self::materialize). Every change to them raises the version.
#[derive(Default)]
pub(crate) struct WeightStorage {
    /// A running statistic's next values, which the next update applies.
    pub proposed: Option<Array>,
    /// What a running average has seen in this step. Its next values follow from that.
    pub observed: Option<Observations>,
    /// Streamed weights on their device. Dropped when the weights or their placement may change.
    pub(super) device_copy: Option<DeviceCopy>,
    /// A 16-bit copy, with the version that it is of.
    pub(super) narrowed: Option<(u64, Array)>,
    contents: Contents,
    /// The file that has the values, until they change. `contents` is then a widened copy, or none.
    backed: Option<Backed>,
    pub(super) placement: Placement,
    pub(super) prefetch_group: Option<PrefetchGroup>,
    version: u64,
    /// The version at which all workers last had the same values.
    synced_version: Option<u64>,
    /// Whether the values have ever come from a file.
    pub(super) was_loaded: bool,
}

#[derive(Default)]
pub(super) enum Contents {
    /// To be widened from the file that backs them, or else made by the initializer.
    #[default]
    Uninitialized,
    /// To be read from this source.
    Unread(ValueSource),
    Stored(Store),
}

/// Where a parameter should be.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    /// The device on which ops use the weights.
    pub device: Device,
    pub residence: Residence,
    /// Whether the user chose the device, so that no plan may change it.
    pub is_pinned: bool,
}

impl Default for Placement {
    fn default() -> Self {
        Self { device: Device::cpu(), residence: Residence::default(), is_pinned: false }
    }
}

impl Placement {
    /// Where the weights and a dense gradient are stored between uses.
    pub fn location(self) -> StoreLocation {
        self.residence.weights.location(self.device)
    }

    pub fn is_streamed(self) -> bool {
        self.location() != StoreLocation::Memory(self.device)
    }

    /// A pinned parameter exists once, so the other replicas read the first replica's values.
    pub fn is_borrowed(self) -> bool {
        self.is_pinned && Replica::current() > 0
    }
}

impl WeightStorage {
    /// The same placement and file, without values.
    pub(super) fn blank(&self) -> Self {
        let backed = self.backed.as_ref().map(Backed::unread);
        Self { placement: self.placement, backed, ..Self::default() }
    }

    /// The same without values, but with the version, so that what is saved of it stays valid.
    pub(super) fn stand_in(&self) -> Self {
        Self { version: self.version, ..self.blank() }
    }

    /// Lets the tape, and others, tell whether the values are still the ones that they saw.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn contents(&self) -> &Contents {
        &self.contents
    }

    pub(super) fn backed(&self) -> Option<&Backed> {
        self.backed.as_ref()
    }

    /// Where the values are now, widened or not. `None` while only their origin has them.
    pub(super) fn location(&self) -> Option<StoreLocation> {
        let unwidened = || self.backed.as_ref()?.occupied_device().map(StoreLocation::Memory);
        self.store().map(Store::location).or_else(unwidened)
    }

    /// Replaces the values by those of a file, which is read on first use.
    pub(super) fn attach(&mut self, backed: Backed) {
        (self.backed, self.device_copy, self.was_loaded) = (Some(backed), None, true);
        self.contents = Contents::Uninitialized;
        self.version += 1;
    }

    /// Takes the file of the `first` replica, if that has one.
    pub(super) fn follow_file_of(&mut self, first: &Self) {
        let is_new = |theirs: &&Backed| !self.backed().is_some_and(|own| own.is_same(theirs));
        if let Some(backed) = first.backed().filter(is_new) {
            self.attach(backed.unread());
        }
    }

    /// Drops any widened copy of a file's values, and moves them to the placement's location.
    pub(super) fn settle(&mut self) -> Result<Option<Backed>> {
        let Some(backed) = &mut self.backed else { return Ok(None) };
        (self.contents, self.device_copy) = (Contents::Uninitialized, None);
        backed.settle(self.placement.location())?;
        Ok(Some(backed.clone()))
    }

    /// The float32 values, if they exist. They may not have moved to the placement's location yet.
    pub(super) fn store(&self) -> Option<&Store> {
        if let Contents::Stored(store) = &self.contents { Some(store) } else { None }
    }

    /// The values, to be changed in place after [`make_writable`](Self::make_writable).
    pub(super) fn store_mut(&mut self) -> Option<&mut Store> {
        self.version += 1;
        self.store_for_sync()
    }

    /// The values, to be sent or received. [`mark_synced`](Self::mark_synced) must follow.
    pub fn store_for_sync(&mut self) -> Option<&mut Store> {
        if let Contents::Stored(store) = &mut self.contents { Some(store) } else { None }
    }

    /// Notes that all workers have these values, which this worker may just have received.
    pub fn mark_synced(&mut self, was_received: bool) {
        self.version += u64::from(was_received);
        self.synced_version = Some(self.version);
    }

    pub fn is_synced(&self) -> bool {
        self.synced_version == Some(self.version)
    }

    /// Creates the values at the placement's location, or moves them there.
    pub(super) fn materialize(&mut self, definition: &Definition, key: Key) -> Result<&Store> {
        let (Definition { shape, initializer, kind, .. }, location) =
            (definition, self.placement.location());
        if self.store().is_none_or(|store| store.location() != location) {
            let mut store = Store::new(location, *kind, F32, shape)?;
            match (&self.contents, &self.backed) {
                (Contents::Stored(elsewhere), _) => {
                    elsewhere.read_pieces(|start, piece| store.write(start, piece, Device::cpu()))
                }
                (_, Some(backed)) => backed.widen_into(&mut store),
                (Contents::Uninitialized, _) => initializer.initialize(&mut store, key, shape),
                (Contents::Unread(source), _) => store.write_pieces(&**source),
            }?;
            self.contents = Contents::Stored(store);
            self.backed = self.backed.as_ref().map(Backed::unread);
        }
        Ok(self.store().expect("just stored"))
    }

    /// Allocates all that a change in place needs. A tensor that shares the values keeps the old ones.
    pub(super) fn make_writable(&mut self, definition: &Definition, key: Key) -> Result<()> {
        self.device_copy = None;
        self.materialize(definition, key)?;
        if let Contents::Stored(Store::Memory(values)) = &mut self.contents
            && !values.is_writable()
        {
            *values = values.copy(definition.kind, F32)?;
        }
        self.backed = None;
        Ok(())
    }

    /// Copies the proposed values, if there are any, into values that are writable.
    pub(super) fn apply_proposed(&mut self) -> Result<()> {
        let Some(values) = self.proposed.take() else { return Ok(()) };
        self.store_mut().map_or(Ok(()), |store| store.write(0, values.view(), values.device()))
    }

    /// Reads `source` into values that are writable, or keeps it until there are values.
    pub(super) fn set_source(&mut self, source: ValueSource) -> Result<()> {
        (self.was_loaded, self.backed) = (true, None);
        match self.store_mut() {
            Some(store) => store.write_pieces(&*source)?,
            None => self.contents = Contents::Unread(source),
        }
        Ok(())
    }

    pub(super) fn free(&mut self) {
        self.contents = Contents::Uninitialized;
    }

    /// Frees this replica's values, in favour of those of the pinned `first` replica.
    pub(super) fn borrow_from(&mut self, first: &Self) {
        self.placement = Placement { residence: self.placement.residence, ..first.placement };
        (self.version, self.backed) = (first.version, first.backed().map(Backed::unread));
        self.free();
    }
}
