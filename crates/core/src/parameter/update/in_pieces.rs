//! The update of a parameter whose weights, gradient and moments are not side by side in float32.
//!
//! They meet a piece at a time in lanes, which are allocated before the commit point. The
//! arithmetic is the usual kernel's. While the host updates one piece of a card's weights, the next
//! one is on its way.

use std::ops::Range;

use tealight_kernels::{
    Backend, CODE_BLOCK, Decode, Encode, GradientRows, Rule, Transfer, Update, Updates, ViewMut,
    coded_len,
};

use super::Change;
use crate::{
    DType::F32,
    Device,
    MemoryKind::Scratch,
    Result,
    memory::array::{Array, cuts},
    parameter::store::{Store, runs_of},
};

/// All four lanes stay in the CPU's last cache, and each fills a block of pinned memory.
const PIECE: usize = 1 << 19;

/// One parameter's part in an update.
pub(super) struct Operands<'a> {
    pub change: &'a Change<'a>,
    pub weights: &'a mut Store,
    pub moments: Vec<&'a mut Store>,
    pub gradient: &'a Store,
    /// The rows that the gradient holds, and whether the others are updated too.
    pub rows: Option<(&'a [u32], bool)>,
}

struct Piece {
    /// The elements of the weights and the moments.
    runs: Vec<Range<usize>>,
    gradient: Range<usize>,
    /// Which of the piece's rows the gradient holds, unless that is all of them.
    rows: Option<Vec<u32>>,
}

/// A download that has begun, and its card.
type Coming = Option<(Transfer, &'static Backend)>;

pub(super) struct StagingBuffers {
    /// For the weights, the gradient and two moments.
    floats: [Lane; 4],
    codes: Lane,
}

impl StagingBuffers {
    /// The length that lanes must have for this change.
    pub fn len_for(change: &Change<'_>) -> usize {
        let parameter = change.parameter;
        PIECE.max(parameter.row_len()).min(parameter.element_count())
    }

    pub fn new(device: Device, len: usize) -> Result<Self> {
        let lane = |len| Array::new(device, Scratch, F32, &[len]).map(Lane);
        Ok(Self {
            floats: [lane(len)?, lane(len)?, lane(len)?, lane(len)?],
            codes: lane(coded_len(len))?,
        })
    }

    /// Reads one piece, so that a card has pinned the memory for the transfers to come.
    pub fn warm_up(&mut self, store: &Store) -> Result<()> {
        let lane = &mut self.floats[0];
        lane.fetch(store, std::slice::from_ref(&(0..store.len().min(lane.0.len()))))
    }

    pub fn update(&mut self, mut operands: Operands<'_>, gradient_scale: f32) -> Result<()> {
        let mut waiting = None;
        for piece in pieces(&operands).map(Some).chain([None]) {
            let sent = piece.map(|piece| self.send_for(&operands, piece)).transpose()?;
            if let Some((piece, coming)) = std::mem::replace(&mut waiting, sent) {
                self.update_piece(&mut operands, &piece, coming, gradient_scale)?;
            }
        }
        Ok(())
    }

    fn send_for(&self, operands: &Operands<'_>, piece: Piece) -> Result<(Piece, [Coming; 2])> {
        let [weight_lane, gradient_lane, ..] = &self.floats;
        let weights = weight_lane.send_for(operands.weights, &piece.runs)?;
        let run = std::slice::from_ref(&piece.gradient);
        let gradient = gradient_lane.send_for(operands.gradient, run)?;
        Ok((piece, [weights, gradient]))
    }

    fn update_piece(
        &mut self,
        operands: &mut Operands<'_>,
        piece: &Piece,
        [coming_weights, coming_gradient]: [Coming; 2],
        gradient_scale: f32,
    ) -> Result<()> {
        let Self { floats: [weight_lane, gradient_lane, moment_lanes @ ..], codes: code_lane } =
            self;
        let Operands { change, weights, moments, gradient, .. } = operands;
        let (backend, runs) = (weight_lane.0.backend(), &piece.runs[..]);
        let (start, len) = (runs[0].start, runs.iter().map(Range::len).sum());
        let is_coded = change.moments.iter().any(|moment| moment.is_coded());
        let code_run = coded_len(start)..coded_len(start) + coded_len(len);
        let code_runs = std::slice::from_ref(&code_run);
        let is_signed = |index: usize| index == 0 && !matches!(change.rule, Rule::RmsProp { .. });

        // The later one first, so that one wait serves both.
        gradient_lane.receive(coming_gradient, gradient, std::slice::from_ref(&piece.gradient))?;
        weight_lane.receive(coming_weights, weights, runs)?;
        for (index, (moment, lane)) in moments.iter_mut().zip(&mut *moment_lanes).enumerate() {
            if is_coded {
                code_lane.fetch(moment, code_runs)?;
                let codes = code_lane.place(moment, code_runs).into_view();
                backend.decode(Decode {
                    codes,
                    is_signed: is_signed(index),
                    out: lane.front(len),
                })?;
            } else {
                lane.fetch(moment, runs)?;
            }
        }

        let places = moments.iter_mut().zip(&mut *moment_lanes).map(|(moment, lane)| {
            if is_coded { lane.front(len) } else { lane.place(moment, runs) }
        });
        let values = [weight_lane.place(weights, runs)].into_iter().chain(places);
        let gradient = match gradient.on(gradient_lane.0.device()) {
            Some(array) => array.view().slice(piece.gradient.clone()),
            None => gradient_lane.front(piece.gradient.len()).into_view(),
        };
        let rows = piece.rows.as_deref().map(|rows| GradientRows {
            indices: rows.into(),
            width: change.parameter.row_len(),
            update_others: true,
        });
        let update = Update { rows, ..change.applied_to(values, gradient, gradient_scale) };
        backend.update(Updates(vec![update]))?;

        weight_lane.put_back(weights, runs)?;
        for (index, (moment, lane)) in moments.iter_mut().zip(moment_lanes).enumerate() {
            if is_coded {
                backend.encode(Encode {
                    values: lane.front(len).into_view(),
                    is_signed: is_signed(index),
                    seed: (2 * change.count + index as u64) as u32,
                    first_index: start,
                    out: code_lane.place(moment, code_runs),
                })?;
                code_lane.put_back(moment, code_runs)?;
            } else {
                lane.put_back(moment, runs)?;
            }
        }
        Ok(())
    }
}

fn pieces<'a>(operands: &Operands<'a>) -> Box<dyn Iterator<Item = Piece> + 'a> {
    const _: () = assert!(PIECE.is_multiple_of(CODE_BLOCK));
    let (len, width) = (operands.weights.len(), operands.change.parameter.row_len().max(1));
    let elements = move |rows: Range<usize>| rows.start * width..rows.end * width;
    let height = (PIECE / width).max(1);
    match operands.rows {
        None => Box::new(cuts(len, PIECE).map(|run| Piece {
            runs: vec![run.clone()],
            gradient: run,
            rows: None,
        })),
        Some((ids, false)) => Box::new(cuts(ids.len(), height).map(move |held| Piece {
            runs: runs_of(&ids[held.clone()], width),
            gradient: elements(held),
            rows: None,
        })),
        Some((ids, true)) => Box::new(cuts(len / width, height).map(move |rows| {
            let place = |row: usize| ids.partition_point(|&id| (id as usize) < row);
            let held = place(rows.start)..place(rows.end);
            let within = ids[held.clone()].iter().map(|id| id - rows.start as u32).collect();
            Piece { runs: vec![elements(rows)], gradient: elements(held), rows: Some(within) }
        })),
    }
}

