//! A device that holds nothing and computes nothing, and only counts what it was asked to do.
//!
//! Its kernels pass the same checks as real ones, so a step that runs here runs there.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use crate::{
    Backend, Buffer, DType, Location, Result, View, ViewMut,
    args::*,
    backend::{FinishDownload, FinishUpload},
    backend::{Kernels, Memory},
};

/// What a meta device was asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Floating-point operations in products of float32.
    pub flop: f64,
    /// The same for products of 16-bit floats.
    pub half_flop: f64,
    /// Bytes read and written in the device's memory.
    pub bytes: f64,
    /// Bytes to and from the host.
    pub bus_bytes: f64,
    /// Kernels and transfers.
    pub calls: f64,
}

thread_local! {
    static WORK: RefCell<BTreeMap<Location, Work>> = RefCell::default();
    /// The size of the views that the running kernel's check has seen.
    static CHECKED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// The work of this thread's meta devices since the last call.
pub fn take_meta_work() -> BTreeMap<Location, Work> {
    WORK.take()
}

pub(crate) fn note_checked(view: View<'_>) {
    CHECKED_BYTES.set(CHECKED_BYTES.get().saturating_add(view.byte_len()));
}

pub(crate) struct Meta(pub Location);

impl Meta {
    /// `bytes` is for a kernel that touches only a part of its views.
    fn count(&self, bytes: Option<usize>, add: impl FnOnce(&mut Work)) -> Result<()> {
        let checked = CHECKED_BYTES.take();
        WORK.with_borrow_mut(|all| {
            let work = all.entry(self.0).or_default();
            work.calls += 1.0;
            work.bytes += bytes.unwrap_or(checked) as f64;
            add(work);
        });
        Ok(())
    }

    fn multiply(&self, dtype: DType, flop: f64) -> Result<()> {
        self.count(None, |work| match dtype {
            DType::F32 => work.flop += flop,
            _ => work.half_flop += flop,
        })
    }

    /// A pass of attention is so many products of each head's queries with its keys.
    fn attend(
        &self,
        AttentionInputs { heads, queries, .. }: AttentionInputs<'_>,
        products: usize,
    ) -> Result<()> {
        let pairs = (0..heads.sequences()).map(|sequence| {
            let [queries, keys] = heads.rows(sequence);
            queries.len() as f64 * keys.len() as f64
        });
        self.multiply(
            queries.dtype(),
            pairs.sum::<f64>() * (2 * products * heads.features()) as f64,
        )
    }

    /// Real elements are still copied on the host, so that ids can steer a rehearsal. Whatever is
    /// read out of meta memory is zero.
    fn transfer(&self, source: View<'_>, mut out: ViewMut<'_>) -> Result<()> {
        match (source.host_bytes(), out.reborrow().host_bytes()) {
            (Some(source), Some(out)) => out.copy_from_slice(source),
            (None, Some(out)) => out.fill(0),
            (_, None) => {}
        }
        let bus_bytes = if self.0 == Location::Cpu { 0 } else { source.byte_len() };
        self.count(None, |work| work.bus_bytes += bus_bytes as f64)
    }
}

impl Memory for Meta {
    fn location(&self) -> Location {
        self.0
    }

    fn is_meta(&self) -> bool {
        true
    }

    fn allocate(&self, dtype: DType, len: usize) -> Result<Buffer> {
        Buffer::meta(self.0, dtype, len)
    }

    fn upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<()> {
        self.transfer(source, out)
    }

    fn download(&self, copies: &mut [(View<'_>, ViewMut<'_>)]) -> Result<()> {
        copies.iter_mut().try_for_each(|(source, out)| self.transfer(*source, out.reborrow()))
    }

    fn begin_upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<FinishUpload> {
        self.transfer(source, out)?;
        Ok(Box::new(|| Ok(())))
    }

    fn begin_download(&self, source: View<'_>) -> Result<FinishDownload> {
        let (meta, source) = (Self(self.0), View::meta(source.len(), source.dtype(), self.0));
        Ok(Box::new(move |out| meta.transfer(source, out)))
    }

    fn obtainable_bytes(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    fn packed_len(&self, rows: usize, columns: usize) -> Option<usize> {
        (self.0 == Location::Cpu).then(|| Backend::cpu().packed_len(rows, columns)).flatten()
    }

    fn workspace_bytes(&self) -> usize {
        0
    }

    fn context_bytes(&self) -> Option<usize> {
        None
    }

    fn limit_cache(&self, _bytes: Option<usize>) -> Result<()> {
        Ok(())
    }

    fn release(&self) -> Result<()> {
        Ok(())
    }
}

macro_rules! touching_all {
    ($($name:ident($args:ident);)*) => {$(
        fn $name(&self, _: $args<'_>) -> Result<()> {
            self.count(None, |_| {})
        }
    )*};
}

impl Kernels for Meta {
    fn product(
        &self,
        Product { left, right, packed_right, batches, .. }: Product<'_>,
    ) -> Result<()> {
        // The CPU copies operands into panels first, which is what makes small passes slower.
        if self.0 == Location::Cpu && packed_right.is_none() {
            CHECKED_BYTES.set(CHECKED_BYTES.get().saturating_add(2 * right.data.byte_len()));
        }
        let sizes = [2, batches, left.rows, left.columns, right.columns];
        self.multiply(left.data.dtype(), sizes.iter().map(|&size| size as f64).product())
    }

    fn attention(&self, args: Attention<'_>) -> Result<()> {
        self.attend(args.inputs, 2)
    }

    fn attention_backward(&self, args: AttentionBackward<'_>) -> Result<()> {
        self.attend(args.inputs, 5)
    }

    fn copy(&self, args: StridedCopy<'_>) -> Result<()> {
        let elements: usize = args.shape.iter().product();
        self.count(Some(2 * elements * args.source.data.dtype().bytes()), |_| {})
    }

    fn gather_rows(&self, args: GatherRows<'_>) -> Result<()> {
        self.count(Some(2 * args.out.view().byte_len()), |_| {})
    }

    fn sum_rows(&self, args: SumRows<'_>) -> Result<()> {
        self.count(Some(2 * args.source.byte_len()), |_| {})
    }

    fn update(&self, Updates(updates): Updates<'_>) -> Result<()> {
        let bytes = |update: &Update<'_>| {
            let is_row_wise = update.rows.is_some_and(|rows| !rows.update_others);
            let changed = if is_row_wise { update.gradient } else { update.weights.view() };
            update.gradient.byte_len() + 2 * (1 + update.rule.states()) * changed.byte_len()
        };
        self.count(Some(updates.iter().map(bytes).sum()), |_| {})
    }

    fn factored_update(&self, args: FactoredUpdate<'_>) -> Result<()> {
        let (weights, [_, right]) = (args.update.weights.view(), args.factors());
        // The check has counted the weights and their state as read, but not yet as written.
        let written = (1 + args.update.rule.states()) * weights.byte_len();
        CHECKED_BYTES.set(CHECKED_BYTES.get().saturating_add(written));
        self.multiply(DType::F32, 2.0 * weights.len() as f64 * right.rows as f64)
    }

    touching_all! {
        fill(Fill);
        unary(Unary);
        unary_backward(UnaryBackward);
        binary(Binary);
        reduce(Reduce);
        dropout(Dropout);
        pack(Pack);
        lstm_step(LstmStep);
        lstm_step_backward(LstmStepBackward);
        gru_step(GruStep);
        gru_step_backward(GruStepBackward);
        softmax_tile(SoftmaxTile);
        softmax_totals(SoftmaxTotals);
        softmax_gradient(SoftmaxGradient);
        layer_norm(LayerNorm);
        layer_norm_backward(LayerNormBackward);
        layer_norm_weight_gradient(LayerNormWeightGradient);
        sum_squares(SumSquares);
        encode(Encode);
        decode(Decode);
    }
}
