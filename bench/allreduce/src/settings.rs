//! What to measure, and the limits on it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};
use wiresum_collective::Protocol;

use crate::series::Series;
use crate::workload::Case;
use crate::{Error, Load, Size};

const MAX_SIZES: usize = 64;
/// Sizes times loads.
const MAX_CASES: usize = 256;
const MAX_ITERATIONS: u64 = 10_000_000;
const MAX_REPEATS: u64 = 100;
const MAX_WARM_UP: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Settings {
    pub sizes: Vec<Size>,
    /// An open loop at each of these rates, for each size. With none, calls are made back to back.
    pub loads: Vec<Load>,
    /// Whether to split the time of our calls into its parts.
    pub breakdown: bool,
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
    /// Each once, in the order of their rows.
    pub(crate) fn baselines(&self) -> impl Iterator<Item = Baseline> {
        let all = Baseline::ALL.iter().copied();
        all.filter(|baseline| self.baselines.contains(baseline))
    }

    pub(crate) fn cases(&self) -> impl Iterator<Item = Case> {
        Case::all(&self.sizes, &self.loads)
    }

    pub(crate) fn empty_series(&self) -> Vec<Series> {
        self.cases().map(|_| Series::default()).collect()
    }

    /// Refuses what a job of this kind cannot do.
    pub(crate) fn check_job(
        &self,
        protocol: Protocol,
        has_channels: bool,
        threads: usize,
    ) -> Result<(), Error> {
        let is_offloaded =
            |it: &Baseline| matches!(it, Baseline::MpiWiresum | Baseline::TorchWiresum);
        Err(Error::Invalid(match self.baselines().find(is_offloaded) {
            _ if self.breakdown && threads > 1 => {
                "--breakdown follows one thread of each rank: leave --threads out".into()
            }
            _ if protocol != Protocol::MpiTofino => return Ok(()),
            _ if self.element != ElementType::I32 => {
                format!("mpitofino sums only i32, not {}", self.element)
            }
            _ if has_channels || threads > 1 => {
                "an mpitofino job has one channel: leave --channels and --threads out".into()
            }
            Some(baseline) => format!(
                "--baseline {baseline} goes through the library, which does not speak mpitofino"
            ),
            None => return Ok(()),
        }))
    }

    /// Checks the limits for `ranks` ranks on this machine.
    pub(crate) fn check(&self, ranks: usize) -> Result<(), Error> {
        let invalid = |message| Err(Error::Invalid(message));
        let count = self.sizes.len();
        if !(1..=MAX_SIZES).contains(&count) {
            return invalid(format!("a run takes 1 to {MAX_SIZES} sizes, not {count}"));
        }
        let cases = count * self.loads.len();
        if cases > MAX_CASES {
            return invalid(format!(
                "a run takes up to {MAX_CASES} pairs of a size and a load, not {cases}"
            ));
        }
        if let Some(baseline) = self.baselines().next().filter(|_| cases > 0) {
            return invalid(format!(
                "--baseline {baseline} makes its calls back to back, which cannot be compared with an open loop: leave it or --load out"
            ));
        }
        let distinct = BTreeSet::from_iter(
            self.cases()
                .map(|it| (it.size.bytes(), it.load.map(|load| load.0))),
        );
        if self.hdr_log.is_some() && distinct.len() < self.cases().count() {
            return invalid(
                "--hdr-log names a result by its size and load, so give each only once".into(),
            );
        }
        let calls = self.iterations.unwrap_or(1);
        if !(1..=MAX_ITERATIONS).contains(&calls) {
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
        if self.block && !matches!(self.element, ElementType::F32 | ElementType::F64) {
            return invalid(
                "--precision block is for 32- and 64-bit floats: give --type f32 or f64".into(),
            );
        }
        let (element, width) = (self.element, self.element.bytes());
        let mut summing = self.baselines().filter(|&it| it != Baseline::Echo);
        if let Some(baseline) = summing.next().filter(|_| width == 2) {
            return invalid(format!(
                "--baseline {baseline} takes no {element}: measure it with --type f32 at twice the sizes"
            ));
        }
        if let Some(size) = self.sizes.iter().find(|size| size.bytes() % width != 0) {
            return invalid(format!(
                "{size} is not a whole number of {element}: give a multiple of {width} bytes"
            ));
        }
        // A rank holds its vector, and either library may hold two more of that size.
        let fits =
            |size: &&Size| (3 * size.bytes() as u64).saturating_mul(ranks as u64) <= memory();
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

/// A system that can be measured beside the library. They are in the order of their rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Baseline {
    /// Open MPI.
    Mpi,
    /// The same program with our component.
    MpiWiresum,
    /// `torch.distributed` with its Gloo backend.
    Gloo,
    /// The same script with our backend.
    TorchWiresum,
    /// The same packets, sent straight back: the limit of the links.
    Echo,
}

impl Baseline {
    pub const ALL: &[Baseline] = Baseline::VARIANTS;

    /// The value of `--baseline`, and of `system` in the results.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", parse_err_ty = Error, parse_err_fn = unknown_type)]
pub enum ElementType {
    I32,
    F16,
    Bf16,
    F32,
    F64,
}

impl ElementType {
    fn bytes(self) -> usize {
        match self {
            ElementType::F16 | ElementType::Bf16 => 2,
            ElementType::I32 | ElementType::F32 => 4,
            ElementType::F64 => 8,
        }
    }
}

fn unknown_type(text: &str) -> Error {
    Error::Invalid(format!(
        "{text:?} is not a type: use i32, f16, bf16, f32 or f64"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Settings {
        pub(crate) fn new(sizes: Vec<Size>) -> Settings {
            Settings {
                sizes,
                loads: Vec::new(),
                breakdown: false,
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
        let settings = Settings::new(vec!["1GiB".parse().unwrap()]);
        let error = settings.check(1 << 20).unwrap_err();
        assert!(error.to_string().contains("do not fit"), "{error}");
    }
}
