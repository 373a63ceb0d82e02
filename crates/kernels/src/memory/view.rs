//! Slices of elements on any device. Kernels reach memory only through these.

use std::fmt;
use std::ops::Range;

use half::{bf16, f16};

use crate::memory::Allocation;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 32-bit float.
    F32,
    /// IEEE 16-bit float.
    F16,
    /// 16-bit float with the range of float32.
    BF16,
    /// Ids and labels.
    U32,
}

impl DType {
    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::F32 | Self::U32 => 4,
            Self::F16 | Self::BF16 => 2,
        }
    }

    /// Whether this is one of the float types.
    pub const fn is_float(self) -> bool {
        !matches!(self, Self::U32)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::U32 => "u32",
        })
    }
}

mod sealed {
    pub trait Sealed {}
}

/// The Rust type behind a [`DType`].
pub trait Element: sealed::Sealed + bytemuck::Pod + Send + Sync {
    /// The matching type tag.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($element:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(f32 => F32, f16 => F16, bf16 => BF16, u32 => U32);

/// The device that an address belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Location {
    /// Host memory.
    Cpu,
    /// The memory of the card with this CUDA ordinal.
    Cuda(usize),
}

/// Elements that may be read: a `&[T]` whose type and device are known at run time.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    address: usize,
    len: usize,
    dtype: DType,
    location: Location,
    /// Whether there is no memory behind the address.
    is_meta: bool,
    /// The buffer's allocation, or `None` for a Rust slice or an array in a CUDA module.
    #[cfg_attr(
        not(feature = "cuda"),
        expect(dead_code, reason = "only a card uses memory after a call")
    )]
    allocation: Option<&'a Allocation>,
}

impl<'a> View<'a> {
    /// # Safety
    /// `address` must hold `len` aligned elements that nothing writes to during `'a`.
    pub(crate) unsafe fn new(
        allocation: Option<&'a Allocation>,
        address: usize,
        len: usize,
        dtype: DType,
        location: Location,
    ) -> Self {
        Self { address, len, dtype, location, is_meta: false, allocation }
    }

    /// A view without memory. No real kernel accepts it, and the host cannot read it.
    pub(crate) fn meta(len: usize, dtype: DType, location: Location) -> Self {
        Self { address: 0, len, dtype, location, is_meta: true, allocation: None }
    }

    /// Whether it is a dry run's, and has no values.
    pub fn is_meta(&self) -> bool {
        self.is_meta
    }

    /// Hold a clone of this while a card uses the elements after the borrow has ended.
    #[cfg(feature = "cuda")]
    pub(crate) fn allocation(&self) -> Option<&'a Allocation> {
        self.allocation
    }

    /// The size of the view in bytes.
    pub fn byte_len(&self) -> usize {
        self.len * self.dtype.bytes()
    }

    /// The bytes of the elements, if they are on the host.
    pub fn host_bytes(self) -> Option<&'a [u8]> {
        let start = std::ptr::with_exposed_provenance(self.address);
        // SAFETY: the view borrows these host bytes for `'a`, and no element type has padding.
        self.is_on_host().then(|| unsafe { std::slice::from_raw_parts(start, self.byte_len()) })
    }

    fn is_on_host(&self) -> bool {
        self.location == Location::Cpu && !self.is_meta
    }

    /// The address of the first element, on the view's device.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the elements are.
    pub fn location(&self) -> Location {
        self.location
    }

    /// A part of the view.
    ///
    /// # Panics
    /// If the range is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} of {}", self.len);
        Self { address: self.address + range.start * self.dtype.bytes(), len: range.len(), ..self }
    }

    /// The elements, if they are of type `T` and on the host.
    pub fn on_host<T: Element>(self) -> Option<&'a [T]> {
        let start = std::ptr::with_exposed_provenance(self.address);
        // SAFETY: the view borrows `len` aligned host elements of this type for `'a`.
        self.holds::<T>().then(|| unsafe { std::slice::from_raw_parts(start, self.len) })
    }

    fn holds<T: Element>(&self) -> bool {
        self.is_on_host() && self.dtype == T::DTYPE
    }
}

impl<'a, T: Element> From<&'a [T]> for View<'a> {
    fn from(slice: &'a [T]) -> Self {
        let address = slice.as_ptr().expose_provenance();
        // SAFETY: the slice is borrowed for `'a`.
        unsafe { Self::new(None, address, slice.len(), T::DTYPE, Location::Cpu) }
    }
}

/// Elements that may be written: a `&mut [T]` whose type and device are known at run time.
#[derive(Debug)]
pub struct ViewMut<'a>(View<'a>);

impl<'a> ViewMut<'a> {
    /// # Safety
    /// Nothing else may read or write the view's elements during `'a`.
    pub(crate) unsafe fn new(view: View<'a>) -> Self {
        Self(view)
    }

    /// The same elements, for reading.
    pub fn view(&self) -> View<'_> {
        self.0
    }

    /// Converts to a read-only view.
    pub fn into_view(self) -> View<'a> {
        self.0
    }

    /// Borrows the view for a shorter lifetime.
    pub fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut(self.0)
    }

    /// A part of the view.
    ///
    /// # Panics
    /// If the range is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self(self.0.slice(range))
    }

    /// The elements before `middle`, and the rest.
    ///
    /// # Panics
    /// If `middle` is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn split_at(self, middle: usize) -> (Self, Self) {
        (Self(self.0.slice(0..middle)), Self(self.0.slice(middle..self.0.len)))
    }

    /// Removes the first `len` elements from the view and returns them.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn take_front(&mut self, len: usize) -> Self {
        let (front, rest) = Self(self.0).split_at(len);
        *self = rest;
        front
    }

    /// The bytes of the elements, if they are on the host.
    pub fn host_bytes(self) -> Option<&'a mut [u8]> {
        let (start, len) =
            (std::ptr::with_exposed_provenance_mut(self.0.address), self.0.byte_len());
        // SAFETY: the view is the only borrow of these host bytes for `'a`, and any bytes are a
        // valid element.
        self.0.is_on_host().then(|| unsafe { std::slice::from_raw_parts_mut(start, len) })
    }

    /// The elements, if they are of type `T` and on the host.
    pub fn on_host<T: Element>(self) -> Option<&'a mut [T]> {
        let start = std::ptr::with_exposed_provenance_mut(self.0.address);
        // SAFETY: the view is the only borrow of `len` aligned host elements of this type for `'a`.
        self.0.holds::<T>().then(|| unsafe { std::slice::from_raw_parts_mut(start, self.0.len) })
    }
}

impl<'a, T: Element> From<&'a mut [T]> for ViewMut<'a> {
    fn from(slice: &'a mut [T]) -> Self {
        let address = slice.as_mut_ptr().expose_provenance();
        // SAFETY: the slice is borrowed exclusively for `'a`.
        unsafe { Self::new(View::new(None, address, slice.len(), T::DTYPE, Location::Cpu)) }
    }
}
