//! Scratch space for packing operands, kept from one product to the next.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::cpu::convert::slice_mut;
use crate::cpu::parallel::with_work_stealing;
use crate::{Buffer, DType, Result};

/// Idle buffers, each with the thread that used it last and may still have it in its cache.
static IDLE: Mutex<Vec<(usize, Buffer)>> = Mutex::new(Vec::new());
static BYTES: AtomicUsize = AtomicUsize::new(0);

/// The size of all workspaces, idle or in use.
pub fn bytes() -> usize {
    BYTES.load(Ordering::Relaxed)
}

/// Frees the idle workspaces.
pub fn release() {
    IDLE.lock().drain(..).for_each(|(_, buffer)| free(buffer));
}

fn free(buffer: Buffer) {
    BYTES.fetch_sub(buffer.view().len() * size_of::<f32>(), Ordering::Relaxed);
}

/// Calls `work` with `len` floats of unspecified value.
pub fn with(len: usize, work: impl FnOnce(&mut [f32])) -> Result<()> {
    thread_local!(static MARK: u8 = const { 0 });
    if len == 0 {
        work(&mut []);
        return Ok(());
    }
    let thread = MARK.with(|mark| std::ptr::from_ref(mark).addr());
    let idle = {
        let mut idle = IDLE.lock();
        let own = idle.iter().position(|(user, _)| *user == thread);
        own.map(|place| idle.swap_remove(place)).or_else(|| idle.pop())
    };
    let mut buffer = match idle {
        Some((_, buffer)) if buffer.view().len() >= len => buffer,
        too_small => {
            too_small.into_iter().for_each(|(_, buffer)| free(buffer));
            let buffer = Buffer::on_host(DType::F32, len)?;
            BYTES.fetch_add(len * size_of::<f32>(), Ordering::Relaxed);
            buffer
        }
    };
    work(&mut slice_mut(buffer.view_mut())[..len]);
    IDLE.lock().push((thread, buffer));
    Ok(())
}

/// Runs each of the tasks `0..tasks` once, on up to `threads` threads that each have `len` floats.
pub fn share_out(
    threads: usize,
    tasks: usize,
    len: usize,
    run: impl Fn(usize, &mut [f32]) + Sync,
) -> Result<()> {
    let outcome = Mutex::new(Ok(()));
    with_work_stealing(threads, tasks, |tasks| {
        if let Err(error) = with(len, |space| tasks.for_each(|task| run(task, space))) {
            *outcome.lock() = Err(error);
        }
    });
    outcome.into_inner()
}
