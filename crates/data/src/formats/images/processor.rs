//! How a picture becomes a model's input.

use std::path::Path;

use serde_json::{Map, Value, json};
use tealight_picture::{Filter, Picture, PictureError, Region, Resizing, Size};

use crate::fingerprint::Fingerprint;
use crate::io::write_json;
use crate::{DataError, Field, Result};

pub(super) const PROCESSOR_FILE: &str = "preprocessor_config.json";
/// The longest side of a model's input.
pub(super) const INPUT_SIDE_LIMIT: u32 = 4096;
pub(super) const IMAGENET_MEANS: [f32; 3] = [0.485, 0.456, 0.406];
pub(super) const IMAGENET_DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];

/// How a picture becomes a model's input: a resize, a crop of the centre, and each channel's mean
/// and deviation. [`load`](Self::load) gives a pretrained model's own.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct ImageProcessor {
    pub(super) resize: Resize,
    pub(super) filter: Filter,
    /// The crop, which is never larger than the resized picture.
    pub(super) size: Size,
    /// With an odd margin, torchvision rounds the crop's start to even, and `transformers` down.
    pub(super) rounds_to_even: bool,
    pub(super) means: [f32; 3],
    pub(super) deviations: [f32; 3],
    /// The content of `preprocessor_config.json`, which a model of timm's does not have.
    pub(super) file: Option<Map<String, Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Resize {
    /// Keeps the proportions.
    ShortestSide(u32),
    Stretch(Size),
}

impl ImageProcessor {
    /// For a model of your own: stretches the whole picture to this size with the bilinear filter,
    /// and takes ImageNet's means and deviations.
    pub fn new(height: usize, width: usize) -> Self {
        let [height, width] = [height, width].map(|side| side.try_into().unwrap_or(u32::MAX));
        let (size, file) = (
            Size { width, height },
            json!({
                "image_processor_type": "ViTImageProcessor",
                "size": {"height": height, "width": width},
            }),
        );
        let unscaled = Self {
            resize: Resize::Stretch(size),
            filter: Filter::Bilinear,
            size,
            rounds_to_even: false,
            means: [0.0; 3],
            deviations: [1.0; 3],
            file: file.as_object().cloned(),
        };
        unscaled.normalize(IMAGENET_MEANS, IMAGENET_DEVIATIONS)
    }

    /// The mean and the deviation of red, green and blue, on a scale from 0 to 1.
    pub fn normalize(mut self, means: [f32; 3], deviations: [f32; 3]) -> Self {
        if let Some(file) = &mut self.file {
            file.retain(|key, _| {
                !["do_normalize", "do_rescale", "rescale_factor"].contains(&&**key)
            });
            file.insert("image_mean".into(), json!(means));
            file.insert("image_std".into(), json!(deviations));
        }
        Self { means, deviations, ..self }
    }

    /// Writes `preprocessor_config.json` into `folder`, for [`load`](Self::load) and `transformers`.
    /// A model of timm's gets no such file, since its `config.json` has the settings.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.file
            .iter()
            .try_for_each(|file| write_json(&folder.as_ref().join(PROCESSOR_FILE), file))
    }

    /// That of one input: `[3, height, width]`.
    pub fn shape(&self) -> [usize; 3] {
        [3, self.size.height as usize, self.size.width as usize]
    }

    pub(super) fn check(&self) -> Result<()> {
        let Size { width, height } = self.size;
        if ![width, height].iter().all(|side| (1..=INPUT_SIDE_LIMIT).contains(side)) {
            let problem = format!("is {height} × {width}. Give sides from 1 to {INPUT_SIDE_LIMIT}");
            return Err(DataError::bad_option("the size of the pictures", problem));
        }
        Field::pixels([0; 3], [3, 1, 1], &self.means, &self.deviations).map(drop)
    }

    /// The first step for a picture of this size. Of a long one, only the middle is kept: about
    /// twice its shorter side, which leaves room for random crops.
    pub(super) fn resizing(&self, Size { width, height }: Size) -> Resizing {
        let (size, kept) = match self.resize {
            Resize::Stretch(size) => (size, size),
            Resize::ShortestSide(side) => {
                let shortest = u64::from(width.min(height));
                let [width, height] =
                    [width, height].map(|own| (u64::from(side) * u64::from(own) / shortest) as u32);
                // An even number leaves each end, so that the centre's crop rounds as in the whole.
                let kept = |own: u32| own - own.saturating_sub(2 * side) / 4 * 4;
                (Size { width, height }, Size { width: kept(width), height: kept(height) })
            }
        };
        Resizing { size, kept, filter: self.filter }
    }

    /// The centre of a resized picture.
    pub(super) fn centre(&self, resized: Size) -> Region {
        let start = |whole: u32, part: u32| {
            let margin = whole.saturating_sub(part);
            margin / 2 + u32::from(self.rounds_to_even && margin % 4 == 3)
        };
        let Size { width, height } = self.size;
        Region {
            left: start(resized.width, width),
            top: start(resized.height, height),
            size: self.size,
        }
    }

    pub(super) fn crop(&self, resized: &Picture, region: Region) -> Result<Picture, PictureError> {
        resized.part(region, self.size, self.filter)
    }

    pub(super) fn field(&self, cropped: &Picture) -> Result<Field> {
        Field::pixels(cropped.planes(), self.shape(), &self.means, &self.deviations)
    }

    /// A hash of what [`resizing`](Self::resizing) depends on. Checkpoints rely on its value.
    pub(super) fn resizing_fingerprint(&self) -> Fingerprint {
        let sides = match self.resize {
            Resize::ShortestSide(side) => [side, 0],
            Resize::Stretch(Size { width, height }) => [width, height],
        };
        Fingerprint::default().json(&sides).text(match self.filter {
            Filter::Bilinear => "bilinear",
            Filter::Bicubic => "bicubic",
            Filter::Lanczos => "lanczos",
        })
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        let scales = [self.means, self.deviations].map(|own| own.map(f32::to_bits));
        self.resizing_fingerprint().json(&(self.shape(), self.rounds_to_even, scales))
    }
}
