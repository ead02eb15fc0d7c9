//! Checkpoints, with their checksum made right. A run that takes one ends, with a finite model.

use std::fs;

use twox_hash::XxHash3_64;
use wiresum_data::{Bits, Source};
use wiresum_trainer::Family;
use wiresum_trainer::model::{Checkpoint, Files};

use super::model::fit;
use super::{DENSE, SPARSE, TABLE, path, write};
use crate::Target;
use crate::input::Input;

pub const CHECKPOINT: Target = Target {
    name: "checkpoint",
    run,
    seeds: || (0..RUNS.len() as u8).map(seed).collect(),
};

/// One for each kernel: the data, the model and the bits.
const RUNS: [(&str, Family, u32); 3] = [
    (TABLE, Family::Softmax, 32),
    (SPARSE, Family::Logistic, 32),
    (DENSE, Family::Poisson, 4),
];
const PREAMBLE: &[u8] = b"WSUMCKPT\x01\0\0\0";

fn train(choice: u8, epochs: usize) -> Option<()> {
    let (text, family, bits) = Input(&[choice]).choose(&RUNS);
    let mut files = Files::new(Source::new(write("data", text)));
    files.data.bits = Bits::new(bits).unwrap();
    let checkpoint = files.checkpoint.insert(Checkpoint::new(path("state")));
    checkpoint.resume = true;
    fit(&files, family, epochs)
}

/// A choice of run, a line with the header, and the frames after it.
fn run(input: &[u8]) -> bool {
    resume(input, 4)
}

fn resume(input: &[u8], epochs: usize) -> bool {
    let mut input = Input(input);
    let (choice, header) = (input.byte(), input.until(b'\n'));
    let lengths = [4 + header.len(), header.len()].map(|it| (it as u32).to_le_bytes());
    let mut file = [PREAMBLE, lengths.as_flattened(), header, input.0].concat();
    file.extend(XxHash3_64::oneshot(&file).to_le_bytes());
    write("state", file);
    train(choice, epochs).is_some()
}

fn seed(choice: u8) -> Vec<u8> {
    let _ = fs::remove_file(path("state"));
    train(choice, 2).unwrap();
    let file = fs::read(path("state")).unwrap();
    let framed = &file[PREAMBLE.len() + 4..file.len() - 8];
    let (length, rest) = framed.split_first_chunk().unwrap();
    let (header, frames) = rest.split_at(u32::from_le_bytes(*length) as usize);
    [&[choice], header, b"\n", frames].concat()
}

#[test]
fn a_header_cannot_claim_memory_for_epochs_that_the_file_lacks() {
    let seed = seed(0);
    let mut input = Input(&seed);
    let header = String::from_utf8_lossy(input.until(b'\n'));
    let header = header.replace("\"epochs\":2", "\"epochs\":20000000");
    let claim = [header.as_bytes(), b"\n", input.0].concat();
    let (is_taken, peak) = crate::memory::measure(|| resume(&claim, usize::MAX));
    assert!(!is_taken && peak < crate::target::MEMORY, "{peak}");
}
