//! An axis: its range, its ticks and their names.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use wiresum_bench_common::format_bytes;

const MOST_TICKS: usize = 11;
/// Their names, such as `512 KiB`, are wide.
const MOST_SIZE_TICKS: usize = 8;
/// Values beyond these are left out, which keeps all arithmetic on a range finite.
const LARGEST: f64 = 1e100;
/// One call in a hundred million is slower. No run has so many.
pub(crate) const HIGHEST_PERCENT: f64 = 99.999_999;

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
    /// In percent, and logarithmic in what is left to 100, so each further nine takes as much room.
    Percentile,
    /// The same, with ticks that read as shares.
    Share,
}

impl Scale {
    fn is_log(self) -> bool {
        matches!(self, Scale::Log | Scale::Bytes | Scale::Workers)
    }

    fn is_nines(self) -> bool {
        matches!(self, Scale::Percentile | Scale::Share)
    }

    pub(super) fn shows(self, value: f64) -> bool {
        match self.is_nines() {
            true => (0.0..=HIGHEST_PERCENT).contains(&value),
            false => value.abs() <= LARGEST && (!self.is_log() || value >= 1.0 / LARGEST),
        }
    }

    /// The value's position on a linear line.
    fn place(self, value: f64) -> f64 {
        match self {
            _ if self.is_log() => value.log2(),
            _ if self.is_nines() => -(100.0 - value).log2(),
            _ => value,
        }
    }

    fn value_at(self, place: f64) -> f64 {
        match self {
            _ if self.is_log() => place.exp2(),
            _ if self.is_nines() => 100.0 - (-place).exp2(),
            _ => place,
        }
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
            Scale::Percentile | Scale::Share => nines_ticks(least, most),
        };
        let (least, most) = (least.min(ticks[0]), most.max(ticks[ticks.len() - 1]));
        let margin = match scale.place(most) - scale.place(least) {
            0.0 => 1.0,
            span => 0.03 * span,
        };
        let range = match scale {
            Scale::Amount => least..most + margin,
            _ => {
                scale.value_at(scale.place(least) - margin)
                    ..scale.value_at(scale.place(most) + margin)
            }
        };
        Axis {
            scale,
            range,
            ticks,
        }
    }

    /// Linear, from zero to exactly `most`.
    pub(super) fn up_to(most: f64) -> Axis {
        let most = most.max(1e-3);
        let mut ticks = even_ticks(0.0, most);
        ticks.retain(|&tick| tick <= most);
        Axis {
            scale: Scale::Amount,
            range: 0.0..most,
            ticks,
        }
    }

    /// Of its ticks.
    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        self.ticks.iter().map(|tick| self.format_ext(tick))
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

/// Powers of ten, with 2 and 5 times them if those are few.
fn decade_ticks(least: f64, most: f64) -> Vec<f64> {
    let multiples: &[f64] = if most / least < 3000.0 {
        &[1.0, 2.0, 5.0]
    } else {
        &[1.0]
    };
    let powers = least.log10().floor() as i32..=most.log10().ceil() as i32;
    let ticks = powers.flat_map(|power| multiples.iter().map(move |it| it * 10_f64.powi(power)));
    let mut ticks = Vec::from_iter(ticks);
    // A short axis needs the ticks around its values. A long one has enough among them.
    if most / least >= 30.0 {
        ticks.retain(|tick| (least..=most).contains(tick));
        let stride = ticks.len().div_ceil(MOST_TICKS);
        return ticks.into_iter().step_by(stride).collect();
    }
    let first = ticks.iter().rposition(|&tick| tick <= least).unwrap_or(0);
    let last = ticks.iter().position(|&tick| tick >= most);
    ticks[first..=last.unwrap_or(ticks.len() - 1)].to_vec()
}

/// 50, 90, 99 and so on, as far as `most`.
fn nines_ticks(least: f64, most: f64) -> Vec<f64> {
    let left = (1..=8).map(|nines| 10_f64.powi(2 - nines));
    let left = left.take_while(|left| 100.0 - most <= 1.001 * left);
    let mut ticks = Vec::from_iter([50.0].into_iter().chain(left.map(|left| 100.0 - left)));
    // On a longer axis 0 would touch 50.
    if least < 50.0 && ticks.len() <= 6 {
        ticks.insert(0, 0.0);
    }
    ticks
}

/// The values themselves if they lie well apart, or else powers of two.
fn chosen_ticks(values: impl Iterator<Item = f64>, least: f64, most: f64) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.dedup();
    let room = (most / least).log2() / MOST_SIZE_TICKS as f64;
    if values
        .windows(2)
        .all(|pair| (pair[1] / pair[0]).log2() >= room)
    {
        return values;
    }
    let powers = least.log2().floor() as i32..=most.log2().ceil() as i32;
    let stride = powers.clone().count().div_ceil(MOST_SIZE_TICKS);
    powers.step_by(stride).map(|it| 2_f64.powi(it)).collect()
}

/// Short enough for a tick.
pub(crate) fn number(value: f64) -> String {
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
            Scale::Percentile => format!("p{}", number(*value)),
            Scale::Share => format!("{}%", number(*value)),
            _ => number(*value),
        }
    }
}
