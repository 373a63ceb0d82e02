//! The rules by which each kind of op derives the source of its result from its operands.

use std::ops::Range;

use super::Origin;
use super::owners::{NO_EXAMPLE, Owners, common};
use super::source::{Source, Sum, Term};
use crate::Rows;
use crate::memory::array::element_count;
use crate::ops::broadcast_shape;

/// The source and shape of an operand or an intermediate result of the op that `origin` names.
#[derive(Clone)]
pub(crate) struct Provenance {
    pub source: Source,
    pub(super) shape: Vec<usize>,
    pub(super) origin: Origin,
}

impl Provenance {
    pub fn new(source: Source, shape: &[usize], origin: Origin) -> Self {
        let is_empty = element_count(shape) == 0 || source.owners().is_some_and(Owners::is_unowned);
        let source = if is_empty { Source::Constant(None) } else { source };
        Self { source, shape: shape.to_vec(), origin }
    }

    /// The same values as an operand of the next op inside a fused one.
    pub fn taken_by(self, operation: &'static str) -> Self {
        Self { origin: Origin::here(operation), ..self }
    }

    fn with(self, source: Source, shape: &[usize]) -> Self {
        Self::new(source, shape, self.origin)
    }

    /// `find` runs only if `shape` has elements, and returns `None` if examples are mixed.
    pub(super) fn with_owners(
        &self,
        shape: &[usize],
        find: impl FnOnce() -> Option<Owners>,
    ) -> Self {
        let owners =
            if element_count(shape) == 0 { Some(Owners::uniform(NO_EXAMPLE)) } else { find() };
        let mixed = || Source::Mixed(self.origin.combining());
        Self::new(owners.map_or_else(mixed, Source::Examples), shape, self.origin.clone())
    }

    fn shape_with(&self, dimension: usize, size: usize) -> Vec<usize> {
        let mut shape = self.shape.clone();
        shape[dimension] = size;
        shape
    }

    /// The same elements under another shape.
    pub fn reshaped(self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    /// After an elementwise function.
    pub fn mapped(self) -> Self {
        Self { source: self.source.collapsed().or_stronger(Source::Constant(None)), ..self }
    }

    pub fn scaled(self, factor: f64) -> Self {
        let source = match self.source {
            Source::Constant(value) => Source::Constant(value.map(|value| value * factor)),
            Source::Sum(sum) => Source::Sum(sum.scaled(factor, &self.origin)),
            other => other,
        };
        Self { source, ..self }
    }

    /// After broadcasting to `shape`.
    pub fn broadcast(self, shape: &[usize]) -> Self {
        let copies = element_count(shape) / element_count(&self.shape).max(1);
        let source = match self.source.clone() {
            Source::Examples(owners) if copies > 1 => {
                let (read, extra) = (owners.reader(&self.shape), shape.len() - self.shape.len());
                let varying = owners.varying(&self.shape).map(|at| at + extra);
                return self
                    .with_owners(shape, || Owners::tabulate(shape, varying, |at| Some(read(at))));
            }
            // Terms without an example are multiplied later, by the reduction that adds the copies.
            Source::Sum(Sum { terms, unowned }) => {
                let owned = Sum { terms, unowned: None }.scaled(copies as f64, &self.origin);
                Source::Sum(Sum { unowned, ..owned })
            }
            other => other,
        };
        self.with(source, shape)
    }

    fn broadcast_shape_with(&self, other: &Self) -> Vec<usize> {
        broadcast_shape(&self.shape, &other.shape).expect("checked by the op")
    }

    /// After an elementwise function of two broadcast operands.
    pub fn merged(self, other: Self) -> Self {
        let shape = self.broadcast_shape_with(&other);
        let (one, other) = (self.mapped(), other.mapped());
        let (Some(left), Some(right)) = (one.source.owners(), other.source.owners()) else {
            let (one, other) = (one.broadcast(&shape), other.broadcast(&shape));
            return Self { source: one.source.or_stronger(other.source), ..one };
        };
        if left == right && one.shape == other.shape {
            return one;
        }
        let varying = [(left, &one.shape), (right, &other.shape)]
            .map(|(owners, own)| owners.varying(own).map(|at| at + shape.len() - own.len()));
        let (left, right) = (left.reader(&one.shape), right.reader(&other.shape));
        one.with_owners(&shape, || {
            Owners::tabulate(&shape, varying.into_iter().flatten(), |at| {
                common(left(at), right(at))
            })
        })
    }

    /// Adding or joining does not make a sum over examples mix them, so it is not to be blamed.
    fn first_mixed<'a>(operands: impl IntoIterator<Item = &'a Self>) -> Option<Source> {
        let mut sources = operands.into_iter().map(|own| &own.source);
        sources.find(|source| matches!(source, Source::Mixed(_))).cloned()
    }

