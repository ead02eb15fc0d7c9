//! Which of a point and a comma marks a table's decimals, and which groups its thousands.

use wiresum_data::Decimal;

/// These group thousands in some countries, and mark decimals in none.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// The only mark with which `number` makes sense, if there is just one.
pub(super) fn shown_by(number: &str) -> Option<Decimal> {
    let fits = |decimal: Decimal| {
        let plain = normalise(number, decimal);
        plain.is_some_and(|plain| plain.parse::<f64>().is_ok())
    };
    match (fits(Decimal::Point), fits(Decimal::Comma)) {
        (true, false) => Some(Decimal::Point),
        (false, true) => Some(Decimal::Comma),
        _ => None,
    }
}

/// With a decimal point and no groups. `None` if a separator is out of place.
fn normalise(number: &str, decimal: Decimal) -> Option<String> {
    let (mark, other) = match decimal {
        Decimal::Point => ('.', ','),
        Decimal::Comma => (',', '.'),
    };
    let is_separator = |c: char| c == other || SPACERS.contains(&c);
    let (whole, rest) = number.split_at(number.find(mark).unwrap_or(number.len()));
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let mut groups = whole.split(is_separator);
    let first = groups.next()?;
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && is_digits(first)
        && groups.all(|group| group.len() == 3 && is_digits(group));
    ((first == whole || is_grouped) && !rest.contains(other))
        .then(|| whole.replace(is_separator, "") + &rest.replace(mark, "."))
}

/// `number` as Rust reads it. The error goes on a sentence that quotes it.
pub(super) fn plain(number: &str, decimal: Option<Decimal>) -> Result<String, &'static str> {
    let [point, comma] = [Decimal::Point, Decimal::Comma].map(|it| normalise(number, it));
    match (decimal, point, comma) {
        (Some(Decimal::Point), Some(plain), _) | (Some(Decimal::Comma), _, Some(plain)) => {
            Ok(plain)
        }
        (Some(Decimal::Point), None, Some(_)) => Err("but this file's decimal mark is a point"),
        (Some(Decimal::Comma), Some(_), None) => Err("but this file's decimal mark is a comma"),
        (None, Some(point), Some(comma)) if point != comma && point.parse::<f64>().is_ok() => Err(
            "which may have decimals or a thousands separator; give --decimal point or --decimal comma",
        ),
        _ => Ok(normalise(number, Decimal::Point).unwrap_or_else(|| number.into())),
    }
}
