//! Decimal marks and thousands separators. A file has one way to write its numbers.

use crate::dialect::Decimal;
use crate::error::{Fault, quoted, refuse};
use crate::text;

const CHOOSE: &str = "give --decimal point or --decimal comma";
/// What groups digits besides the mark that is not the decimal one.
const SEPARATORS: [char; 6] = [' ', '\'', '\u{a0}', '\u{2009}', '\u{202f}', '\u{2019}'];

/// A column has a number such as `1.658`; it has one such as `950`.
const DOUBTFUL: u8 = 1;
const WHOLE: u8 = 2;

/// The numbers of one pass over a file, and what they show of its decimal mark.
pub(crate) struct DecimalParser {
    given: Option<Decimal>,
    /// The mark that goes with the file's delimiter, if one does.
    usual: Option<Decimal>,
    /// The first number with a point and the first with a comma, each with its line.
    first: [Option<(u64, String)>; 2],
    /// Some mark cannot have been a thousands separator.
    is_settled: bool,
    /// Until then, what each column has had.
    columns: Vec<u8>,
    has_groups: bool,
}

impl DecimalParser {
    /// Spreadsheets write semicolons where the comma is the decimal mark, and tabs everywhere.
    pub(crate) fn new(given: Option<Decimal>, delimiter: Option<u8>) -> DecimalParser {
        DecimalParser {
            given,
            usual: match delimiter {
                None | Some(b',' | b' ') => Some(Decimal::Point),
                Some(b';') => Some(Decimal::Comma),
                Some(_) => None,
            },
            first: [None, None],
            is_settled: false,
            columns: Vec::new(),
            has_groups: false,
        }
    }

    #[inline]
    pub(crate) fn number(&mut self, text: &[u8], line: u64, column: usize) -> Option<f64> {
        if let Some(mark) = self.given {
            return with_mark(text, mark).or_else(|| with_mark(&self.ungroup(text)?, mark));
        }
        let (value, mark) = match text::number(text) {
            Some(value) if self.is_settled && self.first[0].is_some() => return Some(value),
            Some(value) => (value, text.contains(&b'.').then_some(Decimal::Point)),
            None => (text::comma_number(text)?, Some(Decimal::Comma)),
        };
        if let Some(mark) = mark {
            self.first[mark as usize].get_or_insert_with(|| (line, quoted(text)));
            self.is_settled |= !could_be_thousands(text);
        }
        if !self.is_settled && (mark.is_some() || value.abs() >= 10.0) {
            if self.columns.len() <= column {
                self.columns.resize(column + 1, 0);
            }
            self.columns[column] |= if mark.is_some() { DOUBTFUL } else { WHOLE };
        }
        Some(value)
    }

    /// Takes note of a label. Gives its new spelling if it is a number with thousands separators.
    pub(crate) fn label(
        &mut self,
        text: &[u8],
        line: u64,
        column: usize,
    ) -> Result<Option<Vec<u8>>, String> {
        let Some(mark) = self.given else {
            return match self.number(text, line, column) {
                None if text.last().is_some_and(u8::is_ascii_digit) && is_grouped(text) => {
                    Err(self.unusable(text, None))
                }
                _ => Ok(None),
            };
        };
        if with_mark(text, mark).is_some() {
            return Ok(None);
        }
        match self.ungroup(text) {
            None if with_mark(text, mark.other()).is_some() => Err(self.unusable(text, None)),
            spelling => Ok(spelling),
        }
    }

    /// Why `text`, which reads as `value`, cannot be used as a number.
    pub(crate) fn unusable(&self, text: &[u8], value: Option<f64>) -> String {
        match self.given {
            Some(mark) if value.is_none() => {
                format!("{} is not a number with --decimal {mark}", quoted(text))
            }
            None if value.is_none() && is_grouped(text) => {
                format!(
                    "{} has thousands separators; to read them, {CHOOSE}",
                    quoted(text)
                )
            }
            _ => text::unusable(text, value),
        }
    }

    /// The mark under which thousands separators were read, if any were.
    pub(crate) fn grouping(&self) -> Option<Decimal> {
        self.given.filter(|_| self.has_groups)
    }

    /// Refuses a mixture, in which one of the two marks must be a thousands separator.
    pub(crate) fn check_row(&self) -> Result<(), Fault> {
        if let [Some((point_line, point)), Some((comma_line, comma))] = &self.first {
            refuse!(
                "line {comma_line} has {comma} with a comma, but line {point_line} has {point} \
                 with a point; if one of them separates thousands, {CHOOSE}"
            );
        }
        Ok(())
    }

    /// Refuses a file whose marks can all be read both ways, unless the mark is the usual one for
    /// its delimiter and no column has it beside whole numbers.
    pub(crate) fn check_file(&self) -> Result<(), Fault> {
        let is_mixed = self.columns.contains(&(DOUBTFUL | WHOLE));
        for (mark, first) in [Decimal::Point, Decimal::Comma]
            .into_iter()
            .zip(&self.first)
        {
            if let Some((line, number)) = first
                && !self.is_settled
                && (is_mixed || self.usual != Some(mark))
            {
                refuse!(
                    "line {line}: the {mark} in {number} may be a decimal mark or a thousands \
                     separator; give --decimal {mark} for the first, --decimal {} for the second",
                    mark.other()
                );
            }
        }
        Ok(())
    }

    #[cold]
    fn ungroup(&mut self, text: &[u8]) -> Option<Vec<u8>> {
        let plain = ungrouped(text, self.given?)?;
        self.has_groups = true;
        Some(plain)
    }
}

#[inline]
fn with_mark(text: &[u8], mark: Decimal) -> Option<f64> {
    match mark {
        Decimal::Point => text::number(text),
        Decimal::Comma if text.contains(&b'.') => None,
        Decimal::Comma => text::comma_number(text).or_else(|| text::number(text)),
    }
}

/// Whether `text` is a number with thousands separators, under either decimal mark.
pub(crate) fn is_grouped(text: &[u8]) -> bool {
    let marks = [Decimal::Point, Decimal::Comma];
    marks.iter().any(|&mark| ungrouped(text, mark).is_some())
}

/// `text` without its thousands separators, if it has some and they stand where they should: before
/// the last three digits, and then every three, or every two as in India.
fn ungrouped(text: &[u8], mark: Decimal) -> Option<Vec<u8>> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once(mark.symbol()).unwrap_or((text, ""));
    let whole = whole.strip_prefix(['-', '+']).unwrap_or(whole);
    let separates = |symbol: char| symbol == mark.other().symbol() || SEPARATORS.contains(&symbol);
    let separator = whole.chars().find(|&symbol| separates(symbol))?;
    let groups: Vec<&str> = whole.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else {
        return None;
    };
    let is_digits = |part: &&str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_regular = groups.iter().chain([&fraction]).all(is_digits)
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && (middle.iter().all(|group| group.len() == 3)
            || first.len() <= 2 && middle.iter().all(|group| group.len() == 2));
    is_regular.then(|| text.replace(separator, "").into_bytes())
}

fn could_be_thousands(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").or(text.strip_prefix(b"+"));
    match digits.unwrap_or(text) {
        [b'1'..=b'9', more @ .., b',' | b'.', a, b, c] => {
            more.len() <= 2 && [a, b, c].iter().all(|digit| digit.is_ascii_digit())
        }
        _ => false,
    }
}
