//! Reads a model's preprocessing from timm's `pretrained_cfg` or from `preprocessor_config.json`.

use std::path::Path;

use serde_json::{Map, Value};
use tealight_picture::{Filter, Size};

use super::processor::{
    IMAGENET_DEVIATIONS, IMAGENET_MEANS, INPUT_SIDE_LIMIT, ImageProcessor, PROCESSOR_FILE, Resize,
};
use crate::io::read_json;
use crate::{DataError, Result};

type Object = Map<String, Value>;

/// The settings of `preprocessor_config.json` that are read, and then those that change no pixel.
const KNOWN_SETTINGS: [&str; 24] = [
    "crop_pct",
    "crop_size",
    "data_format",
    "do_center_crop",
    "do_normalize",
    "do_pad",
    "do_rescale",
    "do_resize",
    "feature_extractor_type",
    "image_mean",
    "image_processor_type",
    "image_std",
    "resample",
    "rescale_factor",
    "size",
    "_processor_class",
    "_valid_processor_keys",
    "default_to_square",
    "device",
    "disable_grouping",
    "do_convert_rgb",
    "input_data_format",
    "processor_class",
    "return_tensors",
];
/// From this size on, ConvNeXt's processor stretches the picture and does not crop it.
const CONVNEXT_STRETCHED_SIDE: u32 = 384;
const USUAL_CROP_SHARE: f64 = 0.875;

impl ImageProcessor {
    /// The preprocessing of the model in `folder`: timm's `pretrained_cfg` in `config.json`, or else
    /// a `preprocessor_config.json` of ConvNeXt's kind, which ResNets have, or of ViT's.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        let [config_path, path] =
            ["config.json", PROCESSOR_FILE].map(|own| folder.as_ref().join(own));
        let config: Object = match config_path.exists() {
            true => read_json(&config_path, "a model's configuration")?,
            false => Object::new(),
        };
        let (path, outcome) = match config.get("pretrained_cfg").and_then(Value::as_object) {
            Some(timm) => (config_path, Settings(timm).of_timm()),
            None if path.exists() => {
                let file: Object = read_json(&path, "an image processor")?;
                let model_type = config.get("model_type").and_then(Value::as_str);
                (path, Settings(&file).of_transformers(model_type))
            }
            None => {
                let problem = format!(
                    "it has no {PROCESSOR_FILE}, which says how pictures are prepared. Copy that of \
                     the model which this one was trained from"
                );
                return Err(DataError::bad_file(folder.as_ref(), problem));
            }
        };
        outcome.map_err(|problem| {
            DataError::bad_file(&path, format!("{problem}. Mend the file, or choose another model"))
        })
    }
}

/// A setting that is `null` counts as missing.
struct Settings<'a>(&'a Object);

