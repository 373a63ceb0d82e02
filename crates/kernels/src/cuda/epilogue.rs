//! The launches of `device/epilogue.cu`.

use super::Gpu;
use super::elementwise::Formula;
use super::launch::{DeviceSums, Floats, Grid, Pointer, octets_in, parameters};
use super::module::EntryPoint;
use super::reduce::ReduceLayout;
use super::row_threads::Mask;
use crate::{Epilogue, EpilogueBackward, Function, Result, ViewMut};

#[repr(C)]
struct ByColumn<T> {
    width: usize,
    groups: [T; 3],
}

impl<T: Default> ByColumn<T> {
    fn new(width: usize, mut groups: impl ExactSizeIterator<Item = T>) -> Self {
        let width = width / groups.len().max(1);
        Self { width, groups: std::array::from_fn(|_| groups.next().unwrap_or_default()) }
    }
}

pub(super) fn epilogue(gpu: &Gpu, args: Epilogue<'_>) -> Result<()> {
    let (out, width) = (args.out.view(), args.width);
    let (rows, biases) = (out.len() / width, args.biases.iter().map(|&bias| Pointer::from(bias)));
    let parameters = parameters! {
        rows: usize,
        width: usize,
        input: Floats = args.input.unwrap_or(out),
        residual: Floats = args.residual,
        out: Floats = out,
        biases: ByColumn<Pointer> = ByColumn::new(width, biases),
        mask: Mask = args.dropout,
        function: Formula = args.function.unwrap_or(Function::IDENTITY),
        has_function: bool = args.function.is_some(),
    };
    // SAFETY: by the check each matrix is `[rows, width]`, each row has its place, and each octet
    // lies in one bias.
    unsafe { gpu.launch(EntryPoint::epilogue, Grid::over_octets(rows, width), &parameters) }
}

pub(super) fn epilogue_backward(gpu: &Gpu, args: EpilogueBackward<'_>) -> Result<()> {
    let (out, width, derivative) = (args.out.map(ViewMut::into_view), args.width, args.derivative);
    let incoming = args.incoming.or(out).expect("it was checked");
    let (layout, grid) = ReduceLayout::of_items([1, incoming.len() / width, octets_in(width)], 2);
    let sums = args.bias_gradients.into_iter().map(DeviceSums::from);
    let parameters = parameters! {
        layout: ReduceLayout,
        width: usize,
        incoming: Floats = incoming,
        saved: Floats = derivative.map(|own| own.saved),
        out: Floats = out,
        saved_bias: Pointer = derivative.and_then(|own| own.bias),
        bias_gradients: ByColumn<DeviceSums> = ByColumn::new(width, sums),
        mask: Mask = args.dropout,
        function: Formula = derivative.map_or(Function::IDENTITY, |own| own.function),
    };
    // SAFETY: the layout covers the shape that was checked and keeps within the scratch array, and
    // each octet lies in one bias.
    unsafe { gpu.launch(EntryPoint::epilogue_backward, grid, &parameters) }
}
