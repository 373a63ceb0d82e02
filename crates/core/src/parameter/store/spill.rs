//! The file that memory spills to. It has no name, so it vanishes however the process ends.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tealight_kernels::{View, ViewMut};
use tealight_sys::platform;

use crate::context::dry_run;
use crate::{DType, Error, ErrorKind, Result};
use tealight_sys::warn;

const PAGE_BYTES: u64 = 4096;

static CHOSEN_FOLDER: Mutex<Option<PathBuf>> = Mutex::new(None);
static CURRENT: Mutex<Weak<SpillFile>> = Mutex::new(Weak::new());

/// Chooses the folder for whatever this process spills to disk from now on, and makes it.
///
/// Default: the first of the temporary folder, the user's cache folder and the working folder that
/// can be written and is not held in RAM.
pub fn set_spill_folder(folder: impl AsRef<Path>) -> Result<()> {
    let folder = folder.as_ref();
    let file = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    if platform().is_in_ram(&file.map_err(failure(folder))?) {
        let folder = folder.display();
        warn(format_args!("{folder} is held in RAM, so spilling to it frees no memory"));
    }
    *CHOSEN_FOLDER.lock() = Some(folder.into());
    *CURRENT.lock() = Weak::new();
    Ok(())
}

/// The folder that a spill would go to now.
pub fn spill_folder() -> Result<PathBuf> {
    let is_fit = |folder: &PathBuf| {
        tempfile::tempfile_in(folder).is_ok_and(|file| !platform().is_in_ram(&file))
    };
    let usual = [Some(std::env::temp_dir()), dirs::cache_dir(), std::env::current_dir().ok()];
    let chosen = CHOSEN_FOLDER.lock().clone();
    chosen.or_else(|| usual.into_iter().flatten().find(is_fit)).ok_or_else(|| {
        ErrorKind::File.error(
            "there is nowhere to spill to: the temporary, cache and working folders are read-only or \
             held in RAM. Name a folder on a disk with --spill-folder (`set_spill_folder`)",
        )
    })
}

/// The free space in the [`spill_folder`], if the system reports it.
pub fn spill_room_bytes() -> Option<usize> {
    platform().free_disk_bytes(&spill_folder().ok()?)?.try_into().ok()
}

fn failure(folder: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        let folder = folder.display();
        ErrorKind::File.error(format!(
            "cannot spill to {folder}: {cause}. Make room, or name another --spill-folder"
        ))
    }
}

struct SpillFile {
    folder: PathBuf,
    file: Mutex<File>,
    /// The start and the end of each free range of bytes. The last range is endless.
    free: Mutex<BTreeMap<u64, u64>>,
}

impl SpillFile {
    fn current() -> Result<Arc<Self>> {
        let mut current = CURRENT.lock();
        if let Some(file) = current.upgrade() {
            return Ok(file);
        }
        let folder = spill_folder()?;
        let file = tempfile::tempfile_in(&folder).map_err(failure(&folder))?.into();
        let file = Arc::new(Self { folder, file, free: BTreeMap::from([(0, u64::MAX)]).into() });
        *current = Arc::downgrade(&file);
        Ok(file)
    }

    fn allocate(&self, bytes: u64) -> Result<u64> {
        let mut free = self.free.lock();
        let fitting = free.iter().find(|&(start, end)| end - start >= bytes);
        let (&start, &end) =
            fitting.ok_or_else(|| failure(&self.folder)(io::ErrorKind::FileTooLarge.into()))?;
        free.remove(&start);
        free.extend((start + bytes < end).then_some((start + bytes, end)));
        Ok(start)
    }

    fn release(&self, start: u64, end: u64) {
        let mut free = self.free.lock();
        let end = free.remove(&end).unwrap_or(end);
        let joined = free.range(..start).next_back().filter(|&(_, &before)| before == start);
        let start = joined.map_or(start, |(&start, _)| start);
        free.insert(start, end);
    }
}

/// A run of elements in the spill file. It is read and written, and never mapped, so it does not
/// count as resident. The system writes behind and reads ahead while the step computes.
pub(crate) struct Extent {
    pub dtype: DType,
    pub len: usize,
    backing: Backing,
}

#[derive(Clone)]
enum Backing {
    /// With the extent's offset in bytes.
    File(Arc<SpillFile>, u64),
    /// With the number of the dry run that counts the extent.
    DryRun(u64),
}

impl Backing {
    fn access(
        &self,
        offset: usize,
        bytes: usize,
        access: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<()> {
        match self {
            Self::File(file, position) => {
                let offset = SeekFrom::Start(position + offset as u64);
                let mut open = file.file.lock();
                open.seek(offset).and_then(|_| access(&mut open)).map_err(failure(&file.folder))
            }
            Self::DryRun(_) => {
                dry_run::note_disk_traffic(bytes);
                Ok(())
            }
        }
    }
}

impl Extent {
    /// Elements that must be written before they are read.
    pub fn new(dtype: DType, len: usize) -> Result<Self> {
        let bytes = Self::padded_bytes(dtype, len);
        let backing = match dry_run::number() {
            0 => SpillFile::current()
                .and_then(|file| Ok(Backing::File(file.clone(), file.allocate(bytes)?)))?,
            number => {
                dry_run::note_spilled(number, bytes as isize);
                Backing::DryRun(number)
            }
        };
        Ok(Self { dtype, len, backing })
    }

    pub fn read(&self, start: usize, out: ViewMut<'_>) -> Result<()> {
        self.reader(start)(out)
    }

    /// A read for any thread. Its values are unspecified if the extent is written or dropped first.
    pub fn reader(&self, start: usize) -> impl FnOnce(ViewMut<'_>) -> Result<()> + Send + use<> {
        let (backing, offset) = (self.backing.clone(), start * self.dtype.bytes());
        move |out| {
            backing.access(offset, out.view().byte_len(), |file| {
                file.read_exact(out.host_bytes().unwrap_or_default())
            })
        }
    }

    pub fn write(&mut self, start: usize, source: View<'_>) -> Result<()> {
        self.backing.access(start * self.dtype.bytes(), source.byte_len(), |file| {
            file.write_all(source.host_bytes().unwrap_or_default())
        })
    }

    /// Asks the system to start reading the first elements. This is only a hint.
    pub fn read_ahead(&self) {
        const MOST_BYTES: u64 = 64 << 20;
        if let Backing::File(file, position) = &self.backing {
            let bytes = Self::padded_bytes(self.dtype, self.len).min(MOST_BYTES);
            platform().read_ahead(&file.file.lock(), *position, bytes);
        }
    }

    fn padded_bytes(dtype: DType, len: usize) -> u64 {
        (len as u64)
            .saturating_mul(dtype.bytes() as u64)
            .clamp(1, 1 << 60)
            .next_multiple_of(PAGE_BYTES)
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let bytes = Self::padded_bytes(self.dtype, self.len);
        match &self.backing {
            Backing::File(file, position) => file.release(*position, position + bytes),
            Backing::DryRun(number) => dry_run::note_spilled(*number, -(bytes as isize)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_ranges_are_joined_and_used_again() -> Result<()> {
        let free = BTreeMap::from([(0, u64::MAX)]).into();
        let file = SpillFile { folder: PathBuf::new(), file: tempfile::tempfile()?.into(), free };
        assert_eq!([10, 10, 10, 10].map(|bytes| file.allocate(bytes).unwrap()), [0, 10, 20, 30]);
        file.release(0, 10);
        file.release(20, 30);
        assert_eq!(file.allocate(11)?, 40);
        file.release(10, 20);
        assert_eq!(file.allocate(30)?, 0);
        Ok(())
    }
}
