//! A layer's identity in errors, memory reports and random streams.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::context::random::Key;
use crate::context::scope::Scope;
use crate::{Device, Entered, Precision};

/// A layer as errors and the ledger name it: by its path in the model, and its type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LayerName(Option<Arc<(String, &'static str)>>);

/// The name of the layer of type `kind` at `path`.
pub fn new_layer_name(path: &str, kind: &'static str) -> LayerName {
    LayerName(Some(Arc::new((path.into(), kind))))
}

impl LayerName {
    /// The path, such as `encoder.0`. It is empty for the model itself and outside any layer.
    pub fn path(&self) -> &str {
        self.0.as_ref().map_or("", |name| &name.0)
    }

    /// The type's name, such as `Dense`. It is empty outside any layer.
    pub fn kind(&self) -> &'static str {
        self.0.as_ref().map_or("", |name| name.1)
    }

    pub(crate) fn is_layer(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn current() -> Self {
        Scope::read(|scope| scope.owner.clone())
    }

    /// Charges memory and errors to this layer until the guard is dropped.
    pub(crate) fn enter(&self) -> Entered {
        Scope::change(|scope| scope.owner = self.clone())
    }
}

impl fmt::Display for LayerName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.path(), self.kind()) {
            (_, "") => formatter.pad("code outside any layer"),
            ("", kind) => formatter.pad(kind),
            (path, kind) => formatter.pad(&format!("layer `{path}` ({kind})")),
        }
    }
}

/// A layer's identity: the name that a model gives it, and the random stream that follows from that.
#[derive(Clone)]
pub struct LayerIdentity(Arc<Mutex<(LayerName, Key)>>);

/// A new random stream, for a layer or a parameter that has no path in a model yet.
pub(crate) fn unnamed_key() -> Key {
    static CREATED: AtomicU64 = AtomicU64::new(0);
    Key::new(u64::MAX).with(CREATED.fetch_add(1, Ordering::Relaxed))
}

impl LayerIdentity {
    /// A layer of this type that is in no model yet.
    pub fn new(kind: &'static str) -> Self {
        Self(Arc::new(Mutex::new((new_layer_name("", kind), unnamed_key()))))
    }

    /// Names the layer by its path in a model, which also selects its random stream.
    pub fn name(&self, owner: &LayerName) {
        *self.0.lock() = (owner.clone(), Key::new(0).named(owner.path()));
    }

    /// The layer's name.
    pub fn owner(&self) -> LayerName {
        self.0.lock().0.clone()
    }

    /// Runs as this layer until the guard is dropped.
    pub fn enter(&self) -> Entered {
        self.enter_with(None, None)
    }

    /// Like [`enter`](Self::enter), and overrides the device or the precision.
    pub fn enter_with(&self, device: Option<Device>, precision: Option<Precision>) -> Entered {
        let (owner, stream) = self.0.lock().clone();
        Scope::change(|scope| {
            (scope.owner, scope.stream) = (owner, stream);
            scope.device = device.or(scope.device);
            scope.precision = precision.unwrap_or(scope.precision);
        })
    }
}
