//! The one list of kernels.

/// Passes the table of kernels to the macro `$generate`.
///
/// A line reads `module::name(Arguments) [entry points];` and ties together:
///
/// - `args::Arguments`, which implements [`KernelArgs`](crate::args::KernelArgs): the check and the cost.
/// - `cpu::module::name(Arguments)`, which returns `()` or `Result<()>`.
/// - `cuda::module::name(&Gpu, Arguments)`, which returns `Result<()>`.
/// - The `KERNEL` functions that the line adds to `cuda/device/module.cu`. Each becomes an
///   `EntryPoint`. A kernel that calls NVIDIA's libraries or another line's entry points has none.
///
/// The trait `Kernels`, its three implementations, `Backend::name` and the list of CUDA modules are
/// all generated from these lines.
macro_rules! kernel_table {
    ($generate:ident) => {
        $generate! {
            elementwise::fill(Fill) [];
            elementwise::unary(Unary) [unary];
            elementwise::unary_backward(UnaryBackward) [unary_backward];
            elementwise::gated(Gated) [gated];
            elementwise::gated_backward(GatedBackward) [gated_backward];
            epilogue::epilogue(Epilogue) [epilogue];
            epilogue::epilogue_backward(EpilogueBackward) [epilogue_backward];
            casts::casts(Casts) [casts];
            strided::copy(StridedCopy) [combine, combine_contiguous];
            strided::binary(Binary) [];
            reduce::reduce(Reduce) [reduce];
            order::top_k(TopK) [top_k];
            order::cumulative_sum(CumulativeSum) [cumulative_sum];
            product::pack(Pack) [];
            product::product(Product) [];
            convolution::conv(Conv) [unfold, arrange_weights, place_results, depthwise];
            convolution::conv_input_gradient(ConvInputGradient) [fill_gaps, depthwise_input_gradient];
            convolution::conv_weight_gradient(ConvWeightGradient) [depthwise_weight_gradient];
            pooling::max_pool(MaxPool) [max_pool];
            pooling::max_pool_backward(MaxPoolBackward) [max_pool_backward];
            pooling::resample(Resample) [resample];
            pooling::resample_backward(ResampleBackward) [resample_backward];
            rows::gather_rows(GatherRows) [gather_rows];
            rows::write_rows(WriteRows) [write_rows];
            rows::sum_rows(SumRows) [sum_rows];
            rows::dropout(Dropout) [dropout];
            recurrent::lstm_step(LstmStep) [lstm_step];
            recurrent::lstm_step_backward(LstmStepBackward) [lstm_step_backward];
            recurrent::gru_step(GruStep) [gru_step];
            recurrent::gru_step_backward(GruStepBackward) [gru_step_backward];
            softmax::softmax_tile(SoftmaxTile) [softmax_tile];
            softmax::softmax_totals(SoftmaxTotals) [softmax_totals];
            softmax::softmax_gradient(SoftmaxGradient) [softmax_gradient];
            attention::attention(Attention) [move_heads, attention_softmax, cached_scores, cached_mixture];
            attention::attention_backward(AttentionBackward) [attention_bias_gradient];
            flash::flash_attention(FlashAttention) [];
            flash::flash_attention_backward(FlashAttentionBackward) [];
            rotary::rotate(Rotate) [rotate];
            layer_norm::layer_norm(LayerNorm) [layer_norm];
            layer_norm::layer_norm_backward(LayerNormBackward) [layer_norm_backward];
            layer_norm::layer_norm_weight_gradient(LayerNormWeightGradient) [layer_norm_weight_gradient];
            channel_norm::plane_moments(PlaneMoments) [plane_moments];
            channel_norm::normalize(Normalize) [normalize];
            channel_norm::plane_gradients(PlaneGradients) [plane_gradients];
            channel_norm::normalize_backward(NormalizeBackward) [normalize_backward];
            norm_sets::set_moments(SetMoments) [set_moments];
            norm_sets::set_gradients(SetGradients) [set_gradients];
            norm_sets::blend_rows(BlendRows) [blend_rows];
            update::sum_squares(SumSquares) [sum_squares];
            update::update(Updates) [update];
            update::factored_update(FactoredUpdate) [factored_update];
            codes::encode(Encode) [encode];
            codes::decode(Decode) [decode];
            nf4::quantize_nf4(QuantizeNf4) [];
            nf4::dequantize_nf4(DequantizeNf4) [dequantize_nf4];
        }
    };
}
pub(crate) use kernel_table;
