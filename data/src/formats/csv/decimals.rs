//! Decimal points and decimal commas. A file may use either, but not both.

use crate::error::{Fault, quoted};
use crate::text;

/// What a pass has seen of the way numbers are written, each with its first line.
#[derive(Default)]
pub(super) struct Decimals {
    point: Option<(u64, String)>,
    comma: Option<(u64, String)>,
    /// Some comma cannot have been a thousands separator.
    comma_is_decimal: bool,
}

impl Decimals {
    #[inline]
    pub(super) fn number(&mut self, text: &[u8], line: u64) -> Option<f64> {
        if let Some(value) = text::number(text) {
            if self.point.is_none() && text.contains(&b'.') {
                self.point = Some((line, quoted(text)));
            }
            return Some(value);
        }
        let value = text::comma_number(text)?;
        self.comma.get_or_insert_with(|| (line, quoted(text)));
        self.comma_is_decimal |= !could_be_thousands(text);
        Some(value)
    }

    /// Refuses a mixture, in which one of the two marks must be a thousands separator.
    pub(super) fn check_row(&self) -> Result<(), Fault> {
        match (&self.point, &self.comma) {
            (Some((point_line, point)), Some((comma_line, comma))) => Err(Fault::Invalid(format!(
                "line {comma_line} has {comma} with a comma, but line {point_line} has {point} \
                 with a point; use one decimal mark, and no thousands separators"
            ))),
            _ => Ok(()),
        }
    }

    /// Refuses a file whose commas can all be read both ways. Semicolons settle it: spreadsheets
    /// write them where the comma is the decimal mark.
    pub(super) fn check_file(&self, separator: u8) -> Result<(), Fault> {
        match &self.comma {
            Some((line, comma)) if !self.comma_is_decimal && separator != b';' => Err(Fault::at(
                format!("line {line}"),
                format!(
                    "the comma in {comma} may be a decimal mark or a thousands separator; write \
                     numbers with a decimal point and no separators"
                ),
            )),
            _ => Ok(()),
        }
    }
}

fn could_be_thousands(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").or(text.strip_prefix(b"+"));
    match digits.unwrap_or(text) {
        [b'1'..=b'9', more @ .., b',', a, b, c] => {
            more.len() <= 2 && [a, b, c].iter().all(|digit| digit.is_ascii_digit())
        }
        _ => false,
    }
}
