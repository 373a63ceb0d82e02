//! The update of a parameter whose weights, gradient and moments are not all float32 on one device.
//!
//! They are copied a piece at a time into staging buffers, which are allocated before the commit
//! point, and the usual kernel runs on each piece. While the host updates one piece of a card's
//! weights, the next piece is downloaded.

use std::iter::zip;
use std::ops::Range;
use std::slice;

use tealight_kernels::{
    Backend, CODE_BLOCK, Decode, Encode, GradientRows, Rule, Transfer, Update, Updates, ViewMut,
    coded_len,
};

use super::ParameterUpdate;
use crate::DType::F32;
use crate::MemoryKind::Scratch;
use crate::memory::array::{Array, chunk_ranges};
use crate::parameter::store::{Store, runs_of};
use crate::{Device, Parameter, Result};

/// All four float buffers stay in the CPU's last-level cache, and each fills whole pinned blocks.
const PIECE: usize = 1 << 19;
const _: () = assert!(PIECE.is_multiple_of(CODE_BLOCK));

pub(super) struct StagedUpdate<'a> {
    pub update: &'a ParameterUpdate<'a>,
    pub weights: &'a mut Store,
    pub moments: Vec<&'a mut Store>,
    pub gradient: &'a Store,
    pub gradient_scale: f32,
    /// The rows that the gradient holds, and whether the other rows are updated too.
    pub rows: Option<(&'a [u32], bool)>,
}

struct Piece {
    /// The elements of the weights and of the moments.
    runs: Vec<Range<usize>>,
    /// The elements of the gradient.
    gradient: [Range<usize>; 1],
    /// Which of the piece's rows the gradient holds, unless that is all of them.
    rows: Option<Vec<u32>>,
}

/// A download that has begun, and its card.
type Prefetch = Option<(Transfer, &'static Backend)>;

pub(super) struct StagingBuffers {
    /// For the weights, the gradient and two moments.
    floats: [StagingBuffer; 4],
    /// For the 8-bit codes of one moment.
    codes: StagingBuffer,
}

impl StagingBuffers {
    /// The length of this parameter's longest piece.
    pub fn len_for(parameter: &Parameter) -> usize {
        PIECE.max(parameter.row_len()).min(parameter.element_count())
    }

    pub fn new(device: Device, len: usize) -> Result<Self> {
        let new = |len| Array::new(device, Scratch, F32, &[len]).map(StagingBuffer);
        Ok(Self {
            floats: [new(len)?, new(len)?, new(len)?, new(len)?],
            codes: new(coded_len(len))?,
        })
    }

    /// Buffers for a rule that keeps no state.
    pub fn without_moments(device: Device, len: usize) -> Result<Self> {
        let new = |len| Array::new(device, Scratch, F32, &[len]).map(StagingBuffer);
        Ok(Self { floats: [new(len)?, new(len)?, new(0)?, new(0)?], codes: new(0)? })
    }

    /// Reads one piece, so that a card pins the memory for its transfers before the commit point.
    pub fn warm_up(&mut self, store: &Store) -> Result<()> {
        let buffer = &mut self.floats[0];
        buffer.read(store, slice::from_ref(&(0..store.len().min(buffer.0.len()))), None)
    }

    pub fn run(&mut self, mut staged: StagedUpdate<'_>) -> Result<()> {
        let mut waiting = None;
        for piece in pieces(&staged) {
            let weights = self.floats[0].prefetch(staged.weights, &piece.runs)?;
            let gradient = self.floats[1].prefetch(staged.gradient, &piece.gradient)?;
            if let Some((piece, prefetches)) = waiting.replace((piece, [weights, gradient])) {
                self.update_piece(&mut staged, &piece, prefetches)?;
            }
        }
        waiting
            .map_or(Ok(()), |(last, prefetches)| self.update_piece(&mut staged, &last, prefetches))
    }

    fn update_piece(
        &mut self,
        staged: &mut StagedUpdate<'_>,
        piece: &Piece,
        [weight_prefetch, gradient_prefetch]: [Prefetch; 2],
    ) -> Result<()> {
        let StagedUpdate { update, weights, moments, gradient, gradient_scale, .. } = staged;
        let Self { floats: [for_weights, for_gradient, for_moments @ ..], codes: for_codes } = self;
        let (backend, runs) = (for_weights.0.backend(), &piece.runs[..]);
        let (start, len) = (runs[0].start, runs.iter().map(Range::len).sum());
        let is_quantized = update.has_quantized_moments();
        let code_runs = &[coded_len(start)..coded_len(start) + coded_len(len); 1];
        let is_signed = |index: usize| index == 0 && !matches!(update.rule, Rule::RmsProp { .. });

        // The gradient's download began last, so one wait for it serves both.
        for_gradient.read(gradient, &piece.gradient, gradient_prefetch)?;
        for_weights.read(weights, runs, weight_prefetch)?;
        for (index, (moment, buffer)) in zip(&mut *moments, &mut *for_moments).enumerate() {
            if is_quantized {
                for_codes.read(moment, code_runs, None)?;
                let (codes, out) =
                    (for_codes.view(moment, code_runs).into_view(), buffer.front(len));
                backend.decode(Decode { codes, is_signed: is_signed(index), out })?;
            } else {
                buffer.read(moment, runs, None)?;
            }
        }

        let moment_views = zip(&mut *moments, &mut *for_moments).map(|(moment, buffer)| {
            if is_quantized { buffer.front(len) } else { buffer.view(moment, runs) }
        });
        let values = [for_weights.view(weights, runs)].into_iter().chain(moment_views);
        let gradient = match gradient.on(for_gradient.0.device()) {
            Some(array) => array.view().slice(piece.gradient[0].clone()),
            None => for_gradient.front(piece.gradient[0].len()).into_view(),
        };
        let (indices, width) = (piece.rows.as_deref().map(Into::into), update.parameter.row_len());
        let rows = indices.map(|indices| GradientRows { indices, width, update_others: true });
        let arguments = Update { rows, ..update.arguments(values, gradient, *gradient_scale) };
        backend.update(Updates(vec![arguments]))?;

        for_weights.write_back(weights, runs)?;
        for (index, (moment, buffer)) in zip(moments, for_moments).enumerate() {
            if is_quantized {
                backend.encode(Encode {
                    values: buffer.front(len).into_view(),
                    is_signed: is_signed(index),
                    seed: (2 * update.count + index as u64) as u32,
                    first_index: start,
                    out: for_codes.view(moment, code_runs),
                })?;
                for_codes.write_back(moment, code_runs)?;
            } else {
                buffer.write_back(moment, runs)?;
            }
        }
        Ok(())
    }
}

fn pieces<'a>(staged: &StagedUpdate<'a>) -> Box<dyn Iterator<Item = Piece> + 'a> {
    let (len, width) = (staged.weights.len(), staged.update.parameter.row_len().max(1));
    let elements = move |rows: Range<usize>| rows.start * width..rows.end * width;
    let piece = |runs, gradient, rows| Piece { runs, gradient: [gradient], rows };
    let height = (PIECE / width).max(1);
    match staged.rows {
        None => {
            Box::new(chunk_ranges(len, PIECE).map(move |run| piece(vec![run.clone()], run, None)))
        }
        Some((ids, false)) => Box::new(
            chunk_ranges(ids.len(), height)
                .map(move |held| piece(runs_of(&ids[held.clone()], width), elements(held), None)),
        ),
        Some((ids, true)) => Box::new(chunk_ranges(len / width, height).map(move |rows| {
            let position = |row: usize| ids.partition_point(|&id| (id as usize) < row);
            let held = position(rows.start)..position(rows.end);
            let within = ids[held.clone()].iter().map(|id| id - rows.start as u32).collect();
            piece(vec![elements(rows)], elements(held), Some(within))
        })),
    }
}

