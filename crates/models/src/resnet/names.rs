//! What each library calls a ResNet's layers.

/// Our path of each layer within a block, with the library's.
type Renames = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Naming {
    Timm,
    Transformers,
}

impl Naming {
    /// The stem's path, and the whole paths of its layers. `timm` has no module for it.
    pub(super) fn stem(self) -> (&'static str, Renames) {
        match self {
            Self::Timm => {
                ("stem", &[("convolution", "conv1"), ("norm", "bn1"), ("pool", "maxpool")])
            }
            Self::Transformers => (
                "resnet.embedder",
                &[
                    ("convolution", "resnet.embedder.embedder.convolution"),
                    ("norm", "resnet.embedder.embedder.normalization"),
                    ("pool", "resnet.embedder.pooler"),
                ],
            ),
        }
    }

    /// A residual unit's path, and those of its layers within it.
    pub(super) fn unit(self, stage: usize, index: usize) -> (String, Renames) {
        match self {
            Self::Timm => (format!("layer{}.{index}", stage + 1), TIMM_UNIT),
            Self::Transformers => {
                (format!("resnet.encoder.stages.{stage}.layers.{index}"), TRANSFORMERS_UNIT)
            }
        }
    }
}

const TIMM_UNIT: Renames = &[
    ("convolution.0", "conv1"),
    ("norm.0", "bn1"),
    ("convolution.1", "conv2"),
    ("norm.1", "bn2"),
    ("convolution.2", "conv3"),
    ("norm.2", "bn3"),
    ("shortcut_convolution", "downsample.0"),
    ("shortcut_norm", "downsample.1"),
];

const TRANSFORMERS_UNIT: Renames = &[
    ("convolution.0", "layer.0.convolution"),
    ("norm.0", "layer.0.normalization"),
    ("convolution.1", "layer.1.convolution"),
    ("norm.1", "layer.1.normalization"),
    ("convolution.2", "layer.2.convolution"),
    ("norm.2", "layer.2.normalization"),
    ("shortcut_convolution", "shortcut.convolution"),
    ("shortcut_norm", "shortcut.normalization"),
];
