//! A buffer's elements as a plain vector, in builds without candle.

use std::{any::Any, ops::Range};

use super::Buffer;
use crate::{Element, Location, Result};

pub(super) type Storage = Box<dyn Any + Send + Sync>;

impl Buffer {
    pub(super) fn holding<T: Element>(
        (mut elements, place): (Vec<T>, Range<usize>),
    ) -> Result<Self> {
        Ok(Self {
            len: place.len(),
            address: elements[place].as_mut_ptr().expose_provenance(),
            storage: Some(Box::new(elements)),
            dtype: T::DTYPE,
            location: Location::Cpu,
            is_shared: false.into(),
        })
    }
}
