//! Writing a model file. Weights pass through rank 0 in pieces, so it never holds them all.

use std::ops::Range;

use serde_json::json;
use wiresum_data::{AtomicFile, Destination, Label, Schema};
use zerocopy::IntoBytes;

use super::metadata::{Description, Version};
use crate::collectives::{CHUNK_WORDS, World};
use crate::{Coefficients, Error, Family, LocalCommunicator};

/// Writes a model that one process holds whole. `classes` is empty for regression.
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
    let all = 0..schema.features;
    World::with(&mut LocalCommunicator::new(), |world| {
        save(world, Some(destination), &description, &all, coefficients)
    })
}

/// Every rank calls this with its own `columns` of the model. Rank 0 has the destination.
pub(super) fn save(
    world: &World,
    destination: Option<&Destination>,
    description: &Description,
    columns: &Range<usize>,
    mine: &Coefficients,
) -> Result<(), Error> {
    let version = match world.any(!mine.fits_f32())? {
        true => Version::F64,
        false => Version::F32,
    };
    // After a failure rank 0 goes on with the sums, so that the others are not left waiting.
    let mut draft = destination.map(Destination::begin);
    let mut write = |bytes: &[u8]| draft = draft.take().map(|draft| draft?.write(bytes));
    write(&header(description, version));
    let mut words = Vec::new();
    encode(mine.bias.iter().copied(), version, &mut words);
    write(words.as_bytes());

    let features = description.schema.features;
    let total = description.outputs() * features;
    for start in (0..total).step_by(CHUNK_WORDS) {
        let weights = (start..total.min(start + CHUNK_WORDS)).map(|at| {
            let (output, column) = (at / features, at % features);
            match columns.contains(&column) {
                true => mine.weights[output * columns.len() + column - columns.start],
                false => 0.0,
            }
        });
        // Each word is some rank's bits plus the others' zeros, so it arrives unchanged.
        encode(weights, version, &mut words);
        // Unused indices and the L1 penalty leave long runs of zeros, which do not travel.
        world.reduce(&mut words)?;
        write(words.as_bytes());
    }

    let written = destination
        .zip(draft)
        .map_or(Ok(()), |(destination, draft)| {
            let published = draft.and_then(AtomicFile::publish);
            published.map_err(|error| Error::Failed(destination.problem(&error)))
        });
    world.all_succeed(written)
}

/// Replaces `words` by the values, with the bytes in the file's order.
fn encode(values: impl Iterator<Item = f64>, version: Version, words: &mut Vec<i32>) {
    words.clear();
    match version {
        Version::F32 => {
            words.extend(values.map(|it| i32::from_ne_bytes((it as f32).to_le_bytes())))
        }
        Version::F64 => words
            .extend(values.flat_map(|it| -> [i32; 2] { zerocopy::transmute!(it.to_le_bytes()) })),
    }
}

/// The `safetensors` crate wants all data at once and orders metadata at random, so it only reads.
fn header(description: &Description, version: Version) -> Vec<u8> {
    let (outputs, features) = (description.outputs(), description.schema.features);
    let (bias_end, dtype) = (version.size() * outputs, version.dtype());
    let end = bias_end * (1 + features);
    // Keys are in sorted order, so the bytes do not depend on whether `serde_json` keeps order.
    let mut json = json!({
        "__metadata__": description.metadata(version),
        "bias": {"data_offsets": [0, bias_end], "dtype": dtype, "shape": [outputs]},
        "weight": {"data_offsets": [bias_end, end], "dtype": dtype, "shape": [outputs, features]},
    })
    .to_string()
    .into_bytes();
    json.resize(json.len().next_multiple_of(8), b' ');
    [&(json.len() as u64).to_le_bytes()[..], &json].concat()
}
