//! What tealight's other crates may do with a parameter, and users may not.

use std::borrow::Borrow;

use tealight_kernels::{View, coded_len, nf4_len};

use super::identity::Role;
use super::storage::{Contents, ValueSource};
use super::store::{Backed, FileTensor, Residence, Store, StoreLocation, through_host};
use super::{Definition, Gradient, Initializer, Parameter};
use crate::DType::F32;
use crate::context::replica::Replica;
use crate::memory::array::chunk_ranges;
use crate::{Device, LayerName, MemoryKind, Result};

impl ParameterExt for Parameter {}

fn optimizer_state(weights: &Parameter, shape: Vec<usize>, is_quantized: bool) -> Parameter {
    let (initializer, kind) = (Initializer::ZEROS, MemoryKind::Optimizer);
    let state = Parameter::define(Definition { shape, initializer, kind, is_quantized });
    state.colocate_with(weights);
    state
}

/// The methods with which models, trainers and planners name, place, save and replicate parameters.
pub trait ParameterExt: Borrow<Parameter> {
    /// Sets the name and the layer. The name and `seed` determine the initial values.
    fn set_name(&self, name: &str, layer: &LayerName, seed: u64) {
        self.borrow().state().identity.set_name(name, layer, seed);
    }

    /// Whether a model has named the parameter.
    fn has_name(&self) -> bool {
        self.borrow().state().identity.has_name()
    }

    /// Marks an embedding's table, of which a batch touches few rows.
    fn mark_as_table(&self) {
        self.borrow().state().identity.options.is_table = true;
    }

    /// Marks a [running statistic](Parameter::is_statistic), or one that counts batches.
    fn mark_as_statistic(&self, is_count: bool) {
        let options = &mut self.borrow().state().identity.options;
        (options.role, options.is_frozen) =
            (if is_count { Role::Count } else { Role::Statistic }, true);
    }

    /// Whether this is a statistic that counts batches.
    fn is_count(&self) -> bool {
        self.borrow().state().identity.options.role == Role::Count
    }

    /// The size of the values in memory.
    fn bytes(&self) -> usize {
        let parameter = self.borrow();
        let widened = parameter.element_count().saturating_mul(size_of::<f32>());
        parameter.unwidened(&parameter.state()).map_or(widened, Backed::bytes)
    }

    /// The size as NF4, if `linear` has read the weights while they were in their file.
    fn bytes_as_nf4(&self) -> Option<usize> {
        let has_linear = self.borrow().state().usage.has_linear;
        has_linear.then(|| nf4_len(self.borrow().element_count()) * size_of::<f32>())
    }

    /// Moves the parameter at its next use, unless it is pinned. Moving discards its gradient.
    fn place(&self, device: Device) {
        let state = &mut *self.borrow().state();
        let storage = &mut state.storage;
        if !storage.placement.is_pinned && storage.placement.device != device {
            state.gradient.take();
            (storage.placement.device, storage.proposed, storage.device_copy) =
                (device, None, None);
            storage.observed = None;
        }
    }

    /// Moves the parameter, and makes later calls of [`place`](Self::place) do nothing.
    fn pin(&self, device: Device) {
        self.borrow().state().storage.placement.is_pinned = false;
        self.place(device);
        self.borrow().state().storage.placement.is_pinned = true;
    }

    /// Whether the user has chosen the device.
    fn is_pinned(&self) -> bool {
        self.borrow().state().storage.placement.is_pinned
    }

    /// Where the weights and optimizer state are stored.
    fn residence(&self) -> Residence {
        self.borrow().state().storage.placement.residence
    }

    /// Sets where the weights and optimizer state are stored, from the next use. Takes the parameter
    /// out of its prefetch order.
    fn set_residence(&self, Residence { weights, moments }: Residence) {
        let storage = &mut self.borrow().state().storage;
        storage.placement.residence = Residence { weights, moments: moments.max(weights) };
        (storage.prefetch_group, storage.device_copy) = (None, None);
    }

    /// Whether the weights are stored away from the device that uses them.
    fn is_streamed(&self) -> bool {
        self.borrow().state().storage.placement.is_streamed()
    }

    /// Whether streaming can pay. It cannot for biases and norms, which are small and often used.
    fn is_worth_streaming(&self) -> bool {
        self.borrow().shape().len() > 1 || self.borrow().element_count() > 1 << 20
    }

    /// Whether ops have looked up rows, and have not read the weights in any other way.
    fn is_only_looked_up(&self) -> bool {
        let usage = &self.borrow().state().usage;
        usage.has_lookup && !usage.has_dense_read
    }

