//! An axis: its range, its ticks and their names.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use wiresum_bench_common::format_bytes;

use crate::results::PERCENTILES;

const MOST_TICKS: usize = 9;
/// Values beyond these are left out, which keeps all arithmetic on a range finite.
const LARGEST: f64 = 1e100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scale {
    Linear,
    /// Linear, from zero.
    Amount,
    Log,
    /// Logarithmic, with ticks at powers of two.
    Bytes,
    /// The same, for whole numbers.
    Workers,
    /// The place of a percentile in [`PERCENTILES`].
    Percentile,
}

impl Scale {
    fn is_log(self) -> bool {
        matches!(self, Scale::Log | Scale::Bytes | Scale::Workers)
    }

    pub(super) fn shows(self, value: f64) -> bool {
        value.abs() <= LARGEST && (!self.is_log() || value >= 1.0 / LARGEST)
    }

    /// The value's position on a linear line.
    fn place(self, value: f64) -> f64 {
        if self.is_log() { value.log2() } else { value }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Axis {
    scale: Scale,
    range: Range<f64>,
    ticks: Vec<f64>,
}

impl Axis {
    /// One that holds `values`, of which there are some, and which the scale shows.
    pub(super) fn around(scale: Scale, values: impl Iterator<Item = f64> + Clone) -> Axis {
        let least = values.clone().fold(f64::INFINITY, f64::min);
        let most = values.clone().fold(f64::NEG_INFINITY, f64::max);
        let ticks = match scale {
            Scale::Linear => even_ticks(least, most),
            Scale::Amount => even_ticks(least.min(0.0), most),
            Scale::Log => decade_ticks(least, most),
            Scale::Bytes | Scale::Workers => chosen_ticks(values, least, most),
            Scale::Percentile => (0..PERCENTILES.len()).map(|it| it as f64).collect(),
        };
        let (least, most) = (least.min(ticks[0]), most.max(ticks[ticks.len() - 1]));
        let margin = match scale.place(most) - scale.place(least) {
            0.0 => 1.0,
            span => 0.03 * span,
        };
        let range = match scale {
            Scale::Amount => least..most + margin,
            _ if scale.is_log() => least / margin.exp2()..most * margin.exp2(),
            _ => least - margin..most + margin,
        };
        Axis {
            scale,
            range,
            ticks,
        }
    }
}

/// Round numbers from at most `least` to at least `most`.
fn even_ticks(least: f64, most: f64) -> Vec<f64> {
    let span = (most - least).max(most.abs() * 1e-4).max(1e-12);
    let decade = 10_f64.powf((span / 6.0).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|step| step * decade);
    let step = steps
        .find(|step| span / step <= 6.0)
        .unwrap_or(10.0 * decade);
    let counts = (least / step).floor() as i64..=(most / step).ceil() as i64;
    counts.map(|count| count as f64 * step).collect()
}

/// Powers of ten around the values, with 2 and 5 times them if those are few.
fn decade_ticks(least: f64, most: f64) -> Vec<f64> {
    let (low, high) = (least.log10().floor() as i32, most.log10().ceil() as i32);
    let stride = (high - low)
        .max(1)
        .unsigned_abs()
        .div_ceil(MOST_TICKS as u32 - 1);
    let multiples: &[f64] = if most / least < 300.0 {
        &[1.0, 2.0, 5.0]
    } else {
        &[1.0]
    };
    let powers = (low..=high + stride as i32).step_by(stride as usize);
    let ticks = powers.flat_map(|power| multiples.iter().map(move |it| it * 10_f64.powi(power)));
    let ticks = Vec::from_iter(ticks);
    let first = ticks.iter().rposition(|&tick| tick <= least).unwrap_or(0);
    let last = ticks.iter().position(|&tick| tick >= most);
    ticks[first..=last.unwrap_or(ticks.len() - 1)].to_vec()
}

/// The values themselves if they lie well apart, or else powers of two.
fn chosen_ticks(values: impl Iterator<Item = f64>, least: f64, most: f64) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.dedup();
    let room = (most / least).log2() / (MOST_TICKS + 1) as f64;
    if values
        .windows(2)
        .all(|pair| (pair[1] / pair[0]).log2() >= room)
    {
        return values;
    }
    let powers = least.log2().floor() as i32..=most.log2().ceil() as i32;
    let stride = powers.clone().count().div_ceil(MOST_TICKS + 1);
    powers.step_by(stride).map(|it| 2_f64.powi(it)).collect()
}

fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.8e}").parse().unwrap_or(value);
    match rounded.abs() {
        0.0 => "0".into(),
        1e-3..1e3 => rounded.to_string(),
        1e3..1e6 => format!("{}k", number(rounded / 1e3)),
        1e6..1e9 => format!("{}M", number(rounded / 1e6)),
        _ => format!("{rounded:e}"),
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let [start, end, place] =
            [self.range.start, self.range.end, *value].map(|it| self.scale.place(it));
        from + ((place - start) / (end - start) * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        match hint.weight().allow_light_points() {
            true => Vec::new(),
            false => self.ticks.clone(),
        }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        match self.scale {
            Scale::Bytes => format_bytes(*value as u64),
            Scale::Workers => value.to_string(),
            Scale::Percentile => format!("p{}", PERCENTILES[*value as usize].1),
            _ => number(*value),
        }
    }
}
