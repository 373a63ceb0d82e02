//! Runs one test body on every device, and compares what comes back with float64.

use std::cell::RefCell;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hasher};
use std::iter::{repeat_n, zip};
use std::sync::LazyLock;

use half::{bf16, f16};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight_kernels::DType::{self, *};
use tealight_kernels::{
    Backend, Buffer, DropoutMask, Element, Location, Result, View, ViewMut, random_bits,
    set_threads,
};

pub const FLOATS: [DType; 3] = [F32, F16, BF16];
/// Set for the runs that only try another instruction set.
pub const CPU_ONLY: &str = "TEALIGHT_TEST_CPU_ONLY";
/// Held by whoever sets the number of threads, which is the whole process's.
pub static THREADS: Mutex<()> = Mutex::new(());

/// What float32 arithmetic may lose in one kernel, relative to the size of its terms.
const ARITHMETIC_ERROR: f64 = 2e-6;
/// Fills the margins of an array. Every type holds it exactly.
const SENTINEL: f64 = 1024.0;

static BACKENDS: LazyLock<Vec<Backend>> = LazyLock::new(|| {
    let has_card = cfg!(feature = "cuda") && std::env::var_os(CPU_ONLY).is_none();
    let card = has_card.then(|| Backend::cuda(0).expect("`--features cuda` tests need a card"));
    [Backend::cpu()].into_iter().chain(card).collect()
});

/// Runs `body` three times on each device: twice on aligned arrays and with different numbers of
/// threads, which must read the same bits, and once on arrays that start at an odd element.
pub fn on_every_device(body: fn(&Device) -> Result<()>) -> Result<()> {
    let _alone = THREADS.lock();
    for backend in &*BACKENDS {
        let run = |threads, margin| {
            println!("on {:?}, {threads} threads, margin {margin}", backend.location());
            set_threads(threads);
            let random = StdRng::seed_from_u64(7).into();
            let device = Device { backend, margin, random, bits_read: RefCell::default() };
            body(&device).map(|()| device.bits_read.into_inner().finish())
        };
        assert_eq!(run(1, 64)?, run(3, 64)?, "a second run gave other bits");
        run(2, 3)?;
    }
    Ok(())
}

/// A backend with seeded data.
pub struct Device {
    pub backend: &'static Backend,
    margin: usize,
    random: RefCell<StdRng>,
    bits_read: RefCell<DefaultHasher>,
}

impl Device {
    pub fn is_cpu(&self) -> bool {
        self.backend.location() == Location::Cpu
    }

    /// Numbers between `-limit` and `limit`.
    pub fn numbers(&self, len: usize, limit: f64) -> Vec<f64> {
        let random = &mut *self.random.borrow_mut();
        (0..len).map(|_| random.random_range(-limit..limit)).collect()
    }

    /// Whole numbers below `limit`.
    pub fn below(&self, len: usize, limit: u32) -> Vec<u32> {
        let random = &mut *self.random.borrow_mut();
        (0..len).map(|_| random.random_range(0..limit)).collect()
    }

    /// The values, rounded to the type.
    pub fn array(&self, dtype: DType, values: &[f64]) -> Array<'_> {
        let margin = || repeat_n(SENTINEL, self.margin);
        let all = Vec::from_iter(margin().chain(values.iter().copied()).chain(margin()));
        let buffer = match dtype {
            F32 => self.upload(&all, |value| value as f32),
            F16 => self.upload(&all, |value| f16::from_f32(value as f32)),
            BF16 => self.upload(&all, |value| bf16::from_f32(value as f32)),
            _ => self.upload(&all, |value| value as u32),
        };
        Array { device: self, buffer, len: values.len() }
    }

    /// Numbers between −1 and 1.
    pub fn random(&self, dtype: DType, len: usize) -> Array<'_> {
        self.array(dtype, &self.numbers(len, 1.0))
    }

    /// NaNs, which show any element that a kernel should have written and did not.
    pub fn blank(&self, dtype: DType, len: usize) -> Array<'_> {
        self.array(dtype, &vec![f64::NAN; len])
    }

    /// An output, and the values that a kernel's result is added to.
    pub fn output(&self, dtype: DType, len: usize, accumulate: bool) -> (Array<'_>, Vec<f64>) {
        if !accumulate {
            return (self.blank(dtype, len), vec![0.0; len]);
        }
        let array = self.random(dtype, len);
        let values = array.read();
        (array, values)
    }

    pub fn indices(&self, indices: &[u32]) -> Array<'_> {
        self.array(U32, &Vec::from_iter(indices.iter().copied().map(f64::from)))
    }

    fn upload<T: Element>(&self, values: &[f64], convert: fn(f64) -> T) -> Buffer {
        let values = Vec::from_iter(values.iter().copied().map(convert));
        let mut buffer = self.backend.allocate(T::DTYPE, values.len()).unwrap();
        self.backend.upload(values[..].into(), buffer.view_mut()).unwrap();
        buffer
    }

    fn download<T: Element + Into<f64>>(&self, buffer: &Buffer) -> Vec<f64> {
        let mut values = vec![T::zeroed(); buffer.view().len()];
        self.backend.download(&mut [(buffer.view(), values.as_mut_slice().into())]).unwrap();
        let values = Vec::from_iter(values.into_iter().map(Into::into));
        // A NaN's sign and payload are unspecified.
        let bits =
            values.iter().map(|value: &f64| if value.is_nan() { 1 } else { value.to_bits() });
        self.bits_read.borrow_mut().write(bytemuck::cast_slice(&Vec::from_iter(bits)));
        values
    }
}

