//! Results that the tape does not save, because they are cheap to recompute from what it does save.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::autograd::tape::Saved;
use crate::memory::array::Array;
use crate::{LayerName, Result};

/// Makes an op that saves this tensor keep a [`Recomputation`] in place of the values.
#[derive(Clone)]
pub(crate) struct Recomputable {
    /// Lets the recomputation reach the values for as long as the tensor lives.
    _values: Arc<Array>,
    pub recomputation: Arc<Recomputation>,
}

pub(crate) struct Recomputation {
    original: Weak<Array>,
    source: Saved,
    make: Box<dyn Fn(Array) -> Result<Array> + Send + Sync>,
    owner: LayerName,
    /// Computed on the first load, and freed when the last op that saved the tensor has run.
    made: Mutex<Option<Array>>,
}

impl Recomputable {
    /// `make` must turn `source` into the same bits as `values`.
    ///
    /// Returns `None` if the source is recomputable too, so that recomputations form no long chains.
    pub fn new(
        values: &Array,
        source: &Saved,
        make: impl Fn(Array) -> Result<Array> + Send + Sync + 'static,
    ) -> Option<Self> {
        (!matches!(source, Saved::Recomputable(_))).then(|| Self::of(values, source, make))
    }

    /// For an op that saves nothing itself. It gains only if `source` is recomputed too, in one
    /// step: otherwise keeping the source would cost as much as keeping the values.
    pub fn after_another(
        values: &Array,
        source: &Saved,
        make: impl Fn(Array) -> Result<Array> + Send + Sync + 'static,
    ) -> Option<Self> {
        let Saved::Recomputable(first) = source else { return None };
        (!matches!(first.source, Saved::Recomputable(_))).then(|| Self::of(values, source, make))
    }

    fn of(
        values: &Array,
        source: &Saved,
        make: impl Fn(Array) -> Result<Array> + Send + Sync + 'static,
    ) -> Self {
        let values = Arc::new(values.clone());
        let recomputation = Recomputation {
            original: Arc::downgrade(&values),
            source: source.clone(),
            make: Box::new(make),
            owner: LayerName::current(),
            made: Mutex::default(),
        };
        Self { _values: values, recomputation: Arc::new(recomputation) }
    }
}

impl Recomputation {
    pub fn load(&self) -> Result<Array> {
        let mut made = self.made.lock();
        if let Some(values) = self.original.upgrade().as_deref().or(made.as_ref()) {
            return Ok(values.clone());
        }
        let _owner = self.owner.enter();
        Ok(made.insert((self.make)(self.source.load()?)?).clone())
    }
}
