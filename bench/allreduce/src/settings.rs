//! What to measure, and the limits on it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::series::Series;
use crate::{Baseline, Error};

/// The narrowest element type is this wide.
const ELEMENT_BYTES: usize = 4;
const MAX_BYTES: usize = 1 << 30;
const MAX_SIZES: usize = 64;
const MAX_ITERATIONS: u64 = 10_000_000;
const MAX_REPEATS: u64 = 100;
const MAX_WARM_UP: Duration = Duration::from_secs(60);
const UNITS: [(&str, usize); 4] = [
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("B", 1),
];

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    pub sizes: Vec<Size>,
    pub element: ElementType,
    /// Our floats are summed in blocks, at a bounded error. A baseline sums them as it always does.
    pub block: bool,
    /// Timed calls for each size. Without it, as many as fit in 0.3 s for each repeat.
    pub iterations: Option<u64>,
    /// How long untimed calls run before each size of each repeat.
    pub warm_up: Duration,
    /// The systems take turns this often, so that a change in the machine's load hits all.
    pub repeats: u64,
    /// A label for the results. Without it they bear their system's name.
    pub name: Option<String>,
    /// The other systems to measure.
    pub baselines: Vec<Baseline>,
    /// Further arguments for `mpirun`.
    pub mpi_args: Vec<String>,
    /// Where [`Report::save`](crate::Report::save) writes.
    pub csv: Option<PathBuf>,
    pub hdr_log: Option<PathBuf>,
}

impl Settings {
    pub fn new(sizes: Vec<Size>) -> Settings {
        Settings {
            sizes,
            element: ElementType::I32,
            block: false,
            iterations: None,
            warm_up: Duration::from_millis(50),
            repeats: 3,
            name: None,
            baselines: Vec::new(),
            mpi_args: Vec::new(),
            csv: None,
            hdr_log: None,
        }
    }

    /// Each once, in the order of their rows.
    pub(crate) fn baselines(&self) -> impl Iterator<Item = Baseline> {
        let all = Baseline::ALL.iter().copied();
        all.filter(|baseline| self.baselines.contains(baseline))
    }

    pub(crate) fn empty_series(&self) -> Vec<Series> {
        vec![Series::default(); self.sizes.len()]
    }

    /// Checks the limits for `ranks` ranks on this machine.
    pub(crate) fn check(&self, ranks: usize) -> Result<(), Error> {
        let invalid = |message| Err(Error::Invalid(message));
        let count = self.sizes.len();
        if !(1..=MAX_SIZES).contains(&count) {
            return invalid(format!("a run takes 1 to {MAX_SIZES} sizes, not {count}"));
        }
        if let Some(calls) = self
            .iterations
            .filter(|k| !(1..=MAX_ITERATIONS).contains(k))
        {
            return invalid(format!(
                "a run takes 1 to {MAX_ITERATIONS} iterations, not {calls}"
            ));
        }
        let repeats = self.repeats;
        if !(1..=MAX_REPEATS).contains(&repeats) {
            return invalid(format!(
                "a run takes 1 to {MAX_REPEATS} repeats, not {repeats}"
            ));
        }
        if self.block && self.element == ElementType::I32 {
            return invalid("--precision block is for floats: add --type f32 or f64".into());
        }
        let (element, width) = (self.element, self.element.bytes());
        if let Some(size) = self.sizes.iter().find(|size| size.0 % width != 0) {
            return invalid(format!(
                "{size} is not a whole number of {element}: give a multiple of {width} bytes"
            ));
        }
        // A rank holds its vector, and either library may hold two more of that size.
        let fits = |size: &&Size| (3 * size.0 as u64).saturating_mul(ranks as u64) <= memory();
        match self.sizes.iter().find(|size| !fits(size)) {
            Some(size) => invalid(format!(
                "{ranks} vectors of {size} and their copies do not fit in this machine's {} MiB: \
                 use a smaller size or fewer workers",
                memory() >> 20
            )),
            None => Ok(()),
        }
    }
}

/// Reads `200ms`, `2s` or a number of seconds.
pub fn parse_warm_up(text: &str) -> Result<Duration, Error> {
    let units = [("ms", 1e3), ("s", 1.0), ("", 1.0)];
    let time = units.into_iter().find_map(|(unit, in_a_second)| {
        let number: f64 = text.trim().strip_suffix(unit)?.trim().parse().ok()?;
        Duration::try_from_secs_f64(number / in_a_second).ok()
    });
    time.filter(|time| *time <= MAX_WARM_UP).ok_or_else(|| {
        Error::Invalid(format!(
            "{text:?} is not a time from 0 to {} s: write it as in 200ms or 2s",
            MAX_WARM_UP.as_secs()
        ))
    })
}

#[allow(
    clippy::useless_conversion,
    reason = "the field is 32 bits wide on some targets"
)]
fn memory() -> u64 {
    let info = rustix::system::sysinfo();
    u64::from(info.totalram) * u64::from(info.mem_unit)
}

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
        let lower = text.trim().to_ascii_lowercase();
        let split = |(unit, scale): (&str, usize)| {
            Some((lower.strip_suffix(&unit.to_ascii_lowercase())?, scale))
        };
        let (number, scale) = UNITS.into_iter().find_map(split).unwrap_or((&lower, 1));
        let bytes = number
            .trim()
            .parse()
            .ok()
            .and_then(|n: usize| n.checked_mul(scale));
        match bytes {
            Some(bytes @ 1..=MAX_BYTES) if bytes.is_multiple_of(ELEMENT_BYTES) => Ok(Size(bytes)),
            _ => Err(Error::Invalid(format!(
                "{text:?} is not a size: write a multiple of {ELEMENT_BYTES} bytes up to {}, \
                 as in 32, 1KiB or 4MiB",
                Size(MAX_BYTES)
            ))),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = UNITS
            .into_iter()
            .find(|(_, scale)| self.0.is_multiple_of(*scale));
        let (unit, scale) = whole.unwrap_or(("B", 1));
        write!(f, "{} {unit}", self.0 / scale)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ElementType {
    I32,
    F32,
    F64,
}

impl ElementType {
    fn bytes(self) -> usize {
        match self {
            ElementType::I32 | ElementType::F32 => 4,
            ElementType::F64 => 8,
        }
    }
}

impl FromStr for ElementType {
    type Err = Error;

    fn from_str(text: &str) -> Result<ElementType, Error> {
        match text {
            "i32" => Ok(ElementType::I32),
            "f32" => Ok(ElementType::F32),
            "f64" => Ok(ElementType::F64),
            _ => Err(Error::Invalid(format!(
                "{text:?} is not a type: use i32, f32 or f64"
            ))),
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            ElementType::I32 => "i32",
            ElementType::F32 => "f32",
            ElementType::F64 => "f64",
        })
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
    fn a_warm_up_is_in_seconds_unless_it_says_otherwise() {
        for (text, milliseconds) in [("0", 0), ("250ms", 250), ("1.5s", 1500), ("2", 2000)] {
            assert_eq!(parse_warm_up(text).unwrap().as_millis(), milliseconds);
        }
        for text in ["", "s", "-1", "61", "nan", "1min"] {
            assert!(parse_warm_up(text).is_err(), "{text}");
        }
    }

    #[test]
    fn vectors_beyond_the_machines_memory_are_refused() {
        let settings = Settings::new(vec![Size(MAX_BYTES)]);
        let error = settings.check(1 << 20).unwrap_err();
        assert!(error.to_string().contains("do not fit"), "{error}");
    }
}
