//! RENAME-SHIM: `wiresum_trainer::Error` has replaced `model::Error`, and nothing returns this.

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ModelError(crate::Error);

impl ModelError {
    pub fn is_usage(&self) -> bool {
        self.0.is_usage()
    }
}
