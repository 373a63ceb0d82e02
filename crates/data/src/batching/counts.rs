//! Counts the labels of a data set.

use crate::{Batching, DataError, Dataset, Field, Result};

impl Dataset {
    /// How often each of `classes` ids is the first target, for class weights or a head's first
    /// bias. It reads all the data, and ignores other ids.
    ///
    /// ```
    /// # use tealight_data::{Dataset, Field};
    /// let data = Dataset::from_arrays([Field::id_rows([7, 8, 9])], [Field::id_rows([2, 0, 2])])?;
    /// assert_eq!(data.label_counts(3)?, [1, 0, 2]);
    /// # Ok::<(), tealight_data::DataError>(())
    /// ```
    pub fn label_counts(&self, classes: usize) -> Result<Vec<u64>> {
        let mut counts = vec![0; classes];
        for batch in self.batches(&Batching::examples(256).shuffle(false), 0, 0)? {
            let batch = batch?;
            let labels = batch
                .targets()
                .first()
                .and_then(Field::as_ids)
                .ok_or_else(|| DataError::shape("label_counts needs targets that are ids"))?;
            for &label in labels.iter().filter(|&&label| (label as usize) < classes) {
                counts[label as usize] += 1;
            }
        }
        Ok(counts)
    }
}
