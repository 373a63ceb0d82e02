use std::{any::Any, sync::OnceLock};

/// Holds a value whose type belongs to a higher module, which this one may not import.
#[derive(Default)]
pub(crate) struct AnyCell(OnceLock<Box<dyn Any + Send + Sync>>);

impl AnyCell {
    /// Returns the value, creating its default on the first call.
    pub fn get<T: Any + Default + Send + Sync>(&self) -> &T {
        let value = self.0.get_or_init(|| Box::new(T::default()));
        value.downcast_ref().expect("each cell is used with one type")
    }
}
