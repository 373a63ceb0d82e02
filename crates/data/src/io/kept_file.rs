//! A file that is held open, so that it can be copied later even if its name is gone.

use std::io::Write;
use std::path::{Path, PathBuf};

use tealight_sys::{open_plain_file, write_atomically};

use super::Blob;
use crate::fingerprint::Fingerprint;
use crate::{DataError, Result};

pub(crate) struct KeptFile {
    /// A hash of the content.
    pub fingerprint: Fingerprint,
    path: PathBuf,
    content: Blob,
}

impl KeptFile {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, len) =
            open_plain_file(path).map_err(|cause| DataError::io("read", path, cause))?;
        let (path, content) = (path.to_owned(), Blob::File { file, len });
        let kept = Self { fingerprint: Fingerprint::default(), path, content };
        Ok(Self { fingerprint: kept.read(|_| Ok(()))?, ..kept })
    }

    /// Writes the content atomically.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        let failed = |cause| DataError::io("write", path, cause);
        write_atomically(path, failed, |file| {
            let found = self.read(|piece| file.write_all(piece).map_err(failed))?;
            if found.value() == self.fingerprint.value() { Ok(()) } else { Err(self.changed()) }
        })
    }

    fn read(&self, mut receive: impl FnMut(&[u8]) -> Result<()>) -> Result<Fingerprint> {
        self.content.pieces(self.content.len()).try_fold(Fingerprint::default(), |hash, piece| {
            let piece = piece.map_err(|_| self.changed())?;
            receive(&piece).map(|()| hash.bytes(&piece))
        })
    }

    fn changed(&self) -> DataError {
        DataError::bad_file(&self.path, "it was changed while in use. Put the old file back")
    }
}
