//! The element types of binary arrays.

use half::f16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    F32,
    F64,
    /// A byte that stands for 0 to 1 as a feature, and for itself as a label.
    Pixel,
    /// A string of so many bytes, padded with zeros.
    Bytes(usize),
    /// A string of so many 32-bit code points, padded with zeros.
    Unicode(usize),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Element {
    pub(super) kind: Kind,
    pub(super) big_endian: bool,
}

impl Element {
    pub(super) fn size(self) -> usize {
        match self.kind {
            Kind::Bool | Kind::U8 | Kind::I8 | Kind::Pixel => 1,
            Kind::U16 | Kind::I16 | Kind::F16 => 2,
            Kind::U32 | Kind::I32 | Kind::F32 => 4,
            Kind::U64 | Kind::I64 | Kind::F64 => 8,
            Kind::Bytes(length) => length,
            Kind::Unicode(length) => 4 * length,
        }
    }

    pub(super) fn is_text(self) -> bool {
        matches!(self.kind, Kind::Bytes(_) | Kind::Unicode(_))
    }

    /// Appends the elements in `bytes` to `out` as features. Strings become NaN.
    pub(super) fn decode(self, bytes: &[u8], out: &mut Vec<f32>) {
        match self.kind {
            Kind::Bool => self.map(bytes, out, |[byte]| f32::from(byte != 0)),
            Kind::Pixel => self.map(bytes, out, |[byte]| f32::from(byte) / 255.0),
            Kind::U8 => self.map(bytes, out, |[byte]| f32::from(byte)),
            Kind::I8 => self.map(bytes, out, |raw| i8::from_le_bytes(raw).into()),
            Kind::U16 => self.map(bytes, out, |raw| u16::from_le_bytes(raw).into()),
            Kind::I16 => self.map(bytes, out, |raw| i16::from_le_bytes(raw).into()),
            Kind::U32 => self.map(bytes, out, |raw| u32::from_le_bytes(raw) as f32),
            Kind::I32 => self.map(bytes, out, |raw| i32::from_le_bytes(raw) as f32),
            Kind::U64 => self.map(bytes, out, |raw| u64::from_le_bytes(raw) as f32),
            Kind::I64 => self.map(bytes, out, |raw| i64::from_le_bytes(raw) as f32),
            Kind::F16 => self.map(bytes, out, |raw| f16::from_le_bytes(raw).to_f32()),
            Kind::F32 => self.map(bytes, out, f32::from_le_bytes),
            Kind::F64 => self.map(bytes, out, |raw| f64::from_le_bytes(raw) as f32),
            Kind::Bytes(_) | Kind::Unicode(_) => {
                out.extend(bytes.chunks(self.size()).map(|_| f32::NAN));
            }
        }
    }

    /// Appends `convert` of each element's bytes, put in little-endian order.
    fn map<const N: usize, T>(
        self,
        bytes: &[u8],
        out: &mut Vec<T>,
        convert: impl Fn([u8; N]) -> T,
    ) {
        let elements = bytes.as_chunks::<N>().0.iter().copied();
        if self.big_endian {
            out.extend(elements.map(|mut raw| {
                raw.reverse();
                convert(raw)
            }));
        } else {
            out.extend(elements.map(convert));
        }
    }

    /// One element as text, with nothing lost.
    pub(super) fn spell(self, bytes: &[u8]) -> Vec<u8> {
        let unsigned = |bytes: &[u8]| {
            let shift_in = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
            match self.big_endian {
                true => bytes.iter().fold(0, shift_in),
                false => bytes.iter().rfold(0, shift_in),
            }
        };
        let text = match self.kind {
            Kind::Bytes(_) => return bytes.iter().copied().take_while(|&b| b != 0).collect(),
            Kind::Unicode(_) => (bytes.chunks(4).map(unsigned))
                .take_while(|&code| code != 0)
                .map(|code| char::from_u32(code as u32).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect(),
            Kind::I8 | Kind::I16 | Kind::I32 | Kind::I64 => {
                let unused = 64 - 8 * bytes.len();
                ((unsigned(bytes) << unused) as i64 >> unused).to_string()
            }
            Kind::F16 => f16::from_bits(unsigned(bytes) as u16).to_string(),
            Kind::F32 => f32::from_bits(unsigned(bytes) as u32).to_string(),
            Kind::F64 => f64::from_bits(unsigned(bytes)).to_string(),
            Kind::Bool | Kind::Pixel | Kind::U8 | Kind::U16 | Kind::U32 | Kind::U64 => {
                unsigned(bytes).to_string()
            }
        };
        text.into_bytes()
    }
}
