//! Gathering, summing and dropout, by rows.

use std::iter::zip;
use std::ops::Range;

use super::cast_buffer::{CastBuffer, blocks, row_blocks};
use super::convert::{copy, slice, slice_mut};
use super::isa::vectorized;
use super::math::add_to;
use super::parallel::{elements, for_each, for_rows, row_tasks, run};
use super::prefetch::prefetch_all;
use crate::{Dropout, DropoutMask, GatherRows, SumRows, WriteRows, random_bits};

pub(super) fn gather_rows(GatherRows { width, table, indices, mut out }: GatherRows<'_>) {
    let (indices, table_rows) = (slice::<u32>(indices), table.len() / width);
    let split_off = |rows: &Range<usize>| out.take_front(rows.len() * width);
    for_rows(indices.len(), width, split_off, |rows, mut out| {
        let mut cast = CastBuffer::new();
        for (row, columns) in row_blocks(rows.len(), width) {
            let index = indices[rows.start + row] as usize;
            let source = (index < table_rows).then(|| table.slice(run(index * width, width)));
            let out = out.take_front(columns.len());
            match source.filter(|source| source.dtype() == out.view().dtype()) {
                Some(source) => copy(source.slice(columns), out),
                None => copy(cast.read_or_zeros(source, columns).into(), out),
            }
        }
    });
}

pub(super) fn write_rows(WriteRows { width, source, indices, mut table }: WriteRows<'_>) {
    let table_rows = table.view().len() / width;
    let rows = slice::<u32>(indices).iter().map(|&index| index as usize).enumerate();
    for (row, index) in rows.filter(|&(_, index)| index < table_rows) {
        copy(
            source.slice(run(row * width, width)),
            table.reborrow().slice(run(index * width, width)),
        );
    }
}

/// Splits increasing indices into tasks, each with the range of `0..rows` that only it may write.
/// The ranges are disjoint and adjacent, even if the indices do not increase as they should.
pub(super) fn index_tasks(
    indices: &[u32],
    rows: usize,
    width: usize,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    row_tasks(indices.len(), width).scan(0, move |start, task| {
        let end = indices.get(task.end).map_or(rows, |&next| (next as usize).clamp(*start, rows));
        Some((task, std::mem::replace(start, end)..end))
    })
}

pub(super) fn sum_rows(args: SumRows<'_>) {
    let SumRows { width, source, mut out, accumulate, .. } = args;
    let [members, starts, targets] = [args.members, args.starts, args.targets].map(slice::<u32>);
    let (source_rows, out_rows) = (source.len() / width, out.view().len() / width);
    let start = |group: usize| members.len().min(starts[group] as usize);
    let tasks = index_tasks(targets, out_rows, width)
        .map(|(groups, rows)| (slice_mut::<f32>(out.take_front(rows.len() * width)), groups, rows));
    for_each(members.len().saturating_mul(width), tasks, |(out, groups, rows)| {
        let (mut cast, mut sum_cast) = (CastBuffer::new(), CastBuffer::new());
        for group in groups.filter(|&group| rows.contains(&(targets[group] as usize))) {
            let out = &mut out[run((targets[group] as usize - rows.start) * width, width)];
            let members = members.get(start(group)..start(group + 1)).unwrap_or_default();
            for columns in blocks(width) {
                let sum = sum_cast.scratch(columns.len());
                sum.fill(0.0);
                let rows = members.iter().map(|&member| member as usize);
                let rows = rows.filter(|&row| row < source_rows);
                let mut terms = rows
                    .map(|row| source.slice(run(row * width + columns.start, columns.len())))
                    .peekable();
                while let Some(term) = terms.next() {
                    terms.peek().copied().into_iter().for_each(prefetch_all);
                    add_to(sum, cast.read(term));
                }
                if accumulate {
                    add_to(&mut out[columns], sum);
                } else {
                    copy((&*sum).into(), (&mut out[columns]).into());
                }
            }
        }
    });
}

impl DropoutMask<'_> {
    #[inline]
    pub(super) fn key_of_row(&self, row: usize) -> [u32; 2] {
        Self::key(self.stream, slice(self.places).as_chunks().0[row])
    }

    /// Masks a part of a row, which starts at `column`.
    #[inline]
    pub(super) fn apply(&self, row: usize, column: usize, values: &mut [f32]) {
        let (key, first, Self { threshold, scale, .. }) =
            (self.key_of_row(row), column as u32, *self);
        vectorized!(for (column, value) in zip(0..values.len() as u32, values) {
            let is_kept = random_bits(key, first.wrapping_add(column)) >= threshold;
            *value = if is_kept { *value * scale } else { 0.0 };
        });
    }
}

pub(super) fn dropout(Dropout { width, mask, input, mut out }: Dropout<'_>) {
    let split_off = |rows: &Range<usize>| out.take_front(rows.len() * width);
    for_rows(mask.places.len() / 2, width, split_off, |rows, mut out| {
        let input = input.map(|input| input.slice(elements(&rows, width)));
        let mut cast = CastBuffer::new();
        for (row, columns) in row_blocks(rows.len(), width) {
            let values = &mut *cast.open(out.take_front(columns.len()), input.is_none());
            if let Some(input) = input {
                let block = input.slice(run(row * width + columns.start, columns.len()));
                copy(block, (&mut *values).into());
            }
            mask.apply(rows.start + row, columns.start, values);
        }
    });
}
