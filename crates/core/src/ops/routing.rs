//! Ids that name rows of a batch: those that a mask picks, and those of each example's own.

use std::iter::zip;
use std::ops::Range;

use crate::MemoryKind::Scratch;
use crate::memory::Storage;
use crate::memory::array::strides_of;
use crate::{Device, Error, Result, Rows, Tensor};

impl Tensor {
    /// The indices of the elements that are not zero, in row-major order: ids `[found, dimensions]`.
    /// On a GPU this waits for the values.
    ///
    /// The result's [rows](Self::rows) say which example each was found in, so dropout works on
    /// what they select. A dry run, which has no computed floats, finds every element.
    pub fn nonzero(&self) -> Result<Self> {
        let found = Found::new("nonzero", self)?;
        found.indices(0..self.shape().len(), &[found.elements.len(), self.shape().len()])
    }

    /// [`nonzero`](Self::nonzero) as ids `[found]` for each dimension, as PyTorch's
    /// `nonzero(as_tuple=True)` and `where(mask)` give them.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let [rows, columns] = Tensor::new([0.0, 1.0, 1.0, 1.0], [2, 2])?.nonzero_tuple()?;
    /// assert_eq!((rows.to_ids()?, columns.to_ids()?), (vec![0, 1, 1], vec![1, 0, 1]));
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn nonzero_tuple<const N: usize>(&self) -> Result<[Self; N]> {
        const NAME: &str = "nonzero_tuple";
        if self.shape().len() != N {
            let problem = format!("was asked for {N} dimensions of {:?}", self.shape());
            return Err(Error::shape(NAME, problem));
        }
        let found = Found::new(NAME, self)?;
        let indices = (0..N).map(|at| found.indices(at..at + 1, &[found.elements.len()]));
        Ok(indices.collect::<Result<Vec<_>>>()?.try_into().expect("one for each dimension"))
    }

    /// Turns ids that count each example's rows from zero, such as a graph's edges, into indices of
    /// the packed `target`. Both tensors must have [rows](Self::rows) of the same examples.
    ///
    /// ```
    /// # use tealight_core::{Rows, Tensor};
    /// let nodes = Tensor::new([0.0; 5], [5, 1])?.with_rows(Rows::sequences([2, 3])?)?;
    /// let senders = Tensor::ids([1, 0, 2], [3])?.with_rows(Rows::sequences([1, 2])?)?;
    /// assert_eq!(senders.offset_into(&nodes)?.to_ids()?, [1, 2, 4]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn offset_into(&self, target: &Self) -> Result<Self> {
        const NAME: &str = "offset_into";
        let mut ids = self.read_ids(NAME)?;
        let (own, theirs) = (self.expect_rows(NAME)?, target.expect_rows(NAME)?);
        let (shape, target_shape) = (self.shape(), target.shape());
        if own.pooled() != theirs.pooled() {
            let [own, theirs] = [own, theirs]
                .map(|rows| rows.first_example()..rows.first_example() + rows.example_count());
            let problem = format!(
                "was given ids {shape:?} of the examples {own:?}, for {target_shape:?} of {theirs:?}"
            );
            return Err(Error::shape(NAME, problem));
        }
        let width: usize = shape[1..].iter().product();
        for example in 0..own.example_count() {
            let (rows, targets) = (own.rows_of(example), theirs.rows_of(example));
            for id in &mut ids[rows.start * width..rows.end * width] {
                if *id as usize >= targets.len() {
                    let (example, count) = (own.first_example() + example, targets.len());
                    let problem = format!(
                        "found {id} among the ids {shape:?}, but example {example} of the batch has \
                         only {count} of the rows of {target_shape:?}. Count each example's from 0"
                    );
                    return Err(Error::shape(NAME, problem));
                }
                *id += targets.start as u32;
            }
        }
        Ok(Self::ids(ids, shape)?.with_metadata_of(self))
    }
}

/// The elements of a mask that are not zero.
struct Found<'a> {
    name: &'static str,
    mask: &'a Tensor,
    /// Counted in row-major order.
    elements: Vec<usize>,
    _counted: Storage,
}

impl<'a> Found<'a> {
    fn new(name: &'static str, mask: &'a Tensor) -> Result<Self> {
        let (values, len) = (mask.load()?, mask.element_count());
        let bytes = len * (size_of::<f32>() + size_of::<usize>());
        let _counted = Storage::reserve(Device::cpu(), Scratch, bytes)?;
        let is_set: Vec<bool> = match values.dtype().is_float() {
            true => values.to_floats()?.into_iter().map(|value| value != 0.0).collect(),
            false => values.to_vec::<u32>()?.into_iter().map(|id| id != 0).collect(),
        };
        mask.note_read();
        // Without values, the worst case is planned for.
        let is_unknown = values.view().is_meta();
        let elements = (0..len).filter(|&at| is_unknown || is_set[at]).collect();
        Ok(Self { name, mask, elements, _counted })
    }

    /// Each element's index in some dimensions.
    fn indices(&self, dimensions: Range<usize>, shape: &[usize]) -> Result<Tensor> {
        let Self { name, mask, elements, .. } = self;
        let (sizes, strides) = (mask.shape(), strides_of(mask.shape()));
        let layout = || zip(&strides[dimensions.clone()], &sizes[dimensions.clone()]);
        let indices = elements.iter().flat_map(|element| {
            layout().map(move |(stride, size)| (element / stride % size) as u32)
        });
        let output = Tensor::ids(Vec::from_iter(indices), shape)?;

        let by_example = |rows: &Rows| {
            let before = |row: usize| elements.partition_point(|&at| at < row * strides[0]);
            let count = |example| before(rows.offset(example + 1)) - before(rows.offset(example));
            Ok(Rows::sequences((0..rows.example_count()).map(count))?
                .starting_at(rows.first_example()))
        };
        let rows: Result<_> = mask.rows().map(by_example).transpose();
        Ok(output.with_rows_unchecked(rows?).traced(|| {
            let all = mask.provenance(name).mapped().reshaped(&[mask.element_count(), 1]);
            let found = all.selected(0, elements.len(), |at| elements[at]);
            found.broadcast(&[elements.len(), dimensions.len()])
        }))
    }
}
