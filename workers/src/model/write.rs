//! Writing a model file. Weights pass through rank 0 in pieces, so it never holds them all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::NamedTempFile;
use zerocopy::IntoBytes;

use super::description::Description;
use super::error::Error;
use super::together::together;
use crate::exchange::{PIECE, sum_in_pieces};
use crate::{Coefficients, Exchange};

/// A place that a model can be written to.
#[derive(Debug)]
pub(super) struct Destination {
    given: PathBuf,
    /// With links followed, so that a link to the model stays one.
    path: PathBuf,
    /// It is a pipe or a device such as `/dev/null`, which must not be replaced by a file.
    is_stream: bool,
}

impl Destination {
    /// Tries the place, and leaves nothing there.
    pub(super) fn check(given: &Path) -> Result<Destination, Error> {
        let status = fs::metadata(given);
        let mut destination = Destination {
            given: given.to_owned(),
            path: given.to_owned(),
            is_stream: status.as_ref().is_ok_and(|status| !status.is_file()),
        };
        let names_a_folder = given.as_os_str().as_encoded_bytes().ends_with(b"/");
        let tried = match status {
            _ if names_a_folder || given.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ if destination.is_stream => Ok(()),
            _ => {
                destination.path = fs::canonicalize(given).unwrap_or(destination.path);
                destination.temporary().map(drop)
            }
        };
        tried.map_err(|error| Error::usage(destination.problem(&error)))?;
        Ok(destination)
    }

    /// Whether writing here would replace `input`.
    pub(super) fn is(&self, input: &Path) -> bool {
        fs::canonicalize(input).is_ok_and(|input| input == self.path)
    }

    fn problem(&self, error: &io::Error) -> String {
        format!(
            "cannot write the model to {}: {error}",
            self.given.display()
        )
    }

    fn temporary(&self) -> io::Result<NamedTempFile> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(".wiresum-")
            .permissions(Permissions::from_mode(0o666));
        // The library's message names the temporary file, which means nothing to the user.
        builder
            .tempfile_in(folder)
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => io::Error::other("its folder does not exist"),
                kind => kind.into(),
            })
    }

    fn begin(&self) -> io::Result<Draft> {
        match self.is_stream {
            true => File::create(&self.path).map(Draft::Stream),
            false => self.temporary().map(Draft::Temporary),
        }
    }
}

enum Draft {
    Stream(File),
    Temporary(NamedTempFile),
}

impl Draft {
    fn write(mut self, bytes: &[u8]) -> io::Result<Draft> {
        match &mut self {
            Draft::Stream(file) => file.write_all(bytes)?,
            Draft::Temporary(file) => file.as_file_mut().write_all(bytes)?,
        }
        Ok(self)
    }

    /// Puts the complete file in place in one step, with the permissions of the one it replaces.
    fn publish(self, path: &Path) -> io::Result<()> {
        if let Draft::Temporary(file) = self {
            if let Ok(old) = fs::metadata(path) {
                file.as_file().set_permissions(old.permissions())?;
            }
            file.as_file().sync_all()?;
            file.persist(path)?;
        }
        Ok(())
    }
}

/// Every rank calls this with its own `columns` of the model. Rank 0 has the destination.
pub(super) fn save(
    exchange: &mut impl Exchange,
    destination: Option<&Destination>,
    description: &Description,
    columns: &Range<usize>,
    mine: &Coefficients,
) -> Result<(), Error> {
    // After a failure rank 0 goes on with the sums, so that the others are not left waiting.
    let mut draft = destination.map(Destination::begin);
    let mut write = |bytes: &[u8]| draft = draft.take().map(|draft| draft?.write(bytes));
    write(&header(description));
    write(
        &mine
            .bias
            .iter()
            .flat_map(|bias| bias.to_le_bytes())
            .collect::<Vec<_>>(),
    );

    let features = description.schema.features;
    let total = description.outputs() * features;
    let mut words = Vec::new();
    for start in (0..total).step_by(PIECE) {
        // Each word is some rank's bits plus the others' zeros, so it arrives unchanged.
        words.clear();
        words.extend((start..total.min(start + PIECE)).map(|at| {
            let (output, column) = (at / features, at % features);
            match columns.contains(&column) {
                true => {
                    mine.weights[output * columns.len() + column - columns.start].to_bits() as i32
                }
                false => 0,
            }
        }));
        // Unused indices and the L1 penalty leave long runs of zeros, which need not travel.
        sum_in_pieces(exchange, &mut words)?;
        words.iter_mut().for_each(|word| *word = word.to_le());
        write(words.as_bytes());
    }

    let written = destination
        .zip(draft)
        .map_or(Ok(()), |(destination, draft)| {
            let published = draft.and_then(|draft| draft.publish(&destination.path));
            published.map_err(|error| Error::new(false, destination.problem(&error)))
        });
    together(exchange, written)
}

/// The `safetensors` crate wants all data at once and orders metadata at random, so it only reads.
fn header(description: &Description) -> Vec<u8> {
    let (outputs, features) = (description.outputs(), description.schema.features);
    let (bias_end, end) = (4 * outputs, 4 * outputs * (1 + features));
    // Keys are in sorted order, so the bytes do not depend on whether `serde_json` keeps order.
    let mut json = json!({
        "__metadata__": description.metadata(),
        "bias": {"data_offsets": [0, bias_end], "dtype": "F32", "shape": [outputs]},
        "weight": {"data_offsets": [bias_end, end], "dtype": "F32", "shape": [outputs, features]},
    })
    .to_string()
    .into_bytes();
    json.resize(json.len().next_multiple_of(8), b' ');
    [&(json.len() as u64).to_le_bytes()[..], &json].concat()
}