impl Settings<'_> {
    fn of_timm(&self) -> Result<ImageProcessor, String> {
        let size = self.read("input_size", "three channels and two sides", |value| {
            let [channels, height, width] = &value.as_array()?[..] else { return None };
            Some(Size { width: side(width)?, height: side(height)? }).filter(|_| channels == 3)
        })?;
        let size = size.unwrap_or(square(224));
        let filters = [
            ("bilinear", Filter::Bilinear),
            ("bicubic", Filter::Bicubic),
            ("lanczos", Filter::Lanczos),
        ];
        let [width, height] = [self.before_crop(size.width)?, self.before_crop(size.height)?];
        let stretches = self.choice("crop_mode", [("center", false), ("squash", true)])?;
        let resize = match stretches {
            Some(true) => Resize::Stretch(Size { width, height }),
            _ if width == height => Resize::ShortestSide(width),
            _ => return Err("`input_size` is not square, and `crop_mode` is not \"squash\"".into()),
        };
        Ok(ImageProcessor {
            resize,
            filter: self.choice("interpolation", filters)?.unwrap_or(Filter::Bicubic),
            size,
            rounds_to_even: true,
            means: self.channels("mean", f32::is_finite)?.unwrap_or(IMAGENET_MEANS),
            deviations: self.channels("std", f32::is_normal)?.unwrap_or(IMAGENET_DEVIATIONS),
            file: None,
        })
    }

    fn of_transformers(&self, model_type: Option<&str>) -> Result<ImageProcessor, String> {
        let is_convnext = self.is_convnext(model_type)?;
        let is_unknown = |key: &&String| !KNOWN_SETTINGS.contains(&key.as_str());
        if let Some(key) = self.0.keys().filter(is_unknown).find(|key| self.get(key).is_some()) {
            return Err(format!("tealight does not know the setting `{key:.60}`"));
        }
        self.choice("do_resize", [(true, ())])?;
        self.choice("do_pad", [(false, ())])?;
        self.choice("data_format", [("channels_first", ())])?;
        let (resize, mut size) =
            if is_convnext { self.convnext_sizes()? } else { self.vit_sizes()? };
        if self.flag("do_center_crop")? == Some(true) {
            // A second crop of a crop would round in another way.
            let fits = |crop: &Size| match resize {
                Resize::Stretch(_) => crop.width <= size.width && crop.height <= size.height,
                Resize::ShortestSide(_) => *crop == size,
            };
            let crop =
                self.read("crop_size", "a size within `size`", |own| both_sides(own).filter(fits));
            size = crop?.ok_or("`do_center_crop` is true, and there is no `crop_size`")?;
        }
        let filters = [(1, Filter::Lanczos), (2, Filter::Bilinear), (3, Filter::Bicubic)];
        let usual_filter = if is_convnext { Filter::Bicubic } else { Filter::Bilinear };
        let [means, deviations] = self.scales()?;
        Ok(ImageProcessor {
            resize,
            filter: self.choice("resample", filters)?.unwrap_or(usual_filter),
            size,
            rounds_to_even: false,
            means,
            deviations,
            file: Some(self.0.clone()),
        })
    }

    /// Otherwise it is ViT's. Old files name no class.
    fn is_convnext(&self, model_type: Option<&str>) -> Result<bool, String> {
        let named = self.get("image_processor_type").or(self.get("feature_extractor_type"));
        let name = named.and_then(Value::as_str).or(model_type).unwrap_or_default();
        let mut families = ["ImageProcessor", "FeatureExtractor"].into_iter();
        match families.find_map(|class| Some(name.split_once(class)?.0)).unwrap_or(name) {
            "ConvNext" | "convnext" | "resnet" => Ok(true),
            "ViT" | "vit" => Ok(false),
            _ => Err(format!(
                "the processor is {name:?}, and tealight computes only ConvNextImageProcessor and \
                 ViTImageProcessor"
            )),
        }
    }

    fn convnext_sizes(&self) -> Result<(Resize, Size), String> {
        let shortest = |value: &Value| side(value.get("shortest_edge").unwrap_or(value));
        let side = self.read("size", "a side or a `shortest_edge`", shortest)?;
        Ok(match side.unwrap_or(CONVNEXT_STRETCHED_SIDE) {
            side @ CONVNEXT_STRETCHED_SIDE.. => (Resize::Stretch(square(side)), square(side)),
            side => (Resize::ShortestSide(self.before_crop(side)?), square(side)),
        })
    }

    fn vit_sizes(&self) -> Result<(Resize, Size), String> {
        let size = self.read("size", "a side, or a `height` and a `width`", both_sides)?;
        let size = size.unwrap_or(square(224));
        Ok((Resize::Stretch(size), size))
    }

    /// The means and the deviations, for bytes that are divided by 255 whatever the file says.
    fn scales(&self) -> Result<[[f32; 3]; 2], String> {
        let positive = |value: &Value| value.as_f64().filter(|own| (1e-6..=1e6).contains(own));
        let factor = match self.flag("do_rescale")? {
            Some(false) => 1.0,
            _ => self.read("rescale_factor", "a number above 0", positive)?.unwrap_or(1.0 / 255.0),
        };
        let scales = match self.flag("do_normalize")? {
            Some(false) => [[0.0; 3], [1.0; 3]],
            _ => [
                self.channels("image_mean", f32::is_finite)?.unwrap_or([0.5; 3]),
                self.channels("image_std", f32::is_normal)?.unwrap_or([0.5; 3]),
            ],
        };
        Ok(scales.map(|own| own.map(|value| (f64::from(value) / (255.0 * factor)) as f32)))
    }

    /// The side to resize to, so that a crop of `side` is `crop_pct` of it.
    fn before_crop(&self, side: u32) -> Result<u32, String> {
        let share = |value: &Value| value.as_f64().filter(|own| (0.25..=1.0).contains(own));
        let share = self.read("crop_pct", "a number from 0.25 to 1", share)?;
        Ok((f64::from(side) / share.unwrap_or(USUAL_CROP_SHARE)) as u32)
    }

    fn channels(&self, key: &str, suits: fn(f32) -> bool) -> Result<Option<[f32; 3]>, String> {
        let number = |value: &Value| Some(value.as_f64()? as f32).filter(|&own| suits(own));
        self.read(key, "a usable number for each of three channels", |value| {
            match value.as_array().map(|own| &own[..]) {
                Some([red, green, blue]) => Some([number(red)?, number(green)?, number(blue)?]),
                _ => Some([number(value)?; 3]),
            }
        })
    }

    fn flag(&self, key: &str) -> Result<Option<bool>, String> {
        self.read(key, "true or false", Value::as_bool)
    }

    fn choice<T, const COUNT: usize>(
        &self,
        key: &str,
        known: [(impl Into<Value>, T); COUNT],
    ) -> Result<Option<T>, String> {
        let known = known.map(|(name, chosen)| (name.into(), chosen));
        let names = Vec::from_iter(known.iter().map(|(name, _)| name.to_string())).join(" or ");
        self.read(key, &names, |value| Some(known.into_iter().find(|(name, _)| name == value)?.1))
    }

    fn read<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let Some(value) = self.get(key) else { return Ok(None) };
        parse(value).map(Some).ok_or_else(|| {
            format!("`{key}` is {:.80}, and tealight takes only {expected}", value.to_string())
        })
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }
}

fn side(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok().filter(|side| (1..=INPUT_SIDE_LIMIT).contains(side))
}

fn both_sides(value: &Value) -> Option<Size> {
    let (height, width) = match value {
        Value::Array(sides) if sides.len() == 2 => (&sides[0], &sides[1]),
        Value::Object(sides) => (sides.get("height")?, sides.get("width")?),
        _ => (value, value),
    };
    Some(Size { width: side(width)?, height: side(height)? })
}

fn square(side: u32) -> Size {
    Size { width: side, height: side }
}
