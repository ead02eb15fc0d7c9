//! A folder with data files, in which `wiresum` trains and predicts.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use assert_cmd::Command;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tempfile::TempDir;

use crate::common::{assert_fails, json, stdout, wiresum};

pub struct Folder(TempDir);

impl Folder {
    /// A folder with these files, by name and content.
    pub fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        files
            .iter()
            .for_each(|(name, content)| folder.write(name, content));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
        let mut names: Vec<_> = fs::read_dir(self.0.path())
            .unwrap()
            .flatten()
            .map(name)
            .collect();
        names.sort();
        names
    }

    pub fn wiresum(&self, arguments: &str) -> Command {
        let mut command = wiresum(arguments);
        command.current_dir(self.0.path());
        command
    }

    /// Runs a shell script as each rank of a job. In it `$0` is `wiresum`.
    pub fn as_ranks(&self, placement: &str, script: &str) -> Command {
        let mut command = self.wiresum(&format!("run {placement} -- sh -c"));
        command.args([script, env!("CARGO_BIN_EXE_wiresum")]);
        command
    }

    #[track_caller]
    pub fn train(&self, arguments: &str) -> Value {
        json(&mut self.wiresum(&format!("train --json {arguments}")))
    }

    #[track_caller]
    pub fn predict(&self, arguments: &str) -> Vec<String> {
        let run = self
            .wiresum(&format!("predict {arguments}"))
            .assert()
            .success();
        stdout(&run).lines().map(String::from).collect()
    }

    /// Asserts exit status 2 and the message.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, message: &str) {
        assert_fails(&mut self.wiresum(arguments), 2, message);
    }

    /// The shape and values of a tensor, as the `safetensors` library reads them.
    pub fn tensor(&self, model: &str, name: &str) -> (Vec<usize>, Vec<f64>) {
        let bytes = self.read(model);
        let tensor = SafeTensors::deserialize(&bytes)
            .unwrap()
            .tensor(name)
            .unwrap();
        let value = |bytes: &[u8]| match tensor.dtype() {
            Dtype::F32 => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
            _ => f64::from_le_bytes(bytes.try_into().unwrap()),
        };
        let values = tensor
            .data()
            .chunks(tensor.dtype().bitsize() / 8)
            .map(value);
        (tensor.shape().to_vec(), values.collect())
    }
}

/// Rows whose class can be told from their features, mostly.
pub struct Sample {
    pub rows: Vec<Vec<f64>>,
    pub classes: Vec<usize>,
}

impl Sample {
    pub fn new(seed: u64, rows: usize, features: usize, classes: usize) -> Sample {
        let mut random = fastrand::Rng::with_seed(seed);
        let of_row: Vec<_> = (0..rows).map(|_| random.usize(..classes)).collect();
        let mut value = |class, column| {
            let signal = if column % classes == class { 2 } else { 0 };
            f64::from(random.i32(-4..=4) + signal) / 4.0
        };
        let mut row = |&class: &usize| (0..features).map(|column| value(class, column)).collect();
        Sample {
            rows: of_row.iter().map(&mut row).collect(),
            classes: of_row,
        }
    }

    pub fn libsvm(&self, labels: &[&str]) -> String {
        self.text(labels, |index, value| format!(" {index}:{value}"))
    }

    pub fn csv(&self, labels: &[&str]) -> String {
        let names: String = (1..=self.rows[0].len())
            .map(|index| format!(",x{index}"))
            .collect();
        format!("kind{names}\n") + &self.text(labels, |_, value| format!(",{value}"))
    }

    fn text(&self, labels: &[&str], cell: impl Fn(usize, f64) -> String) -> String {
        let mut text = String::new();
        for (row, &class) in self.rows.iter().zip(&self.classes) {
            let cells: String = (1..)
                .zip(row)
                .map(|(index, &value)| cell(index, value))
                .collect();
            writeln!(text, "{}{cells}", labels[class]).unwrap();
        }
        text
    }

    /// `X @ weight.T + bias`, from the model file alone.
    pub fn scores(&self, folder: &Folder, model: &str) -> Vec<Vec<f64>> {
        let ((shape, weight), (_, bias)) =
            (folder.tensor(model, "weight"), folder.tensor(model, "bias"));
        let score = |row: &[f64], weights: &[f64], bias: f64| {
            row.iter()
                .zip(weights)
                .fold(bias, |sum, (x, w)| sum + x * w)
        };
        let outputs = || weight.chunks(shape[1]).zip(&bias);
        let scores = |row: &Vec<f64>| outputs().map(|(w, &b)| score(row, w, b)).collect();
        self.rows.iter().map(scores).collect()
    }
}

/// A `.npy` file's bytes before its data.
pub fn npy_header(dtype: &str, fortran_order: bool, shape: &str) -> Vec<u8> {
    let order = if fortran_order { "True" } else { "False" };
    let text = format!("{{'descr': '{dtype}', 'fortran_order': {order}, 'shape': ({shape})}}\n");
    [
        b"\x93NUMPY\x01\x00",
        &[text.len() as u8, 0][..],
        text.as_bytes(),
    ]
    .concat()
}

pub fn number(result: &Value, field: &str) -> f64 {
    result[field]
        .as_f64()
        .unwrap_or_else(|| panic!("no number {field} in {result}"))
}

#[track_caller]
pub fn assert_close(a: f64, b: f64, tolerance: f64) {
    assert!(
        (a - b).abs() <= tolerance,
        "{a} and {b} differ by more than {tolerance}"
    );
}
