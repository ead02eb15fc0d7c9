//! Tables and sizes, for people.

use std::fmt;

use bytesize::Unit;
use comfy_table::{CellAlignment, Table, presets};

/// Lines the cells up. The first `words` columns are set to the left, and the others to the right.
pub fn write_table(
    f: &mut fmt::Formatter<'_>,
    lines: &[impl AsRef<[String]>],
    words: usize,
) -> fmt::Result {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(lines.iter().map(AsRef::as_ref));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { 2 }, 0));
        if index >= words.max(1) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(f, "{table}")
}

/// In the largest binary unit that divides it, so that nothing is rounded.
pub fn format_bytes(bytes: u64) -> String {
    let mut units = [Unit::GibiByte, Unit::MebiByte, Unit::KibiByte].into_iter();
    let unit = units.find(|unit| bytes.is_multiple_of(unit.bytes()));
    let unit = unit.unwrap_or(Unit::Byte);
    format!("{} {}", bytes / unit.bytes(), unit.symbol())
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Sample;

    impl fmt::Display for Sample {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            let lines = [["a", "path", "µs", "n"], ["bcd", "e f", "1.25", "12 "]];
            write_table(f, &lines.map(|line| line.map(String::from)), 2)
        }
    }

    #[test]
    fn columns_are_two_spaces_apart_with_words_left_and_numbers_right() {
        assert_eq!(
            Sample.to_string(),
            "a    path    µs    n\nbcd  e f   1.25  12 \n"
        );
    }

    #[test]
    fn sizes_are_exact() {
        assert_eq!(
            [32, 1536, 4 << 20].map(format_bytes),
            ["32 B", "1536 B", "4 MiB"]
        );
    }
}