    pub fn added(self, other: Self) -> Self {
        let shape = self.broadcast_shape_with(&other);
        if let Some(mixed) = Self::first_mixed([&self, &other]) {
            return self.with(mixed, &shape);
        }
        let stays_in_one_example = match (&self.source, &other.source) {
            // Two experts may each have filled the rows of one example, in tensors of zeros.
            (Source::Examples(left), Source::Examples(right)) => {
                left.only() == right.only()
                    || self.clone().merged(other.clone()).source.owners().is_some()
            }
            (Source::Examples(_), Source::Constant(_))
            | (Source::Constant(_), Source::Examples(_)) => true,
            // A bias is a part of an example's result, but a scalar added to a loss is a term.
            (Source::Examples(_), rest) | (rest, Source::Examples(_)) => {
                !rest.is_of_examples() && element_count(&shape) > 1
            }
            (Source::Constant(_), Source::Constant(_)) => true,
            _ => false,
        };
        let as_sum = |own: &Self| {
            let sum = own.source.as_sum(&own.origin).filter(|_| !stays_in_one_example)?;
            let broadcast = own.clone().with(Source::Sum(sum), &own.shape).broadcast(&shape);
            broadcast.source.as_sum(&own.origin)
        };
        match as_sum(&self).zip(as_sum(&other)) {
            Some((one, other)) => {
                let sum = one.plus(other, &self.origin);
                self.with(Source::Sum(sum), &shape)
            }
            None => self.merged(other),
        }
    }

    pub fn multiplied(self, other: Self) -> Self {
        let shape = self.broadcast_shape_with(&other);
        let factor_of = |source: &Source| match source {
            Source::Constant(value) => Some(value.unwrap_or(f64::NAN)),
            Source::Sum(Sum { terms, unowned }) if terms.is_empty() => {
                Some(unowned.as_ref().map_or(f64::NAN, |(count, _)| *count))
            }
            _ => None,
        };
        let is_sum = |own: &Self| matches!(own.source, Source::Sum(_));
        match (factor_of(&self.source), factor_of(&other.source)) {
            (_, Some(factor)) if is_sum(&self) => self.scaled(factor).broadcast(&shape),
            (Some(factor), _) if is_sum(&other) => other.scaled(factor).broadcast(&shape),
            _ => self.merged(other),
        }
    }

    pub fn divided(self, divisor: Self) -> Self {
        match divisor.source {
            Source::Constant(Some(value)) => {
                self.multiplied(Self { source: Source::Constant(Some(value.recip())), ..divisor })
            }
            _ => self.multiplied(divisor.mapped()),
        }
    }

    /// After any function of all elements along `dimension`, which is left with size 1.
    pub fn reduced(self, dimension: usize) -> Self {
        let (shape, own) = (self.shape_with(dimension, 1), self.mapped());
        match own.source.clone() {
            Source::Examples(owners) => {
                own.with_owners(&shape, || owners.reduced(&own.shape, dimension))
            }
            other => own.with(other, &shape),
        }
    }

    pub fn reduced_last(self) -> Self {
        let last = self.shape.len() - 1;
        self.reduced(last)
    }

