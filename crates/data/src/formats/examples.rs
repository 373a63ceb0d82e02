//! Stores whole examples, for readers that need no record layout of their own.
//!
//! A record is little-endian 32-bit words. The counts of inputs and of targets come first. Each
//! field then has its kind, the rank and the sizes of its row shape, its count of values, and the
//! values.

use std::fmt::Display;
use std::path::Path;

use super::{Scan, Scanner};
use crate::dataset::Values;
use crate::fingerprint::Fingerprint;
use crate::io::record_words;
use crate::{Batch, Dataset, Example, Field, IdLimits, Result};

const FLOATS: u32 = 1;
const SEQUENCE: u32 = 2;

/// Checks and stores the examples of a scan. [`read_examples`] reads them back.
#[derive(Default)]
pub(super) struct ExampleWriter {
    /// The largest ids so far. The scan should return them, so that they are cached.
    pub id_limits: IdLimits,
    first: Option<Batch>,
}

impl ExampleWriter {
    /// Stores the example that was parsed at `line` of `path`. If parsing failed, or the example
    /// cannot be batched with the others, it is a bad row.
    pub fn write(
        &mut self,
        parsed: Result<Example, impl Display>,
        path: &Path,
        line: u64,
        scanner: &mut Scanner,
    ) -> Result<()> {
        match parsed.map_err(|problem| problem.to_string()).and_then(|example| self.check(example))
        {
            Ok(example) => {
                self.id_limits.include(example.inputs(), example.targets());
                scanner.records.push(&encode(&example), example.tokens())
            }
            Err(problem) => scanner.reject(path, line, problem),
        }
    }

    /// Finds during the scan what would otherwise spoil a batch hours later.
    fn check(&mut self, example: Example) -> Result<Example, String> {
        let fields = example.inputs().iter().chain(example.targets());
        let mut floats = fields.filter_map(Field::as_floats).flatten();
        if let Some(value) = floats.find(|value| !value.is_finite()) {
            return Err(format!("a value is {value} as a 32-bit float"));
        }
        let batch = Batch::from_one(example.clone()).map_err(|error| error.to_string())?;
        match &self.first {
            Some(first) => first.slice(0..0).append(&batch).map_err(|error| error.to_string())?,
            None => self.first = Some(batch),
        }
        Ok(example)
    }
}

/// The examples that an [`ExampleWriter`] stored, in their order.
pub(super) fn read_examples(scan: &Scan, id_limits: &IdLimits) -> Dataset {
    Dataset { id_limits: id_limits.clone(), ..scan.examples(Fingerprint::default(), decode) }
}

fn encode(example: &Example) -> Vec<u8> {
    let mut words = vec![example.inputs().len() as u32, example.targets().len() as u32];
    for field in example.inputs().iter().chain(example.targets()) {
        let (kind, values) = match &field.values {
            Values::Ids(ids) => (0, &ids[..]),
            Values::Floats(floats) => (FLOATS, bytemuck::cast_slice(floats)),
            Values::Pixels(pixels) => (FLOATS, &bytemuck::cast_vec(pixels.to_floats())[..]),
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
    let mut words = record_words(record);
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
