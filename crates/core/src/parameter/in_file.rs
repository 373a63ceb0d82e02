//! Frozen weights that stay in their file and in its type, and the slices in which ops use them.

use std::ops::Range;

use tealight_kernels::{Matrix, NF4_BLOCK, Product};

use super::store::Backed;
use super::{Parameter, ParameterExt, State};
use crate::MemoryKind::Scratch;
use crate::memory::array::Array;
use crate::{DType, Device, ErrorKind, Result};

/// A slice of this size stays in the CPU's cache between its read and its product.
const CPU_SLICE_ELEMENTS: usize = 1 << 20;
/// On a GPU, fewer launches matter more. Only a single row makes a slice larger than this.
const MOST_SLICE_ELEMENTS: usize = 4 << 20;
/// Tensor cores work on sizes that are multiples of this.
const GPU_SLICE_STEP: usize = 64;

/// Some rows of a weight, as the right side of a product.
pub(crate) struct WeightRows {
    /// The values, or words of NF4.
    stored: Array,
    shape: [usize; 2],
    /// As in [`Product`].
    pub nf4_start: Option<usize>,
}

impl From<Array> for WeightRows {
    fn from(values: Array) -> Self {
        Self { shape: [values.shape()[0], values.row_len()], stored: values, nf4_start: None }
    }
}

impl WeightRows {
    pub fn matrix(&self) -> Matrix<'_> {
        Matrix::new(self.stored.view(), self.shape[0], self.shape[1])
    }
}

impl State {
    /// The values of a parameter that [is in its file](Parameter::is_in_file).
    pub(super) fn in_file(&self) -> Option<&Backed> {
        self.storage.backed().filter(|_| self.identity.options.is_frozen)
    }
}

impl Parameter {
    /// Whether the parameter is frozen, and still has the values of the file that it was loaded from.
    ///
    /// It then keeps the file's type in memory, and is read from the file again where memory is short.
    pub fn is_in_file(&self) -> bool {
        self.state().in_file().is_some()
    }

    /// Rounds a matrix that was loaded from a file to NF4, the 4-bit format of QLoRA and bitsandbytes.
    /// While it is frozen, it then takes 4.5 bits for each weight. This reads nothing yet.
    pub fn quantize_to_nf4(&self) -> Result<()> {
        let backed = self.state().storage.backed().filter(|_| self.shape().len() == 2).cloned();
        let Some(backed) = backed else {
            return Err(ErrorKind::Setting.error(format!(
                "`{}` of {:?} cannot be kept in 4 bits. That takes a matrix which was loaded from a \
                 file of f32, bf16 or f16, and has not changed since",
                self.name(),
                self.shape()
            )));
        };
        if !backed.is_nf4() {
            self.state().storage.attach(Backed::new(backed.tensor().clone(), true));
        }
        Ok(())
    }

    /// Whether the parameter [is in its file](Self::is_in_file), and is kept as NF4.
    pub fn is_nf4(&self) -> bool {
        self.state().in_file().is_some_and(Backed::is_nf4)
    }

    /// The values of a parameter that is in its file, unless it is a small vector, which is widened.
    pub(super) fn unwidened<'a>(&self, state: &'a State) -> Option<&'a Backed> {
        state.in_file().filter(|_| self.is_worth_streaming())
    }

    /// Moves the [unwidened](Self::unwidened) values to where they belong, and returns them.
    pub(super) fn settle(&self, state: &mut State) -> Result<Option<Backed>> {
        if self.unwidened(state).is_none() {
            return Ok(None);
        }
        self.with_storage(state, |storage, _| storage.settle(), |_, backed| Ok(backed))
    }

    /// [`settle`](Self::settle) for an op.
    pub(super) fn settle_for_op(&self, state: &mut State) -> Result<Option<Backed>> {
        let backed = self.settle(state)?;
        let streamed = backed.iter().filter(|backed| backed.occupied_device().is_none());
        streamed.map(Backed::tensor).try_for_each(|tensor| tensor.expect_not_replaced())?;
        Ok(backed)
    }

    /// How many rows a product of `dtype` takes at a time, if the weights are in their file: all if
    /// they are on the device in a type that the product reads.
    pub(crate) fn slice_height(&self, dtype: DType) -> Option<usize> {
        let state = self.state();
        let (backed, placement) = (self.unwidened(&state)?, state.storage.placement);
        let (rows, width, device) = (self.shape()[0], self.row_len().max(1), placement.device);
        let is_in_place = !placement.is_streamed() && !placement.is_borrowed() && !backed.is_nf4();
        if is_in_place && is_multiplied_as_stored(backed.tensor().dtype(), dtype, device) {
            return Some(rows);
        }
        // At these steps the CPU's sums have the order, and so the bits, of the whole product.
        Some(match device.is_cpu() {
            true => height_of([rows, width], CPU_SLICE_ELEMENTS, Product::depth_step(rows, dtype)),
            false => gpu_slice_height(rows, width),
        })
    }

    /// The codes of some rows, if the weight is NF4 and on the CPU, whose products decode it.
    pub(crate) fn load_nf4_on_cpu(&self, rows: Range<usize>) -> Result<Option<WeightRows>> {
        if !self.is_nf4() || !self.device().is_cpu() {
            return Ok(None);
        }
        let (_layer, mut state) = self.begin_dense_read()?;
        let Some(backed) = self.settle_for_op(&mut state)? else { return Ok(None) };
        let elements = self.elements_of(&rows);
        backed.read_ahead_of(&elements);
        Ok(Some(WeightRows {
            stored: backed.fetch_encoded(&elements, state.device())?,
            shape: [rows.len(), self.row_len()],
            nf4_start: Some(elements.start % NF4_BLOCK),
        }))
    }

    /// A range of the first dimension, as the right side of a product of `dtype`.
    pub(crate) fn load_for_product(&self, rows: Range<usize>, dtype: DType) -> Result<Array> {
        if let Some(copy) = self.narrowed(dtype)? {
            return Ok(copy.window(rows.start * self.row_len(), &self.shape_of_rows(rows.len())));
        }
        let values = self.load_stored_rows(rows, dtype)?;
        match is_multiplied_as_stored(values.dtype(), dtype, values.device()) {
            true => Ok(values),
            false => values.cast(Scratch, dtype),
        }
    }
}

pub(super) fn gpu_slice_height(rows: usize, width: usize) -> usize {
    height_of([rows, width], MOST_SLICE_ELEMENTS, GPU_SLICE_STEP)
}

fn height_of([rows, width]: [usize; 2], elements: usize, step: usize) -> usize {
    let height = (elements / width / step).max(1) * step;
    height.min(MOST_SLICE_ELEMENTS / width).min(rows).max(1)
}

/// The CPU converts weights while it packs them.
fn is_multiplied_as_stored(stored: DType, product: DType, device: Device) -> bool {
    stored == product || device.is_cpu()
}
