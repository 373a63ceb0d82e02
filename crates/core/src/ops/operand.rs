//! A tensor or a number, as the second side of an operator or a comparison.

use crate::MemoryKind::Activations;
use crate::memory::array::Array;
use crate::{DType, Device, Error, Result, Tensor};

/// What operators and comparisons take: a `Tensor`, a reference to one, a `Result<Tensor>`, an `f32`,
/// or a `u32` for ids.
pub struct Operand(pub(super) Result<Value>);

pub(super) enum Value {
    Tensor(Tensor),
    Float(f32),
    Id(u32),
}

impl From<Result<Tensor>> for Operand {
    fn from(tensor: Result<Tensor>) -> Self {
        Self(tensor.map(Value::Tensor))
    }
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Ok(tensor).into()
    }
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

impl From<f32> for Operand {
    fn from(number: f32) -> Self {
        Self(Ok(Value::Float(number)))
    }
}

impl From<u32> for Operand {
    fn from(id: u32) -> Self {
        Self(Ok(Value::Id(id)))
    }
}

impl Value {
    pub fn is_ids(&self) -> bool {
        match self {
            Self::Tensor(tensor) => !tensor.dtype().is_float(),
            Self::Float(_) => false,
            Self::Id(_) => true,
        }
    }

    pub fn number(&self) -> Option<f32> {
        match *self {
            Self::Tensor(_) => None,
            Self::Float(number) => Some(number),
            Self::Id(id) => Some(id as f32),
        }
    }

    /// Two tensors of ids if both values are ids, and otherwise two of floats. A number takes the
    /// type and device of the tensor beside it, or else is on `device`.
    pub fn promoted(values: [Self; 2], device: Device) -> Result<[Tensor; 2]> {
        let are_ids = values.iter().all(Self::is_ids);
        let floats = values.iter().find_map(|value| match value {
            Self::Tensor(tensor) if !value.is_ids() => Some((tensor.dtype(), tensor.device())),
            _ => None,
        });
        let (dtype, device) = floats.unwrap_or((DType::F32, device));
        let [left, right] = values.map(|value| match value {
            Self::Tensor(tensor) if are_ids || tensor.dtype().is_float() => Ok(tensor),
            Self::Tensor(ids) => ids.float(),
            Self::Id(id) if are_ids => Tensor::ids([id], []),
            Self::Id(id) => scalar(id as f32, dtype, device),
            Self::Float(number) => scalar(number, dtype, device),
        });
        Ok([left?, right?])
    }
}

fn scalar(number: f32, dtype: DType, device: Device) -> Result<Tensor> {
    Ok(Tensor::constant(Array::new(device, Activations, dtype, &[])?.filled(number)?))
}

impl Tensor {
    /// This tensor and `other`, [promoted](Value::promoted) to one kind.
    pub(super) fn paired_with(&self, other: Operand) -> Result<[Self; 2]> {
        Value::promoted([Value::Tensor(self.clone()), other.0?], self.device())
    }

    /// One number over `shape`, as ids if this tensor holds ids, and otherwise in its type.
    pub(super) fn filler(&self, name: &'static str, value: f32, shape: &[usize]) -> Result<Self> {
        let values = match self.dtype() {
            DType::U32 if value as u32 as f32 == value => {
                Array::on_host(shape, |_| Ok(value as u32))?
            }
            DType::U32 => {
                let problem = format!("cannot put {value} among the ids {:?}", self.shape());
                return Err(Error::shape(name, problem));
            }
            dtype => Array::new(self.device(), Activations, dtype, shape)?.filled(value)?,
        };
        Ok(Self::constant(values))
    }
}
