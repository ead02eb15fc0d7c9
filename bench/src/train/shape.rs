//! The size of generated data.

use std::str::FromStr;

use wiresum_data::{MAX_FEATURES, MAX_ROWS};

use super::Error;

/// Rows and features, written `ROWSxFEATURES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub(super) rows: usize,
    pub(super) features: usize,
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Shape, Error> {
        let (rows, features) = text.split_once(['x', 'X', '×']).ok_or(Error::Shape)?;
        let count = |text: &str, most: usize| {
            let count = text.trim().parse().ok();
            count
                .filter(|count| (1..=most).contains(count))
                .ok_or(Error::Shape)
        };
        Ok(Shape {
            rows: count(rows, MAX_ROWS)?,
            features: count(features, MAX_FEATURES)?,
        })
    }
}

/// The share of values that are not zero. At 1 the data is stored densely.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Density(pub(super) f64);

impl FromStr for Density {
    type Err = Error;

    fn from_str(text: &str) -> Result<Density, Error> {
        let share = text
            .parse()
            .ok()
            .filter(|&share| share > 0.0 && share <= 1.0);
        share.map(Density).ok_or(Error::Density)
    }
}
