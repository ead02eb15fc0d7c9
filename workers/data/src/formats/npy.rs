//! NumPy's `.npy`: a magic string, a version, the header's length, then a Python dictionary such
//! as `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }`, then the elements.

use super::array::Array;
use super::element::{Element, Kind};
use crate::error::{Fault, quoted, refuse};

/// The longest string element, in characters.
const MAX_STRING: usize = 4096;

pub(super) fn header(head: &[u8]) -> Result<Option<Array>, Fault> {
    let Some(rest) = head.strip_prefix(b"\x93NUMPY") else {
        return Ok(None);
    };
    let (start, length) = match *rest {
        [1, _, a, b, ..] => (10, usize::from(u16::from_le_bytes([a, b]))),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        [major @ (0 | 4..), ..] => refuse!(".npy version {major} is unknown; 1 to 3 are read"),
        _ => refuse!("the file is cut short inside its .npy header"),
    };
    let Some(dictionary) = head.get(start..start + length) else {
        refuse!("the .npy header is cut short or damaged: it claims {length} bytes");
    };
    let dictionary = String::from_utf8_lossy(dictionary).replace('"', "'");
    if field(&dictionary, "descr").is_some_and(|descr| descr.starts_with('[')) {
        refuse!("the array has named fields; save a plain array of numbers");
    }
    let Some((descr, column_major, shape)) = parse(&dictionary) else {
        refuse!("the .npy header is damaged: {}", quoted(&dictionary));
    };
    let Some(element) = element(descr) else {
        refuse!(
            "the dtype {} is not supported; save the array with .astype(\"float32\"), or labels \
             that are words with .astype(str), of up to {MAX_STRING} characters",
            quoted(descr)
        );
    };
    Array::new(element, &shape, column_major, start + length).map(Some)
}

/// The text from the value of `key` on.
fn field<'a>(dictionary: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = dictionary.split_once(&format!("'{key}'"))?;
    Some(rest.trim_start().strip_prefix(':')?.trim_start())
}

fn parse(dictionary: &str) -> Option<(&str, bool, Vec<usize>)> {
    let between = |key, open, close| {
        let value: &str = field(dictionary, key)?.strip_prefix(open)?;
        Some(value.split_once(close)?.0)
    };
    let column_major = match field(dictionary, "fortran_order")? {
        order if order.starts_with("True") => true,
        order if order.starts_with("False") => false,
        _ => return None,
    };
    let shape = between("shape", '(', ')')?.split(',').map(str::trim);
    // Python 2 wrote long integers with an L.
    let length = |text: &str| text.trim_end_matches('L').parse().ok();
    let shape: Option<_> = shape.filter(|text| !text.is_empty()).map(length).collect();
    Some((between("descr", '\'', '\'')?, column_major, shape?))
}

fn element(descr: &str) -> Option<Element> {
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let (letter, size) = code.split_at_checked(1)?;
    let kind = match (letter, size.parse().ok()?) {
        ("b", 1) => Kind::Bool,
        ("u", 1) => Kind::U8,
        ("u", 2) => Kind::U16,
        ("u", 4) => Kind::U32,
        ("u", 8) => Kind::U64,
        ("i", 1) => Kind::I8,
        ("i", 2) => Kind::I16,
        ("i", 4) => Kind::I32,
        ("i", 8) => Kind::I64,
        ("f", 2) => Kind::F16,
        ("f", 4) => Kind::F32,
        ("f", 8) => Kind::F64,
        ("S", length @ 1..=MAX_STRING) => Kind::Bytes(length),
        ("U", length @ 1..=MAX_STRING) => Kind::Unicode(length),
        _ => return None,
    };
    Some(Element {
        kind,
        big_endian: descr.starts_with('>'),
    })
}
