//! Reading and adding at indices along any dimension.
//!
//! Each op sees its tensor as a table, and works out on the host which rows the indices name. So
//! an index is checked before any kernel runs, and sums have the same order on every device.

use std::iter::zip;

use super::ids::strided_offset;
use super::{around, begin_op};
use crate::DType::F32;
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::mixing::Provenance;
use crate::autograd::tape::Op;
use crate::context::scope::Scope;
use crate::memory::Storage;
use crate::memory::array::{Array, element_count, strides_of};
use crate::parameter::RowGroups;
use crate::{Device, Error, Result, Span, Tensor};

/// Rows of a table `[rows, width]`, one for each index.
struct Places {
    rows: Vec<u32>,
    table: [usize; 2],
    _counted: Storage,
}

impl Places {
    /// The most host memory that grouping by row takes, for each place.
    const GROUPING_BYTES: usize = 24;

    /// The indices as they are, once each is known to be inside `dimension` of `shape`.
    fn of_indices(
        name: &'static str,
        shape: &[usize],
        dimension: usize,
        index: &Tensor,
    ) -> Result<Self> {
        let [outer, size, inner] = around(name, shape, dimension)?;
        let _counted = Storage::reserve(Device::cpu(), Activations, 4 * index.element_count())?;
        let rows = index.read_ids(name)?;
        if let Some(largest) = rows.iter().max().filter(|&&largest| largest as usize >= size) {
            let problem = format!(
                "found {largest} among the indices {:?}, but dimension {dimension} of {shape:?} \
                 has size {size}",
                index.shape()
            );
            return Err(Error::shape(name, problem));
        }
        Ok(Self { rows, table: [size, outer * inner], _counted })
    }

    /// For a list of indices. The table is `shape` with `dimension` moved to the front.
    fn of_slices(
        name: &'static str,
        shape: &[usize],
        dimension: usize,
        index: &Tensor,
    ) -> Result<Self> {
        if index.shape().len() != 1 {
            let found = index.shape();
            let problem = format!("takes indices [count] into {shape:?}, but was given {found:?}");
            return Err(Error::shape(name, problem));
        }
        Self::of_indices(name, shape, dimension, index)
    }

    /// For one index for each element. The table is all of `shape` as one column.
    fn of_elements(
        name: &'static str,
        shape: &[usize],
        dimension: usize,
        index: &Tensor,
    ) -> Result<Self> {
        let mut places = Self::of_indices(name, shape, dimension, index)?;
        let (sizes, count) = (index.shape(), element_count(shape));
        let fits = |at: usize| at == dimension || sizes[at] <= shape[at];
        if sizes.len() != shape.len() || !(0..shape.len()).all(fits) {
            let problem = format!(
                "cannot use indices {sizes:?} on {shape:?}: they need as many dimensions, and may \
                 be larger only in dimension {dimension}"
            );
            return Err(Error::shape(name, problem));
        }
        if u32::try_from(count).is_err() {
            let problem = format!("takes at most 4 billion elements, but was given {shape:?}");
            return Err(Error::shape(name, problem));
        }
        let mut strides = strides_of(shape);
        let step = std::mem::take(&mut strides[dimension]);
        for (at, row) in places.rows.iter_mut().enumerate() {
            *row = (strided_offset(at, sizes, &strides) + *row as usize * step) as u32;
        }
        Ok(Self { table: [count, 1], ..places })
    }

    fn read(&self, table: Array, kind: MemoryKind) -> Result<Array> {
        let table = table.reshaped(&self.table);
        if table.dtype().is_float() {
            return table.gather(kind, table.dtype(), &self.rows);
        }
        let (ids, width) = (table.to_vec::<u32>()?, self.table[1]);
        let id = |at: usize| Ok(ids[self.rows[at / width] as usize * width + at % width]);
        Array::on_host(&[self.rows.len(), width], id)
    }

    /// Adds the rows of `source` to a float32 table.
    fn add(&self, source: &Array, table: Array) -> Result<Array> {
        let bytes = Self::GROUPING_BYTES * self.rows.len();
        let _groups = Storage::reserve(Device::cpu(), Scratch, bytes)?;
        let mut table = table.reshaped(&self.table);
        RowGroups::new(&self.rows).add_to(source, &mut table).map(|()| table)
    }

    /// What is read or added at these places depends on the indices too.
    fn with_index(&self, values: Provenance, index: Provenance) -> Provenance {
        let count = self.rows.len();
        values.reshaped(&[count, self.table[1]]).merged(index.reshaped(&[count, 1]))
    }
}

impl Tensor {
    /// The slices of a dimension that the ids `[count]` name, in their order. An id may repeat.
    ///
    /// Along dimension 0 the result has the [rows](Self::rows) of `index`.
    pub fn index_select(&self, dimension: usize, index: &Self) -> Result<Self> {
        const NAME: &str = "index_select";
        let places = Places::of_slices(NAME, self.shape(), dimension, index)?;
        if dimension == 0 && self.as_parameter().is_some() && self.element_count() > 0 {
            return self.pick(NAME, index, self.dtype());
        }
        let table = self.swapped_with_first(dimension)?;
        let shape = [index.shape(), &table.shape()[1..]].concat();
        let output = table.read_at(NAME, places, index, &shape)?.swapped_with_first(dimension)?;
        let rows = if dimension == 0 { index.rows() } else { self.rows() };
        Ok(output.with_rows_unchecked(rows.cloned()))
    }

