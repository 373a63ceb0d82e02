//! Streams a model's merged weights in whole rows, and rounds them.

use std::cell::Cell;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use tealight_core::{DType, Error, ErrorKind, Parameter, Result};
use tealight_nn::{Adapters, Module};

use super::Export;

/// About this many weights are passed on at a time.
const PIECE_ELEMENTS: usize = 1 << 16;

/// A model's weights as they are with its adapters merged.
pub(super) struct MergedRows<'a> {
    /// Without the adapters' own.
    pub parameters: Vec<(String, Parameter)>,
    adapters: Adapters,
    /// Merging holds one layer's two matrices.
    pub adapter_bytes: usize,
    progress: &'a dyn Fn(u64, u64),
    done: Cell<u64>,
    total: u64,
}

impl<'a> MergedRows<'a> {
    pub fn of(export: &'a Export<'_>) -> Result<Self> {
        export.expect_same_model()?;
        let (adapters, parameters): (Vec<_>, Vec<_>) = export
            .model
            .named_parameters()
            .into_iter()
            .partition(|(name, _)| Adapters::is_adapter(name));
        let largest = adapters.iter().map(|(_, own)| own.element_count()).max().unwrap_or(0);
        Ok(Self {
            total: parameters.iter().map(|(_, own)| own.element_count() as u64).sum(),
            parameters,
            adapters: Adapters::of(export.model),
            adapter_bytes: 3 * largest * size_of::<f32>(),
            progress: &*export.progress,
            done: Cell::new(0),
        })
    }

    pub fn has_adapters(&self) -> bool {
        !self.adapters.is_empty()
    }

    /// Passes `sink` the values in order, always a multiple of `group` elements at a time.
    pub fn read(
        &self,
        parameter: &Parameter,
        group: usize,
        mut sink: impl FnMut(&mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let len = PIECE_ELEMENTS.next_multiple_of(group).min(parameter.element_count());
        let mut rows = Vec::with_capacity(len);
        let mut flush = |rows: &mut Vec<f32>| {
            sink(rows)?;
            self.done.set(self.done.get() + rows.len() as u64);
            (self.progress)(self.done.get(), self.total);
            rows.clear();
            Ok(())
        };
        self.adapters.read_merged(parameter, &mut |mut piece| {
            while !piece.is_empty() {
                let taken;
                (taken, piece) = piece.split_at(piece.len().min(len - rows.len()));
                rows.extend_from_slice(taken);
                if rows.len() == len {
                    flush(&mut rows)?;
                }
            }
            Ok(())
        })?;
        if rows.is_empty() { Ok(()) } else { flush(&mut rows) }
    }
}

/// The bytes of `values` in a float type. `name` is the tensor's, for errors.
pub(super) fn rounded(name: &str, values: &[f32], dtype: DType) -> Result<Vec<u8>> {
    let mut bytes = vec![0u16; if dtype == DType::F32 { 0 } else { values.len() }];
    match dtype {
        DType::F32 => {
            expect_within(name, values, f32::MAX, dtype)?;
            return Ok(bytemuck::cast_slice(values).into());
        }
        DType::F16 => {
            expect_within(name, values, f16::MAX.into(), dtype)?;
            bytemuck::cast_slice_mut::<_, f16>(&mut bytes).convert_from_f32_slice(values);
        }
        DType::BF16 => {
            expect_within(name, values, bf16::MAX.into(), dtype)?;
            bytemuck::cast_slice_mut::<_, bf16>(&mut bytes).convert_from_f32_slice(values);
        }
        _ => return Err(no_float(dtype)),
    }
    Ok(bytemuck::cast_slice(&bytes).into())
}

pub(super) fn no_float(dtype: DType) -> Error {
    Error::setting("the type of an export", dtype, "f32, bf16 or f16")
}

/// Refuses a weight that would be written as infinity or NaN.
pub(super) fn expect_within(
    name: &str,
    values: &[f32],
    largest: f32,
    kind: impl std::fmt::Display,
) -> Result<()> {
    match values.iter().find(|value| !(-largest..=largest).contains(*value)) {
        None => Ok(()),
        Some(value) if value.is_finite() => Err(ErrorKind::Setting.error(format!(
            "`{name}` has the weight {value}, which is too large for {kind}. Export a folder in f32"
        ))),
        Some(value) => Err(ErrorKind::Model.error(format!(
            "`{name}` has the weight {value}. Export an undamaged model, or an earlier checkpoint's"
        ))),
    }
}
