//! What the user says of how a CSV file is written.

use std::str::FromStr;

/// How a CSV file is written. What is `None` is told from the file, if it shows that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Dialect {
    /// What stands between the cells.
    pub delimiter: Option<Delimiter>,
    /// Whether the table's first line names the columns.
    pub header: Option<bool>,
    /// The decimal mark. Once it is known, thousands separators are read too.
    pub decimal: Option<Decimal>,
}

/// A tab, a space, or an ASCII symbol that is no part of a number or a quote.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Delimiter(pub(crate) u8);

impl FromStr for Delimiter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Delimiter, Self::Err> {
        match text.as_bytes() {
            b"tab" | b"\\t" | b"\t" => Ok(Delimiter(b'\t')),
            b"space" | b" " => Ok(Delimiter(b' ')),
            &[symbol] if symbol.is_ascii_punctuation() && !b"\".+-".contains(&symbol) => {
                Ok(Delimiter(symbol))
            }
            _ => Err("give `tab`, `space`, or one ASCII symbol other than \" . + and -"),
        }
    }
}

/// What stands before a number's fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", parse_err_ty = String, parse_err_fn = no_such_mark)]
pub enum Decimal {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

fn no_such_mark(_: &str) -> String {
    "the decimal mark is `point` or `comma`".into()
}

impl Decimal {
    pub(crate) fn symbol(self) -> char {
        match self {
            Decimal::Point => '.',
            Decimal::Comma => ',',
        }
    }

    pub(crate) fn other(self) -> Decimal {
        match self {
            Decimal::Point => Decimal::Comma,
            Decimal::Comma => Decimal::Point,
        }
    }
}
