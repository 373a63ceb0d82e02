//! Questions whose answers are spans of a text, in SQuAD's formats.

mod json;
mod locate;
mod question;
mod questions;
mod rows;
mod scan;
mod windows;

pub use question::Question;
pub use questions::Squad;
pub use scan::SquadBuilder;
pub use windows::{SlidingWindows, Window};
