//! Reading a model file from front to back, keeping only the columns that are asked for.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use safetensors::tensor::Metadata;
use twox_hash::XxHash3_64;
use wiresum_data::MAX_FEATURES;

use super::metadata::{Description, Version, damaged};
use crate::memory::room_for;
use crate::{Coefficients, Error};

/// The limit of the safetensors format.
const MAX_HEADER: u64 = 100_000_000;
/// Values read at a time.
const PIECE: usize = 1 << 14;

/// A model file whose header has been read.
pub(super) struct ModelFile {
    pub(super) path: PathBuf,
    pub(super) description: Description,
    version: Version,
    bias_comes_first: bool,
    file: File,
    hasher: XxHash3_64,
}

impl ModelFile {
    pub(super) fn open(path: &Path) -> Result<ModelFile, Error> {
        let refuse = |problem| Error::in_file(path, problem);
        let mut file = File::open(path).map_err(|error| refuse(error.to_string()))?;
        let header = read_header(&mut file).map_err(refuse)?;
        let (description, version) = describe(&header).map_err(refuse)?;
        Ok(ModelFile {
            path: path.to_owned(),
            description,
            version,
            bias_comes_first: header.offset_keys()[0] == "bias",
            file,
            hasher: XxHash3_64::new(),
        })
    }

    /// The weights of `columns`, with zeros for those that the model lacks, and a hash of all.
    pub(super) fn read(mut self, columns: &Range<usize>) -> Result<(Coefficients, u64), Error> {
        let (outputs, features) = (self.description.outputs(), self.description.schema.features);
        let mut weights = room_for(outputs * columns.len(), "weights")?;
        let mut bias = Vec::new();
        if self.bias_comes_first {
            self.read_row(outputs, &(0..outputs), &mut bias)?;
        }
        for output in 1..=outputs {
            self.read_row(features, columns, &mut weights)?;
            weights.resize(output * columns.len(), 0.0);
        }
        if !self.bias_comes_first {
            self.read_row(outputs, &(0..outputs), &mut bias)?;
        }
        Ok((Coefficients { weights, bias }, self.hasher.finish()))
    }

    /// Reads `length` values, and appends those at the positions `keep`.
    fn read_row(
        &mut self,
        length: usize,
        keep: &Range<usize>,
        kept: &mut Vec<f64>,
    ) -> Result<(), Error> {
        let refuse = |problem| Err(Error::in_file(&self.path, problem));
        let size = self.version.size();
        let mut buffer = vec![0; size * length.min(PIECE)];
        for start in (0..length).step_by(PIECE) {
            let piece = &mut buffer[..size * PIECE.min(length - start)];
            if let Err(error) = self.file.read_exact(piece) {
                return refuse(read_problem(&error));
            }
            self.hasher.write(piece);
            for (position, raw) in (start..).zip(piece.chunks_exact(size)) {
                let value = match *raw {
                    [a, b, c, d] => f32::from_le_bytes([a, b, c, d]).into(),
                    _ => raw.try_into().map_or(f64::NAN, f64::from_le_bytes),
                };
                if !value.is_finite() {
                    return refuse(damaged(format!("it holds the value {value}")));
                } else if keep.contains(&position) {
                    kept.push(value);
                }
            }
        }
        Ok(())
    }
}

fn read_problem(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged("it is cut short"),
        _ => error.to_string(),
    }
}

fn read_header(file: &mut File) -> Result<Metadata, String> {
    let problem = |error| read_problem(&error);
    let mut length = [0; 8];
    file.read_exact(&mut length).map_err(problem)?;
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER {
        return Err("this is not a model file; wiresum train --output FILE writes one".into());
    }
    let mut json = Vec::new();
    file.take(length).read_to_end(&mut json).map_err(problem)?;
    if (json.len() as u64) < length {
        return Err(damaged("it is cut short"));
    }
    let header: Metadata =
        serde_json::from_slice(&json).map_err(|error| damaged(error.to_string().escape_debug()))?;
    let expected = (8 + length).saturating_add(header.data_len() as u64);
    match file.metadata().map_err(problem)? {
        status if status.is_file() && status.len() != expected => Err(damaged(format!(
            "it has {} bytes, but its header promises {expected}",
            status.len()
        ))),
        _ => Ok(header),
    }
}

fn describe(header: &Metadata) -> Result<(Description, Version), String> {
    let none = Default::default();
    let metadata = header.metadata().as_ref().unwrap_or(&none);
    let version = Description::check_version(metadata)?;
    let shape = |name| {
        let tensor = header
            .info(name)
            .filter(|tensor| tensor.dtype == version.dtype());
        tensor.map(|tensor| tensor.shape.as_slice())
    };
    let (Some(&[outputs, features @ 1..=MAX_FEATURES]), Some(&[biases]), 2) =
        (shape("weight"), shape("bias"), header.tensors().len())
    else {
        return Err(damaged(format!(
            "it should hold an f{0} matrix `weight` and an f{0} vector `bias`",
            8 * version.size()
        )));
    };
    let description = Description::parse(metadata, features)?;
    if [outputs, biases] != [description.outputs(); 2] {
        return Err(damaged(format!(
            "it has {outputs} rows of weights and {biases} biases, but its model has {} outputs",
            description.outputs()
        )));
    }
    Ok((description, version))
}