    /// After a sum along `dimension`, which may span several examples.
    pub fn summed(self, dimension: usize) -> Self {
        let shape = self.shape_with(dimension, 1);
        let source = match self.source.clone() {
            Source::Examples(owners) => match owners.reduced(&self.shape, dimension) {
                Some(owners) => Source::Examples(owners),
                None => {
                    let terms = vec![Term::new(owners.examples(), &self.origin)];
                    Source::Sum(Sum { terms, unowned: None })
                }
            },
            Source::Sum(sum) => {
                let origin = sum.unowned.as_ref().filter(|_| !sum.terms.is_empty());
                let origin = origin.map_or(&self.origin, |(_, origin)| origin).clone();
                Source::Sum(sum.with_unowned_times(self.shape[dimension] as f64, &origin))
            }
            Source::Constant(value) => {
                Source::Constant(value.map(|value| value * self.shape[dimension] as f64))
            }
            mixed @ Source::Mixed(_) => mixed,
        };
        self.with(source, &shape)
    }

    pub fn summed_all(self) -> Self {
        let count = element_count(&self.shape);
        self.reshaped(&[count]).summed(0)
    }

    pub fn transposed(self, [first, second]: [usize; 2]) -> Self {
        let mut shape = self.shape.clone();
        shape.swap(first, second);
        let Some(owners) = self.source.owners() else { return self.reshaped(&shape) };
        let mut moved_to = Vec::from_iter(0..shape.len());
        moved_to.swap(first, second);
        let (read, mut before) = (owners.reader(&self.shape), Vec::new());
        self.with_owners(&shape, || {
            Owners::tabulate(&shape, owners.varying(&self.shape).map(|at| moved_to[at]), |index| {
                index.clone_into(&mut before);
                before.swap(first, second);
                Some(read(&before))
            })
        })
    }

    /// After selecting `count` indices of `dimension`. `place` maps each new index to the old one.
    pub fn selected(self, dimension: usize, count: usize, place: impl Fn(usize) -> usize) -> Self {
        let shape = self.shape_with(dimension, count);
        let Some(owners) = self.source.owners() else {
            return Self::new(self.source, &shape, self.origin);
        };
        let (varying, read) = (owners.varying(&self.shape), owners.reader(&self.shape));
        if varying.contains(&dimension) {
            super::tracer::note_selection(&self.origin);
        }
        let mut before = Vec::new();
        self.with_owners(&shape, || {
            Owners::tabulate(&shape, varying, |index| {
                index.clone_into(&mut before);
                before[dimension] = place(index[dimension]);
                Some(read(&before))
            })
        })
    }

