//! Buffers on any device, and views of them.

mod buffer;
mod view;

pub(crate) use buffer::Allocation;
pub use buffer::Buffer;
pub use view::{DType, Element, Location, View, ViewMut};
