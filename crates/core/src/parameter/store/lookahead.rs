//! Fetches a card's next slice of streamed weights while it computes with this one.
//!
//! The next slice crosses the bus, and the one after it is read from disk. Which tensor follows
//! which is learnt from the passes so far, so it holds for any model and for recomputation. A wrong
//! guess costs one copy that does not overlap, and never changes a result.

use std::collections::{BTreeMap, HashMap};

use super::{DeviceCopy, HostSlice};
use crate::MemoryKind::Scratch;
use crate::context::scope::Scope;
use crate::memory::Storage;
use crate::memory::array::Array;
use crate::parameter::WeakParameter;
use crate::parameter::slices::Slice;
use crate::{Device, Error, Parameter, Result};

/// A use of a tensor, with enough of its circumstances to tell the forward pass, the backward pass
/// and a recomputation apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Visit {
    tensor: usize,
    previous: Option<usize>,
    records: bool,
}

/// A slice, and the use that it is a part of.
struct Place {
    visit: Visit,
    parameter: Parameter,
    slice: Slice,
}

#[derive(Default)]
pub(super) struct Lookahead {
    successors: HashMap<Visit, (Visit, WeakParameter)>,
    current: Option<Visit>,
    uploading: Option<(Slice, DeviceCopy)>,
    reading: Option<(Slice, HostSlice)>,
    /// A dry run guesses nothing. It holds the most that any guess can take.
    reserved: Vec<Storage>,
    most_bytes: Option<BTreeMap<Device, usize>>,
}

impl Lookahead {
    /// The slice on its card, as it is stored. No parameter's state may be locked.
    pub fn fetch(&mut self, parameter: &Parameter, slice: Slice) -> Result<Array> {
        let visit = self.note_visit(parameter, &slice);
        let values = match take_if_for(&mut self.uploading, &slice) {
            Some(mut copy) => copy.finish()?,
            None => {
                self.reading = None;
                upload(parameter.begin_slice(&slice)?, &slice)?.finish()?
            }
        };
        match self.look_ahead(&Place { visit, parameter: parameter.clone(), slice }) {
            // Without a plan there may be no room, and the pass only gets slower.
            Ok(()) | Err(Error::OutOfMemory(_)) => Ok(values),
            Err(error) => Err(error),
        }
    }

    /// [`fetch`](Self::fetch) in a dry run, where `all` are the parameters that a guess may name.
    pub fn count_fetch(
        &mut self,
        parameter: &Parameter,
        slice: &Slice,
        all: impl Iterator<Item = Parameter>,
    ) -> Result<Array> {
        self.reserved.clear();
        let values = upload(parameter.begin_slice(slice)?, slice)?.finish()?;
        for (&device, &bytes) in &*self.most_bytes.get_or_insert_with(|| most_bytes(all)) {
            self.reserved.push(Storage::reserve(device, Scratch, bytes)?);
        }
        Ok(values)
    }

    /// Frees what was fetched ahead, and keeps what was learnt.
    pub fn restart(&mut self) {
        (self.current, self.uploading, self.reading) = (None, None, None);
        self.reserved.clear();
    }

    fn note_visit(&mut self, parameter: &Parameter, slice: &Slice) -> Visit {
        let goes_on = |visit: &Visit| visit.tensor == slice.tensor && slice.rows.start > 0;
        if let Some(visit) = self.current.filter(goes_on) {
            return visit;
        }
        let (previous, records) =
            (self.current.map(|visit| visit.tensor), Scope::read(|scope| scope.records));
        let visit = Visit { tensor: slice.tensor, previous, records };
        if let Some(earlier) = self.current.replace(visit) {
            self.successors.insert(earlier, (visit, parameter.downgrade()));
        }
        visit
    }

    fn look_ahead(&mut self, place: &Place) -> Result<()> {
        let Some(next) = self.after(place) else {
            self.reading = None;
            return Ok(());
        };
        let on_host = take_if_for(&mut self.reading, &next.slice)
            .map_or_else(|| next.parameter.begin_slice(&next.slice), Ok)?;
        // Before the wait for `on_host`, so that the disk is never idle.
        if let Some(Place { parameter, slice, .. }) =
            self.after(&next).filter(|own| own.slice.is_on_disk)
        {
            let begun = parameter.begin_slice(&slice)?;
            self.reading = Some((slice, begun));
        }
        let copy = upload(on_host, &next.slice)?;
        self.uploading = Some((next.slice, copy));
        Ok(())
    }

    fn after(&self, Place { visit, parameter, slice }: &Place) -> Option<Place> {
        if let Some(slice) = parameter.slice_from(slice.rows.end) {
            return Some(Place { visit: *visit, parameter: parameter.clone(), slice });
        }
        let (visit, parameter) = self.successors.get(visit)?;
        let parameter = parameter.upgrade()?;
        Some(Place { visit: *visit, slice: parameter.slice_from(0)?, parameter })
    }
}

/// Empties `held`, and returns what it had if that is for the `wanted` slice.
fn take_if_for<T>(held: &mut Option<(Slice, T)>, wanted: &Slice) -> Option<T> {
    held.take().filter(|(slice, _)| slice == wanted).map(|(_, value)| value)
}

fn upload(on_host: HostSlice, slice: &Slice) -> Result<DeviceCopy> {
    DeviceCopy::begin(&on_host.finish()?, None, slice.device)
}

/// One slice on each card, and two on the host.
fn most_bytes(all: impl Iterator<Item = Parameter>) -> BTreeMap<Device, usize> {
    let mut most = BTreeMap::<_, usize>::new();
    for (device, on_card, on_host) in all.filter_map(|parameter| parameter.slice_bytes()) {
        for (device, bytes) in [(device, on_card), (Device::cpu(), 2 * on_host)] {
            // The ledger rounds a buffer up by at most a sixteenth, or 16 elements.
            let rounded = if bytes == 0 { 0 } else { bytes + bytes / 16 + 256 };
            most.entry(device).and_modify(|most| *most = rounded.max(*most)).or_insert(rounded);
        }
    }
    most
}
