use std::{any::Any, sync::OnceLock};

/// Holds a value whose type belongs to a higher module, which this one may not import.
#[derive(Default)]
pub(crate) struct AnyCell(OnceLock<Box<dyn Any + Send + Sync>>);

impl AnyCell {
    /// The value, which is its type's default at first.
    pub fn get<T: Any + Default + Send + Sync>(&self) -> &T {
        let value = self.0.get_or_init(|| Box::new(T::default()));
        value.downcast_ref().expect("each cell is used with one type")
    }
}
