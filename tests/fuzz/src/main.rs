//! The fuzz targets, in one program that `FUZZ_TARGET` directs. See `docs/development.md`.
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
mod target;
mod targets;

use target::{Target, assert_printable};

#[cfg(not(any(test, feature = "libfuzzer")))]
fn main() {
    driver::run_files();
}
