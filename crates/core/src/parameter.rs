use std::{fmt, sync::Arc};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    DType, Device, Entered, Error, Initializer, MemoryKind, Owner, Result, Tensor,
    array::{Array, element_count},
    gradient::Gradient,
    initializer::PIECE,
    random::Key,
    scope::unnamed_key,
};

/// A shared handle to float32 weights. Clones are the same parameter, which is how weights are tied.
///
/// Making one allocates nothing. Its values appear on first use, or come from a file.
///
/// ```
/// # use tealight_core::{Initializer, Parameter};
/// let weight = Parameter::new([2], Initializer::Constant(3.0));
/// weight.tensor().powf(2.0)?.sum_all()?.backward()?;
/// assert_eq!(weight.gradient()?.unwrap().to_vec()?, [6.0, 6.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Parameter(Arc<Shared>);

struct Shared {
    shape: Vec<usize>,
    initializer: Initializer,
    kind: MemoryKind,
    state: Mutex<State>,
}

pub(crate) struct State {
    // Before `values`: dropping those releases the device's idle memory, this included.
    pub gradient: Option<Gradient>,
    /// A running statistic's next values, which the next update takes over.
    pub proposed: Option<Array>,
    pub values: Option<Array>,
    /// Counts changes of the values, so that the tape can tell that they are not those it saw.
    pub version: u64,
    pub is_row_wise: bool,
    pub device: Device,
    name: String,
    owner: Owner,
    key: Key,
    is_pinned: bool,
    is_frozen: bool,
}

impl State {
    /// Copies into values that are [writable](Parameter::make_writable), so it allocates nothing.
    pub fn overwrite(&mut self, source: &Array) -> Result<()> {
        self.version += 1;
        self.values.as_mut().map_or(Ok(()), |values| values.assign(source, false))
    }
}

impl Parameter {
    /// A parameter of this shape, on the CPU until a model or a pin says otherwise.
    pub fn new(shape: impl AsRef<[usize]>, initializer: Initializer) -> Self {
        Self::of_kind(shape.as_ref(), initializer, MemoryKind::Weights)
    }

    fn of_kind(shape: &[usize], initializer: Initializer, kind: MemoryKind) -> Self {
        let state = Mutex::new(State {
            gradient: None,
            proposed: None,
            values: None,
            version: 0,
            is_row_wise: false,
            device: Device::cpu(),
            name: "an unnamed parameter".into(),
            owner: Owner::default(),
            key: unnamed_key(),
            is_pinned: false,
            is_frozen: false,
        });
        Self(Arc::new(Shared { shape: shape.to_vec(), initializer, kind, state }))
    }

    /// The weights, for use in ops. The tensor refers to the parameter and holds no values.
    pub fn tensor(&self) -> Tensor {
        Tensor::of_parameter(self.clone())
    }

    /// The shape.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of weights.
    pub fn element_count(&self) -> usize {
        element_count(self.shape())
    }

    /// The path in its model, such as `encoder.weight`, once the model has been prepared.
    pub fn name(&self) -> String {
        self.state().name.clone()
    }

    /// Where the weights, their gradient and their optimizer state are.
    pub fn device(&self) -> Device {
        self.state().device
    }

    /// Whether the weights get no gradient and no update.
    pub fn is_frozen(&self) -> bool {
        self.state().is_frozen
    }

    /// Stops or resumes training this parameter. Default: it is trained.
    pub fn set_frozen(&self, is_frozen: bool) {
        self.state().is_frozen = is_frozen;
    }

    /// Whether an update touches only the rows that a batch looked up.
    pub fn is_row_wise(&self) -> bool {
        self.state().is_row_wise
    }

    /// Makes an update touch only the rows that a batch looked up, as PyTorch's `SparseAdam` does.
    /// Default: all rows, those with a gradient of zero too.
    pub fn set_row_wise(&self, is_row_wise: bool) {
        self.state().is_row_wise = is_row_wise;
    }

    /// Whether both handles are one parameter.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Replaces the weights by a copy of `values`, which has the same shape.
    pub fn set(&self, values: &Tensor) -> Result<()> {
        let values = self.fit(values)?;
        self.make_writable()?;
        self.state().overwrite(&values)
    }

    /// Sets a running statistic to `values` when the optimizer next commits a step, and not at all
    /// if that step is thrown away. The last call before the step counts.
    pub fn set_at_next_step(&self, values: &Tensor) -> Result<()> {
        let values = self.fit(values)?.copy(MemoryKind::Scratch, DType::F32)?;
        self.state().proposed = Some(values);
        Ok(())
    }

    /// The gradient that has accumulated since the last step, as a whole tensor.
    pub fn gradient(&self) -> Result<Option<Tensor>> {
        let state = self.state();
        let dense = state.gradient.as_ref().map(|gradient| gradient.to_dense(self.shape()));
        Ok(dense.transpose()?.map(Tensor::constant))
    }

    /// Throws away all that has accumulated since the last step.
    pub fn clear_gradient(&self) {
        let mut state = self.state();
        (state.gradient, state.proposed) = (None, None);
    }

