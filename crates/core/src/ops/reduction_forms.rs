//! Each reduction with its dimension kept, and over all elements.

use crate::{Result, Tensor};

macro_rules! keeping_the_dimension {
    ($($name:ident = $reduction:ident($($argument:ident),*);)*) => {
        impl Tensor {$(
            #[doc = concat!("[`", stringify!($reduction), "`](Self::", stringify!($reduction), "),")]
            /// which leaves the dimension with size 1.
            pub fn $name(&self, dimension: usize $(, $argument: usize)*) -> Result<Self> {
                self.$reduction(dimension $(, $argument)*)?.unsqueeze(dimension)
            }
        )*}
    };
}

keeping_the_dimension! {
    sum_keepdim = sum();
    mean_keepdim = mean();
    max_keepdim = max();
    min_keepdim = min();
    var_keepdim = var(correction);
    std_keepdim = std(correction);
    norm_keepdim = norm();
    logsumexp_keepdim = logsumexp();
    argmax_keepdim = argmax();
    argmin_keepdim = argmin();
}

macro_rules! over_all_elements {
    ($($name:ident = $reduction:ident($($argument:ident),*);)*) => {
        impl Tensor {$(
            #[doc = concat!("[`", stringify!($reduction), "`](Self::", stringify!($reduction), ")")]
            /// over all elements in row-major order, as a scalar.
            pub fn $name(&self $(, $argument: usize)*) -> Result<Self> {
                self.reshape([self.element_count()])?.$reduction(0 $(, $argument)*)
            }
        )*}
    };
}

over_all_elements! {
    max_all = max();
    min_all = min();
    var_all = var(correction);
    std_all = std(correction);
    norm_all = norm();
    logsumexp_all = logsumexp();
    argmax_all = argmax();
    argmin_all = argmin();
}
