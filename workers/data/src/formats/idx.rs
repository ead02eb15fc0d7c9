//! IDX, the format of MNIST: two zero bytes, the element type, the number of dimensions, each
//! dimension's length, then the elements. All of it is big-endian.

use super::array::Array;
use super::element::{Element, Kind};
use crate::error::{Fault, refuse};

pub(super) fn header(head: &[u8]) -> Result<Option<Array>, Fault> {
    let &[0, 0, code, dimensions, ref rest @ ..] = head else {
        return Ok(None);
    };
    let kind = match code {
        0x08 => Kind::Pixel,
        0x09 => Kind::I8,
        0x0b => Kind::I16,
        0x0c => Kind::I32,
        0x0d => Kind::F32,
        0x0e => Kind::F64,
        _ => return Ok(None),
    };
    let Some(lengths) = rest.as_chunks().0.get(..usize::from(dimensions)) else {
        refuse!("the file is cut short inside its IDX header");
    };
    let length = |&raw| u32::from_be_bytes(raw) as usize;
    let shape: Vec<usize> = lengths.iter().map(length).collect();
    let element = Element {
        kind,
        big_endian: true,
    };
    Array::new(element, &shape, false, 4 + 4 * shape.len()).map(Some)
}