    /// Zeros for an optimizer to keep for this parameter, in 8 bits if that is asked for and safe.
    /// In 8 bits a table's rare rows would be lost beside its common ones, and small tensors gain nothing.
    fn new_optimizer_state(&self, wants_8_bits: bool) -> Parameter {
        const FEWEST_QUANTIZED: usize = 4096;
        let (weights, len) = (self.borrow(), self.borrow().element_count());
        let is_quantized = wants_8_bits && !weights.is_table() && len >= FEWEST_QUANTIZED;
        let shape = if is_quantized { vec![coded_len(len)] } else { weights.shape().to_vec() };
        optimizer_state(weights, shape, is_quantized)
    }

    /// Float32 zeros of any shape, for an optimizer to keep for this parameter.
    fn new_optimizer_state_of(&self, shape: Vec<usize>) -> Parameter {
        optimizer_state(self.borrow(), shape, false)
    }

    /// Whether the floats hold 8-bit codes of optimizer state.
    fn is_quantized(&self) -> bool {
        self.borrow().0.definition.is_quantized
    }

    /// Takes the device and layer of `other`, and the tier of its optimizer state.
    fn colocate_with(&self, other: &Parameter) {
        let tier = other.residence().moments;
        let layer = other.state().identity.layer.clone();
        self.place(other.device());
        self.set_residence(Residence { weights: tier, moments: tier });
        self.borrow().state().identity.layer = layer;
    }

    /// Whether a gradient has accumulated.
    fn has_gradient(&self) -> bool {
        self.borrow().state().gradient.get().is_some()
    }

    /// The number of the optimizer whose loss scale the gradient carries, if it is scaled.
    fn scaler(&self) -> Option<u64> {
        self.borrow().state().gradient.scaler()
    }

    /// Whether the next update will touch only the gradient's rows.
    fn updates_row_wise(&self) -> bool {
        let state = self.borrow().state();
        state.identity.options.is_row_wise
            && matches!(state.gradient.get(), None | Some(Gradient::Rows { .. }))
    }

    /// A number that rises whenever the values change.
    fn version(&self) -> u64 {
        self.borrow().state().storage.version()
    }

    /// Whether the values have ever come from a file. All replicas and dry runs agree on this.
    fn was_loaded(&self) -> bool {
        self.borrow().0.states.first().storage.was_loaded
    }

    /// Whether the values have never been loaded, set or updated. All replicas and dry runs agree.
    fn is_as_initialised(&self) -> bool {
        self.borrow().0.states.first().storage.version() == 0
    }

    /// Creates the values, or moves them to where they belong, without waiting for their next use.
    fn materialize(&self) -> Result<()> {
        let (parameter, mut state) = (self.borrow(), self.borrow().state());
        match parameter.settle(&mut state)? {
            Some(_) => Ok(()),
            None => parameter.with_store(&mut state, |_| Ok(())),
        }
    }

    /// Whether the values are in memory or in the spill file.
    fn has_values(&self) -> bool {
        self.borrow().state().storage.location().is_some()
    }

    /// The device whose memory holds the values now.
    fn occupied_device(&self) -> Option<Device> {
        self.borrow().state().storage.location()?.device()
    }

    /// Whether the values are in a higher tier than they belong, so that materializing frees memory.
    fn awaits_offload(&self) -> bool {
        let target = self.borrow().state().storage.placement.location();
        self.occupied_device().is_some_and(|now| match target {
            StoreLocation::Memory(target) => target.is_cpu() && !now.is_cpu(),
            StoreLocation::Disk => true,
        })
    }

    /// Takes the values from `source`. If there are none yet, it is read on first use, so that they
    /// go straight to wherever a plan puts them.
    fn set_source(&self, source: ValueSource) -> Result<()> {
        if self.borrow().state().storage.store().is_some() {
            self.borrow().make_writable()?;
        }
        let (_layer, mut state) = self.borrow().enter();
        state.storage.set_source(source)
    }

    /// Takes the values from a tensor of the same size, in which they [stay](Parameter::is_in_file)
    /// while they are frozen. If there are none yet, it is read on first use.
    fn attach(&self, tensor: FileTensor) -> Result<()> {
        assert_eq!(tensor.element_count(), self.borrow().element_count(), "the sizes agree");
        let had_values = self.has_values();
        self.borrow().state().storage.attach(Backed::new(tensor, false));
        if had_values { self.materialize() } else { Ok(()) }
    }

