//! Values that a file holds. In memory they keep the file's type or are NF4, and leaving memory is a drop.

use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tealight_kernels::{DequantizeNf4, NF4_BLOCK, QuantizeNf4, View, ViewMut, nf4_len};

use super::{FileTensor, HostSlice, PIECE, Store, StoreLocation, runs_of, through_host};
use crate::DType::{self, F32};
use crate::MemoryKind::{Activations, Scratch, Weights};
use crate::context::dry_run;
use crate::memory::array::{Array, for_each_chunk};
use crate::{Device, Result};

/// Elements are widened this many at a time.
const WIDENED: usize = 1 << 16;
/// And quantised this many at a time.
const QUANTIZED: usize = 1 << 18;
/// How many elements the system is asked to read ahead of the arithmetic.
const READ_AHEAD: usize = 4 << 20;

/// Clones share the resident copy, which never changes.
#[derive(Clone)]
pub(crate) struct Backed {
    origin: Arc<Origin>,
    /// The encoded values: the file's elements, or the words of NF4.
    resident: Option<Arc<Array>>,
}

struct Origin {
    tensor: FileTensor,
    is_nf4: bool,
    /// The host's copy, which all replicas share.
    on_host: Mutex<Weak<Array>>,
}

impl Backed {
    pub fn new(tensor: FileTensor, is_nf4: bool) -> Self {
        let origin = Origin { tensor, is_nf4, on_host: Mutex::default() };
        Self { origin: Arc::new(origin), resident: None }
    }

