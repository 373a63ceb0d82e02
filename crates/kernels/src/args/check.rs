//! The checks that make kernels safe to call.

use std::cell::Cell;

use crate::{DType, Error, Location, Result, View, ViewMut};

thread_local!(static CHECKED_BYTES: Cell<usize> = const { Cell::new(0) });

/// Returns the size of the views that this thread has checked for meta devices, and resets it.
pub(crate) fn take_checked_bytes() -> usize {
    CHECKED_BYTES.take()
}

/// Lets a check take both kinds of view.
pub(crate) trait AsView {
    fn as_view(&self) -> View<'_>;
}

impl AsView for View<'_> {
    fn as_view(&self) -> View<'_> {
        *self
    }
}

impl AsView for &ViewMut<'_> {
    fn as_view(&self) -> View<'_> {
        self.view()
    }
}

/// Checks one call's arguments. Every view must be on the device `location`.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    kernel: &'static str,
    location: Location,
    is_meta: bool,
}

impl Check {
    pub fn new(kernel: &'static str, location: Location, is_meta: bool) -> Self {
        Self { kernel, location, is_meta }
    }

    pub fn that(self, holds: bool, problem: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.violation(problem.into())) }
    }

    /// The number of elements in a shape.
    pub fn count(self, shape: &[usize]) -> Result<usize> {
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        count.ok_or_else(|| self.violation(format!("the shape {shape:?} is too large")))
    }

    /// The number of whole rows of `width` in a view.
    pub fn rows(self, name: &str, view: impl AsView, width: usize) -> Result<usize> {
        self.that(width > 0, "the width is zero")?;
        let rows = view.as_view().len() / width;
        self.exactly(name, view, rows * width).map(|()| rows)
    }

    pub fn exactly(self, name: &str, view: impl AsView, len: usize) -> Result<()> {
        let view = view.as_view();
        self.that_view(name, view, view.len() == len, || format!("{len} elements"))
    }

    pub fn typed(self, name: &str, view: impl AsView, dtype: DType, len: usize) -> Result<()> {
        let view = view.as_view();
        let holds = view.dtype() == dtype && view.len() == len;
        self.that_view(name, view, holds, || format!("{len} of {dtype}"))
    }

    pub fn optional(self, name: &str, view: Option<View>, dtype: DType, len: usize) -> Result<()> {
        view.map_or(Ok(()), |view| self.typed(name, view, dtype, len))
    }

    pub fn floats(self, name: &str, view: impl AsView, len: usize) -> Result<()> {
        let view = view.as_view();
        let holds = view.dtype().is_float() && view.len() == len;
        self.that_view(name, view, holds, || format!("{len} floats"))
    }

    /// Requires floats that cover `shape` at these strides.
    pub fn strided(
        self,
        name: &str,
        view: impl AsView,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<()> {
        self.that(shape.len() == strides.len(), "there must be one stride for each dimension")?;
        let last = shape.iter().zip(strides).fold(0usize, |last, (&size, &stride)| {
            last.saturating_add(size.saturating_sub(1).saturating_mul(stride))
        });
        let view = view.as_view();
        let holds = view.dtype().is_float() && (self.count(shape)? == 0 || last < view.len());
        self.that_view(name, view, holds, || format!("floats for {shape:?} by {strides:?}"))
    }

    /// Requires strides, outermost first, under which no two elements share an address.
    pub fn writable(self, shape: &[usize], strides: &[usize]) -> Result<()> {
        let mut extent = 1usize;
        for (&size, &stride) in shape.iter().zip(strides).rev().filter(|(size, _)| **size > 1) {
            self.that(stride >= extent || shape.contains(&0), "the output overlaps itself")?;
            extent = extent.saturating_add((size - 1).saturating_mul(stride));
        }
        Ok(())
    }

    fn that_view(
        self,
        name: &str,
        view: View<'_>,
        holds: bool,
        expected: impl FnOnce() -> String,
    ) -> Result<()> {
        if self.is_meta {
            CHECKED_BYTES.set(CHECKED_BYTES.get().saturating_add(view.byte_len()));
        } else if view.is_meta() {
            return Err(Error::Meta);
        }
        if holds && view.location() == self.location {
            return Ok(());
        }
        let found = format!("{} of {} on {:?}", view.len(), view.dtype(), view.location());
        Err(self.violation(format!(
            "`{name}` is {found}, not {} on {:?}",
            expected(),
            self.location
        )))
    }

    pub fn violation(self, problem: String) -> Error {
        Error::Contract { kernel: self.kernel, problem }
    }
}
