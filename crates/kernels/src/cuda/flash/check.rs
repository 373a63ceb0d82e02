//! Compares a variant with attention by matrix products, on a small fixed input.
//!
//! Its memory is an array in the variant's module. So the check allocates nothing, needs no room in
//! a budget, and can run in the middle of a dry run.

use std::iter::zip;

use half::{bf16, f16};

use super::passes;
use super::variant::Variant;
use crate::args::{Check, KernelArgs};
use crate::cuda::Gpu;
use crate::cuda::attention::{attention, attention_backward};
use crate::traits::Memory;
use crate::{
    Attention, AttentionBackward, AttentionInputs, ColumnRange, DType, DropoutMask, Element,
    FLASH_ALIGNMENT, FlashAttention, FlashAttentionBackward, FlashInputs, Heads, Result, View,
    ViewMut, random_bits,
};

/// Odd lengths: two blocks of queries, three of keys, and some queries without keys.
const OFFSETS: [&[u32]; 2] = [&[0, 70, 75], &[0, 135, 138]];
const QUERIES: usize = OFFSETS[0][2] as usize;
const KEYS: usize = OFFSETS[1][2] as usize;
/// They share one head of keys.
const HEADS: usize = 2;

/// The paths round at different points. They may differ by this many times the type's epsilon,
/// relative to a result's largest element.
const TOLERANCE: f32 = 4.0;

const RESULTS: [&str; 4] = ["output", "queries' gradient", "keys' gradient", "values' gradient"];

/// Describes the first result in which the two paths differ.
pub(super) fn difference(gpu: &Gpu, variant: &Variant) -> Result<Option<String>> {
    for is_masked in [true, false] {
        let found = match variant.dtype {
            DType::F16 => compare(gpu, variant, is_masked, f16::from_f32, f16::EPSILON),
            _ => compare(gpu, variant, is_masked, bf16::from_f32, bf16::EPSILON),
        };
        if let Some(difference) = found? {
            return Ok(Some(difference));
        }
    }
    Ok(None)
}

fn compare<T: Element + Into<f32>>(
    gpu: &Gpu,
    variant: &Variant,
    is_masked: bool,
    narrow: fn(f32) -> T,
    epsilon: T,
) -> Result<Option<String>> {
    let (address, bytes) = variant.check_space(gpu)?;
    let mut space = Space { gpu, next: address, end: address + bytes };
    let [of_queries, of_keys] = [HEADS * QUERIES, KEYS].map(|rows| rows * variant.width);
    let bits = |seed, len| (0..len as u32).map(move |at| random_bits([seed, 1], at));
    let mut random = |seed, len| {
        let number = |bits: u32| narrow((bits >> 16) as f32 / 16_384.0 - 2.0);
        space.holding(&Vec::from_iter(bits(seed, len).map(number)))
    };
    let matrices =
        [random(1 << 20, of_queries)?, random(2 << 20, of_keys)?, random(3 << 20, of_keys)?];
    let incoming = random(4 << 20, of_queries)?;
    let offsets = [space.holding(OFFSETS[0])?, space.holding(OFFSETS[1])?];
    let mask_rows = space.holding(&Vec::from_iter(bits(0, 2 * QUERIES)))?;
    let dropout =
        DropoutMask { places: mask_rows, stream: 1, threshold: u32::MAX / 5, scale: 1.25 };
    let plain = Heads::new(HEADS, variant.width, OFFSETS);
    let heads = Heads { key_count: 1, is_causal: is_masked, ..plain };
    let inputs = FlashInputs {
        heads,
        offsets,
        matrices: &matrices,
        ranges: ColumnRange::separate(&heads),
        dropout: is_masked.then_some(dropout),
    };

    let mut results =
        [of_queries, of_queries, of_keys, of_keys].map(|len| space.take(T::DTYPE, len));
    let statistics = [(); 2].map(|()| space.take(DType::F32, HEADS * QUERIES));
    run_flash(gpu, variant, inputs, incoming, &mut results, statistics)?;
    let found = download::<T>(gpu, &results)?;
    // The products turn the output's gradient into the queries' in place.
    let mut gradient = vec![T::zeroed(); of_queries];
    gpu.download(&mut [(incoming, gradient.as_mut_slice().into())])?;
    gpu.upload(gradient.as_slice().into(), results[1].reborrow())?;
    let rest = (space.end - space.next) / size_of::<f32>();
    run_products(gpu, inputs, &mut results, space.take(DType::F32, rest))?;
    let expected = download::<T>(gpu, &results)?;

    Ok(zip(RESULTS, zip(found, expected)).find_map(|(name, (found, expected))| {
        let largest = expected.iter().map(|&value| value.into().abs()).fold(0.0, f32::max);
        let is_close = |(x, y): &(f32, f32)| (x - y).abs() <= TOLERANCE * epsilon.into() * largest;
        let mut pairs = zip(found, expected).map(|(x, y)| (x.into(), y.into()));
        let (found, expected) = pairs.find(|pair| !is_close(pair))?;
        Some(format!("its {name} has {found} where matrix products give {expected}"))
    }))
}

