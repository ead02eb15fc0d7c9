//! Sets of CPUs, in the kernel's notation: `0-3,8`.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

/// In ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cpus(Vec<u32>);

impl Cpus {
    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.0.iter().copied()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.0.binary_search(&cpu).is_ok()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn highest(&self) -> Option<u32> {
        self.0.last().copied()
    }
}

impl FromIterator<u32> for Cpus {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Cpus {
        let mut cpus = Vec::from_iter(cpus);
        cpus.sort_unstable();
        cpus.dedup();
        Cpus(cpus)
    }
}

impl FromStr for Cpus {
    type Err = ParseIntError;

    fn from_str(list: &str) -> Result<Cpus, ParseIntError> {
        let mut cpus = Vec::new();
        for range in list.split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cpus.extend(first.parse::<u32>()?..=last.parse()?);
        }
        Ok(cpus.into_iter().collect())
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, run) in self.0.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Cpus {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl<'de> serde::Deserialize<'de> for Cpus {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Cpus, D::Error> {
            let list = String::deserialize(deserializer)?;
            list.parse().map_err(serde::de::Error::custom)
        }
    }

    #[test]
    fn lists_are_read_and_written_as_the_kernel_does() {
        let cpus: Cpus = "8,0-2,3,10-11".parse().unwrap();
        assert_eq!(Vec::from_iter(cpus.iter()), [0, 1, 2, 3, 8, 10, 11]);
        assert_eq!(cpus.to_string(), "0-3,8,10-11");
        assert!("".parse::<Cpus>().unwrap().is_empty());
        assert!("0-x".parse::<Cpus>().is_err());
    }
}