    /// The same values, with none in memory.
    pub fn unread(&self) -> Self {
        Self { origin: self.origin.clone(), resident: None }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.origin, &other.origin)
    }

    pub fn tensor(&self) -> &FileTensor {
        &self.origin.tensor
    }

    pub fn is_nf4(&self) -> bool {
        self.origin.is_nf4
    }

    /// The size of a resident copy.
    pub fn bytes(&self) -> usize {
        self.encoded_len() * self.encoded_dtype().bytes()
    }

    pub fn occupied_device(&self) -> Option<Device> {
        self.resident.as_deref().map(Array::device)
    }

    /// Brings the values into the memory of `location`, or drops them if that is the disk.
    pub fn settle(&mut self, location: StoreLocation) -> Result<()> {
        self.resident = match location.device() {
            None => None,
            device if device == self.occupied_device() => return Ok(()),
            Some(device) if device.is_cpu() && !dry_run::is_running() => {
                let mut shared = self.origin.on_host.lock();
                let copy = shared.upgrade().map_or_else(|| self.copy_to(device), Ok)?;
                *shared = Arc::downgrade(&copy);
                Some(copy)
            }
            Some(device) => Some(self.copy_to(device)?),
        };
        Ok(())
    }

    /// Some elements on `device`, in the file's type. NF4 is dequantised to `dtype`.
    pub fn fetch(&self, elements: Range<usize>, device: Device, dtype: DType) -> Result<Array> {
        self.decode(self.fetch_encoded(&elements, device)?, elements, dtype)
    }

    /// The same without decoding. NF4 comes in whole blocks.
    pub fn fetch_encoded(&self, elements: &Range<usize>, device: Device) -> Result<Array> {
        self.encoded(self.in_whole_blocks(elements), device)
    }

    /// Starts bringing some elements to the host, encoded.
    pub fn begin_read(&self, elements: Range<usize>) -> Result<HostSlice> {
        let elements = self.in_whole_blocks(&elements);
        if self.resident.is_some() {
            return self.encoded(elements, Device::cpu()).map(HostSlice::Ready);
        }
        let len = self.encoded_range(&elements).len();
        let encoded = Array::new(Device::cpu(), Scratch, self.encoded_dtype(), &[len])?;
        let (buffers, own) =
            ([encoded].into_iter().chain(self.scratch_for(&elements)?), self.clone());
        HostSlice::read(buffers.collect(), move |buffers| {
            let (encoded, scratch) = buffers.split_at_mut(1);
            own.encode_through(elements, scratch.first_mut(), encoded[0].view_mut())
        })
    }

    /// The most that [`begin_read`](Self::begin_read) takes for so many elements: encoded, and as scratch.
    pub fn read_bytes(&self, elements: usize) -> (usize, usize) {
        let elements = if self.is_nf4() { elements + 2 * NF4_BLOCK } else { elements };
        let scratch = if self.is_nf4() { elements.min(QUANTIZED) } else { 0 };
        let encoded = self.encoded_range(&(0..elements)).len() * self.encoded_dtype().bytes();
        (encoded, scratch * self.tensor().dtype().bytes())
    }

    /// Turns the result of [`begin_read`](Self::begin_read), on any device, into that of [`fetch`](Self::fetch).
    pub fn decode(&self, encoded: Array, elements: Range<usize>, dtype: DType) -> Result<Array> {
        if !self.is_nf4() {
            return Ok(encoded);
        }
        let mut values = encoded.new_empty(Scratch, dtype, &[elements.len()])?;
        let (codes, first) = (encoded.view(), elements.start % NF4_BLOCK);
        encoded.backend().dequantize_nf4(DequantizeNf4 { codes, first, out: values.view_mut() })?;
        Ok(values)
    }

    /// The rows that `ids` name, `[ids, width]`, as activations of `dtype` on `device`.
    pub fn gather(&self, ids: &[u32], width: usize, device: Device, dtype: DType) -> Result<Array> {
        let kind_on = |own: Device| if own == device { Activations } else { Scratch };
        if let Some(all) = self.resident.as_ref().filter(|_| !self.is_nf4()) {
            let table = all.window(0, &[self.len() / width, width]);
            return table.gather(kind_on(all.device()), dtype, ids)?.to_device(Activations, device);
        }
        let host = Device::cpu();
        let mut rows = Array::new(host, kind_on(host), dtype, &[ids.len(), width])?;
        let mut end = 0;
        for run in runs_of(ids, width) {
            let start = end;
            end += run.len();
            self.read(run.start, rows.view_mut().slice(start..end))?;
        }
        rows.to_device(Activations, device)
    }

    /// Fills `out`, which is on the host and of any float type, with the elements from `start` on.
    pub fn read(&self, start: usize, mut out: ViewMut<'_>) -> Result<()> {
        let (len, dtype) = (out.view().len(), out.view().dtype());
        if self.resident.is_none() && !self.is_nf4() && self.tensor().dtype() == dtype {
            return self.tensor().read(start, out);
        }
        for_each_chunk(len, WIDENED, |part| {
            let piece = self.fetch(start + part.start..start + part.end, Device::cpu(), dtype)?;
            upload(piece.cast(Scratch, dtype)?.view(), out.reborrow().slice(part), Device::cpu())
        })
    }

    /// Writes all values to a float32 store.
    pub fn widen_into(&self, store: &mut Store) -> Result<()> {
        if let Store::Memory(array) = store
            && array.device().is_cpu()
        {
            return self.read(0, array.view_mut());
        }
        self.read_pieces(|start, piece| store.write(start, piece, Device::cpu()))
    }

    /// Passes each [`PIECE`] to `read`, as float32 on the host, with the index of its first element.
    pub fn read_pieces(&self, mut read: impl FnMut(usize, View<'_>) -> Result<()>) -> Result<()> {
        through_host(F32, self.len(), |range, mut piece| {
            self.read(range.start, piece.reborrow())?;
            read(range.start, piece.view())
        })
    }

    /// Advises the system to read the first elements.
    pub fn read_ahead(&self) {
        self.read_ahead_of(&(0..0));
    }

    /// Advises the system to read what follows `elements`, which are about to be used. The calls for
    /// a tensor's slices, in order, each add to the advice of those before.
    pub fn read_ahead_of(&self, elements: &Range<usize>) {
        let advised = if elements.start == 0 { 0 } else { elements.start + READ_AHEAD };
        if self.resident.is_none() {
            self.tensor().read_ahead(advised.max(elements.end)..elements.end + READ_AHEAD);
        }
    }

    fn len(&self) -> usize {
        self.tensor().element_count()
    }

    fn encoded_dtype(&self) -> DType {
        if self.is_nf4() { F32 } else { self.tensor().dtype() }
    }

    fn encoded_len(&self) -> usize {
        self.encoded_range(&(0..self.len())).end
    }

    fn in_whole_blocks(&self, elements: &Range<usize>) -> Range<usize> {
        let block = if self.is_nf4() { NF4_BLOCK } else { 1 };
        elements.start / block * block..elements.end.next_multiple_of(block).min(self.len())
    }

    /// Where these elements are among the encoded values. For NF4 they must start a block.
    fn encoded_range(&self, elements: &Range<usize>) -> Range<usize> {
        match self.is_nf4() {
            true => nf4_len(elements.start)..nf4_len(elements.end),
            false => elements.clone(),
        }
    }

    /// The encoded values of some elements, which for NF4 must be whole blocks.
    fn encoded(&self, elements: Range<usize>, device: Device) -> Result<Array> {
        let range = self.encoded_range(&elements);
        if let Some(all) = &self.resident {
            return all.window(range.start, &[range.len()]).to_device(Scratch, device);
        }
        let mut encoded = Array::new(Device::cpu(), Scratch, self.encoded_dtype(), &[range.len()])?;
        self.encode(elements, encoded.view_mut())?;
        encoded.to_device(Scratch, device)
    }

    /// Reads elements from the file. It is always the host that quantises, so that the codes do not
    /// depend on where a plan keeps them.
    fn encode(&self, elements: Range<usize>, out: ViewMut<'_>) -> Result<()> {
        self.encode_through(elements.clone(), self.scratch_for(&elements)?.as_mut(), out)
    }

    /// Where the file's values wait to be quantised, if they are.
    fn scratch_for(&self, elements: &Range<usize>) -> Result<Option<Array>> {
        let (dtype, len) = (self.tensor().dtype(), elements.len().min(QUANTIZED));
        self.is_nf4().then(|| Array::new(Device::cpu(), Scratch, dtype, &[len])).transpose()
    }

    fn encode_through(
        &self,
        elements: Range<usize>,
        scratch: Option<&mut Array>,
        mut out: ViewMut<'_>,
    ) -> Result<()> {
        let Some(scratch) = scratch else { return self.tensor().read(elements.start, out) };
        for_each_chunk(elements.len(), QUANTIZED, |part| {
            self.tensor()
                .read(elements.start + part.start, scratch.view_mut().slice(0..part.len()))?;
            let values = scratch.view().slice(0..part.len());
            let out = out.reborrow().slice(self.encoded_range(&part));
            Ok(scratch.backend().quantize_nf4(QuantizeNf4 { values, out })?)
        })
    }

    fn copy_to(&self, device: Device) -> Result<Arc<Array>> {
        let mut all = Array::new(device, Weights, self.encoded_dtype(), &[self.encoded_len()])?;
        for_each_chunk(self.len(), PIECE, |elements| {
            let out = all.view_mut().slice(self.encoded_range(&elements));
            match self.resident.is_none() && device.is_cpu() {
                true => self.encode(elements, out),
                false => upload(self.encoded(elements, Device::cpu())?.view(), out, device),
            }
        })?;
        Ok(Arc::new(all))
    }
}

fn upload(on_host: View<'_>, out: ViewMut<'_>, to: Device) -> Result<()> {
    Ok(to.backend()?.upload(on_host, out)?)
}
