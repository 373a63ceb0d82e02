//! Converts a batch to tensors.

use tealight_core::internal::as_batch_field;
use tealight_core::{Error, ErrorKind, Result, Rows, Tensor};

use super::Values;
use crate::{Batch, DataError, Field, Slot};

impl Batch {
    /// One input as a tensor on the CPU, which records the example that each row belongs to.
    pub fn input(&self, index: usize) -> Result<Tensor> {
        self.tensor(self.inputs().get(index), Slot::Input(index))
    }

    /// One target as a tensor on the CPU, which records the example that each row belongs to.
    pub fn target(&self, index: usize) -> Result<Tensor> {
        self.tensor(self.targets().get(index), Slot::Target(index))
    }

    /// Every [`input`](Self::input), in order.
    pub fn input_tensors(&self) -> Result<Vec<Tensor>> {
        (0..self.inputs().len()).map(|index| self.input(index)).collect()
    }

    fn tensor(&self, field: Option<&Field>, slot: Slot) -> Result<Tensor> {
        let field =
            field.ok_or_else(|| DataError::shape(format!("the examples have no {slot}")))?;
        let shape = [&[field.row_count()], field.row_shape()].concat();
        let rows = field.rows()?.starting_at(self.first_example());
        let tensor = match &field.values {
            Values::Ids(ids) => Tensor::ids(&ids[..], shape)?,
            Values::Floats(floats) => Tensor::new(&floats[..], shape)?,
            Values::Pixels(pixels) => Tensor::written(&shape, |floats| pixels.write(floats))?,
        };
        Ok(as_batch_field(tensor.with_rows(rows)?, matches!(slot, Slot::Input(_))))
    }
}

impl Field {
    /// Which example each of the field's rows belongs to.
    #[doc(hidden)]
    pub fn rows(&self) -> Result<Rows> {
        match self.offsets() {
            Some(ends) => Rows::sequences(ends.windows(2).map(|pair| (pair[1] - pair[0]) as usize)),
            None => Ok(Rows::examples(self.row_count())),
        }
    }
}

impl From<DataError> for Error {
    fn from(error: DataError) -> Self {
        let kind = match &error {
            DataError::Io { .. } | DataError::Storage { .. } => ErrorKind::File,
            DataError::InvalidSetting { .. } => ErrorKind::Setting,
            DataError::Panicked { .. } => ErrorKind::User,
            DataError::Custom(own) => own.downcast_ref().map_or(ErrorKind::User, Self::kind),
            _ => ErrorKind::Data,
        };
        kind.error(error)
    }
}