    /// One element for each id in `index`, which names its place along `dimension`. The result has
    /// the shape of `index`: along dimension 1, `out[i][j] = self[i][index[i][j]]`.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let scores = Tensor::new([1.0, 2.0, 3.0, 4.0], [2, 2])?;
    /// assert_eq!(scores.gather(1, &Tensor::ids([1, 0], [2, 1])?)?.to_vec()?, [2.0, 3.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn gather(&self, dimension: usize, index: &Self) -> Result<Self> {
        self.gather_as("gather", dimension, index)
    }

    /// A copy with each slice of `source` added to the slice of `dimension` that its id in `index`
    /// names. The sums are in float32 and in a fixed order. Two float types give float32.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let (index, source) = (Tensor::ids([2, 0, 2], [3])?, Tensor::new([1.0, 2.0, 4.0], [3])?);
    /// let sums = Tensor::new([0.0; 3], [3])?.index_add(0, &index, &source)?;
    /// assert_eq!(sums.to_vec()?, [2.0, 0.0, 5.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn index_add(&self, dimension: usize, index: &Self, source: &Self) -> Result<Self> {
        const NAME: &str = "index_add";
        let places = Places::of_slices(NAME, self.shape(), dimension, index)?;
        let mut expected = self.shape().to_vec();
        expected[dimension] = index.element_count();
        if source.shape() != expected {
            let (own, indices, found) = (self.shape(), index.shape(), source.shape());
            let problem = format!(
                "takes a source {expected:?} for the indices {indices:?} into dimension \
                 {dimension} of {own:?}, but was given {found:?}"
            );
            return Err(Error::shape(NAME, problem));
        }
        [self, source].iter().try_for_each(|operand| operand.expect_floats(NAME))?;
        let (table, source) =
            (self.swapped_with_first(dimension)?, source.swapped_with_first(dimension)?);
        let output = table.add_at(NAME, places, 0, index, &source)?;
        Ok(output.swapped_with_first(dimension)?.with_rows_unchecked(self.rows().cloned()))
    }

    /// A copy with elements of `source` added where [`gather`](Self::gather) would read them: along
    /// dimension 1, `out[i][index[i][j]] += source[i][j]`. The sums are as in
    /// [`index_add`](Self::index_add), which is faster for whole rows.
    pub fn scatter_add(&self, dimension: usize, index: &Self, source: &Self) -> Result<Self> {
        const NAME: &str = "scatter_add";
        let places = Places::of_elements(NAME, self.shape(), dimension, index)?;
        let (sizes, found) = (index.shape(), source.shape());
        if sizes.len() != found.len() || zip(sizes, found).any(|(size, found)| size > found) {
            let problem = format!(
                "takes a source at least as large as the indices {sizes:?}, but was given {found:?}"
            );
            return Err(Error::shape(NAME, problem));
        }
        [self, source].iter().try_for_each(|operand| operand.expect_floats(NAME))?;
        let mut used = source.clone();
        for at in (0..sizes.len()).filter(|&at| sizes[at] < found[at]) {
            used = used.slice(at, 0..sizes[at])?;
        }
        self.add_at(NAME, places, dimension, index, &used)
    }

    pub(super) fn gather_as(
        &self,
        name: &'static str,
        dimension: usize,
        index: &Self,
    ) -> Result<Self> {
        let places = Places::of_elements(name, self.shape(), dimension, index)?;
        let own = self.rows().filter(|rows| dimension > 0 && rows.row_count() == index.shape()[0]);
        let output = self.read_at(name, places, index, index.shape())?;
        Ok(output.with_rows_unchecked(own.or(index.rows()).cloned()))
    }

    fn swapped_with_first(&self, dimension: usize) -> Result<Self> {
        if dimension == 0 { Ok(self.clone()) } else { self.transpose(0, dimension) }
    }

    fn read_at(
        &self,
        name: &'static str,
        places: Places,
        index: &Self,
        shape: &[usize],
    ) -> Result<Self> {
        let _span = Span::forward(name);
        let op = Op::new(name, [self])?;
        let output = places.read(self.load()?, Activations)?.reshaped(shape);
        let provenance = Scope::is_traced().then(|| {
            let (table, rows) = (self.provenance(name).reshaped(&places.table), &places.rows);
            let picked = table.selected(0, rows.len(), |at| rows[at] as usize);
            places.with_index(picked, index.provenance(name))
        });
        let output = op.finish(output, move |incoming, gradients| {
            let zeros = incoming.new_empty(Scratch, F32, &places.table)?.filled(0.0)?;
            gradients.add(0, places.add(&incoming, zeros)?)
        })?;
        Ok(output
            .with_probabilities_of(self)
            .traced(|| provenance.expect("made whenever ops are traced")))
    }

    fn add_at(
        &self,
        name: &'static str,
        places: Places,
        dimension: usize,
        index: &Self,
        source: &Self,
    ) -> Result<Self> {
        let (_span, op, [table, addends]) = begin_op(name, [self, source])?;
        let dtype = if self.dtype() == source.dtype() { self.dtype() } else { F32 };
        let sums = places.add(&addends.load()?, table.load()?.copy(Activations, F32)?)?;
        let output = sums.cast(Activations, dtype)?.reshaped(self.shape());
        let lanes = around(name, self.shape(), dimension)?;
        let provenance = Scope::is_traced().then(|| {
            let addends = places.with_index(source.provenance(name), index.provenance(name));
            let table = self.clone().traced_to_rows_if_unowned().provenance(name);
            table.merged(addends.scattered(&places.rows, lanes).reshaped(self.shape()))
        });
        let output = op.finish(output, move |incoming, gradients| {
            if gradients.wants(1) {
                gradients.add(1, places.read(incoming.clone(), Scratch)?)?;
            }
            gradients.add(0, incoming)
        })?;
        Ok(output.traced(|| provenance.expect("made whenever ops are traced")))
    }
}
