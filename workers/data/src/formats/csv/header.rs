//! The names in a table's header.

use std::io::Read;

use super::cells::{Cell, Cells};
use crate::error::{Fault, quoted, refuse};

/// Names that mark the label column.
const LABEL_NAMES: [&str; 5] = ["label", "labels", "target", "class", "y"];
/// The names of a header with more columns or bytes than these are not kept.
const MAX_NAMES: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 2 << 20;

pub(super) fn is_label_name(text: &[u8]) -> bool {
    let same = |name: &&str| text.eq_ignore_ascii_case(name.as_bytes());
    LABEL_NAMES.iter().any(same)
}

/// What a header says. A table without one has the default.
#[derive(Default)]
pub(super) struct Header {
    pub(super) names: Option<Vec<String>>,
    /// The first column has no name: it holds the row numbers that pandas and R write.
    pub(super) has_index: bool,
    /// The columns with the name that was asked for: exactly, and in any letter case.
    exact: Vec<usize>,
    similar: Vec<usize>,
    /// The first few columns with one of the [`LABEL_NAMES`], and whether that is `y`.
    marked: Vec<(usize, bool)>,
    has_x: bool,
}

impl Header {
    /// Reads the next record, looking out for the column named `wanted`.
    pub(super) fn read(
        cells: &mut Cells<impl Read>,
        width: usize,
        wanted: Option<&str>,
    ) -> Result<Header, Fault> {
        let mut header = Header {
            names: (width <= MAX_NAMES).then(Vec::new),
            ..Header::default()
        };
        let mut bytes = 0;
        while let Some(cell) = cells.next()?.filter(|cell| cell.position < width) {
            let name = name_of(&cell);
            header.has_index |= cell.position == 0 && matches!(&*name, "" | "#" | "Unnamed: 0");
            if wanted == Some(&name) {
                header.exact.push(cell.position);
            } else if wanted.is_some_and(|wanted| fold(wanted) == fold(&name)) {
                header.similar.push(cell.position);
            }
            if is_label_name(name.as_bytes()) && header.marked.len() < LABEL_NAMES.len() {
                let is_y = name.eq_ignore_ascii_case("y");
                header.marked.push((cell.position, is_y));
            }
            header.has_x |= name.eq_ignore_ascii_case("x");
            bytes += name.len();
            header.names.take_if(|_| bytes > MAX_NAME_BYTES);
            if let Some(names) = &mut header.names {
                names.push(name);
            }
            if cell.ends_record {
                break;
            }
        }
        Ok(header)
    }

    /// For a header that was read, and whose names were not kept.
    pub(super) fn note(&self) -> Option<String> {
        self.names.is_none().then(|| {
            format!(
                "the header has over {MAX_NAMES} names or {} MiB, so columns are known by position",
                MAX_NAME_BYTES >> 20
            )
        })
    }

    /// The columns that their names mark as the label. Beside `x` and another such name, `y` is
    /// a coordinate.
    pub(super) fn marked(&self) -> Vec<usize> {
        let is_plane = self.has_x && self.marked.iter().any(|&(_, is_y)| !is_y);
        let marked = self.marked.iter().filter(|&&(_, is_y)| !(is_y && is_plane));
        marked.map(|&(position, _)| position).collect()
    }

    /// The column with the name that [`read`](Self::read) looked out for. If several have
    /// exactly that name, it is the one at the `expected` position.
    pub(super) fn wanted(
        &self,
        name: &str,
        expected: Option<usize>,
    ) -> Result<Option<usize>, Fault> {
        match (&self.exact[..], &self.similar[..]) {
            ([], []) => Ok(None),
            ([only], _) | ([], [only]) => Ok(Some(*only)),
            (exact, _) if expected.is_some_and(|at| exact.contains(&at)) => Ok(expected),
            _ => refuse!(
                "several columns are named {}; give --label a number",
                quoted(name)
            ),
        }
    }
}

pub(super) fn name_of(cell: &Cell) -> String {
    // NumPy writes its header as a comment.
    let text = cell.text.strip_prefix(b"# ").filter(|_| cell.position == 0);
    let text = text.map_or(cell.text, <[u8]>::trim_ascii);
    // Latin-1 gives any bytes a reading of their own, which is all that matching needs.
    String::from_utf8(text.to_vec())
        .unwrap_or_else(|_| text.iter().copied().map(char::from).collect())
}

/// A name without what exports change: letter case, and the marks between words.
pub fn fold(name: &str) -> String {
    name.to_lowercase().replace([' ', '_'], "")
}
