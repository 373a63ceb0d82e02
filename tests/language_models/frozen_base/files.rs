//! Weight files of any type, whose values all types hold exactly.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde_json::{Map, Value, json};
use tealight::prelude::*;

/// The values of a model's parameter with this number: odd multiples of 2⁻¹⁰, below 2⁻³.
pub fn values(number: usize, count: usize) -> impl Iterator<Item = f32> {
    (0..count as u64).map(move |index| {
        let hash = (index + ((number as u64) << 40)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = (hash ^ (hash >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (2 * (hash >> 57) as i32 - 127) as f32 / 1024.0
    })
}

/// Gives the model the [`values`], as float32 that no file backs.
pub fn set(model: &impl Module) -> Result<()> {
    model.parameters().iter().enumerate().try_for_each(|(number, own)| {
        own.set(&Tensor::new(Vec::from_iter(values(number, own.element_count())), own.shape())?)
    })
}

/// Starts a file, and returns it with the number of bytes that must follow.
fn with_header(model: &impl Module, dtype: DType, path: &Path) -> Result<(File, usize)> {
    let (mut header, mut end) = (Map::new(), 0);
    for (name, parameter) in model.named_parameters() {
        let start = end;
        end += parameter.element_count() * dtype.bytes();
        let (dtype, shape) = (dtype.to_string().to_uppercase(), parameter.shape());
        header.insert(name, json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]}));
    }
    let (header, mut file) = (Value::from(header).to_string(), File::create(path)?);
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(header.as_bytes())?;
    Ok((file, end))
}

/// Writes zeros, which take no room on a disk that has sparse files.
#[cfg(target_os = "linux")]
pub fn write_zeros(model: &impl Module, dtype: DType, path: &Path) -> Result<()> {
    let (file, bytes) = with_header(model, dtype, path)?;
    Ok(file.set_len(file.metadata()?.len() + bytes as u64)?)
}

/// Writes the [`values`] without holding them in memory.
pub fn write(model: &impl Module, dtype: DType, path: &Path) -> Result<()> {
    let mut file = BufWriter::new(with_header(model, dtype, path)?.0);
    for (number, parameter) in model.parameters().iter().enumerate() {
        for bits in values(number, parameter.element_count()).map(f32::to_bits) {
            let stored = match dtype {
                DType::BF16 => bits >> 16,
                DType::F16 => ((bits >> 31) << 15) | (((bits << 1) >> 14) - (112 << 10)),
                _ => bits,
            };
            file.write_all(&stored.to_le_bytes()[..dtype.bytes()])?;
        }
    }
    Ok(file.flush()?)
}

pub fn write_and_load(model: &impl Module, dtype: DType, path: &Path) -> Result<()> {
    write(model, dtype, path).and_then(|()| model.load(path))
}
