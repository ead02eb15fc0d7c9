//! What a link does to packets: its rate and its loss.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A link's speed, counted over Ethernet frames from the destination address to the payload's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(u64);

const UNITS: [(&str, u64); 4] = [
    ("gbit", 1_000_000_000),
    ("mbit", 1_000_000),
    ("kbit", 1_000),
    ("bit", 1),
];

impl Rate {
    const MIN: Rate = Rate(100_000);
    const MAX: Rate = Rate(1_000_000_000_000);

    pub fn bits_per_second(self) -> u64 {
        self.0
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Rate, Error> {
        let lower = text.to_ascii_lowercase();
        let bits = UNITS.iter().find_map(|&(unit, scale)| {
            let number: f64 = lower.strip_suffix(unit)?.trim().parse().ok()?;
            Some((number * scale as f64).round())
        });
        match bits {
            Some(bits) if (Rate::MIN.0 as f64..=Rate::MAX.0 as f64).contains(&bits) => {
                Ok(Rate(bits as u64))
            }
            _ => Err(Error::Invalid(format!(
                "{text:?} is not a rate from {} to {}: write a number with kbit, mbit or gbit, \
                 as in 250mbit",
                Rate::MIN,
                Rate::MAX
            ))),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = UNITS
            .into_iter()
            .find(|(_, scale)| self.0.is_multiple_of(*scale));
        let (unit, scale) = whole.unwrap_or(("bit", 1));
        write!(f, "{}{unit}", self.0 / scale)
    }
}

/// The fraction of packets that a link drops in each direction: at least 0, and below 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss(f64);

impl Loss {
    pub const NONE: Loss = Loss(0.0);

    pub fn fraction(self) -> f64 {
        self.0
    }
}

impl FromStr for Loss {
    type Err = Error;

    fn from_str(text: &str) -> Result<Loss, Error> {
        match text.parse() {
            Ok(fraction) if (0.0..1.0).contains(&fraction) => Ok(Loss(fraction)),
            _ => Err(Error::Invalid(format!(
                "{text:?} is not a fraction from 0 to below 1: write 0.05 to drop 5% of packets"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_decimal_and_in_any_case() {
        for (text, bits, shown) in [
            ("1gbit", 1_000_000_000, "1gbit"),
            ("2.5Gbit", 2_500_000_000, "2500mbit"),
            ("250 mbit", 250_000_000, "250mbit"),
            ("100001bit", 100_001, "100001bit"),
        ] {
            let rate: Rate = text.parse().unwrap();
            assert_eq!(rate.bits_per_second(), bits);
            assert_eq!(rate.to_string(), shown);
        }
    }

    #[test]
    fn rates_without_a_unit_or_out_of_range_are_refused() {
        for text in [
            "", "1000000", "1gbps", "0gbit", "-1gbit", "nangbit", "99kbit", "1001gbit",
        ] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn loss_is_a_fraction_below_one() {
        assert_eq!("0".parse::<Loss>().unwrap(), Loss::NONE);
        assert_eq!("5e-2".parse::<Loss>().unwrap().fraction(), 0.05);
        for text in ["1", "5", "5%", "-0.1", "nan", ""] {
            assert!(text.parse::<Loss>().is_err(), "{text}");
        }
    }
}
