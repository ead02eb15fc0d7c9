//! Writing a model that one process holds whole.

use wiresum_data::{Destination, Label, Schema};

use super::error::Error;
use super::metadata::Description;
use super::write::save;
use crate::{Coefficients, Family, Solo};

/// Writes a model file. `classes` is empty for regression.
pub fn save_model(
    destination: &Destination,
    family: Family,
    classes: &[Label],
    schema: &Schema,
    coefficients: &Coefficients,
) -> Result<(), Error> {
    let description = Description {
        family,
        classes: classes.to_vec(),
        schema: schema.clone(),
    };
    save(
        &mut Solo::default(),
        Some(destination),
        &description,
        &(0..schema.features),
        coefficients,
    )
}
