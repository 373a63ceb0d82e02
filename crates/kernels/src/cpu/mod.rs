//! The kernels on the host.
//!
//! No result depends on the number of threads. The last bits may depend on the instruction set.

mod attention;
mod block;
mod cast_buffer;
mod codes;
mod convert;
mod elementwise;
mod isa;
mod lanes;
mod layer_norm;
mod math;
mod parallel;
mod pool;
mod prefetch;
mod product;
mod recurrent;
mod reduce;
mod rows;
mod softmax;
mod strided;
mod update;

pub use isa::instruction_set;
pub use pool::{set_threads, threads};

use crate::{
    Buffer, DType, Location, Result, View, ViewMut,
    args::*,
    backend::{FinishDownload, FinishUpload},
    backend::{Kernels, Memory},
};
use tealight_sys::platform;

pub(crate) struct Cpu;

impl Memory for Cpu {
    fn location(&self) -> Location {
        Location::Cpu
    }

    fn allocate(&self, dtype: DType, len: usize) -> Result<Buffer> {
        Buffer::on_host(dtype, len).inspect(|buffer| {
            platform().prefer_huge_pages(buffer.view().host_bytes().unwrap_or_default());
        })
    }

    fn upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<()> {
        convert::copy(source, out);
        Ok(())
    }

    fn download(&self, copies: &mut [(View<'_>, ViewMut<'_>)]) -> Result<()> {
        copies.iter_mut().try_for_each(|(source, out)| self.upload(*source, out.reborrow()))
    }

    fn begin_upload(&self, source: View<'_>, out: ViewMut<'_>) -> Result<FinishUpload> {
        convert::copy(source, out);
        Ok(Box::new(|| Ok(())))
    }

    fn begin_download(&self, source: View<'_>) -> Result<FinishDownload> {
        // Nothing keeps `source` borrowed until the end, so its address cannot be kept instead.
        let mut held = Buffer::on_host(source.dtype(), source.len())?;
        convert::copy(source, held.view_mut());
        Ok(Box::new(move |out| Cpu.upload(held.view(), out)))
    }

    fn packed_len(&self, rows: usize, columns: usize) -> Option<usize> {
        product::packed_len(rows, columns)
    }

    fn workspace_bytes(&self) -> usize {
        product::workspace::bytes()
    }

    fn context_bytes(&self) -> Option<usize> {
        None
    }

    fn obtainable_bytes(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    fn limit_cache(&self, _bytes: Option<usize>) -> Result<()> {
        Ok(())
    }

    fn release(&self) -> Result<()> {
        product::workspace::release();
        Ok(())
    }
}

macro_rules! infallible {
    ($($module:ident::$name:ident($args:ident);)*) => {$(
        fn $name(&self, args: $args<'_>) -> Result<()> {
            $module::$name(args);
            Ok(())
        }
    )*};
}

impl Kernels for Cpu {
    fn pack(&self, args: Pack<'_>) -> Result<()> {
        product::pack(args)
    }

    fn product(&self, args: Product<'_>) -> Result<()> {
        product::product(args)
    }

    fn attention(&self, args: Attention<'_>) -> Result<()> {
        attention::attention(args)
    }

    fn attention_backward(&self, args: AttentionBackward<'_>) -> Result<()> {
        attention::attention_backward(args)
    }

    fn factored_update(&self, args: FactoredUpdate<'_>) -> Result<()> {
        update::factored_update(args)
    }

    infallible! {
        elementwise::fill(Fill);
        elementwise::unary(Unary);
        elementwise::unary_backward(UnaryBackward);
        strided::copy(StridedCopy);
        strided::binary(Binary);
        reduce::reduce(Reduce);
        reduce::sum_squares(SumSquares);
        rows::dropout(Dropout);
        rows::gather_rows(GatherRows);
        rows::sum_rows(SumRows);
        recurrent::lstm_step(LstmStep);
        recurrent::lstm_step_backward(LstmStepBackward);
        recurrent::gru_step(GruStep);
        recurrent::gru_step_backward(GruStepBackward);
        softmax::softmax_tile(SoftmaxTile);
        softmax::softmax_totals(SoftmaxTotals);
        softmax::softmax_gradient(SoftmaxGradient);
        layer_norm::layer_norm(LayerNorm);
        layer_norm::layer_norm_backward(LayerNormBackward);
        layer_norm::layer_norm_weight_gradient(LayerNormWeightGradient);
        update::update(Updates);
        codes::encode(Encode);
        codes::decode(Decode);
    }
}
