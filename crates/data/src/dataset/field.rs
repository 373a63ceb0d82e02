//! One input or target, of an example or of a whole batch.

use std::ops::Range;

use super::pixels::Pixels;
use crate::fingerprint::Fingerprint;
use crate::{DataError, Result};

/// The numbers of a [`Field`], row after row.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Values {
    Ids(Vec<u32>),
    Floats(Vec<f32>),
    Pixels(Pixels),
}

/// One input or target: `[rows, ..row_shape]` numbers on the host.
///
/// Either every example has one row, or each has a sequence of rows. Sequences are packed end to
/// end without padding, and [`offsets`](Self::offsets) says where each one starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub(crate) values: Values,
    pub(super) rows: usize,
    pub(super) row_shape: Vec<usize>,
    pub(super) offsets: Option<Vec<u32>>,
}

impl Field {
    /// One example's id, such as its class.
    pub fn id(id: u32) -> Self {
        Self::id_rows([id])
    }

    /// One example's sequence of ids, such as a sentence.
    pub fn id_sequence(ids: impl Into<Vec<u32>>) -> Self {
        Self::id_rows(ids).into_sequence()
    }

    /// One example's number.
    pub fn float(value: f32) -> Self {
        Self { values: Values::Floats(vec![value]), rows: 1, row_shape: Vec::new(), offsets: None }
    }

    /// One example's vector, such as a table's row: its row shape is `[values.len()]`.
    pub fn floats(values: impl Into<Vec<f32>>) -> Self {
        let values = values.into();
        let row_shape = vec![values.len()];
        Self { values: Values::Floats(values), rows: 1, row_shape, offsets: None }
    }

    /// One example's array, such as an image of shape `[1, 8, 8]`.
    pub fn shaped(values: impl Into<Vec<f32>>, shape: &[usize]) -> Result<Self> {
        let field = Self::float_rows(values, shape)?;
        if field.rows != 1 {
            let rows = field.rows;
            return Err(DataError::shape(format!(
                "the values make {rows} arrays of shape {shape:?}, but an example has one. \
                 Use `Field::float_sequence` for a sequence of them"
            )));
        }
        Ok(field)
    }

    /// One example's sequence of arrays, such as the steps of a time series.
    pub fn float_sequence(values: impl Into<Vec<f32>>, row_shape: &[usize]) -> Result<Self> {
        Ok(Self::float_rows(values, row_shape)?.into_sequence())
    }

    /// One example's picture of shape `[channels, height, width]`, from a byte for each value.
    ///
    /// It stays in bytes, a quarter of the memory, until its batch becomes a tensor. A value is then
    /// `(byte / 255 - mean) / deviation`, with the mean and the deviation of its channel.
    pub fn pixels(
        bytes: impl Into<Vec<u8>>,
        shape: [usize; 3],
        means: &[f32],
        deviations: &[f32],
    ) -> Result<Self> {
        let values = Values::Pixels(Pixels::new(bytes.into(), shape, means, deviations)?);
        Ok(Self { values, rows: 1, row_shape: shape.into(), offsets: None })
    }

    /// One id for each of many examples, for [`Dataset::from_arrays`](crate::Dataset::from_arrays).
    pub fn id_rows(ids: impl Into<Vec<u32>>) -> Self {
        let ids = ids.into();
        Self { rows: ids.len(), values: Values::Ids(ids), row_shape: Vec::new(), offsets: None }
    }

    /// One array of `row_shape` for each of many examples, for
    /// [`Dataset::from_arrays`](crate::Dataset::from_arrays).
    pub fn float_rows(values: impl Into<Vec<f32>>, row_shape: &[usize]) -> Result<Self> {
        let values = values.into();
        let width = row_shape.iter().try_fold(1usize, |width, &size| width.checked_mul(size));
        let Some(width) = width.filter(|&width| width > 0 && values.len() % width == 0) else {
            let count = values.len();
            return Err(DataError::shape(format!(
                "{count} values do not make whole rows of shape {row_shape:?}"
            )));
        };
        let (rows, row_shape) = (values.len() / width, row_shape.to_vec());
        Ok(Self { values: Values::Floats(values), rows, row_shape, offsets: None })
    }

    /// The numbers, if they are ids.
    pub fn as_ids(&self) -> Option<&[u32]> {
        match &self.values {
            Values::Ids(ids) => Some(ids),
            _ => None,
        }
    }

    /// The numbers, if they are floats. [`pixels`](Self::pixels) need [`to_floats`](Self::to_floats).
    pub fn as_floats(&self) -> Option<&[f32]> {
        match &self.values {
            Values::Floats(floats) => Some(floats),
            _ => None,
        }
    }

    /// A copy of the numbers as a model gets them, unless they are ids.
    pub fn to_floats(&self) -> Option<Vec<f32>> {
        match &self.values {
            Values::Ids(_) => None,
            Values::Floats(floats) => Some(floats.clone()),
            Values::Pixels(pixels) => Some(pixels.to_floats()),
        }
    }

    /// The memory that the numbers take.
    pub fn size_bytes(&self) -> usize {
        match &self.values {
            Values::Ids(ids) => size_of_val(&ids[..]),
            Values::Floats(floats) => size_of_val(&floats[..]),
            Values::Pixels(pixels) => pixels.bytes.len(),
        }
    }

