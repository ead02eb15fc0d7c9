//! The largest data sets.

/// The most features that a file may have, and the highest LIBSVM index.
pub const MAX_FEATURES: usize = 1 << 27;

/// The most rows that a training or test file may have.
pub const MAX_ROWS: usize = u32::MAX as usize;