    /// After joining `parts`, which take these `ranges` of `dimension` in `shape`.
    pub fn joined(
        parts: Vec<Self>,
        ranges: &[Range<usize>],
        dimension: usize,
        shape: &[usize],
    ) -> Self {
        let (first, origin) = (parts[0].clone(), &parts[0].origin);
        if let Some(mixed) = Self::first_mixed(&parts) {
            return first.with(mixed, shape);
        }
        let is_sum = |part: &Self| matches!(part.source, Source::Sum(_));
        let is_mixed = |part: &Self| matches!(part.source.clone().collapsed(), Source::Mixed(_));
        // Losses may be stacked before they are added up.
        let sums: Option<Vec<_>> = parts.iter().map(|part| part.source.as_sum(origin)).collect();
        if let Some(sums) = sums.filter(|_| parts.iter().any(|part| is_sum(part) && is_mixed(part)))
        {
            let share = |(sum, range): (Sum, &Range<usize>)| {
                sum.with_unowned_times(range.len() as f64 / shape[dimension] as f64, origin)
            };
            let shares = sums.into_iter().zip(ranges).map(share);
            let sum = shares.fold(Sum::default(), |sum, more| sum.plus(more, origin));
            return first.with(Source::Sum(sum), shape);
        }

        let parts = Vec::from_iter(parts.iter().cloned().map(Self::mapped));
        let sources = parts.iter().map(|part| part.source.clone());
        let strongest = sources.fold(Source::Constant(None), Source::or_stronger);
        if strongest.owners().is_none() {
            return first.with(strongest, shape);
        }
        let varying =
            parts.iter().filter_map(|part| Some(part.source.owners()?.varying(&part.shape)));
        let varying = Vec::from_iter(varying.flatten());
        let readers = parts.iter().map(|part| Some(part.source.owners()?.reader(&part.shape)));
        let readers = Vec::from_iter(readers);
        // Features that are appended to an example's belong to that example, and need no more cells.
        let side_by_side = (!varying.is_empty() && !varying.contains(&dimension)).then(|| {
            Owners::tabulate(shape, varying.clone(), |index| {
                readers.iter().flatten().map(|read| read(index)).try_fold(NO_EXAMPLE, common)
            })
        });
        let mut inside = Vec::new();
        let one_after_another = || {
            Owners::tabulate(shape, varying.iter().copied().chain([dimension]), |index| {
                let part = ranges.partition_point(|range| range.end <= index[dimension]);
                index.clone_into(&mut inside);
                inside[dimension] -= ranges[part].start;
                Some(readers[part].as_ref().map_or(NO_EXAMPLE, |read| read(&inside)))
            })
        };
        first.with_owners(shape, || side_by_side.flatten().or_else(one_after_another))
    }

    /// After any function of each sequence's rows: `[examples]`. The rows are of equal length,
    /// whatever the shape.
    pub fn by_sequence(self, rows: &Rows) -> Self {
        let (own, shape) = (self.mapped(), [rows.example_count()]);
        let Some(owners) = own.source.owners() else { return own.reshaped(&shape) };
        let row_len = element_count(&own.shape) / rows.row_count();
        own.with_owners(&shape, || {
            Owners::tabulate(&shape, [0], |index| {
                let Range { start, end } = rows.rows_of(index[0]);
                owners.of_run(start * row_len..end * row_len)
            })
        })
    }

    /// Spreads `[examples]` over the sequences' rows, which make up `shape`.
    pub fn over_rows(self, rows: &Rows, shape: &[usize]) -> Self {
        let Some(owners) = self.source.owners() else { return self.reshaped(shape) };
        let row_len = element_count(shape) / rows.row_count().max(1);
        let of_sequences = (0..rows.example_count()).map(|example| owners.at(example));
        self.with_owners(shape, || Some(Owners::of_rows(rows, row_len, of_sequences)))
    }

    /// Assigns each element of `shape` to the example of its row.
    pub fn of_rows(rows: &Rows, shape: &[usize], origin: Origin) -> Self {
        let row_len = element_count(shape) / rows.row_count().max(1);
        let examples = rows.first_example() as u32..;
        Self::new(Source::Constant(None), shape, origin)
            .with_owners(shape, || Some(Owners::of_rows(rows, row_len, examples)))
    }

    /// After using random numbers that are drawn for `rows`. They are the same in every split only
    /// if `rows` names the example that each row really comes from.
    pub fn with_random_numbers(self, rows: &Rows) -> Self {
        let (own, claimed) = (self.clone().mapped(), Self::of_rows(rows, &self.shape, self.origin));
        if matches!(own.source, Source::Mixed(_)) || element_count(&own.shape) == 0 {
            return own;
        }
        let is_owned = own.source.is_of_examples();
        let merged = own.merged(claimed);
        if is_owned && merged.source.owners().is_some() {
            return merged;
        }
        let effect = "draws random numbers for rows that are not the batch's examples";
        Self { source: Source::Mixed(merged.origin.mixing(effect)), ..merged }
    }

    /// The dimensions along which the examples change.
    pub fn example_dimensions(&self) -> Range<usize> {
        self.source.owners().map_or(0..0, |owners| owners.varying(&self.shape))
    }
}
