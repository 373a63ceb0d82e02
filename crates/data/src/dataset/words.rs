//! A batch as 32-bit words, in which workers send each other their shares.

use super::Values;
use super::pixels::Pixels;
use crate::{Batch, DataError, Field, Result};

// The kinds of values.
const IDS: u32 = 0;
const FLOATS: u32 = 1;
const PIXELS: u32 = 2;

impl Batch {
    /// The examples, for [`from_words`](Self::from_words) in another worker.
    #[doc(hidden)]
    pub fn to_words(&self) -> Vec<u32> {
        let mut words = Vec::new();
        let mut list = |values: &[u32]| {
            words.extend([values.len() as u32, (values.len() as u64 >> 32) as u32]);
            words.extend(values);
        };
        list(&[self.inputs.len() as u32, self.targets.len() as u32]);
        list(self.unknown_target.as_slice());
        for field in self.inputs.iter().chain(&self.targets) {
            let (kind, values) = match &field.values {
                Values::Ids(ids) => (IDS, &ids[..]),
                Values::Floats(floats) => (FLOATS, bytemuck::cast_slice(floats)),
                Values::Pixels(pixels) => (PIXELS, &pixels.to_words()[..]),
            };
            list(&[field.rows as u32, kind]);
            list(&Vec::from_iter(field.row_shape.iter().map(|&size| size as u32)));
            list(field.offsets().unwrap_or_default());
            list(values);
        }
        words
    }

    /// The whole batch, from every worker's share in order. A worker without examples sends no words.
    #[doc(hidden)]
    pub fn from_words(shares: &[Vec<u32>]) -> Result<Option<Self>> {
        let mut whole = None::<Self>;
        for words in shares.iter().filter(|words| !words.is_empty()) {
            let share = read_share(words)
                .ok_or_else(|| DataError::shape("another worker's examples cannot be read"))?;
            match &mut whole {
                Some(whole) => whole.append(&share)?,
                None => whole = Some(share),
            }
        }
        Ok(whole)
    }
}

fn read_share(mut words: &[u32]) -> Option<Batch> {
    let mut list = || {
        let (&[low, high], rest) = words.split_first_chunk()?;
        let values;
        (values, words) =
            rest.split_at_checked((u64::from(high) << 32 | u64::from(low)) as usize)?;
        Some(values)
    };
    let (&[inputs, targets], unknown_target) = (list()?, list()?.first().copied()) else {
        return None;
    };
    let mut field = |_| {
        let &[rows, kind] = list()? else { return None };
        let row_shape = Vec::from_iter(list()?.iter().map(|&size| size as usize));
        let offsets = Some(list()?.to_vec()).filter(|offsets| !offsets.is_empty());
        let values = match kind {
            IDS => Values::Ids(list()?.to_vec()),
            FLOATS => Values::Floats(bytemuck::cast_slice(list()?).to_vec()),
            _ => Values::Pixels(Pixels::from_words(list()?, rows as usize, &row_shape)?),
        };
        Some(Field { values, rows: rows as usize, row_shape, offsets })
    };
    let inputs: Vec<_> = (0..inputs).map(&mut field).collect::<Option<_>>()?;
    let targets: Vec<_> = (0..targets).map(field).collect::<Option<_>>()?;
    let mut share = Batch::from_fields(inputs, targets).ok()?;
    share.unknown_target = unknown_target;
    Some(share)
}
