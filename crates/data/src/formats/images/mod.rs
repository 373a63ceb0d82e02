//! Pictures in a folder for each class, or in a table of paths and labels.
//!
//! The scan decodes every picture, so a damaged one is found before training. It stores whichever
//! is smaller: the file, or its resized pixels. So a large photograph is decoded only once.

mod augment;
mod classes;
mod config;
mod copies;
mod examples;
mod file;
mod folder;
mod listing;
mod paths;
mod processor;
mod reader;
mod record;
mod runs;
mod scan;
mod splits;
mod table;

pub use examples::Images;
pub use paths::ImagePaths;
pub use processor::ImageProcessor;
pub use reader::ImagesBuilder;
