//! Reads one picture's file: its header, its hash, or its pixels.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::Path;

use tealight_picture::{Decoder, Input, Picture, PictureError, Size};
use tealight_sys::open_plain_file;
use xxhash_rust::xxh3::Xxh3;

use super::ImageProcessor;
use crate::error::catch_panic;
use crate::parallel::map_on_threads;
use crate::{DataError, Field, Result};

const BUFFER_BYTES: usize = 64 << 10;
/// Pictures to predict for are decoded side by side only while they take less than this together.
const SIDE_BY_SIDE_BYTES: usize = 16 << 20;

/// What is known of a picture before it is decoded.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub size: Size,
    /// Those of the resized picture.
    pub pixel_bytes: usize,
    /// What decoding takes.
    pub memory_bytes: usize,
}

pub(super) struct PictureFile<'a> {
    path: &'a Path,
    input: BufReader<File>,
    pub len: u64,
}

impl<'a> PictureFile<'a> {
    pub fn open(path: &'a Path) -> Result<Self, PictureError> {
        let (file, len) = open_plain_file(path)?;
        Ok(Self { path, input: BufReader::with_capacity(BUFFER_BYTES, file), len })
    }

    pub fn header(&mut self, processor: &ImageProcessor) -> Result<Header, PictureError> {
        self.input.rewind()?;
        without_panic(|| {
            let decoder = Decoder::open(self.path, &mut self.input)?;
            let (size, resizing) = (decoder.size(), processor.resizing(decoder.size()));
            let memory_bytes = decoder.memory_bytes(resizing);
            Ok(Header { size, pixel_bytes: resizing.kept.bytes(), memory_bytes })
        })
    }

    pub fn hash(&mut self) -> Result<u64, PictureError> {
        let mut hash = Xxh3::new();
        self.input.rewind()?;
        io::copy(&mut self.input, &mut hash)?;
        Ok(hash.digest())
    }

    pub fn resized(&mut self, processor: &ImageProcessor) -> Result<Picture, PictureError> {
        self.input.rewind()?;
        resized(self.path, &mut self.input, processor)
    }
}

/// The picture in `input`, upright and resized, but not yet cropped.
pub(super) fn resized(
    name: &Path,
    input: &mut dyn Input,
    processor: &ImageProcessor,
) -> Result<Picture, PictureError> {
    without_panic(|| {
        let decoder = Decoder::open(name, input)?;
        let resizing = processor.resizing(decoder.size());
        decoder.decode(resizing)
    })
}

/// A decoder that panics has met a damaged file.
fn without_panic<T>(work: impl FnOnce() -> Result<T, PictureError>) -> Result<T, PictureError> {
    catch_panic(|| Ok(work())).unwrap_or(Err(PictureError::Damaged("the decoder failed".into())))
}

impl ImageProcessor {
    /// One picture as a model's input, for [`Example::unlabelled`](crate::Example::unlabelled).
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Field> {
        self.check()?;
        let cropped = PictureFile::open(path.as_ref()).and_then(|mut file| {
            let resized = file.resized(self)?;
            self.crop(&resized, self.centre(resized.size()))
        });
        self.field(&cropped.map_err(|cause| DataError::bad_file(path.as_ref(), cause.to_string()))?)
    }

    /// [`read`](Self::read) for each path, on several threads. Before any is decoded, `make_room`
    /// is told the bytes that this will take, and the picture that takes most.
    #[doc(hidden)]
    pub fn read_each<P: AsRef<Path> + Sync, E>(
        &self,
        paths: &[P],
        make_room: impl FnOnce(usize, &Path) -> Result<(), E>,
    ) -> Result<Vec<Result<Field>>, E> {
        let needs = paths.iter().map(AsRef::as_ref).filter_map(|path| {
            self.check().ok()?;
            Some((PictureFile::open(path).ok()?.header(self).ok()?.memory_bytes, path))
        });
        let (most_bytes, path) = needs.max().unwrap_or((1, Path::new("")));
        let threads = (SIDE_BY_SIDE_BYTES / most_bytes).min(paths.len());
        let threads = threads.clamp(1, tealight_core::threads());
        make_room(threads * most_bytes, path)?;
        Ok(map_on_threads(paths, threads, |path| self.read(path)))
    }
}
