//! The files that a reader reads, and the options that all readers share.

use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::Encoding;
use tealight_sys::open_plain_file;
use xxhash_rust::xxh3::Xxh3;

use super::Cache;
use crate::fingerprint::Fingerprint;
use crate::{DataError, Result};

const DEFAULT_LINE_LIMIT_BYTES: usize = 4 << 20;
const HASHED_PIECE_BYTES: usize = 64 << 10;

/// One or more files read as one. Every reader takes `Files`, or simply a path.
///
/// Each file may be gzipped. Its text is UTF-8, unless a byte-order mark or
/// [`encoding`](Self::encoding) says otherwise.
#[derive(Clone, Debug)]
#[must_use]
pub struct Files {
    pub(crate) inputs: Vec<InputFile>,
    pub(crate) cache: Cache,
}

impl Files {
    /// These files, in this order.
    pub fn new(paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        let inputs = paths.into_iter().map(|path| InputFile {
            path: path.as_ref().to_owned(),
            line_limit_bytes: DEFAULT_LINE_LIMIT_BYTES,
            content: None,
            encoding: None,
        });
        Self { inputs: inputs.collect(), cache: Cache::default() }
    }

    /// Text in memory, read as if it were a file. Messages call it `<text>`.
    pub fn from_text(text: &str) -> Self {
        let mut files = Self::from("<text>");
        files.inputs[0].content = Some(text.as_bytes().into());
        files
    }

    /// The encoding of files that have no byte-order mark, by its usual name, such as `gbk`, `big5`,
    /// `shift_jis` or `windows-1252`. Default: UTF-8.
    pub fn encoding<'a>(mut self, name: impl Into<Option<&'a str>>) -> Self {
        let name = name.into();
        for input in self.inputs.iter_mut().filter(|input| input.content.is_none()) {
            input.encoding = name.map(String::from);
        }
        self
    }

    /// The longest line that is read; a longer one is refused unread. A running text may have
    /// longer lines, as long as they can be cut between words. Default: 4 MiB.
    pub fn line_limit_bytes(mut self, limit_bytes: usize) -> Self {
        self.inputs.iter_mut().for_each(|input| input.line_limit_bytes = limit_bytes);
        self
    }

    /// Where scans are saved. Default: `TEALIGHT_CACHE`, else `tealight/scans` in the user's
    /// cache folder.
    pub fn cache_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache.folder = Some(folder.into());
        self
    }

    /// The cache's size, above which the least recently used scans are removed. The newest always
    /// stays. Default: 8 GiB.
    pub fn cache_limit_bytes(mut self, limit_bytes: u64) -> Self {
        self.cache.limit_bytes = limit_bytes;
        self
    }

    /// The paths, in their order.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.inputs.iter().map(|input| input.path.as_path())
    }

    /// Checks that `partners` has as many files, since they are matched one to one.
    pub(crate) fn check_matches(&self, partners: &Self) -> Result<()> {
        let (found, expected) = (partners.inputs.len(), self.inputs.len());
        if found != expected {
            let problem = format!(
                "{found} files are given, but the data is in {expected}. Give one for each"
            );
            return Err(DataError::bad_option("targets", problem));
        }
        Ok(())
    }

    /// An error about the files as a whole.
    pub(crate) fn unusable(&self, problem: impl Into<String>) -> DataError {
        let path = self.inputs.first().map_or(Path::new(""), |input| &input.path);
        match self.inputs.len() {
            0 | 1 => DataError::bad_file(path, problem),
            _ => DataError::bad_file(path, format!("with the files after it, {}", problem.into())),
        }
    }
}

impl<P: AsRef<Path>> From<P> for Files {
    fn from(path: P) -> Self {
        Self::new([path])
    }
}

/// One file, or text in memory that is read like one.
#[derive(Clone, Debug)]
pub(crate) struct InputFile {
    pub path: PathBuf,
    pub line_limit_bytes: usize,
    content: Option<Arc<[u8]>>,
    encoding: Option<String>,
}

impl InputFile {
    pub fn open(&self) -> Result<Box<dyn Read>> {
        if let Some(content) = &self.content {
            return Ok(Box::new(Cursor::new(content.clone())));
        }
        let opened = open_plain_file(&self.path);
        Ok(Box::new(opened.map_err(|cause| DataError::io("open", &self.path, cause))?.0))
    }

    pub fn named_encoding(&self) -> Result<Option<&'static Encoding>> {
        let Some(name) = &self.encoding else { return Ok(None) };
        Encoding::for_label_no_replacement(name.as_bytes()).map(Some).ok_or_else(|| {
            let problem = format!(
                "there is none named {name:?}. Give a name that web browsers know, such as gbk, \
                 big5, shift_jis, euc-kr, windows-1252 or utf-16le"
            );
            DataError::bad_option("encoding", problem)
        })
    }

    /// Adds the content and its encoding to `fingerprint`. Returns the content's size in bytes.
    pub fn hash_into(&self, fingerprint: &mut Fingerprint) -> Result<u64> {
        let mut reader = BufReader::with_capacity(HASHED_PIECE_BYTES, self.open()?);
        let mut hash = Xxh3::new();
        let size = io::copy(&mut reader, &mut hash)
            .map_err(|cause| DataError::io("read", &self.path, cause))?;
        let encoding = self.named_encoding()?.unwrap_or(encoding_rs::UTF_8);
        *fingerprint = fingerprint.number(hash.digest()).text(encoding.name());
        Ok(size)
    }
}