    /// The shape of one row: empty for an id or a single number.
    pub fn row_shape(&self) -> &[usize] {
        &self.row_shape
    }

    /// The number of rows: examples, or for sequences the sum of their lengths.
    pub fn row_count(&self) -> usize {
        self.rows
    }

    /// For sequences, the row at which each example starts, from 0, and then
    /// [`row_count`](Self::row_count). `None` means one row for each example.
    pub fn offsets(&self) -> Option<&[u32]> {
        self.offsets.as_deref()
    }

    pub(crate) fn examples(&self) -> usize {
        self.offsets.as_ref().map_or(self.rows, |offsets| offsets.len() - 1)
    }

    /// The range of rows that belongs to a range of examples.
    pub(crate) fn rows_of(&self, examples: Range<usize>) -> Range<usize> {
        match &self.offsets {
            Some(offsets) => offsets[examples.start] as usize..offsets[examples.end] as usize,
            None => examples,
        }
    }

    pub(crate) fn slice(&self, examples: Range<usize>) -> Self {
        let rows = self.rows_of(examples.clone());
        let width: usize = self.row_shape.iter().product();
        let range = rows.start * width..rows.end * width;
        let values = match &self.values {
            Values::Ids(ids) => Values::Ids(ids[range].to_vec()),
            Values::Floats(floats) => Values::Floats(floats[range].to_vec()),
            Values::Pixels(pixels) => Values::Pixels(pixels.slice(range)),
        };
        let offsets = self.offsets.as_ref().map(|offsets| {
            let kept = &offsets[examples.start..=examples.end];
            kept.iter().map(|offset| offset - kept[0]).collect()
        });
        Self { values, rows: rows.len(), row_shape: self.row_shape.clone(), offsets }
    }

    /// Adds the examples of `other`, or says why they do not fit.
    pub(crate) fn append(&mut self, other: &Self) -> Result<(), String> {
        let rows = self.rows + other.rows;
        if u32::try_from(rows).is_err() {
            return Err(format!("brings the rows to {rows}, and the limit is {}", u32::MAX));
        }
        let alike =
            self.row_shape == other.row_shape && self.offsets.is_some() == other.offsets.is_some();
        match (&mut self.values, &other.values) {
            (Values::Ids(ours), Values::Ids(theirs)) if alike => ours.extend(theirs),
            (Values::Floats(ours), Values::Floats(theirs)) if alike => ours.extend(theirs),
            (Values::Pixels(ours), Values::Pixels(theirs))
                if alike && ours.scales == theirs.scales =>
            {
                ours.bytes.extend(&theirs.bytes)
            }
            _ => return Err(format!("is {}, but those before are {}", other.kind(), self.kind())),
        }
        if let (Some(ours), Some(theirs)) = (&mut self.offsets, &other.offsets) {
            ours.extend(theirs[1..].iter().map(|offset| offset + self.rows as u32));
        }
        self.rows = rows;
        Ok(())
    }

    pub(crate) fn one_hot(&self, classes: usize) -> Result<Self> {
        let ids = self.as_ids().ok_or_else(|| {
            DataError::bad_option("one_hot", format!("needs ids, but found {}", self.kind()))
        })?;
        let mut values = vec![0.0; ids.len() * classes];
        for (row, &id) in ids.iter().enumerate() {
            if id as usize >= classes {
                let problem = format!("found id {id}, but there are only {classes} classes");
                return Err(DataError::bad_option("one_hot", problem));
            }
            values[row * classes + id as usize] = 1.0;
        }
        Ok(Self { offsets: self.offsets.clone(), ..Self::float_rows(values, &[classes])? })
    }

    fn into_sequence(self) -> Self {
        Self { offsets: Some(vec![0, self.rows as u32]), ..self }
    }

    fn kind(&self) -> String {
        match (&self.values, self.offsets.is_some()) {
            (Values::Ids(_), false) => "one id".to_owned(),
            (Values::Ids(_), true) => "a sequence of ids".to_owned(),
            (Values::Floats(_), false) => format!("floats of shape {:?}", self.row_shape),
            (Values::Floats(_), true) => {
                format!("a sequence of floats of shape {:?}", self.row_shape)
            }
            (Values::Pixels(Pixels { scales, .. }), _) => {
                format!(
                    "pixels of shape {:?} with the means and deviations {scales:?}",
                    self.row_shape
                )
            }
        }
    }
}

impl Fingerprint {
    pub(super) fn fields(self, inputs: &[Field], targets: &[Field]) -> Self {
        inputs.iter().chain(targets).fold(self.number(inputs.len() as u64), Self::field)
    }

    fn field(self, field: &Field) -> Self {
        let shaped = field.row_shape().iter().fold(self, |hash, &size| hash.number(size as u64));
        let laid_out = shaped.bytes(bytemuck::cast_slice(field.offsets().unwrap_or_default()));
        match &field.values {
            Values::Ids(ids) => laid_out.text("ids").bytes(bytemuck::cast_slice(ids)),
            Values::Floats(floats) => laid_out.text("floats").bytes(bytemuck::cast_slice(floats)),
            Values::Pixels(pixels) => laid_out
                .text("pixels")
                .bytes(bytemuck::cast_slice(&pixels.scales))
                .bytes(&pixels.bytes),
        }
    }
}
