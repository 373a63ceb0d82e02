//! Any example as a record of little-endian 32-bit words.
//!
//! The counts of inputs and of targets come first. Each field then has its kind, the rank and the
//! sizes of its row shape, its count of values, and the values.

use std::ops::Range;
use std::sync::Arc;

use crate::dataset::{Indexed, Values};
use crate::io::Records;
use crate::{DataError, Example, Field, Result};

const FLOATS: u32 = 1;
const SEQUENCE: u32 = 2;

pub(super) fn encode(example: &Example) -> Vec<u8> {
    let mut words = vec![example.inputs().len() as u32, example.targets().len() as u32];
    for field in example.inputs().iter().chain(example.targets()) {
        let (kind, values) = match field.values() {
            Values::Ids(ids) => (0, ids),
            Values::Floats(floats) => (FLOATS, bytemuck::cast_slice(floats)),
        };
        words.push(kind | field.offsets().map_or(0, |_| SEQUENCE));
        words.push(field.row_shape().len() as u32);
        words.extend(field.row_shape().iter().map(|&size| size as u32));
        words.push(values.len() as u32);
        words.extend(values);
    }
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

fn decode(record: &[u8]) -> Option<Example> {
    let mut words = record.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let (inputs, targets) = (words.next()?, words.next()?);
    let mut fields =
        |count| (0..count).map(|_| decode_field(&mut words)).collect::<Option<Vec<_>>>();
    Some(Example::from_fields(fields(inputs)?, fields(targets)?))
}

fn decode_field(words: &mut impl Iterator<Item = u32>) -> Option<Field> {
    let (kind, rank) = (words.next()?, words.next()?);
    let shape: Vec<usize> = words.take(rank as usize).map(|size| size as usize).collect();
    let count = words.next()?;
    let mut values = words.take(count as usize);
    match (kind & FLOATS != 0, kind & SEQUENCE != 0) {
        (false, false) => values.next().map(Field::id),
        (false, true) => Some(Field::id_sequence(values.collect::<Vec<_>>())),
        (true, sequence) => {
            let floats: Vec<f32> = values.map(f32::from_bits).collect();
            match (sequence, rank) {
                (true, _) => Field::float_sequence(floats, &shape).ok(),
                (false, 1) => Some(Field::floats(floats)),
                (false, _) => Field::shaped(floats, &shape).ok(),
            }
        }
    }
}

/// Records that [`encode`] made, each tagged with its length.
pub(super) struct StoredExamples(pub Arc<Records>);

impl Indexed for StoredExamples {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        decode(&self.0.get(index)?).ok_or_else(DataError::changed_cache)
    }

    fn lengths(&self, range: Range<usize>) -> Result<Vec<usize>> {
        self.0.tags(range)
    }
}
