//! The fuzz targets, in one program that `FUZZ_TARGET` directs. See `docs/fuzzing.md`.
//!
//! With the feature `libfuzzer` it is a fuzzer. Without, it runs the files that it is given.

#![cfg_attr(all(feature = "libfuzzer", not(test)), no_main)]

#[cfg(not(test))]
mod driver;
mod federation;
mod files;
mod grpc;
mod http;
mod input;
mod memory;
mod packets;
#[cfg(test)]
mod replay;

const TARGETS: &[Target] = &[
    packets::DATAGRAM,
    packets::FRAME,
    packets::STATUS,
    packets::NATIVE,
    packets::SWITCHML,
    grpc::TARGET,
    http::TARGET,
    files::LIBSVM,
    files::CSV,
    files::ARRAY,
    files::CONVERTED,
    files::MODEL,
    files::CHECKPOINT,
    files::REPORT,
    federation::LEDGER,
    federation::OTHERS,
];

/// What an input of a few KiB may make a target hold at once.
const MEMORY: usize = 96 << 20;

struct Target {
    name: &'static str,
    /// Panics at a finding. Returns whether the input was good, as each seed must be.
    run: fn(&[u8]) -> bool,
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    fn check(&self, input: &[u8]) -> bool {
        let (is_good, peak) = memory::measure(|| (self.run)(input));
        assert!(peak <= MEMORY, "{} bytes took {peak}", input.len());
        is_good
    }
}

/// Text for a terminal has one line, and nothing that a terminal would act on.
#[track_caller]
fn assert_printable(message: impl ToString) {
    let message = message.to_string();
    let is_plain = !message.is_empty() && !message.contains(char::is_control);
    assert!(is_plain, "{message:?}");
}

#[cfg(not(any(test, feature = "libfuzzer")))]
fn main() {
    driver::run_files();
}