/// Room for a piece. A single run that is on the lane's device already is used where it lies.
struct Lane(Array);

impl Lane {
    fn is_needed(&self, store: &Store, runs: &[Range<usize>]) -> bool {
        runs.len() > 1 || store.on(self.0.device()).is_none()
    }

    fn front(&mut self, len: usize) -> ViewMut<'_> {
        self.0.view_mut().slice(0..len)
    }

    fn place<'a>(&'a mut self, store: &'a mut Store, runs: &[Range<usize>]) -> ViewMut<'a> {
        match (store.on_mut(self.0.device()), runs) {
            (Some(array), [run]) => array.view_mut().slice(run.clone()),
            _ => self.front(runs.iter().map(Range::len).sum()),
        }
    }

    fn fetch(&mut self, store: &Store, runs: &[Range<usize>]) -> Result<()> {
        let device = self.0.device();
        if self.is_needed(store, runs) {
            store.read_runs(runs, self.0.view_mut(), device)
        } else {
            Ok(())
        }
    }

    /// Whether these runs cross the bus to this lane, and in one copy.
    fn is_by_bus(&self, array: &Array, runs: &[Range<usize>]) -> bool {
        runs.len() == 1 && self.0.device().is_cpu() && !array.device().is_cpu()
    }

    fn send_for(&self, store: &Store, runs: &[Range<usize>]) -> Result<Coming> {
        match store {
            Store::Memory(array) if self.is_by_bus(array, runs) => {
                let card = array.backend();
                Ok(Some((card.begin_download(array.view().slice(runs[0].clone()))?, card)))
            }
            _ => Ok(None),
        }
    }

    fn receive(&mut self, coming: Coming, store: &Store, runs: &[Range<usize>]) -> Result<()> {
        let Some((transfer, card)) = coming else { return self.fetch(store, runs) };
        Ok(card.finish_download(transfer, self.front(runs[0].len()))?)
    }

    fn put_back(&self, store: &mut Store, runs: &[Range<usize>]) -> Result<()> {
        if let Store::Memory(array) = store
            && self.is_by_bus(array, runs)
        {
            // This takes the pinned memory that the piece came in, and so never needs more.
            let (card, out) = (array.backend(), array.view_mut().slice(runs[0].clone()));
            let transfer = card.begin_upload(self.0.view().slice(0..runs[0].len()), out)?;
            return Ok(card.finish_upload(transfer)?);
        }
        if self.is_needed(store, runs) {
            store.write_runs(runs, self.0.view(), self.0.device())
        } else {
            Ok(())
        }
    }
}
