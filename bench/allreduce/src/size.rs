//! The sizes of vectors, as users write them.

use std::fmt;
use std::str::FromStr;

use bytesize::Unit;
use serde::{Deserialize, Serialize};

use crate::Error;

/// The narrowest element type is this wide.
const ELEMENT_BYTES: usize = 4;
const MAX_BYTES: usize = 1 << 30;

/// The length of one rank's vector, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size(usize);

impl Size {
    pub fn bytes(self) -> usize {
        self.0
    }

    /// Reads one size, or a range such as `4..1MiB`: the powers of two, with both ends.
    pub fn parse_range(text: &str) -> Result<Vec<Size>, Error> {
        let Some((first, last)) = text.split_once("..") else {
            return Ok(vec![text.parse()?]);
        };
        let (Size(first), Size(last)) = (first.parse()?, last.parse()?);
        if !(first.is_power_of_two() && last.is_power_of_two() && first <= last) {
            return Err(Error::Invalid(format!(
                "{text:?} is not a range of sizes: write two powers of two, the smaller first, \
                 as in 4..1MiB"
            )));
        }
        let powers = first.ilog2()..=last.ilog2();
        Ok(powers.map(|power| Size(1 << power)).collect())
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Size, Error> {
        match parse_bytes(text) {
            Some(bytes @ 1..=MAX_BYTES) if bytes.is_multiple_of(ELEMENT_BYTES) => Ok(Size(bytes)),
            _ => Err(Error::Invalid(format!(
                "{text:?} is not a size: write a multiple of {ELEMENT_BYTES} bytes up to {}, \
                 as in 32, 1KiB or 4MiB",
                Size(MAX_BYTES)
            ))),
        }
    }
}

fn parse_bytes(text: &str) -> Option<usize> {
    let (number, unit) = match text.find(char::is_alphabetic) {
        Some(at) => (&text[..at], text[at..].trim().parse().ok()?),
        None => (text, Unit::Byte),
    };
    let bytes = unit.bytes().checked_mul(number.trim().parse().ok()?)?;
    // `4K` is 4,000 bytes to `bytesize` and 4,096 to other benchmarks, so only binary units pass.
    usize::try_from(bytes)
        .ok()
        .filter(|_| unit.bytes().is_power_of_two())
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&wiresum_bench_common::format_bytes(self.0 as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units() {
        for (text, bytes) in [("32", 32), ("32B", 32), ("1KiB", 1024), (" 4 mib", 4 << 20)] {
            assert_eq!(text.parse::<Size>().unwrap().bytes(), bytes);
        }
    }

    #[test]
    fn sizes_that_are_not_whole_elements_or_too_large_are_refused() {
        for text in [
            "",
            "0",
            "6",
            "-4",
            "1kB",
            "1.5KiB",
            "2GiB",
            "17179869184GiB",
        ] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_range_is_the_powers_of_two_with_both_ends() {
        let sizes = Size::parse_range("256..1KiB").unwrap();
        assert_eq!(sizes, [256, 512, 1024].map(Size));
        for text in ["8..4", "12..64", "4..100", "4..", "..4", "4..8..16"] {
            assert!(Size::parse_range(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_unit_that_could_be_decimal_or_binary_is_refused() {
        for text in ["4K", "4k", "4KB", "1M", "1MB", "1G"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
