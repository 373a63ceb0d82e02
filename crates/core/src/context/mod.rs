//! What a running op knows besides its inputs.

pub(crate) mod device;
pub(crate) mod dry_run;
pub(crate) mod error;
pub(crate) mod layer_name;
pub(crate) mod precision;
pub(crate) mod random;
pub(crate) mod replica;
pub(crate) mod scope;
pub(crate) mod usage;
