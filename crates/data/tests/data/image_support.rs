//! Pictures for the tests.

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use image::{ImageFormat, Rgb, RgbImage};
use tealight_data::{Dataset, Field, ImageProcessor};

use crate::support::{Folder, whole};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/pictures").join(name)
}

/// A processor whose values are the bytes.
pub fn unscaled(height: u32, width: u32) -> ImageProcessor {
    ImageProcessor::new(height as usize, width as usize).normalize([0.0; 3], [1.0 / 255.0; 3])
}

pub fn encoded(picture: &RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// A PNG file of one grey level, which identifies it.
pub fn plain(level: u8) -> Vec<u8> {
    encoded(&RgbImage::from_pixel(6, 4, Rgb([level; 3])), ImageFormat::Png)
}

/// Red tells the column, and green the row.
pub fn ramp(width: u32, height: u32) -> RgbImage {
    let level = |place: u32, side: u32| (255 * place / (side - 1)) as u8;
    RgbImage::from_fn(width, height, |x, y| Rgb([level(x, width), level(y, height), 0]))
}

pub fn write(folder: &Folder, name: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
    fs::write(folder.path(name), content).unwrap();
}

/// A folder in which the picture of each name has its place in `names` as its level.
pub fn with_pictures(names: &[&str]) -> Folder {
    let folder = Folder::new();
    names.iter().zip(0..).for_each(|(name, level)| write(&folder, name, plain(level)));
    folder
}

/// The level and the class of each [`plain`] picture.
pub fn levels_and_classes(data: &Dataset) -> Vec<(u8, u32)> {
    let batch = whole(data);
    let values = batch.input(0).unwrap().to_vec().unwrap();
    let levels = values.chunks(values.len() / batch.len()).map(|own| own[0].round() as u8);
    levels.zip(batch.targets()[0].as_ids().unwrap().iter().copied()).collect()
}

pub fn largest_difference(field: &Field, expected: impl IntoIterator<Item = f32>) -> f32 {
    let (found, expected) = (field.to_floats().unwrap(), Vec::from_iter(expected));
    assert_eq!(found.len(), expected.len());
    found.iter().zip(expected).map(|(own, other)| (own - other).abs()).fold(0.0, f32::max)
}
