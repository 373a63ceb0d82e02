use std::collections::{BTreeMap, HashMap};
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use tealight_core::internal::{FileTensor, ParameterExt, WeightFile};
use tealight_core::{DType, Error, Parameter, Result};
use tealight_sys::open_plain_file;
use xxhash_rust::xxh3::Xxh3;

use super::source::{Layout, OpenFile, Stored, decoder};
use super::stack::split_index;
use super::{
    BLANK_CHECKSUM, CHECKSUM_START, FileError, HEADER_LIMIT_BYTES, LENGTH_BYTES, LFS_POINTER_START,
    PIECE_BYTES, VERSION_KEY, VERSION_WITH_BASE,
};

const LISTED_PROBLEMS: usize = 4;

/// Nothing depends on a batch norm's count of batches, so a file or a model may lack it.
fn is_count(name: &str) -> bool {
    name.ends_with("num_batches_tracked")
}

/// An open file of tensors whose header has been checked against its size. It is read and not
/// mapped, because mapped pages count as resident memory.
pub struct TensorFile {
    pub(super) open: Arc<OpenFile>,
    pub(super) tensors: BTreeMap<String, Stored>,
    pub(super) metadata: HashMap<String, String>,
}

impl TensorFile {
    /// Reads the header of a safetensors file.
    pub fn open(path: &Path) -> Result<Self> {
        let failed = FileError::io("read", path);
        let damaged = |problem: String| Err(FileError::damaged(path, problem));
        let (mut file, size) = open_plain_file(path).map_err(&failed)?;
        let Some(room) = size.checked_sub(LENGTH_BYTES as u64) else {
            return damaged(format!("it has only {size} bytes"));
        };
        let mut length = [0; LENGTH_BYTES];
        file.read_exact(&mut length).map_err(&failed)?;
        if length == *LFS_POINTER_START {
            return Err(FileError::LfsPointer { path: path.into() }.into());
        }
        let length = u64::from_le_bytes(length);
        if length > room.min(HEADER_LIMIT_BYTES) {
            return damaged(format!(
                "its header claims {length} bytes, but the file has {size} and the limit is {HEADER_LIMIT_BYTES}"
            ));
        }
        // Parsed as it is read, so that a length that is wrong costs no memory.
        let header: Metadata = serde_json::from_reader(BufReader::new((&file).take(length)))
            .map_err(|error| match error.is_io() {
                true => failed(error.into()),
                false => FileError::damaged(path, error),
            })?;
        let data_start = LENGTH_BYTES as u64 + length;
        let expected = data_start.saturating_add(header.data_len() as u64);
        if expected != size {
            return damaged(format!("it has {size} bytes, but its header describes {expected}"));
        }
        let tensors = header.tensors().into_iter().map(|(name, info)| {
            let (shape, position) = (info.shape.clone(), data_start + info.data_offsets.0 as u64);
            (name, Stored { dtype: info.dtype, shape, position, layout: Layout::RowMajor })
        });
        let metadata = header.metadata().clone().unwrap_or_default();
        Ok(Self { open: OpenFile::new(path, file)?, tensors: tensors.collect(), metadata })
    }

    /// Opens a model's safetensors file, and checks its format's version.
    pub fn open_model(path: &Path) -> Result<Self> {
        let file = Self::open(path)?;
        file.expect_version(VERSION_KEY, VERSION_WITH_BASE).map(|()| file)
    }

    /// One entry of the header's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }

    /// Fails if the file has `key` with anything but a version from 1 to `known`.
    pub fn expect_version(&self, key: &str, known: &'static str) -> Result<()> {
        let is_known =
            |found: &str| (1..=known.parse().unwrap_or(0)).any(|own: u8| own.to_string() == found);
        match self.metadata(key).filter(|found| !is_known(found)) {
            Some(found) => {
                Err(FileError::TooNew { path: self.open.path.clone(), found: found.into(), known }
                    .into())
            }
            None => Ok(()),
        }
    }

    /// Reads the whole file, and compares it with the checksum that it was written with.
    pub fn verify_checksum(&self) -> Result<()> {
        let (mut checksum, mut piece) = (Xxh3::new(), Vec::new());
        let mut digits = LENGTH_BYTES + CHECKSUM_START.len()
            ..LENGTH_BYTES + CHECKSUM_START.len() + BLANK_CHECKSUM.len();
        let len = self.open.byte_len();
        for start in (0..len).step_by(PIECE_BYTES) {
            piece.resize((len - start).min(PIECE_BYTES as u64) as usize, 0);
            self.open.read_at(start, &mut piece)?;
            // The checksum's digits are in the first piece.
            piece.get_mut(std::mem::take(&mut digits)).unwrap_or_default().fill(b'0');
            checksum.update(&piece);
        }
        match self.metadata("checksum") == Some(&format!("{:016x}", checksum.digest())) {
            true => Ok(()),
            false => {
                Err(FileError::damaged(&self.open.path, "its content does not match its checksum"))
            }
        }
    }