    fn fit(&self, values: &Tensor) -> Result<Array> {
        let _owner = self.enter();
        if values.shape() != self.shape() {
            let (found, name, shape) = (values.shape(), self.name(), self.shape());
            return Err(Error::shape(
                "set",
                format!("was given {found:?} for `{name}`, which is {shape:?}"),
            ));
        }
        values.floats("set")?.to_device(MemoryKind::Scratch, self.device())
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    /// Charges memory to the parameter's layer, or to the running one if no model has named it.
    pub(crate) fn enter(&self) -> Option<Entered> {
        let owner = self.state().owner.clone();
        owner.is_layer().then(|| owner.enter())
    }

    /// The values, on the parameter's device.
    pub(crate) fn load(&self) -> Result<Array> {
        let _owner = self.enter();
        let mut state = self.state();
        let values = match &state.values {
            Some(values) => values.to_device(self.0.kind, state.device)?,
            None => self.initial_values(&state)?,
        };
        Ok(state.values.insert(values).clone())
    }

    /// Makes sure that the values exist and can be changed in place.
    pub(crate) fn make_writable(&self) -> Result<()> {
        drop(self.load()?);
        let _owner = self.enter();
        if let Some(values) = self.state().values.as_mut().filter(|values| !values.is_writable()) {
            *values = values.copy(self.0.kind, DType::F32)?;
        }
        Ok(())
    }

    fn initial_values(&self, state: &State) -> Result<Array> {
        let mut values = Array::new(state.device, self.0.kind, DType::F32, self.shape())?;
        match self.0.initializer {
            // Left untouched, the rows of optimizer state that no batch names never become resident.
            Initializer::Constant(0.0) if state.device.is_cpu() => Ok(values),
            Initializer::Constant(value) => values.filled(value),
            initializer => {
                let mut fill = initializer.pieces(state.key, self.shape());
                write_pieces(&mut values, |piece| {
                    fill(piece);
                    Ok(())
                })?;
                Ok(values)
            }
        }
    }
}

/// What tealight's other crates need to name, place, save and load parameters.
#[doc(hidden)]
impl Parameter {
    /// Names the parameter, which with `seed` fixes its first values.
    pub fn adopt(&self, name: &str, owner: &Owner, seed: u64) {
        let mut state = self.state();
        (state.name, state.owner) = (name.into(), owner.clone());
        state.key = Key::new(seed).named(name);
    }

    /// Moves the parameter, on its next use, unless it is pinned.
    pub fn place(&self, device: Device) {
        let mut state = self.state();
        if !state.is_pinned && state.device != device {
            (state.device, state.gradient, state.proposed) = (device, None, None);
        }
    }

    /// Moves the parameter for good.
    pub fn pin(&self, device: Device) {
        self.state().is_pinned = false;
        self.place(device);
        self.state().is_pinned = true;
    }

    /// Zeros of the same shape, for an optimizer to keep beside this parameter.
    pub fn companion(&self) -> Self {
        let companion = Self::of_kind(self.shape(), Initializer::ZEROS, MemoryKind::Optimizer);
        companion.follow(self);
        companion
    }

    /// Takes on another parameter's device and layer.
    pub fn follow(&self, leader: &Self) {
        let (device, owner) = (leader.device(), leader.state().owner.clone());
        self.place(device);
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
        state.is_row_wise && !matches!(state.gradient, Some(Gradient::Dense(_)))
    }

    /// Shows the values to `read` in order, a few MiB at a time.
    pub fn read_pieces(&self, mut read: impl FnMut(&[f32]) -> Result<()>) -> Result<()> {
        let values = self.load()?;
        (0..values.len()).step_by(PIECE).try_for_each(|start| {
            let piece = values.window(start, &[PIECE.min(values.len() - start)]);
            match piece.view().on_host() {
                Some(floats) => read(floats),
                None => read(&piece.to_vec()?),
            }
        })
    }

    /// Has `write` fill in the values in order, a few MiB at a time, over the old ones.
    pub fn write_pieces(&self, write: impl FnMut(&mut [f32]) -> Result<()>) -> Result<()> {
        let _owner = self.enter();
        let mut state = self.state();
        let device = state.device;
        let values = match &mut state.values {
            Some(values) if values.is_writable() && values.device() == device => values,
            values => values.insert(Array::new(device, self.0.kind, DType::F32, self.shape())?),
        };
        let written = write_pieces(values, write);
        state.version += 1;
        written
    }
}

fn write_pieces(values: &mut Array, mut write: impl FnMut(&mut [f32]) -> Result<()>) -> Result<()> {
    let (len, backend) = (values.len(), values.backend());
    if let Some(floats) = values.view_mut().on_host() {
        return floats.chunks_mut(PIECE).try_for_each(write);
    }
    let mut piece = Vec::new();
    (0..len).step_by(PIECE).try_for_each(|start| {
        piece.resize(PIECE.min(len - start), 0.0);
        write(&mut piece)?;
        let out = values.view_mut().slice(start..start + piece.len());
        Ok(backend.upload(piece.as_slice().into(), out)?)
    })
}

impl fmt::Debug for Parameter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Parameter({}, {:?}, {})", self.name(), self.shape(), self.device())
    }
}
