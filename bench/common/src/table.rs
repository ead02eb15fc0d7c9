//! Tables for the terminal.

use std::fmt;

/// Lines the cells up. The first `words` columns are set to the left, and the others to the right.
pub fn write_table(
    f: &mut fmt::Formatter<'_>,
    lines: &[impl AsRef<[String]>],
    words: usize,
) -> fmt::Result {
    for line in lines {
        for (column, cell) in line.as_ref().iter().enumerate() {
            let widths = lines
                .iter()
                .map(|line| line.as_ref()[column].chars().count());
            let width = widths.max().unwrap_or(0);
            match column {
                0 => write!(f, "{cell:width$}")?,
                _ if column < words => write!(f, "  {cell:width$}")?,
                _ => write!(f, "  {cell:>width$}")?,
            }
        }
        writeln!(f)?;
    }
    Ok(())
}
