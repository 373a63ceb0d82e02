//! Runs a kernel's tasks, and gives each thread its scratch space.

use std::ops::Range;

use parking_lot::Mutex;

use super::layout::Output;
use crate::cpu::math::add_to;
use crate::cpu::parallel::{for_rows, with_work_stealing};
use crate::cpu::product::denormals::FlushToZero;
use crate::{ConvGeometry, cpu};

/// The floats in a cache line.
pub(super) const LINE: usize = 16;

/// An odd number of cache lines for `len` floats. Rows this far apart fall in different sets.
pub(super) fn pitch(len: usize) -> usize {
    (len.div_ceil(LINE) | 1).saturating_mul(LINE)
}

/// The threads that a convolution has enough work for.
pub(super) fn useful_threads(geometry: &ConvGeometry) -> usize {
    const GRAIN_FLOP: f64 = 256.0 * 1024.0;
    cpu::threads().min((geometry.flop() / GRAIN_FLOP) as usize).max(1)
}

/// Whether equal tasks keep the threads busy for at least four fifths of the time.
pub(super) fn is_balanced(tasks: usize, threads: usize) -> bool {
    tasks.next_multiple_of(threads) - tasks <= tasks / 4
}

/// How much scratch space a kernel takes. Each length is whole cache lines.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    pub shared: usize,
    pub for_each_thread: usize,
    pub threads: usize,
}

impl Needs {
    /// With room to align its start.
    pub fn len(self) -> usize {
        self.for_each_thread.saturating_mul(self.threads).saturating_add(self.shared + LINE)
    }
}

/// Runs each task with `len` floats of `scratch`, on as many threads as that has room for.
pub(super) fn run(
    tasks: usize,
    needs: Needs,
    scratch: &mut [f32],
    work: &(dyn Fn(usize, &mut [f32]) + Sync),
) {
    let spaces = scratch.chunks_exact_mut(needs.for_each_thread);
    let (threads, spaces) = (needs.threads.min(spaces.len()), Mutex::new(spaces));
    with_work_stealing(threads, tasks, |numbers| {
        let space = spaces.lock().next().expect("each thread has a space");
        // SAFETY: the tasks' only arithmetic on floats goes from memory to memory.
        let _flushing = unsafe { FlushToZero::begin() };
        numbers.for_each(|number| work(number, space));
    });
}

/// Splits `COUNT` pieces off the front of some scratch space.
pub(super) fn split<const COUNT: usize>(
    mut scratch: &mut [f32],
    lens: [usize; COUNT],
) -> [&mut [f32]; COUNT] {
    lens.map(|len| scratch.split_off_mut(..len).expect("the scratch space was sized for the task"))
}

/// Splits the sum over a batch's blocks into parts, so that threads can share a small weight's
/// gradient. The parts follow from the shape alone, and are added in order.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    pub count: usize,
    blocks: usize,
    weight_len: usize,
}

impl Parts {
    /// The most floats that the parts after the first may take.
    const MAX_LEN: usize = 576 * 1024;
    const MAX_COUNT: usize = 32;

    pub fn new(geometry: &ConvGeometry, blocks: usize, fewest_blocks: usize) -> Self {
        let weight_len: usize = geometry.weight_shape().iter().product();
        let most = (Self::MAX_LEN / weight_len).min(blocks / fewest_blocks);
        Self { count: 1 << most.clamp(1, Self::MAX_COUNT).ilog2(), blocks, weight_len }
    }

    pub fn blocks(self, part: usize) -> Range<usize> {
        part * self.blocks / self.count..(part + 1) * self.blocks / self.count
    }

    pub fn scratch_len(self) -> usize {
        ((self.count - 1) * self.weight_len).next_multiple_of(LINE)
    }

    /// Lets `compute` write an output for each part, and leaves their sum in `out`.
    pub fn sum(
        self,
        out: &mut [f32],
        accumulate: bool,
        scratch: &mut [f32],
        compute: impl FnOnce(&[Output<'_>]),
    ) {
        let later = &mut scratch[..(self.count - 1) * self.weight_len];
        let mut outputs = vec![Output::new((&mut *out).into(), None, accumulate)];
        let parts = later.chunks_exact_mut(self.weight_len);
        outputs.extend(parts.map(|part| Output::new(part.into(), None, false)));
        compute(&outputs);
        drop(outputs);

        let (later, mut out) = (&*later, out);
        let split_off =
            |range: &Range<usize>| out.split_off_mut(..range.len()).expect("it is in range");
        for_rows(self.weight_len, self.count - 1, split_off, |range, out| {
            later.chunks_exact(self.weight_len).for_each(|part| add_to(out, &part[range.clone()]));
        });
    }
}
