//! Which example each element of a tensor belongs to, in a few numbers for each row.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use crate::Rows;
use crate::memory::array::strides_of;

/// The owner of an element that belongs to no example, such as padding.
pub(super) const NO_EXAMPLE: u32 = u32::MAX;

/// Element `i`, in row-major order, belongs to example `cells[i / stride % cells.len()]`. No shape
/// is kept, so a reshape changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Owners {
    cells: Arc<[u32]>,
    stride: usize,
}

/// The owner of something made of two elements. `None` if they are of different examples.
pub(super) fn common(one: u32, other: u32) -> Option<u32> {
    (one == other || one == NO_EXAMPLE || other == NO_EXAMPLE).then_some(one.min(other))
}

impl Owners {
    /// Compresses `cells`, which must not be empty, to the shortest equivalent form.
    pub fn new(cells: &[u32], stride: usize) -> Self {
        let repeats = |period: &usize| {
            cells.len().is_multiple_of(*period) && cells[*period..] == cells[..cells.len() - period]
        };
        let cells = &cells[..(1..cells.len()).find(repeats).unwrap_or(cells.len())];
        let changes = (1..cells.len()).filter(|&at| cells[at] != cells[at - 1]);
        let run = changes.fold(cells.len(), greatest_common_divisor);
        let stride = if cells.len() == 1 { 1 } else { stride * run };
        Self { cells: cells.iter().copied().step_by(run).collect(), stride }
    }

    pub fn uniform(example: u32) -> Self {
        Self::new(&[example], 1)
    }

    /// Assigns the rows of each example to the next of `owners`. There must be at least one row.
    pub fn of_rows(rows: &Rows, row_len: usize, owners: impl IntoIterator<Item = u32>) -> Self {
        let cells =
            owners.into_iter().zip(rows.lengths()).flat_map(|(own, len)| repeat_n(own, len));
        Self::new(&Vec::from_iter(cells), row_len)
    }

    /// Calls `owner` for each index of a non-empty `shape`. Only the `varying` dimensions are
    /// iterated, and the others stay at 0.
    pub fn tabulate(
        shape: &[usize],
        varying: impl IntoIterator<Item = usize>,
        mut owner: impl FnMut(&[usize]) -> Option<u32>,
    ) -> Option<Self> {
        let (first, end) = varying
            .into_iter()
            .fold((shape.len(), 0), |(first, end), at| (at.min(first), end.max(at + 1)));
        let (dimensions, mut index) = (first.min(end)..end, vec![0; shape.len()]);
        let cell = |mut number: usize| {
            for at in dimensions.clone().rev() {
                (index[at], number) = (number % shape[at], number / shape[at]);
            }
            owner(&index)
        };
        let count = shape[dimensions.clone()].iter().product();
        let cells: Vec<u32> = (0..count).map(cell).collect::<Option<_>>()?;
        Some(Self::new(&cells, shape[end..].iter().product()))
    }

    /// The one example that has all elements, if there is one.
    pub fn only(&self) -> Option<u32> {
        let mut owned = self.cells.iter().copied().filter(|&cell| cell != NO_EXAMPLE);
        owned.next().filter(|&first| owned.all(|other| other == first))
    }

    /// The examples that have an element, in rising order.
    pub fn examples(&self) -> Arc<[u32]> {
        let mut examples =
            Vec::from_iter(self.cells.iter().copied().filter(|&cell| cell != NO_EXAMPLE));
        examples.sort_unstable();
        examples.dedup();
        examples.into()
    }

    pub fn is_unowned(&self) -> bool {
        *self.cells == [NO_EXAMPLE]
    }

    /// Whether each example's elements all come before the next one's.
    pub fn is_in_order(&self, element_count: usize) -> bool {
        let is_periodic = self.cells.len() > 1 && self.cells.len() * self.stride < element_count;
        !is_periodic && self.cells.iter().filter(|&&cell| cell != NO_EXAMPLE).is_sorted()
    }

    pub fn at(&self, element: usize) -> u32 {
        self.cells[element / self.stride % self.cells.len()]
    }

    /// The one owner of a run of elements.
    pub fn of_run(&self, elements: Range<usize>) -> Option<u32> {
        let cells = elements.start / self.stride..elements.end.div_ceil(self.stride);
        let cells = cells.take(if elements.is_empty() { 0 } else { self.cells.len() });
        cells.map(|cell| self.cells[cell % self.cells.len()]).try_fold(NO_EXAMPLE, common)
    }

    /// Looks up an index into `shape`. A longer index is matched from the end, as in broadcasting.
    pub fn reader(&self, shape: &[usize]) -> impl Fn(&[usize]) -> u32 {
        let strides = strides_of(shape).into_iter().zip(shape);
        let strides =
            Vec::from_iter(strides.map(|(stride, &size)| if size == 1 { 0 } else { stride }));
        move |index| {
            let from_end = strides.iter().rev().zip(index.iter().rev());
            self.at(from_end.map(|(stride, at)| stride * at).sum())
        }
    }

    /// The dimensions of `shape` along which the owner may change.
    pub fn varying(&self, shape: &[usize]) -> Range<usize> {
        if self.cells.len() == 1 {
            return 0..0;
        }
        let (rank, period) = (shape.len(), self.stride * self.cells.len());
        let from = |at: usize| shape[at..].iter().product::<usize>();
        let end = (0..rank).find(|&at| self.stride.is_multiple_of(from(at))).unwrap_or(rank);
        (0..end).rfind(|&at| from(at).is_multiple_of(period)).unwrap_or(0)..end
    }

    /// After a reduction that leaves `dimension` with size 1. `None` if it mixes examples.
    pub fn reduced(&self, shape: &[usize], dimension: usize) -> Option<Self> {
        let (varying, read) = (self.varying(shape), self.reader(shape));
        if varying == (dimension..dimension + 1) {
            return self.cells.iter().copied().try_fold(NO_EXAMPLE, common).map(Self::uniform);
        }
        let size = if varying.contains(&dimension) { shape[dimension] } else { 1 };
        let (mut reduced, mut inside) = (shape.to_vec(), Vec::new());
        reduced[dimension] = 1;
        Self::tabulate(&reduced, varying, |index| {
            index.clone_into(&mut inside);
            (0..size).try_fold(NO_EXAMPLE, |owner, at| {
                inside[dimension] = at;
                common(owner, read(&inside))
            })
        })
    }
}

fn greatest_common_divisor(one: usize, other: usize) -> usize {
    if other == 0 { one } else { greatest_common_divisor(other, one % other) }
}
