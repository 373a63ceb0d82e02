//! The rule for adding rows to a table at indices.

use super::Provenance;
use super::owners::{NO_EXAMPLE, Owners, common};

impl Provenance {
    /// After adding each row of `[places, width]` to its place in a table of zeros. The table has
    /// the elements of `[outer, size, inner]`, and the indices chose along the middle dimension.
    ///
    /// Examples that share a place are mixed. They must also follow each other in order, as they do
    /// when the indices are places in the batch. Other indices, such as labels, may differ by luck.
    pub fn scattered(self, places: &[u32], shape: [usize; 3]) -> Self {
        let Some(owners) = self.source.owners() else { return self.reshaped(&shape) };
        let (width, [outer, size, inner]) = (self.shape[1], shape);
        // Whole rows mostly belong to one example, and then need one cell each.
        let per_row = if owners.varying(&self.shape).contains(&1) { width } else { 1 };
        let stride = width / per_row;
        self.with_owners(&shape, || {
            let (lanes, mut cells) =
                (inner / stride, vec![NO_EXAMPLE; outer * size * inner / stride]);
            for (row, &place) in places.iter().enumerate() {
                for column in 0..per_row {
                    let cell = &mut cells[place as usize * per_row + column];
                    *cell = common(*cell, owners.at(row * width + column))?;
                }
            }
            let is_in_order = |matrix: &[u32]| {
                let lane = |first: usize| matrix[first..].iter().step_by(lanes);
                (0..lanes).all(|first| lane(first).filter(|&&cell| cell != NO_EXAMPLE).is_sorted())
            };
            cells.chunks(size * lanes).all(is_in_order).then(|| Owners::new(&cells, stride))
        })
    }
}
