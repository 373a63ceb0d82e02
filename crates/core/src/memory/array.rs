//! Contiguous elements with a shape: a tensor's data, without the tape.

use std::ops::Range;
use std::sync::Arc;

use tealight_kernels::{
    Backend, Casts, Element, Fill, GatherRows, Matrix, Reduce, Reduction, Strided, StridedCopy,
    View, ViewMut, check_candle,
};

use crate::context::dry_run;
use crate::memory::Storage;
use crate::{DType, Device, Error, LayerName, MemoryKind, Result};

/// Clones share their storage, which is written only while a single array refers to it.
#[derive(Clone)]
pub(crate) struct Array {
    storage: Arc<Storage>,
    offset: usize,
    shape: Vec<usize>,
}

/// The strides of a contiguous row-major shape.
pub(crate) fn strides_of(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|dimension| shape[dimension + 1..].iter().product()).collect()
}

/// Saturates, so that an absurd shape is refused by the allocation.
pub(crate) fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| size.saturating_mul(count))
}

/// `0..len` in ranges of `step`, of which the last may be shorter.
pub(crate) fn chunk_ranges(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// Calls `each` for the [`chunk_ranges`], all of which must cost the same if they are as long. A dry
/// run then needs only one of each length.
pub(crate) fn for_each_chunk(
    len: usize,
    step: usize,
    mut each: impl FnMut(Range<usize>) -> Result<()>,
) -> Result<()> {
    if len <= step || !dry_run::is_running() {
        return chunk_ranges(len, step).try_for_each(each);
    }
    let count = len / step;
    dry_run::repeated(count, || each(0..step))?;
    if count * step < len { each(count * step..len) } else { Ok(()) }
}

impl Array {
    /// An array of unspecified values.
    pub fn new(device: Device, kind: MemoryKind, dtype: DType, shape: &[usize]) -> Result<Self> {
        let storage = Storage::allocate(device, kind, dtype, element_count(shape))?;
        Ok(Self { storage: Arc::new(storage), offset: 0, shape: shape.to_vec() })
    }

    pub fn fill(&mut self, value: f32) -> Result<()> {
        Ok(self.backend().fill(Fill { out: self.view_mut(), value })?)
    }

    pub fn filled(mut self, value: f32) -> Result<Self> {
        self.fill(value).map(|()| self)
    }

    pub fn from_slice<T: Element>(device: Device, kind: MemoryKind, values: &[T]) -> Result<Self> {
        let storage = Arc::new(Storage::for_host_values(device, kind, T::DTYPE, values.len())?);
        let mut array = Self { storage, offset: 0, shape: vec![values.len()] };
        array.backend().upload(values.into(), array.view_mut())?;
        Ok(array)
    }

    /// Float32 values on the CPU, which `write` sets. A dry run never calls it.
    pub fn written(kind: MemoryKind, len: usize, write: impl FnOnce(&mut [f32])) -> Result<Self> {
        let mut array = Self::new(Device::cpu(), kind, DType::F32, &[len])?;
        if let Some(floats) = array.view_mut().on_host() {
            write(floats);
        }
        Ok(array)
    }

    pub fn indices(device: Device, indices: &[u32]) -> Result<Self> {
        Self::from_slice(device, MemoryKind::Scratch, indices)
    }

    /// A copy, on the tensor's device.
    pub fn from_candle(kind: MemoryKind, tensor: &candle_core::Tensor) -> Result<Self> {
        let device = match tensor.device().location() {
            candle_core::DeviceLocation::Cuda { gpu_id } => Device::cuda(gpu_id)?,
            _ => Device::cpu(),
        };
        let (dtype, shape) = (check_candle(tensor)?, tensor.dims().to_vec());
        let storage =
            Arc::new(Storage::for_host_values(device, kind, dtype, element_count(&shape))?);
        let mut array = Self { storage, offset: 0, shape };
        array.backend().copy_from_candle(tensor, array.view_mut())?;
        Ok(array)
    }

    /// A copy that no ledger counts. In a dry run, computed values are zeros.
    pub fn to_candle(&self) -> Result<candle_core::Tensor> {
        self.note_read();
        let copy = self.backend().copy_to_candle(self.view())?;
        Ok(copy.to_device(&self.device().to_candle()?)?.reshape(self.shape())?)
    }

    /// A new array of unspecified values on the same device.
    pub fn new_empty(&self, kind: MemoryKind, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::new(self.device(), kind, dtype, shape)
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of elements for each index of the first dimension.
    pub fn row_len(&self) -> usize {
        self.shape.iter().skip(1).product()
    }

    pub fn dtype(&self) -> DType {
        self.storage.buffer().view().dtype()
    }

    pub fn device(&self) -> Device {
        self.storage.device
    }

    pub fn backend(&self) -> &'static Backend {
        self.device().backend_of_buffer()
    }

    pub fn owner(&self) -> &LayerName {
        &self.storage.account.0
    }

    pub fn kind(&self) -> MemoryKind {
        self.storage.account.1
    }

    pub fn view(&self) -> View<'_> {
        self.storage.buffer().view().slice(self.offset..self.offset + self.len())
    }

    /// # Panics
    /// Unless the array is new or [writable](Self::writable).
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let range = self.offset..self.offset + self.len();
        let storage = Arc::get_mut(&mut self.storage).expect("written only when not shared");
        storage.buffer_mut().view_mut().slice(range)
    }

    /// A range of the first dimension.
    pub fn rows(&self, rows: Range<usize>) -> View<'_> {
        self.view().slice(rows.start * self.row_len()..rows.end * self.row_len())
    }

    pub fn rows_mut(&mut self, rows: Range<usize>) -> ViewMut<'_> {
        let width = self.row_len();
        self.view_mut().slice(rows.start * width..rows.end * width)
    }

    /// The array as a matrix of `[first dimension, all others]`.
    pub fn matrix(&self) -> Matrix<'_> {
        self.row_matrix(0..self.shape[0])
    }

    pub fn row_matrix(&self, rows: Range<usize>) -> Matrix<'_> {
        Matrix::new(self.rows(rows.clone()), rows.len(), self.row_len())
    }

    /// Shares the elements from `offset` on, under a shape that fits inside this one.
    pub fn window(&self, offset: usize, shape: &[usize]) -> Self {
        debug_assert!(offset + element_count(shape) <= self.len());
        Self { storage: self.storage.clone(), offset: self.offset + offset, shape: shape.to_vec() }
    }

    /// One array `shape` over `parts`, if they follow one another in the same storage.
    pub fn joined(parts: &[Self], shape: &[usize]) -> Option<Self> {
        let follows = |pair: &[Self]| {
            Arc::ptr_eq(&pair[0].storage, &pair[1].storage)
                && pair[0].offset + pair[0].len() == pair[1].offset
        };
        let first = parts.first().filter(|_| parts.windows(2).all(follows))?;
        debug_assert_eq!(element_count(shape), parts.iter().map(Self::len).sum::<usize>());
        Some(Self { shape: shape.to_vec(), ..first.clone() })
    }

    /// Float32 `parts` of one device as `dtype`, one after another, with one kernel. Each starts at a
    /// multiple of `step` elements.
    pub fn cast_together(parts: &[Self], dtype: DType, step: usize) -> Result<Vec<Self>> {
        let Some(first) = parts.first() else { return Ok(Vec::new()) };
        let room = |part: &Self| part.len().next_multiple_of(step);
        let mut all =
            first.new_empty(MemoryKind::Scratch, dtype, &[parts.iter().map(room).sum()])?;
        let (mut rest, mut pairs) = (all.view_mut(), Vec::new());
        for part in parts {
            let own;
            (own, rest) = rest.split_at(room(part));
            pairs.push((part.view(), own.slice(0..part.len())));
        }
        first.backend().casts(Casts(pairs))?;
        let window = |end: &mut usize, part: &Self| {
            Some(all.window(std::mem::replace(end, *end + room(part)), part.shape()))
        };
        Ok(parts.iter().scan(0, window).collect())
    }

    pub fn reshaped(self, shape: &[usize]) -> Self {
        debug_assert_eq!(element_count(shape), self.len());
        Self { shape: shape.to_vec(), ..self }
    }

    pub fn is_writable(&self) -> bool {
        Arc::strong_count(&self.storage) == 1
    }

    /// This array, or a copy if its storage is shared.
    pub fn writable(self, kind: MemoryKind) -> Result<Self> {
        if self.is_writable() { Ok(self) } else { self.copy(kind, self.dtype()) }
    }

    pub fn copy(&self, kind: MemoryKind, dtype: DType) -> Result<Self> {
        let mut out = self.new_empty(kind, dtype, self.shape())?;
        out.assign(self, false)?;
        Ok(out)
    }

    pub fn cast(self, kind: MemoryKind, dtype: DType) -> Result<Self> {
        if self.dtype() == dtype { Ok(self) } else { self.copy(kind, dtype) }
    }

    /// `self = source` or `self += source`, element by element.
    pub fn assign(&mut self, source: &Self, accumulate: bool) -> Result<()> {
        let elements = Strided { data: source.view(), strides: &[1] };
        self.assign_strided(&[source.len()], elements, accumulate)
    }

    /// Sets this array, seen as `shape`, to the elements that `source` picks, or adds them.
    pub fn assign_strided(
        &mut self,
        shape: &[usize],
        source: Strided<'_>,
        accumulate: bool,
    ) -> Result<()> {
        let (backend, out_strides) = (self.backend(), &strides_of(shape));
        let out = self.view_mut();
        Ok(backend.copy(StridedCopy { shape, source, out, out_strides, accumulate })?)
    }

    /// Reduces the middle dimension of `[outer, len, inner]` into float32 `[outer, inner]`.
    pub fn reduce(
        &self,
        kind: MemoryKind,
        reduction: Reduction,
        shape: [usize; 3],
    ) -> Result<Self> {
        let mut out = self.new_empty(kind, DType::F32, &[shape[0], shape[2]])?;
        let (input, accumulate) = (self.view(), false);
        let arguments = Reduce { reduction, shape, input, out: out.view_mut(), accumulate };
        self.backend().reduce(arguments)?;
        Ok(out)
    }

    /// The rows at `indices`, as `dtype`. An index past the end gives zeros.
    pub fn gather(&self, kind: MemoryKind, dtype: DType, indices: &[u32]) -> Result<Self> {
        let shape = [&[indices.len()], &self.shape[1..]].concat();
        let mut out = self.new_empty(kind, dtype, &shape)?;
        self.gather_into(indices, out.view_mut())?;
        Ok(out)
    }

    pub fn gather_into(&self, indices: &[u32], out: ViewMut<'_>) -> Result<()> {
        if out.view().is_empty() {
            return Ok(());
        }
        let indices = Self::indices(self.device(), indices)?;
        let (width, table) = (self.row_len(), self.view());
        Ok(self.backend().gather_rows(GatherRows { width, table, indices: indices.view(), out })?)
    }

    pub fn to_device(&self, kind: MemoryKind, device: Device) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        if !device.is_cpu() && !self.device().is_cpu() {
            return self.to_device(MemoryKind::Scratch, Device::cpu())?.to_device(kind, device);
        }
        let mut out = Self::new(device, kind, self.dtype(), self.shape())?;
        if device.is_cpu() {
            self.backend().download(&mut [(self.view(), out.view_mut())])?;
        } else {
            out.backend().upload(self.view(), out.view_mut())?;
        }
        Ok(out)
    }

    /// Whether a dry run reads these elements, and not zeros.
    pub fn has_host_values(&self) -> bool {
        self.storage.has_host_values()
    }

    fn note_read(&self) {
        if !self.has_host_values() {
            dry_run::note_read();
        }
    }

    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.note_read();
        let mut values = bytemuck::zeroed_vec(self.len());
        self.backend().download(&mut [(self.view(), values.as_mut_slice().into())])?;
        Ok(values)
    }

    pub fn to_floats(&self) -> Result<Vec<f32>> {
        self.clone().cast(MemoryKind::Scratch, DType::F32)?.to_vec()
    }

    /// Refuses a last dimension other than `width`, naming the layer that made this array too.
    pub fn expect_width(&self, operation: &'static str, width: usize) -> Result<()> {
        let (shape, maker) = (&self.shape, self.owner());
        match shape.last() {
            Some(&found) if found == width => Ok(()),
            Some(&gives) if maker.is_layer() && *maker != LayerName::current() => {
                let (producer, consumer) = (maker.clone(), LayerName::current());
                Err(Error::LayersDoNotMeet { producer, gives, consumer, takes: width })
            }
            _ => {
                let problem = format!(
                    "takes {width} features in the last dimension, but was given {shape:?}"
                );
                Err(Error::shape(operation, problem))
            }
        }
    }
}
