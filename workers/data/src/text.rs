//! What the text formats share: encodings, line ends and numbers.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::quoted;

/// The text of `source` with no byte-order mark, UTF-16 turned into UTF-8, and `\n` line ends.
pub fn decode(source: impl Read) -> impl Read {
    let source = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source);
    UnixLines {
        source,
        after_return: false,
    }
}

struct UnixLines<R> {
    source: R,
    after_return: bool,
}

impl<R> UnixLines<R> {
    /// Rewrites `\r\n` and `\r` in place, and gives the new length.
    fn rewrite(&mut self, text: &mut [u8]) -> usize {
        if !self.after_return && !text.contains(&b'\r') {
            return text.len();
        }
        let mut kept = 0;
        for at in 0..text.len() {
            let byte = text[at];
            text[kept] = if byte == b'\r' { b'\n' } else { byte };
            kept += usize::from(!(self.after_return && byte == b'\n'));
            self.after_return = byte == b'\r';
        }
        kept
    }
}

impl<R: Read> Read for UnixLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.source.read(buffer)?;
            let kept = self.rewrite(&mut buffer[..count]);
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}

/// A number with a decimal point. `nan` and `inf` count: [`in_range`] is what refuses them.
#[inline]
pub(crate) fn number(text: &[u8]) -> Option<f64> {
    fast_float2::parse(text).ok()
}

/// A number with a decimal comma.
pub(crate) fn comma_number(text: &[u8]) -> Option<f64> {
    let comma = text.iter().position(|&byte| byte == b',')?;
    let mut buffer = [0; 64];
    let copy = buffer.get_mut(..text.len())?;
    copy.copy_from_slice(text);
    copy[comma] = b'.';
    number(copy)
}

/// `value`, if it is finite in the precision of the kernels.
#[inline]
pub(crate) fn in_range(value: f64) -> Option<f64> {
    /// The least that rounds to an infinite `f32`.
    const LIMIT: f64 = f32::MAX as f64 + (1u128 << 103) as f64;
    (value.abs() < LIMIT).then_some(value)
}

/// Why `text`, which reads as `value`, cannot be used as a number.
pub(crate) fn unusable(text: &[u8], value: Option<f64>) -> String {
    let problem = match value {
        None => "is not a number",
        Some(_) if text.iter().any(u8::is_ascii_digit) => {
            "is beyond the range of a 32-bit float (3.4e38); scale the column down"
        }
        Some(_) => "is not a finite number; fill the value in or remove the row",
    };
    format!("{} {problem}", quoted(text))
}

/// `True` and `False`, in any letter case, as 1 and 0.
pub(crate) fn boolean(text: &[u8]) -> Option<f64> {
    let is = |word: &str| text.eq_ignore_ascii_case(word.as_bytes());
    is("true").then_some(1.0).or(is("false").then_some(0.0))
}

/// Whether `text` is one of the ways in which programs write "no value".
pub(crate) fn is_missing_mark(text: &[u8]) -> bool {
    const MARKS: [&str; 8] = ["na", "n/a", "<na>", "#n/a", "null", "none", "?", "-"];
    let spreadsheet_error = text.starts_with(b"#") && matches!(text.last(), Some(b'!' | b'?'));
    spreadsheet_error
        || MARKS
            .iter()
            .any(|mark| text.eq_ignore_ascii_case(mark.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_ends_where_an_f32_overflows() {
        let limit = 3.402_823_567_797_336_6e38_f64;
        for value in [limit.next_down(), limit, -limit, f64::NAN] {
            assert_eq!(in_range(value).is_some(), (value as f32).is_finite());
        }
    }

    #[test]
    fn a_line_end_split_between_two_reads_is_one_line_end() {
        let pieces = b"one line\r".chain(&b"\n"[..]).chain(&b"b\r\rc\n"[..]);
        assert_eq!(
            io::read_to_string(decode(pieces)).unwrap(),
            "one line\nb\n\nc\n"
        );
    }
}