/// Room for one piece. A single run that is already on the buffer's device is used in place.
struct StagingBuffer(Array);

impl StagingBuffer {
    fn is_in_place(&self, store: &Store, runs: &[Range<usize>]) -> bool {
        runs.len() == 1 && store.on(self.0.device()).is_some()
    }

    /// Whether one copy over the bus moves these runs of `array` to or from this buffer.
    fn is_one_transfer(&self, array: &Array, runs: &[Range<usize>]) -> bool {
        runs.len() == 1 && self.0.device().is_cpu() && !array.device().is_cpu()
    }

    fn front(&mut self, len: usize) -> ViewMut<'_> {
        self.0.view_mut().slice(0..len)
    }

    /// The piece after [`read`](Self::read), wherever it is.
    fn view<'a>(&'a mut self, store: &'a mut Store, runs: &[Range<usize>]) -> ViewMut<'a> {
        match self.is_in_place(store, runs).then(|| store.view_mut()).flatten() {
            Some(all) => all.slice(runs[0].clone()),
            None => self.front(runs.iter().map(Range::len).sum()),
        }
    }

    fn prefetch(&self, store: &Store, runs: &[Range<usize>]) -> Result<Prefetch> {
        match store {
            Store::Memory(array) if self.is_one_transfer(array, runs) => {
                let card = array.backend();
                Ok(Some((card.begin_download(array.view().slice(runs[0].clone()))?, card)))
            }
            _ => Ok(None),
        }
    }

    fn read(&mut self, store: &Store, runs: &[Range<usize>], prefetch: Prefetch) -> Result<()> {
        let device = self.0.device();
        match prefetch {
            Some((transfer, card)) => {
                Ok(card.finish_download(transfer, self.front(runs[0].len()))?)
            }
            None if self.is_in_place(store, runs) => Ok(()),
            None => store.read_runs(runs, self.0.view_mut(), device),
        }
    }

    fn write_back(&self, store: &mut Store, runs: &[Range<usize>]) -> Result<()> {
        match store {
            Store::Memory(array) if self.is_one_transfer(array, runs) => {
                // This reuses the pinned memory of the piece's download, and so never needs more.
                let (card, out) = (array.backend(), array.view_mut().slice(runs[0].clone()));
                let transfer = card.begin_upload(self.0.view().slice(0..runs[0].len()), out)?;
                Ok(card.finish_upload(transfer)?)
            }
            _ if self.is_in_place(store, runs) => Ok(()),
            _ => store.write_runs(runs, self.0.view(), self.0.device()),
        }
    }
}
