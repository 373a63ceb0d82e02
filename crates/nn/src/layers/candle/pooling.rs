//! Max pooling for candle code, with the gradient that candle's own lacks.

use candle_core::{D, Result, Tensor, ToUsize2};

/// The largest value of each window, for use inside a [`CandleLayer`](super::CandleLayer):
/// `[images, channels, height, width]` to `[images, channels, height / size, width / size]`.
///
/// Outside candle code, use [`MaxPool2d`](crate::MaxPool2d).
///
/// It gives the values of candle's `Tensor::max_pool2d`, whose gradient is wrong. As in PyTorch,
/// a window's whole gradient goes to one largest element, and leftover rows and columns get none.
///
/// ```
/// # use tealight_core::Tensor;
/// # use tealight_nn::{CandleLayer, Layer, layers::max_pool2d};
/// let pool = CandleLayer::function(|images| max_pool2d(images, 2));
/// let image = Tensor::new([1.0, 4.0, 2.0, 3.0], [1, 1, 2, 2])?.tracked()?;
/// pool.forward(&image)?.sum_all()?.backward()?;
/// assert_eq!(image.gradient().unwrap().to_vec()?, [0.0, 1.0, 0.0, 0.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
pub fn max_pool2d(images: &Tensor, size: impl ToUsize2) -> Result<Tensor> {
    let (count, channels, height, width) = images.dims4()?;
    let (tall, wide) = size.to_usize2();
    if !(1..=height).contains(&tall) || !(1..=width).contains(&wide) {
        candle_core::bail!(
            "`max_pool2d` cannot fit a window of {tall} × {wide} into images of {height} × {width}"
        );
    }
    let (rows, columns) = (height / tall, width / wide);
    let windows = images
        .narrow(2, 0, rows * tall)?
        .narrow(3, 0, columns * wide)?
        .reshape((count * channels * rows, tall, columns, wide))?
        .transpose(1, 2)?
        .reshape((count, channels, rows, columns, tall * wide))?;
    // candle's `max` would give each of several equal elements the whole gradient.
    windows.gather(&windows.argmax_keepdim(D::Minus1)?, D::Minus1)?.squeeze(D::Minus1)
}