fn checked<A: KernelArgs>(gpu: &Gpu, args: A) -> Result<A> {
    args.check(Check::new("flash attention's check", gpu.location(), false)).map(|()| args)
}

fn run_flash(
    gpu: &Gpu,
    variant: &Variant,
    inputs: FlashInputs<'_>,
    incoming: View<'_>,
    [out, gradients @ ..]: &mut [ViewMut<'_>; 4],
    [mut log_sums, scratch]: [ViewMut<'_>; 2],
) -> Result<()> {
    let forward = FlashAttention { inputs, out: out.reborrow(), log_sums: log_sums.reborrow() };
    passes::forward(gpu, variant, checked(gpu, forward)?)?;
    let (out, log_sums) = (out.view(), log_sums.view());
    let gradients = gradients.iter_mut().map(ViewMut::reborrow).collect();
    let backward = FlashAttentionBackward { inputs, out, log_sums, incoming, scratch, gradients };
    passes::backward(gpu, variant, checked(gpu, backward)?)
}

fn run_products(
    gpu: &Gpu,
    FlashInputs { heads, matrices, dropout, .. }: FlashInputs<'_>,
    results: &mut [ViewMut<'_>; 4],
    mut scratch: ViewMut<'_>,
) -> Result<()> {
    let [queries, keys, values] = [0, 1, 2].map(|at| matrices[at]);
    let inputs = AttentionInputs { heads, queries, keys, values, dropout, bias: None };
    let [out, gradient, key_gradient, value_gradient] = results.each_mut().map(ViewMut::reborrow);
    attention(gpu, checked(gpu, Attention { inputs, scratch: scratch.reborrow(), out })?)?;
    let bias_gradient = None;
    let backward = AttentionBackward {
        inputs,
        scratch,
        gradient,
        key_gradient,
        value_gradient,
        bias_gradient,
    };
    attention_backward(gpu, checked(gpu, backward)?)
}

fn download<T: Element>(gpu: &Gpu, views: &[ViewMut<'_>; 4]) -> Result<[Vec<T>; 4]> {
    let mut values = views.each_ref().map(|view| vec![T::zeroed(); view.view().len()]);
    let copies =
        zip(views, &mut values).map(|(view, out)| (view.view(), out.as_mut_slice().into()));
    gpu.download(&mut Vec::from_iter(copies))?;
    Ok(values)
}

/// What is left of the module's array.
struct Space<'a> {
    gpu: &'a Gpu,
    next: usize,
    end: usize,
}

impl<'a> Space<'a> {
    fn take(&mut self, dtype: DType, len: usize) -> ViewMut<'a> {
        let address = self.next;
        self.next = (address + len * dtype.bytes()).next_multiple_of(FLASH_ALIGNMENT);
        assert!(self.next <= self.end, "`flash_check_space` is sized for the fixed input");
        // SAFETY: the range is inside the array and is given out once. Only the thread that is
        // checking the variant has its module.
        unsafe { ViewMut::new(View::new(None, address, len, dtype, self.gpu.location())) }
    }

    fn holding<T: Element>(&mut self, values: &[T]) -> Result<View<'a>> {
        let mut view = self.take(T::DTYPE, values.len());
        self.gpu.upload(values.into(), view.reborrow())?;
        Ok(view.into_view())
    }
}