    /// The tensor of a parameter that [is in its file](Parameter::is_in_file).
    fn file_tensor(&self) -> Option<FileTensor> {
        self.borrow().state().in_file().map(|backed| backed.tensor().clone())
    }

    /// Fills `out` with the values from the index `start` on, without moving any that exist.
    fn read_range(&self, start: usize, out: &mut [f32]) -> Result<()> {
        let (parameter, (_layer, mut state)) = (self.borrow(), self.borrow().enter());
        assert!(start + out.len() <= parameter.element_count(), "a read stays inside the values");
        let (key, host) = (state.identity.key(), Device::cpu());
        match (state.storage.contents(), state.storage.backed()) {
            (Contents::Stored(store), _) => store.read(start, out.into(), host),
            (_, Some(backed)) => backed.read(start, out.into()),
            (Contents::Unread(source), _) => source(start, out),
            (Contents::Uninitialized, _) => {
                let store = state.storage.materialize(&parameter.0.definition, key)?;
                store.read(start, out.into(), host)
            }
        }
    }

    /// Passes the values to `read` in order, a few MiB at a time, without moving them.
    fn read_pieces(&self, mut read: impl FnMut(&[f32]) -> Result<()>) -> Result<()> {
        let (parameter, (_layer, mut state)) = (self.borrow(), self.borrow().enter());
        let mut read_view = |_, piece: View<'_>| piece.on_host().map_or(Ok(()), &mut read);
        let key = state.identity.key();
        match (state.storage.contents(), state.storage.backed()) {
            (Contents::Stored(store), _) => store.read_pieces(read_view),
            (_, Some(backed)) => backed.read_pieces(read_view),
            (Contents::Unread(source), _) => {
                through_host(F32, parameter.element_count(), |range, mut piece| {
                    let floats = piece.reborrow().on_host();
                    floats.map_or(Ok(()), |floats| source(range.start, floats))?;
                    read_view(range.start, piece.view())
                })
            }
            (Contents::Uninitialized, _) => {
                state.storage.materialize(&parameter.0.definition, key)?.read_pieces(read_view)
            }
        }
    }

    /// Copies the values of another parameter of the same shape, a few MiB at a time.
    fn copy_from(&self, other: &Parameter) -> Result<()> {
        let mut start = 0;
        self.borrow().change_store(|store| {
            other.read_pieces(|piece| {
                start += piece.len();
                store.write(start - piece.len(), piece.into(), Device::cpu())
            })
        })
    }

    /// Swaps values with another parameter of the same shape, without room for a third copy.
    fn swap_with(&self, other: &Parameter) -> Result<()> {
        /// Small enough that no plan has to count the two buffers.
        const PIECE_ELEMENTS: usize = 1 << 14;
        let swap = |own: &mut Store, theirs: &mut Store| {
            chunk_ranges(own.len(), PIECE_ELEMENTS).try_for_each(|range| {
                let (mut given, mut taken) = (vec![0f32; range.len()], vec![0f32; range.len()]);
                own.read(range.start, given.as_mut_slice().into(), Device::cpu())?;
                theirs.read(range.start, taken.as_mut_slice().into(), Device::cpu())?;
                own.write(range.start, taken.as_slice().into(), Device::cpu())?;
                theirs.write(range.start, given.as_slice().into(), Device::cpu())
            })
        };
        self.borrow().change_store(|own| other.change_store(|theirs| swap(own, theirs)))
    }

    /// Frees optimizer state that another worker owns.
    fn forget_values(&self) {
        self.borrow().state().storage.free();
    }

    /// Whether this thread's replica reads the first replica's values, as for a pinned parameter.
    fn is_borrowed(&self) -> bool {
        self.borrow().state().storage.placement.is_borrowed()
    }

    /// Copies the settings that a user may have changed, which reach only the first replica.
    fn sync_with_first_replica(&self) {
        if Replica::current() > 0 {
            let (mut own, first) = (self.borrow().state(), self.borrow().0.states.first());
            own.identity.options = first.identity.options;
            if first.storage.placement.is_pinned {
                own.storage.borrow_from(&first.storage);
            } else if first.in_file().is_some() {
                own.storage.follow_file_of(&first.storage);
            }
        }
    }

    /// Frees all replicas but the first.
    fn drop_replicas(&self) {
        let states = &self.borrow().0.states;
        for state in states.replicas.others() {
            let blank = states.first().blank();
            *state.lock() = blank;
        }
    }
}
