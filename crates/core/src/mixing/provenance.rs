//! What a tensor's elements were made from, and how each kind of op carries that on.

use std::{ops::Range, sync::Arc};

use super::{
    Mixing, Origin,
    owners::{NOBODY, Owners, common},
};
use crate::{Rows, array::element_count, ops::broadcast_shape};

#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// Made on the host. A single number is known.
    Constant(Option<f64>),
    /// Each element is made from one example, or from none.
    Examples(Owners),
    /// Each element adds up terms. Parts of a batch can share that out, as long as nothing but
    /// adding and scaling follows. Weights alone are a sum without any example's term.
    Sum(Sum),
    Mixed(Mixing),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Sum {
    pub(super) terms: Vec<Term>,
    /// How many terms of no example it has, each counted by its factor, and the last op on them.
    pub(super) unowned: Option<(f64, Origin)>,
}

/// A sum of values that each belong to one example.
#[derive(Clone, Debug)]
pub(super) struct Term {
    pub examples: Arc<[u32]>,
    pub summed_by: Origin,
    /// What the sum has been multiplied by. NaN if that is not known.
    pub factor: f64,
    pub scaled_by: Origin,
}

impl Term {
    pub fn new(examples: Arc<[u32]>, origin: &Origin) -> Self {
        // One example's values may have been scaled before they counted as a sum.
        let factor = if examples.len() > 1 { 1.0 } else { f64::NAN };
        Self { examples, summed_by: origin.clone(), factor, scaled_by: origin.clone() }
    }
}

impl Sum {
    fn scaled(mut self, factor: f64, origin: &Origin) -> Self {
        for term in self.terms.iter_mut().filter(|_| factor != 1.0) {
            (term.factor, term.scaled_by) = (term.factor * factor.abs(), origin.clone());
        }
        self.with_unowned_times(if factor.is_nan() { 1.0 } else { factor.abs() }, origin)
    }

    fn with_unowned_times(self, times: f64, origin: &Origin) -> Self {
        Self { unowned: self.unowned.map(|(count, _)| (count * times, origin.clone())), ..self }
    }

    pub(super) fn plus(mut self, other: Self, origin: &Origin) -> Self {
        self.terms.extend(other.terms);
        self.unowned = match (self.unowned, other.unowned) {
            (Some((one, _)), Some((other, _))) => Some((one + other, origin.clone())),
            (one, other) => one.or(other).map(|(count, _)| (count, origin.clone())),
        };
        self
    }
}

impl Source {
    pub fn weights(origin: &Origin) -> Self {
        Self::Sum(Sum { terms: Vec::new(), unowned: Some((1.0, origin.clone())) })
    }

    /// As an op sees it that is not linear. Only then does a sum over examples mix them.
    pub(super) fn settled(self) -> Self {
        let Self::Sum(Sum { terms, unowned }) = self else { return self };
        let Some(first) = terms.first() else {
            return unowned.map_or(Self::Constant(None), |(_, origin)| Self::weights(&origin));
        };
        match terms.iter().find(|term| *term.examples != first.examples[..1]) {
            Some(term) => Self::Mixed(term.summed_by.combining()),
            None => Self::Examples(Owners::uniform(first.examples[0])),
        }
    }

    pub fn is_of_examples(&self) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Sum(sum) => !sum.terms.is_empty(),
            Self::Examples(_) | Self::Mixed(_) => true,
        }
    }

    /// What is known of an op that has no rule of its own.
    pub fn of_unknown_op(inputs: impl IntoIterator<Item = Self>, origin: &Origin) -> Self {
        let unknown = |input: Self| match input.settled() {
            Self::Examples(_) => Self::Mixed(origin.combining()),
            other => other,
        };
        inputs.into_iter().map(unknown).fold(Self::Constant(None), Self::or_weaker)
    }

    /// Of two settled sources, that which says more about the examples.
    fn or_weaker(self, other: Self) -> Self {
        let rank = |source: &Self| match source {
            Self::Constant(_) => 0,
            Self::Sum(_) => 1,
            Self::Examples(_) => 2,
            Self::Mixed(_) => 3,
        };
        match if rank(&other) > rank(&self) { other } else { self } {
            Self::Constant(_) => Self::Constant(None),
            stronger => stronger,
        }
    }

    fn as_sum(&self, origin: &Origin) -> Option<Sum> {
        match self {
            Self::Constant(_) => Some(Sum::default()),
            Self::Sum(sum) => Some(sum.clone()),
            Self::Examples(owners) => owners
                .only()
                .map(|only| Sum { terms: vec![Term::new([only].into(), origin)], unowned: None }),
            Self::Mixed(_) => None,
        }
    }

    fn owners(&self) -> Option<&Owners> {
        if let Self::Examples(owners) = self { Some(owners) } else { None }
    }
}

