//! Labels that come in a file of their own.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::decimals::DecimalParser;
use crate::dialect::Decimal;
use crate::error::Fault;
use crate::input::{self, Input};
use crate::labels::{LabelsBuilder, MAX_LABEL};
use crate::{formats, text};

/// Reads an array, or text with one label a line, and gives the file's fingerprint.
pub(crate) fn read(
    path: &Path,
    decimal: Option<Decimal>,
    labels: &mut LabelsBuilder,
) -> Result<u64, Fault> {
    let input = Input::open(path)?;
    let head = input::head(input.bytes())?;
    let mut bytes = input.bytes();
    let mut decimals = DecimalParser::new(decimal, None);
    match formats::array(&head)? {
        Some(array) => array.read_labels(&mut bytes, labels)?,
        None => read_lines(&mut bytes, &mut decimals, labels)?,
    }
    // The same bytes are other labels under the other decimal mark.
    Ok(bytes.fingerprint()? ^ decimals.grouping().map_or(0, |mark| 1 + mark as u64))
}

fn read_lines(
    bytes: impl Read,
    decimals: &mut DecimalParser,
    labels: &mut LabelsBuilder,
) -> Result<(), Fault> {
    const MAX_LINE: usize = 4 * MAX_LABEL;
    let mut lines = BufReader::new(text::decode(bytes));
    let mut line = Vec::new();
    for number in 1u64.. {
        line.clear();
        let mut bounded = lines.by_ref().take(MAX_LINE as u64);
        let place = format_args!("line {number}");
        match bounded.read_until(b'\n', &mut line)? {
            0 => break,
            MAX_LINE => return Err(Fault::at(place, "too long for one label a line")),
            _ if line.trim_ascii().is_empty() => {}
            _ => {
                let text = line.trim_ascii();
                let spelling = decimals.label(text, number, 0);
                let spelling = spelling.map_err(|problem| Fault::at(place, problem))?;
                labels.push(spelling.as_deref().unwrap_or(text), place)?;
            }
        }
    }
    decimals.check_row()?;
    decimals.check_file()
}

/// The labels file that goes with `data` by MNIST's naming, if there is one.
pub(crate) fn beside(data: &Path) -> Option<PathBuf> {
    let name = data.file_name()?.to_str()?;
    let labels = name.replace("images", "labels").replace("idx3", "idx1");
    Some(data.with_file_name(labels)).filter(|path| name.contains("images") && path.is_file())
}
