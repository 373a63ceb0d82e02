//! The readers, one module for each file format. No format imports another.
//!
//! A reader scans its files once into records on disk, and makes examples from those records.

mod examples;
pub mod lines;
pub mod pairs;
mod scan;
pub mod squad;
pub mod table;
pub mod text;

use scan::{Job, Scan, Scanner};