/// An operand of the op that `origin` names, or a step on the way to its result.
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

    fn with(self, source: Source, shape: &[usize]) -> Self {
        Self::new(source, shape, self.origin)
    }

    /// `find` is only asked about a shape that has elements. Its `None` is a meeting of examples.
    fn with_owners(&self, shape: &[usize], find: impl FnOnce() -> Option<Owners>) -> Self {
        let owners = if element_count(shape) == 0 { Some(Owners::uniform(NOBODY)) } else { find() };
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

    /// After any function of each element.
    pub fn mapped(self) -> Self {
        Self { source: self.source.settled().or_weaker(Source::Constant(None)), ..self }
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
    pub fn stretched(self, shape: &[usize]) -> Self {
        let copies = element_count(shape) / element_count(&self.shape).max(1);
        let source = match self.source.clone() {
            Source::Examples(owners) if copies > 1 => {
                let (read, extra) = (owners.reader(&self.shape), shape.len() - self.shape.len());
                let varying = owners.varying(&self.shape).map(|at| at + extra);
                return self
                    .with_owners(shape, || Owners::tabulate(shape, varying, |at| Some(read(at))));
            }
            // Terms of no example are counted by the reduction that adds the copies up.
            Source::Sum(Sum { terms, unowned }) => {
                let owned = Sum { terms, unowned: None }.scaled(copies as f64, &self.origin);
                Source::Sum(Sum { unowned, ..owned })
            }
            other => other,
        };
        self.with(source, shape)
    }

    fn shape_beside(&self, other: &Self) -> Vec<usize> {
        broadcast_shape(&self.shape, &other.shape).expect("checked by the op")
    }

    /// After any function of the elements that broadcasting pairs.
    pub fn merged(self, other: Self) -> Self {
        let shape = self.shape_beside(&other);
        let (one, other) = (self.mapped(), other.mapped());
        let (Some(left), Some(right)) = (one.source.owners(), other.source.owners()) else {
            let (one, other) = (one.stretched(&shape), other.stretched(&shape));
            return Self { source: one.source.or_weaker(other.source), ..one };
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

    pub fn added(self, other: Self) -> Self {
        let shape = self.shape_beside(&other);
        let stays_in_one_example = match (&self.source, &other.source) {
            (Source::Examples(one), Source::Examples(other)) => one.only() == other.only(),
            (Source::Examples(_), Source::Constant(_))
            | (Source::Constant(_), Source::Examples(_)) => true,
            // A bias is a part of an example's result, but a number beside its loss is a term.
            (Source::Examples(_), rest) | (rest, Source::Examples(_)) => {
                !rest.is_of_examples() && element_count(&shape) > 1
            }
            (Source::Constant(_), Source::Constant(_)) => true,
            _ => false,
        };
        let as_sum = |own: &Self| {
            let sum = own.source.as_sum(&own.origin).filter(|_| !stays_in_one_example)?;
            own.clone()
                .with(Source::Sum(sum), &own.shape)
                .stretched(&shape)
                .source
                .as_sum(&own.origin)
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
        let shape = self.shape_beside(&other);
        let factor_of = |source: &Source| match source {
            Source::Constant(value) => Some(value.unwrap_or(f64::NAN)),
            Source::Sum(Sum { terms, unowned }) if terms.is_empty() => {
                Some(unowned.as_ref().map_or(f64::NAN, |(count, _)| *count))
            }
            _ => None,
        };
        let is_sum = |own: &Self| matches!(own.source, Source::Sum(_));
        match (factor_of(&self.source), factor_of(&other.source)) {
            (_, Some(factor)) if is_sum(&self) => self.scaled(factor).stretched(&shape),
            (Some(factor), _) if is_sum(&other) => other.scaled(factor).stretched(&shape),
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

    /// The same for a sum, which may go over several examples.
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
        let other = |at| {
            if at == first {
                second
            } else if at == second {
                first
            } else {
                at
            }
        };
        let (read, mut before) = (owners.reader(&self.shape), Vec::new());
        self.with_owners(&shape, || {
            Owners::tabulate(&shape, owners.varying(&self.shape).map(other), |index| {
                index.clone_into(&mut before);
                before.swap(first, second);
                Some(read(&before))
            })
        })
    }

    /// After taking `count` places of `dimension`, of which `place` gives each.
    pub fn picked(self, dimension: usize, count: usize, place: impl Fn(usize) -> usize) -> Self {
        let shape = self.shape_with(dimension, count);
        let Some(owners) = self.source.owners() else {
            let source = self.source.clone();
            return self.with(source, &shape);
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
        let is_sum = |part: &Self| matches!(part.source, Source::Sum(_));
        let is_mixed = |part: &Self| matches!(part.source.clone().settled(), Source::Mixed(_));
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
        let strongest = sources.fold(Source::Constant(None), Source::or_weaker);
        if strongest.owners().is_none() {
            return first.with(strongest, shape);
        }
        let varying =
            parts.iter().filter_map(|part| Some(part.source.owners()?.varying(&part.shape)));
        let varying = Vec::from_iter(varying.flatten());
        let readers = Vec::from_iter(
            parts.iter().map(|part| Some(part.source.owners()?.reader(&part.shape))),
        );
        // Features that are put beside an example's become its own, and need no cell each.
        let side_by_side = (!varying.is_empty() && !varying.contains(&dimension)).then(|| {
            Owners::tabulate(shape, varying.clone(), |index| {
                readers.iter().flatten().try_fold(NOBODY, |owner, read| common(owner, read(index)))
            })
        });
        let mut inside = Vec::new();
        let in_turn = || {
            Owners::tabulate(shape, varying.iter().copied().chain([dimension]), |index| {
                let part = ranges.partition_point(|range| range.end <= index[dimension]);
                index.clone_into(&mut inside);
                inside[dimension] -= ranges[part].start;
                Some(readers[part].as_ref().map_or(NOBODY, |read| read(&inside)))
            })
        };
        first.with_owners(shape, || side_by_side.flatten().or_else(in_turn))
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

    /// Each element of `shape` as made from the example that `rows` say it is of.
    pub fn of_rows(rows: &Rows, shape: &[usize], origin: Origin) -> Self {
        let row_len = element_count(shape) / rows.row_count().max(1);
        let examples = rows.first_example() as u32..;
        Self::new(Source::Constant(None), shape, origin)
            .with_owners(shape, || Some(Owners::of_rows(rows, row_len, examples)))
    }

    /// After using random numbers that are drawn for `rows`. They are the same in every split only
    /// if each row draws as the example that it is made from.
    pub fn drawn_for(self, rows: &Rows) -> Self {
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
