use tealight_core::internal::LayerIdentity;
use tealight_core::{PoolOptions, Result, Size2d, Tensor};

use crate::{Layer, Module, Parts};

/// A layer that calls the op `$op` with one setting, which its summary shows after `$label`.
macro_rules! pooling {
    ($(#[$doc:meta])* $layer:ident { op: $op:ident, setting: $setting:ty, label: $label:literal }) => {
        $(#[$doc])*
        pub struct $layer {
            setting: $setting,
            identity: LayerIdentity,
        }

        impl Module for $layer {
            fn visit(&self, parts: &mut Parts) {
                parts.describe(format!("{}{}", $label, self.setting));
                parts.add_site(&self.identity);
            }
        }

        impl Layer for $layer {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                let _layer = self.identity.enter();
                input.$op(self.setting)
            }
        }

        crate::debug_modules!($layer);
    };
}

/// A pooling by sliding windows, with one `$option` that the other kind lacks.
macro_rules! sliding {
    ($(#[$doc:meta])* $layer:ident { op: $op:ident, size: $size:ty, $option:ident: $value:ty }) => {
        pooling! { $(#[$doc])* $layer { op: $op, setting: PoolOptions, label: "" } }

        impl $layer {
            /// Windows of this size, side by side.
            pub fn new(kernel_size: $size) -> Self {
                let identity = LayerIdentity::new(stringify!($layer));
                Self { setting: PoolOptions::new(kernel_size), identity }
            }

            /// See [`PoolOptions::stride`]. Default: the kernel's size.
            #[must_use]
            pub fn stride(self, stride: $size) -> Self {
                Self { setting: self.setting.stride(stride), ..self }
            }

            /// See [`PoolOptions::padding`]. Default: 0.
            #[must_use]
            pub fn padding(self, padding: $size) -> Self {
                Self { setting: self.setting.padding(padding), ..self }
            }

            /// See [`PoolOptions::ceil_mode`]. Default: false.
            #[must_use]
            pub fn ceil_mode(self, ceil_mode: bool) -> Self {
                Self { setting: self.setting.ceil_mode(ceil_mode), ..self }
            }

            #[doc = concat!("See [`PoolOptions::", stringify!($option), "`].")]
            #[must_use]
            pub fn $option(self, $option: $value) -> Self {
                Self { setting: self.setting.$option($option), ..self }
            }

            /// The windows.
            pub fn options(&self) -> PoolOptions {
                self.setting
            }
        }
    };
}

macro_rules! adaptive {
    ($(#[$doc:meta])* $layer:ident { op: $op:ident, size: $size:ty, kept_as: $setting:ty }) => {
        pooling! { $(#[$doc])* $layer { op: $op, setting: $setting, label: "to " } }

        impl $layer {
            /// The output has this size, whatever the input's.
            pub fn new(output_size: $size) -> Self {
                Self { setting: output_size.into(), identity: LayerIdentity::new(stringify!($layer)) }
            }
        }
    };
}

sliding! {
    /// The largest value of each window of `[examples, channels, height, width]`.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// # use tealight_nn::{Layer, MaxPool2d};
    /// let halving = MaxPool2d::new(3).stride(2).padding(1);
    /// assert_eq!(halving.forward(&Tensor::new([0.5; 64], [1, 1, 8, 8])?)?.shape(), [1, 1, 4, 4]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    MaxPool2d { op: max_pool2d, size: impl Into<Size2d>, dilation: impl Into<Size2d> }
}

sliding! {
    /// The largest value of each window of `[examples, channels, length]`.
    MaxPool1d { op: max_pool1d, size: usize, dilation: usize }
}

sliding! {
    /// The mean of each window of `[examples, channels, height, width]`.
    AvgPool2d { op: avg_pool2d, size: impl Into<Size2d>, count_include_pad: bool }
}

sliding! {
    /// The mean of each window of `[examples, channels, length]`.
    AvgPool1d { op: avg_pool1d, size: usize, count_include_pad: bool }
}

adaptive! {
    /// Averages `[examples, channels, height, width]` to a fixed height and width. With a size of
    /// 1, and a [`Flatten`](super::Flatten) after it, this is global average pooling.
    AdaptiveAvgPool2d { op: adaptive_avg_pool2d, size: impl Into<Size2d>, kept_as: Size2d }
}

adaptive! {
    /// Averages `[examples, channels, length]` to a fixed length.
    AdaptiveAvgPool1d { op: adaptive_avg_pool1d, size: usize, kept_as: usize }
}

adaptive! {
    /// Takes the maxima of `[examples, channels, height, width]`, to a fixed height and width.
    AdaptiveMaxPool2d { op: adaptive_max_pool2d, size: impl Into<Size2d>, kept_as: Size2d }
}

adaptive! {
    /// Takes the maxima of `[examples, channels, length]`, to a fixed length.
    AdaptiveMaxPool1d { op: adaptive_max_pool1d, size: usize, kept_as: usize }
}
