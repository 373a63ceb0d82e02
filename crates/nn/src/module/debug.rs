//! `Debug` for modules: the kind, and each parameter's name and shape.

use std::fmt;

use crate::{Block, Module, Parts};

/// Writes a module as `Dense { weight: [8, 4], bias: [8] }`.
pub fn debug_module(
    module: &(impl Module + ?Sized),
    formatter: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let mut fields = formatter.debug_struct(module.kind());
    for (name, parameter) in module.named_parameters() {
        fields.field(&name, &format_args!("{:?}", parameter.shape()));
    }
    fields.finish()
}

/// Implements `Debug` by [`debug_module`] for each of these types.
#[macro_export]
macro_rules! debug_modules {
    ($($module:ty),+) => {$(
        impl std::fmt::Debug for $module {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $crate::debug_module(self, formatter)
            }
        }
    )+};
}

impl<M: Module + ?Sized> fmt::Debug for Block<M> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        debug_module(self, formatter)
    }
}

impl fmt::Debug for Parts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Parts").finish_non_exhaustive()
    }
}
