//! A data set, as results describe it.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DatasetInfo {
    /// The file's or the shape's name.
    #[serde(rename = "data")]
    pub name: String,
    pub generated: bool,
    pub rows: usize,
    pub features: usize,
    pub nonzeros: u64,
}

impl fmt::Display for DatasetInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = if self.generated { " (generated)" } else { "" };
        let (name, rows, features) = (self.name.escape_debug(), self.rows, self.features);
        let nonzeros = self.nonzeros;
        write!(
            f,
            "{name}{origin}: {rows} rows, {features} features, {nonzeros} non-zeros"
        )
    }
}
