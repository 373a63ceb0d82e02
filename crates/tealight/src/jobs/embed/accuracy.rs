//! How often a query's nearest match among all is its own. The vectors wait on disk.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::iter::zip;

use tealight_core::internal::spill_folder;

use super::task::Matching;
use crate::data::{Batch, Batching, Dataset, TextPairs};
use crate::models::Bert;
use crate::train::Metrics;
use crate::{Error, ErrorKind, Pass, Result, Tensor};

/// The most texts in a pass of the model.
const PASS_TEXTS: usize = 32;
/// The most numbers in a block of vectors, and the most vectors.
const BLOCK_NUMBERS: usize = 1 << 16;
const BLOCK_VECTORS: usize = 256;
const ID_BYTES: usize = size_of::<u64>();

/// Call it in an inference pass. Matches with the same text count as one.
pub(super) fn accuracy(model: &Bert, task: &Matching, pairs: &Dataset) -> Result<Metrics> {
    let width = task.config.width();
    let (mut queries, mut matches) = (Vectors::new(width)?, Vectors::new(width)?);
    for batch in pairs.batches(&Batching::examples(PASS_TEXTS).shuffle(false).prefetch(0), 0, 0)? {
        for part in within_token_limit(&batch?) {
            let ids = TextPairs::text_ids(&part, 1)?;
            queries.push(&task.vectors(model, &part, 0)?, &ids)?;
            matches.push(&task.vectors(model, &part, 1)?, &ids)?;
        }
    }
    let mut right = 0;
    queries.for_each_block(|queries, own_ids| {
        let mut nearest = vec![(f32::NEG_INFINITY, None); own_ids.len()];
        matches.for_each_block(|matches, ids| {
            let cosines = queries.logits(matches, None)?.to_vec()?;
            for (best, row) in zip(&mut nearest, cosines.chunks(ids.len())) {
                for (&cosine, &id) in zip(row, ids) {
                    if cosine > best.0 {
                        *best = (cosine, Some(id));
                    }
                }
            }
            Ok(())
        })?;
        right += zip(nearest, own_ids).filter(|((_, found), own)| *found == Some(**own)).count();
        Ok(())
    })?;
    Ok(Metrics::from_means(queries.len, [("accuracy", right as f64 / queries.len as f64)]))
}

/// Parts of `batch` for which the running plan has room.
fn within_token_limit(batch: &Batch) -> Vec<Batch> {
    let limit = Pass::current_token_limit().unwrap_or(usize::MAX);
    let (mut parts, mut start, mut tokens) = (Vec::new(), 0, 0);
    for (index, length) in batch.lengths().enumerate() {
        if index > start && tokens + length > limit {
            parts.push(batch.slice(start..index));
            (start, tokens) = (index, 0);
        }
        tokens += length;
    }
    parts.push(batch.slice(start..batch.len()));
    parts
}

/// Unit vectors in a temporary file, each after an id.
struct Vectors {
    file: File,
    width: usize,
    len: usize,
}

impl Vectors {
    fn new(width: usize) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(spill_folder()?).map_err(failed)?, width, len: 0 })
    }

    fn push(&mut self, vectors: &Tensor, ids: &[u64]) -> Result<()> {
        let (values, mut bytes) = (vectors.normalize(1)?.to_vec()?, Vec::new());
        for (id, vector) in zip(ids, values.chunks(self.width)) {
            bytes.extend(id.to_ne_bytes());
            bytes.extend_from_slice(bytemuck::cast_slice(vector));
        }
        self.len += ids.len();
        self.file.write_all(&bytes).map_err(failed)
    }

    fn for_each_block(
        &mut self,
        mut each: impl FnMut(&Tensor, &[u64]) -> Result<()>,
    ) -> Result<()> {
        let block = (BLOCK_NUMBERS / self.width).clamp(1, BLOCK_VECTORS);
        let record_bytes = ID_BYTES + self.width * size_of::<f32>();
        self.file.rewind().map_err(failed)?;
        for start in (0..self.len).step_by(block) {
            let count = block.min(self.len - start);
            let (mut ids, mut values) = (vec![0u64; count], vec![0f32; count * self.width]);
            let mut bytes = vec![0; count * record_bytes];
            self.file.read_exact(&mut bytes).map_err(failed)?;
            let records = bytes.chunks(record_bytes).map(|record| record.split_at(ID_BYTES));
            for ((id, vector), record) in zip(zip(&mut ids, values.chunks_mut(self.width)), records)
            {
                *id = bytemuck::pod_read_unaligned(record.0);
                bytemuck::cast_slice_mut(vector).copy_from_slice(record.1);
            }
            each(&Tensor::new(values, [count, self.width])?, &ids)?;
        }
        Ok(())
    }
}

fn failed(cause: io::Error) -> Error {
    ErrorKind::File.error(format!(
        "cannot keep the validation's vectors on disk: {cause}. Make room, or choose another --spill-folder"
    ))
}
