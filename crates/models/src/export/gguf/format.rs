//! The bytes of GGUF's version 3: metadata, the list of tensors, and the tensors' types.
//!
//! candle's writer takes every tensor at once, so only its quantisers are used.

use std::borrow::Cow;

use candle_core::quantized::{GgmlDType, QTensor};
use tealight_core::{DType, ErrorKind, Result};

use crate::export::rows::{expect_within, rounded};

pub(super) const MAGIC: &[u8; 4] = b"GGUF";
const VERSION: u32 = 3;
/// Each tensor starts at a multiple of this.
pub(super) const ALIGNMENT: usize = 32;
const ARRAY_TYPE: u32 = 9;

/// A type of metadata.
pub(super) trait Value {
    const TYPE: u32;

    fn write(&self, bytes: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($number:ty = $code:literal),*) => {$(
        impl Value for $number {
            const TYPE: u32 = $code;

            fn write(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
        }
    )*};
}
numbers!(u32 = 4, i32 = 5, f32 = 6, u64 = 10);

impl Value for bool {
    const TYPE: u32 = 7;

    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.push(u8::from(*self));
    }
}

impl Value for &str {
    const TYPE: u32 = 8;

    fn write(&self, bytes: &mut Vec<u8>) {
        (self.len() as u64).write(bytes);
        bytes.extend_from_slice(self.as_bytes());
    }
}

impl Value for Cow<'_, str> {
    const TYPE: u32 = <&str>::TYPE;

    fn write(&self, bytes: &mut Vec<u8>) {
        (&**self).write(bytes);
    }
}

/// A file's metadata, already encoded.
#[derive(Default)]
pub(super) struct Metadata {
    count: u64,
    bytes: Vec<u8>,
}

impl Metadata {
    pub fn add<V: Value>(&mut self, key: &str, value: V) {
        self.begin(key, V::TYPE);
        value.write(&mut self.bytes);
    }

    pub fn add_list<V: Value>(&mut self, key: &str, values: impl ExactSizeIterator<Item = V>) {
        self.begin(key, ARRAY_TYPE);
        V::TYPE.write(&mut self.bytes);
        (values.len() as u64).write(&mut self.bytes);
        values.for_each(|value| value.write(&mut self.bytes));
    }

    fn begin(&mut self, key: &str, value_type: u32) {
        self.count += 1;
        key.write(&mut self.bytes);
        value_type.write(&mut self.bytes);
    }

    /// All that precedes the first tensor's values.
    pub fn into_header(self, tensors: &[&TensorInfo]) -> Vec<u8> {
        let (mut start, mut bytes, mut offset) = (Vec::from(MAGIC), self.bytes, 0);
        VERSION.write(&mut start);
        [tensors.len() as u64, self.count].iter().for_each(|count| count.write(&mut start));
        bytes.splice(..0, start);
        for tensor in tensors {
            tensor.name.as_str().write(&mut bytes);
            (tensor.shape.len() as u32).write(&mut bytes);
            tensor.shape.iter().rev().for_each(|&size| (size as u64).write(&mut bytes));
            (tensor.encoding as u32).write(&mut bytes);
            (offset as u64).write(&mut bytes);
            offset += tensor.bytes().next_multiple_of(ALIGNMENT);
        }
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        bytes
    }
}

/// A tensor's type, with ggml's number for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q8_0 = 8,
}

impl Encoding {
    /// The weights that share a scale. A row must be a whole number of such blocks.
    pub fn block_len(self) -> usize {
        self.ggml().block_size()
    }

    fn ggml(self) -> GgmlDType {
        match self {
            Self::F32 => GgmlDType::F32,
            Self::F16 => GgmlDType::F16,
            Self::Q4_0 => GgmlDType::Q4_0,
            Self::Q8_0 => GgmlDType::Q8_0,
        }
    }
}

pub(super) struct TensorInfo {
    pub name: String,
    /// In PyTorch's order.
    pub shape: Vec<usize>,
    pub encoding: Encoding,
}

impl TensorInfo {
    pub fn bytes(&self) -> usize {
        let blocks = self.shape.iter().product::<usize>() / self.encoding.block_len();
        blocks * self.encoding.ggml().type_size()
    }

    /// The bytes of some whole rows.
    pub fn encode(&self, rows: &[f32]) -> Result<Vec<u8>> {
        let largest_code = match self.encoding {
            Encoding::F32 => return rounded(&self.name, rows, DType::F32),
            Encoding::F16 => return rounded(&self.name, rows, DType::F16),
            Encoding::Q4_0 => 8.0,
            Encoding::Q8_0 => 127.0,
        };
        // A block's scale is a float16.
        expect_within(&self.name, rows, largest_code * f32::from(half::f16::MAX), "GGUF")?;
        let quantize = || {
            let rows =
                candle_core::Tensor::from_slice(rows, rows.len(), &candle_core::Device::Cpu)?;
            QTensor::quantize(&rows, self.encoding.ggml())?.data().map(Cow::into_owned)
        };
        quantize().map_err(|error| ErrorKind::Bug.error(error))
    }
}
