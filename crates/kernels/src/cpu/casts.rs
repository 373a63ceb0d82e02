//! Converting several tensors.

use super::strided::copy;
use crate::{Casts, Strided, StridedCopy};

pub(super) fn casts(Casts(pairs): Casts<'_>) {
    for (data, out) in pairs {
        let source = Strided { data, strides: &[1] };
        copy(StridedCopy {
            shape: &[data.len()],
            source,
            out,
            out_strides: &[1],
            accumulate: false,
        });
    }
}
