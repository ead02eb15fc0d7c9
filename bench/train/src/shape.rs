//! The size of generated data.

use std::str::FromStr;

use wiresum_data::{MAX_FEATURES, MAX_ROWS};

use crate::{DatasetInfo, Error};

/// The sets of P4SGD's experiments, with their densities. Avazu has 40 times these rows.
const NAMES: [(&str, usize, usize, f64); 4] = [
    ("gisette", 6_000, 5_000, 1.0),
    ("real-sim", 72_309, 20_958, 0.00245),
    ("rcv1", 20_242, 47_236, 0.00157),
    ("avazu", 1_000_000, 1_000_000, 0.000015),
];

/// Rows and features, written `ROWSxFEATURES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub(crate) rows: usize,
    pub(crate) features: usize,
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Shape, Error> {
        let (rows, features) = text.split_once(['x', 'X', '×']).ok_or(Error::Shape)?;
        let count = |text: &str, most: usize| match text.trim().parse() {
            Ok(count) if (1..=most).contains(&count) => Ok(count),
            _ => Err(Error::Shape),
        };
        Ok(Shape {
            rows: count(rows, MAX_ROWS)?,
            features: count(features, MAX_FEATURES)?,
        })
    }
}

/// The share of values that are not zero. At 1 the data is stored densely.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Density(pub(crate) f64);

impl FromStr for Density {
    type Err = Error;

    fn from_str(text: &str) -> Result<Density, Error> {
        match text.parse() {
            Ok(share) if share > 0.0 && share <= 1.0 => Ok(Density(share)),
            _ => Err(Error::Density),
        }
    }
}

impl Density {
    /// The non-zeros in each row.
    pub(crate) fn per_row(self, shape: Shape) -> usize {
        ((shape.features as f64 * self.0).round() as usize).max(1)
    }
}

/// What `--shape` takes: the name of a public set whose size to copy, or a dense [`Shape`].
#[derive(Clone, Debug, PartialEq)]
pub struct NamedShape {
    name: String,
    pub shape: Shape,
    pub density: Density,
}

impl NamedShape {
    /// The data that is generated from it.
    pub fn dataset(&self) -> DatasetInfo {
        let Shape { rows, features } = self.shape;
        DatasetInfo {
            name: self.name.clone(),
            generated: true,
            rows,
            features,
            nonzeros: rows as u64 * self.density.per_row(self.shape) as u64,
        }
    }
}

impl FromStr for NamedShape {
    type Err = Error;

    fn from_str(text: &str) -> Result<NamedShape, Error> {
        let (name, shape, density) = match NAMES.into_iter().find(|(name, ..)| *name == text) {
            Some((name, rows, features, density)) => {
                (format!("{name} shape"), Shape { rows, features }, density)
            }
            None => {
                let shape: Shape = text.parse()?;
                (format!("{}x{}", shape.rows, shape.features), shape, 1.0)
            }
        };
        Ok(NamedShape {
            name,
            shape,
            density: Density(density),
        })
    }
}
