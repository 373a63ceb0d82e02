//! Finds the tensors in a `torch.save` file: a zip archive or, before PyTorch 1.6, pickles followed
//! by the data. Both store elements uncompressed, so they are read in place.

mod pickle;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use pickle::{Pickle, Value, View, invalid, malformed, number};
use safetensors::Dtype;
use tealight_core::Result;
use tealight_sys::open_plain_file;
use zip::{CompressionMethod, ZipArchive};

use super::source::{Layout, OpenFile, Stored};
use super::{FileError, LFS_POINTER_START, TensorFile};

const ZIP_START: &[u8] = b"PK\x03\x04";
const PICKLE_START: &[u8] = b"\x80";
/// The older format starts with a magic number, a version and facts about the system.
const LEADING_PICKLES: usize = 3;

/// The bytes of the file that each storage takes.
type Extents = HashMap<Rc<str>, Range<u64>>;

impl TensorFile {
    /// Opens a `state_dict` that `torch.save` wrote. No pickled code is run.
    pub fn open_pytorch(path: &Path) -> Result<Self> {
        let failed = FileError::io("read", path);
        let (file, size) = open_plain_file(path).map_err(&failed)?;
        let mut reader = BufReader::new(&file);
        let found = match reader.fill_buf().map_err(&failed)? {
            start if start.starts_with(LFS_POINTER_START) => {
                return Err(FileError::LfsPointer { path: path.into() }.into());
            }
            start if start.starts_with(ZIP_START) => read_archive(reader),
            start if start.starts_with(PICKLE_START) => read_stream(reader, size),
            _ => Err(invalid("it starts as neither a zip archive nor a pickle".into())),
        };
        let tensors = found.and_then(|(pickle, extents)| tensors(&pickle, &extents, size));
        let tensors = tensors.map_err(|cause| {
            let problem = match cause.kind() {
                _ if cause.raw_os_error().is_some() => return failed(cause),
                io::ErrorKind::UnexpectedEof => format!("it is cut short at {size} bytes"),
                _ => cause.to_string(),
            };
            FileError::BadPickle { path: path.into(), problem }.into()
        })?;
        Ok(Self { open: OpenFile::new(path, file)?, tensors, metadata: HashMap::new() })
    }
}

fn read_archive(reader: BufReader<&File>) -> io::Result<(Pickle, Extents)> {
    let mut archive = ZipArchive::new(reader)?;
    let mut names = archive.file_names().flatten();
    let root = names.find_map(|name| name.strip_suffix("/data.pkl").map(String::from));
    drop(names);
    let root = root.ok_or_else(|| invalid("it has no data.pkl".into()))?;
    if let Ok(order) = archive.by_name(&format!("{root}/byteorder"))
        && io::read_to_string(order.take(8))? != "little"
    {
        return Err(invalid("its numbers are not little-endian".into()));
    }
    let pickle = {
        let mut reader = BufReader::new(archive.by_name(&format!("{root}/data.pkl"))?);
        let pickle = Pickle::read(&mut reader)?;
        // The zip reader checks the checksum only at the entry's end.
        io::copy(&mut reader, &mut io::sink())?;
        pickle
    };
    let mut extents = Extents::new();
    for storage in &pickle.storages {
        let entry = archive.by_name(&format!("{root}/data/{}", storage.key))?;
        let start = entry.data_start().filter(|_| entry.compression() == CompressionMethod::Stored);
        let start = start.ok_or_else(|| invalid("its tensors are compressed".into()))?;
        extents.insert(storage.key.clone(), start..start.saturating_add(entry.size()));
    }
    Ok((pickle, extents))
}

/// After the tensors comes a list of the storages' keys, and then each one's length and elements.
fn read_stream(mut reader: BufReader<&File>, size: u64) -> io::Result<(Pickle, Extents)> {
    (0..LEADING_PICKLES).try_for_each(|_| Pickle::read(&mut reader).map(drop))?;
    let (pickle, keys) = (Pickle::read(&mut reader)?, Pickle::read(&mut reader)?);
    let classes: HashMap<_, _> = pickle.storages.iter().map(|own| (&own.key, &own.class)).collect();
    let mut extents = Extents::new();
    for key in keys.result()? {
        let Value::Text(key) = key else { return Err(malformed()) };
        let element_bytes = dtype(classes.get(key).ok_or_else(malformed)?)?.bitsize() as u64 / 8;
        let bytes = number(&mut reader, 8)?.saturating_mul(element_bytes);
        let start = reader.stream_position()?;
        if bytes > size.saturating_sub(start) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        reader.seek_relative(bytes as i64)?;
        extents.insert(key.clone(), start..start + bytes);
    }
    Ok((pickle, extents))
}

fn tensors(pickle: &Pickle, extents: &Extents, size: u64) -> io::Result<BTreeMap<String, Stored>> {
    let mut tensors = BTreeMap::new();
    for entry in pickle.result()?.chunks(2) {
        let [Value::Text(name), Value::View(view)] = entry else { continue };
        let extent = extents.get(&view.storage.key).filter(|extent| extent.end <= size);
        let dtype = dtype(&view.storage.class)?;
        let stored = extent.and_then(|extent| place(view, dtype, extent));
        let stored = stored.ok_or_else(|| invalid(format!("{name:?} lies outside its data")))?;
        tensors.insert(name.to_string(), stored);
    }
    if tensors.is_empty() { Err(invalid("it names no tensor".into())) } else { Ok(tensors) }
}

fn place(view: &View, dtype: Dtype, extent: &Range<u64>) -> Option<Stored> {
    let View { shape, strides, offset, .. } = view;
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size))?;
    let is_dense = |dimensions: &mut dyn Iterator<Item = (&usize, &usize)>| {
        let mut expected = 1usize;
        dimensions.filter(|(size, _)| **size > 1).all(|(size, stride)| {
            let next = expected.saturating_mul(*size);
            *stride == std::mem::replace(&mut expected, next)
        })
    };
    let layout = match shape[..] {
        _ if is_dense(&mut shape.iter().zip(strides).rev()) => Layout::RowMajor,
        // Weights that were converted from TensorFlow.
        [rows, columns] if is_dense(&mut shape.iter().zip(strides)) => {
            Layout::ColumnMajor { rows, columns }
        }
        _ => Layout::Strided,
    };
    let at = |index: usize| {
        let bytes = (index as u64).checked_mul(dtype.bitsize() as u64 / 8)?;
        extent.start.checked_add(bytes).filter(|&position| position <= extent.end)
    };
    if layout != Layout::Strided {
        at(offset.checked_add(count)?)?;
    }
    Some(Stored { dtype, shape: shape.clone(), position: at(*offset)?, layout })
}

fn dtype(class: &str) -> io::Result<Dtype> {
    Ok(match class.strip_prefix("torch.").unwrap_or_default() {
        "FloatStorage" => Dtype::F32,
        "HalfStorage" => Dtype::F16,
        "BFloat16Storage" => Dtype::BF16,
        "DoubleStorage" => Dtype::F64,
        "LongStorage" => Dtype::I64,
        "IntStorage" => Dtype::I32,
        "ShortStorage" => Dtype::I16,
        "CharStorage" => Dtype::I8,
        "ByteStorage" => Dtype::U8,
        "BoolStorage" => Dtype::BOOL,
        _ => return Err(invalid(format!("it has a tensor of {class:?}"))),
    })
}
