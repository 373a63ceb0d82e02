//! Launching a kernel, and the Rust mirrors of the types in `device/floats.cuh`.

use std::ptr;

use cudarc::driver::result;

use super::Gpu;
use super::module::{EntryPoint, TARGET};
use super::status::Status;
use super::stream::Stream;
use crate::{DType, Result, Sums, View, ViewMut};

/// As in `device/grid.cuh`.
pub(super) const BLOCK_THREADS: usize = 256;

/// Enough to fill the largest card several times over. Beyond it, threads take more than one item.
const MAX_BLOCKS: usize = 8192;

/// The driver's limit on the size of a kernel's parameters.
const MAX_PARAMETER_BYTES: usize = if TARGET >= 70 { 32_764 } else { 4096 };

/// The blocks of a launch, along `x` and `y`.
#[derive(Clone, Copy)]
pub(super) struct Grid(pub usize, pub usize);

impl Grid {
    /// For `for_each_index`.
    pub fn over(items: usize) -> Self {
        Self(items.div_ceil(BLOCK_THREADS).min(MAX_BLOCKS), 1)
    }

    /// For `for_each_quad`.
    pub fn over_quads(rows: usize, width: usize) -> Self {
        Self::over(rows * quads_in(width))
    }

    /// For `for_each_octet`.
    pub fn over_octets(rows: usize, width: usize) -> Self {
        Self::over(rows * octets_in(width))
    }
}

/// A quad is four neighbouring elements, which a thread moves at once. A row's last may have fewer.
pub(super) fn quads_in(width: usize) -> usize {
    width.div_ceil(4)
}

/// An octet is eight neighbouring elements: 16 bytes of a 16-bit type.
pub(super) fn octets_in(width: usize) -> usize {
    width.div_ceil(8)
}

/// An address on the card, or null for an absent argument.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub(super) struct Pointer(pub u64);

impl From<View<'_>> for Pointer {
    fn from(view: View<'_>) -> Self {
        Self(view.address() as u64)
    }
}

impl From<ViewMut<'_>> for Pointer {
    fn from(view: ViewMut<'_>) -> Self {
        view.view().into()
    }
}

impl<T: Into<Pointer>> From<Option<T>> for Pointer {
    fn from(view: Option<T>) -> Self {
        view.map(Into::into).unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub(super) enum Type {
    F32,
    F16,
    BF16,
}

impl From<DType> for Type {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::F32,
            DType::F16 => Self::F16,
            DType::BF16 => Self::BF16,
            DType::U32 => unreachable!("the kernel's check lets only floats through"),
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Floats {
    data: Pointer,
    stored: Type,
}

impl Floats {
    pub const ABSENT: Self = Self { data: Pointer(0), stored: Type::F32 };
}

impl From<View<'_>> for Floats {
    fn from(view: View<'_>) -> Self {
        Self { data: view.into(), stored: view.dtype().into() }
    }
}

impl From<ViewMut<'_>> for Floats {
    fn from(view: ViewMut<'_>) -> Self {
        view.view().into()
    }
}

impl From<Option<View<'_>>> for Floats {
    fn from(view: Option<View<'_>>) -> Self {
        view.map_or(Self::ABSENT, Self::from)
    }
}

/// As in `device/octets.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct DeviceSums {
    out: Pointer,
    accumulate: bool,
}

impl From<Option<Sums<'_>>> for DeviceSums {
    fn from(sums: Option<Sums<'_>>) -> Self {
        let convert = |Sums { out, accumulate }| Self { out: out.into(), accumulate };
        sums.map(convert).unwrap_or_default()
    }
}

/// Builds a kernel's parameters as a `#[repr(C)]` struct. List the fields in the order of the struct
/// in the `.cu` file, as `name: Type = value`. The value is converted with `From`. Without one, the
/// variable of that name is used.
macro_rules! parameters {
    ($($field:ident: $type:ty $(= $value:expr)?),* $(,)?) => {{
        #[repr(C)]
        struct Parameters {
            $($field: $type,)*
        }
        Parameters { $($field $(: From::from($value))?,)* }
    }};
}
pub(super) use parameters;

impl Gpu {
    /// Queues a kernel, unless the grid is empty.
    ///
    /// # Safety
    /// `parameters` must have the layout of the kernel's struct, and its sizes and the grid must
    /// keep the kernel inside views on this card. The views need not outlive the call, because
    /// whatever reuses or frees their memory is queued after it.
    pub(super) unsafe fn launch<P>(
        &self,
        kernel: EntryPoint,
        grid: Grid,
        parameters: &P,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.launch_on(&self.queue.stream, kernel, grid, parameters) }
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    pub(super) unsafe fn launch_on<P>(
        &self,
        stream: &Stream,
        kernel: EntryPoint,
        grid: Grid,
        parameters: &P,
    ) -> Result<()> {
        const { assert!(size_of::<P>() <= MAX_PARAMETER_BYTES) };
        let function = self.functions.checked_handle::<P>(kernel)?;
        if grid.0 == 0 || grid.1 == 0 {
            return Ok(());
        }
        // The driver refuses a grid that is too large.
        let [x, y] = [grid.0, grid.1].map(|blocks| u32::try_from(blocks).unwrap_or(u32::MAX));
        let (block, stream) = ((BLOCK_THREADS as u32, 1, 1), stream.bind()?);
        let mut arguments = [ptr::from_ref(parameters).cast_mut().cast()];
        // SAFETY: the caller vouches for the parameters, which the driver copies before it returns.
        unsafe { result::launch_kernel(function, (x, y, 1), block, 0, stream, &mut arguments) }
            .named("cuLaunchKernel")
    }
}