/// Elements on a device, between margins that no kernel may touch.
pub struct Array<'a> {
    device: &'a Device,
    buffer: Buffer,
    len: usize,
}

impl Array<'_> {
    pub fn view(&self) -> View<'_> {
        self.buffer.view().slice(self.device.margin..self.device.margin + self.len)
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        self.buffer.view_mut().slice(self.device.margin..self.device.margin + self.len)
    }

    #[track_caller]
    pub fn read(&self) -> Vec<f64> {
        let (device, margin) = (self.device, self.device.margin);
        let all = match self.view().dtype() {
            F32 => device.download::<f32>(&self.buffer),
            F16 => device.download::<f16>(&self.buffer),
            BF16 => device.download::<bf16>(&self.buffer),
            _ => device.download::<u32>(&self.buffer),
        };
        let mut margins = all[..margin].iter().chain(&all[margin + self.len..]);
        assert!(margins.all(|&value| value == SENTINEL), "a kernel wrote outside its view");
        all[margin..][..self.len].to_vec()
    }

    /// For scratch space, whose bits may depend on the threads.
    #[track_caller]
    pub fn assert_margins(&self) {
        let before = self.device.bits_read.borrow().clone();
        self.read();
        self.device.bits_read.replace(before);
    }

    /// Allows for float32 arithmetic on terms as large as `terms`, and one rounding to the type.
    #[track_caller]
    pub fn assert_close(&self, expected: &[f64], terms: f64, case: &dyn Debug) {
        self.assert_within(expected, ARITHMETIC_ERROR, terms, case);
    }

    /// Allows for an `error` relative to the result and to `terms`, and one rounding to the type.
    #[track_caller]
    pub fn assert_within(&self, expected: &[f64], error: f64, terms: f64, case: &dyn Debug) {
        let dtype = self.view().dtype();
        let smallest = if dtype == F16 { 2f64.powi(-24) } else { 1e-30 };
        assert_eq!(self.len, expected.len(), "{case:?}");
        for (at, (found, &expected)) in zip(self.read(), expected).enumerate() {
            let allowed = expected.abs() * (rounding(dtype) + error) + terms * error + smallest;
            let is_close = expected.is_finite() && (found - expected).abs() <= allowed;
            assert!(
                is_close || is_same(found, rounded(dtype, expected)),
                "{case:?}: {dtype} element {at} is {found:e}, not {expected:e}"
            );
        }
    }

    /// Allows for nothing but one rounding to the type, to the nearest.
    #[track_caller]
    pub fn assert_equal(&self, expected: &[f64], case: &dyn Debug) {
        let dtype = self.view().dtype();
        assert_eq!(self.len, expected.len(), "{case:?}");
        for (at, (found, &expected)) in zip(self.read(), expected).enumerate() {
            assert!(
                is_same(found, rounded(dtype, expected)),
                "{case:?}: {dtype} element {at} is {found:e}, not {expected:e}"
            );
        }
    }
}

/// The largest relative error of one rounding to the type.
pub fn rounding(dtype: DType) -> f64 {
    match dtype {
        F16 => 2f64.powi(-11),
        BF16 => 2f64.powi(-8),
        _ => 2f64.powi(-24),
    }
}

fn rounded(dtype: DType, value: f64) -> f64 {
    match dtype {
        F32 => (value as f32).into(),
        F16 => f16::from_f32(value as f32).into(),
        BF16 => bf16::from_f32(value as f32).into(),
        _ => value,
    }
}

fn is_same(left: f64, right: f64) -> bool {
    left == right || (left.is_nan() && right.is_nan())
}

/// An optional argument's view.
pub fn view_of<'a>(array: &'a Option<Array<'_>>) -> Option<View<'a>> {
    array.as_ref().map(Array::view)
}

/// An optional argument's values, or `len` times the value that its absence stands for.
pub fn read_or(array: &Option<Array<'_>>, absent: f64, len: usize) -> Vec<f64> {
    array.as_ref().map_or_else(|| vec![absent; len], Array::read)
}

/// The random stream of the tests' dropout masks.
pub const STREAM: u64 = 0x0123_4567_89ab_cdef;

/// The random number of a mask's row, whose example and position are in `places`.
pub fn mask_bits(places: &[u32], row: usize, counter: usize) -> u32 {
    random_bits(DropoutMask::key(STREAM, places.as_chunks().0[row]), counter as u32)
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// The slope of a function at `x`, by central differences.
pub fn slope(function: &dyn Fn(f64) -> f64, x: f64) -> f64 {
    const STEP: f64 = 1e-6;
    (function(x + STEP) - function(x - STEP)) / (2.0 * STEP)
}
