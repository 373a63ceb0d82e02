//! Where a parameter's values have come from. Every replica and rehearsal gets the same answer.

use super::Parameter;

#[doc(hidden)]
impl Parameter {
    /// Whether it has ever taken its values from a file.
    pub fn was_loaded(&self) -> bool {
        self.0.state.first().lock().was_loaded
    }

    /// Whether nothing has loaded, set or updated it.
    pub fn is_as_initialised(&self) -> bool {
        self.0.state.first().lock().version == 0
    }
}