    /// The tensors' names, in the order of their data.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.tensors.keys().cloned());
        names.sort_by_key(|name| self.tensors[name].position);
        names
    }

    /// Treats the file as if it lacked this tensor.
    pub(crate) fn ignore(&mut self, name: &str) {
        self.tensors.remove(name);
    }

    /// A tensor's shape, if the file has it.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(|info| info.shape.as_slice())
    }

    /// Checks that the tensors whose names start with `prefix` are these parameters and no others.
    pub fn expect_exactly(&self, prefix: &str, parameters: &[(String, Parameter)]) -> Result<()> {
        let shapes = parameters.iter().map(|(name, own)| (name.as_str(), own.shape().to_vec()));
        self.expect_shapes(prefix, &Vec::from_iter(shapes))
    }

    pub(super) fn expect_shapes(&self, prefix: &str, shapes: &[(&str, Vec<usize>)]) -> Result<()> {
        let mismatch =
            |(name, shape): &(&str, Vec<usize>)| match self.tensors.get(&format!("{prefix}{name}"))
            {
                None if is_count(name) => None,
                None => Some(format!("it lacks `{name}`")),
                Some(info) if is_count(name) && info.is_count() => None,
                Some(info) if info.shape != *shape => {
                    Some(format!("`{name}` is {:?} there and {shape:?} here", info.shape))
                }
                Some(info) => decoder(info.dtype)
                    .is_none()
                    .then(|| format!("`{name}` holds {:?}, not floats", info.dtype)),
            };
        let mut problems: Vec<String> = shapes.iter().filter_map(mismatch).collect();
        let stored = self.names();
        let stored = stored
            .iter()
            .filter_map(|name| name.strip_prefix(prefix))
            .filter(|name| !is_count(name));
        let unknown = stored.filter(|name| shapes.iter().all(|(known, _)| known != name));
        problems.extend(unknown.map(|name| format!("the model has no `{name}`")));
        if let Some(more @ 1..) = problems.len().checked_sub(LISTED_PROBLEMS) {
            problems.splice(LISTED_PROBLEMS.., [format!("and {more} more")]);
        }
        if problems.is_empty() { Ok(()) } else { Err(self.mismatch(problems.join("; "))) }
    }

    /// Overwrites a parameter with the tensor of this name and the same shape. If the file has no
    /// `name[index]`, that is a part of `name`, counted along its first dimension.
    pub fn read_into(&self, name: &str, parameter: &Parameter) -> Result<()> {
        parameter.set_source(Arc::new(self.source_for(name, parameter)?))
    }

    /// Like [`read_into`](Self::read_into), but while the parameter is frozen it
    /// [stays in this file](Parameter::is_in_file). A tensor that is transposed, or of float64, is copied.
    ///
    /// The file becomes the model's [base](FileTensor::is_base), and must not be changed or replaced.
    pub fn attach(&self, name: &str, parameter: &Parameter) -> Result<()> {
        self.attach_as(name, parameter, true)
    }

    /// Like [`attach`](Self::attach), but the file is no base: the model may be saved in its place.
    pub fn attach_replaceable(&self, name: &str, parameter: &Parameter) -> Result<()> {
        self.attach_as(name, parameter, false)
    }

    fn attach_as(&self, name: &str, parameter: &Parameter, is_base: bool) -> Result<()> {
        // It will change, and a base must not.
        if parameter.is_statistic() {
            return self.read_into(name, parameter);
        }
        let (whole, first) = self.locate(name, parameter)?;
        let &Stored { dtype, position, layout, .. } = self.info(whole)?;
        let dtype = match (dtype, layout) {
            (Dtype::F32, Layout::RowMajor) => DType::F32,
            (Dtype::F16, Layout::RowMajor) => DType::F16,
            (Dtype::BF16, Layout::RowMajor) => DType::BF16,
            _ => return self.read_into(name, parameter),
        };
        let position = position + (first * dtype.bytes()) as u64;
        let len = parameter.element_count();
        parameter
            .attach(FileTensor::new(self.open.clone(), name, dtype, position, len).base(is_base))
    }

    /// Overwrites a parameter with the mean of the tensors of this name in one or more files.
    pub fn read_mean_into(files: &[Self], name: &str, parameter: &Parameter) -> Result<()> {
        /// Elements are added up this many at a time.
        const SUMMED: usize = 1 << 14;
        let sources = files.iter().map(|file| file.source_for(name, parameter));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        parameter.set_source(Arc::new(move |start, means: &mut [f32]| {
            for (start, means) in (start..).step_by(SUMMED).zip(means.chunks_mut(SUMMED)) {
                // In float64, a weight that never changed keeps its bits.
                let mut sums = vec![0.0; means.len()];
                for source in &sources {
                    source(start, means)?;
                    sums.iter_mut().zip(&*means).for_each(|(sum, &term)| *sum += f64::from(term));
                }
                let count = sources.len() as f64;
                means.iter_mut().zip(sums).for_each(|(mean, sum)| *mean = (sum / count) as f32);
            }
            Ok(())
        }))
    }

    pub(super) fn source_for(
        &self,
        name: &str,
        parameter: &Parameter,
    ) -> Result<impl Fn(usize, &mut [f32]) -> Result<()> + use<>> {
        let count = parameter.is_count().then(|| self.read_count(name)).transpose()?.flatten();
        let source = match count {
            Some(_) => None,
            None => {
                let (name, first) = self.locate(name, parameter)?;
                Some((first, self.source(name, parameter.is_quantized())?))
            }
        };
        Ok(move |start, floats: &mut [f32]| {
            count.iter().for_each(|&count| floats.fill(count));
            source.as_ref().map_or(Ok(()), |(first, source)| source(first + start, floats))
        })
    }

    /// A count that is stored as an integer, or 0 if the file has none. `None` for any other tensor.
    fn read_count(&self, name: &str) -> Result<Option<f32>> {
        let mut bytes = [0; size_of::<i64>()];
        match self.tensors.get(name) {
            Some(info) if info.is_count() => self.open.read_at(info.position, &mut bytes)?,
            Some(_) => return Ok(None),
            None => {}
        }
        Ok(Some(i64::from_le_bytes(bytes) as f32))
    }

    /// The tensor that holds a parameter, and the index there of the parameter's first element.
    fn locate<'a>(&self, name: &'a str, parameter: &Parameter) -> Result<(&'a str, usize)> {
        let holds_part =
            |&(whole, index): &(&str, usize)| match (self.shape(whole), parameter.shape()) {
                (Some([rows, row @ ..]), [own_rows, own_row @ ..]) => {
                    row == own_row && rows.checked_div(*own_rows).is_some_and(|parts| index < parts)
                }
                _ => false,
            };
        let alone = (self.shape(name) == Some(parameter.shape())).then_some((name, 0));
        let Some((name, index)) = alone.or(split_index(name).filter(holds_part)) else {
            return Err(self.mismatch(format!("it has no `{name}` of {:?}", parameter.shape())));
        };
        Ok((name, index * parameter.element_count()))
    }

    /// Reads a small tensor whole.
    pub fn read_floats(&self, name: &str) -> Result<Vec<f32>> {
        let source = self.source(name, false)?;
        let mut floats = vec![0.0; self.info(name)?.shape.iter().product()];
        source(0, &mut floats)?;
        Ok(floats)
    }

    /// Reads a tensor's elements from `start` on, in row-major order, to fill `floats`.
    pub fn read_range(&self, name: &str, start: usize, floats: &mut [f32]) -> Result<()> {
        let len: usize = self.info(name)?.shape.iter().product();
        match start.checked_add(floats.len()).filter(|&end| end <= len) {
            Some(_) => self.source(name, false)?(start, floats),
            None => Err(self.mismatch(format!("`{name}` has only {len} elements"))),
        }
    }

    fn source(
        &self,
        name: &str,
        is_quantized: bool,
    ) -> Result<impl Fn(usize, &mut [f32]) -> Result<()> + use<>> {
        let &Stored { dtype, position, layout, .. } = self.info(name)?;
        if layout == Layout::Strided {
            let problem = format!("{name:?} is not contiguous");
            return Err(FileError::BadPickle { path: self.open.path.clone(), problem }.into());
        }
        let dtype = match (dtype, is_quantized) {
            // Words of 8-bit codes are copied as they are.
            (Dtype::U32, true) => Dtype::F32,
            (dtype, false) if decoder(dtype).is_some() => dtype,
            (dtype, _) => return Err(self.mismatch(format!("`{name}` cannot be of {dtype:?}"))),
        };
        Ok(self.open.source(position, dtype, layout))
    }

    fn info(&self, name: &str) -> Result<&Stored> {
        self.tensors.get(name).ok_or_else(|| self.mismatch(format!("it lacks `{name}`")))
    }

    fn mismatch(&self, problem: String) -> Error {
        FileError::mismatch(&self.open.path, problem)
    }
}
