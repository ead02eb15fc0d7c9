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

/// Room for [`Decoded`] elements.
#[derive(Default)]
pub(super) struct Buffers {
    narrow: Vec<f32>,
    wide: Vec<f64>,
}

#[derive(Clone, Copy)]
pub(super) enum Decoded<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
}

impl Decoded<'_> {
    /// The position of the first value that is not finite as an `f32`.
    pub(super) fn first_unusable(self) -> Option<usize> {
        fn find(mut values: impl Iterator<Item = f32> + Clone) -> Option<usize> {
            // A fold has no early exit, so it is vectorised.
            match values.clone().fold(true, |all, it| all & it.is_finite()) {
                true => None,
                false => values.position(|it| !it.is_finite()),
            }
        }
        match self {
            Decoded::F32(values) => find(values.iter().copied()),
            Decoded::F64(values) => find(values.iter().map(|&value| value as f32)),
        }
    }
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

    /// The elements in `bytes` as features, in the narrower float if that holds all of their kind.
    /// Strings become NaN.
    pub(super) fn decode<'a>(self, bytes: &[u8], buffers: &'a mut Buffers) -> Decoded<'a> {
        let Buffers { narrow, wide } = buffers;
        narrow.clear();
        wide.clear();
        match self.kind {
            Kind::Bool => self.map(bytes, narrow, |[byte]| f32::from(byte != 0)),
            Kind::Pixel => self.map(bytes, narrow, |[byte]| f32::from(byte) / 255.0),
            Kind::U8 => self.map(bytes, narrow, |[byte]| f32::from(byte)),
            Kind::I8 => self.map(bytes, narrow, |raw| i8::from_le_bytes(raw).into()),
            Kind::U16 => self.map(bytes, narrow, |raw| u16::from_le_bytes(raw).into()),
            Kind::I16 => self.map(bytes, narrow, |raw| i16::from_le_bytes(raw).into()),
            Kind::U32 => self.map(bytes, wide, |raw| u32::from_le_bytes(raw).into()),
            Kind::I32 => self.map(bytes, wide, |raw| i32::from_le_bytes(raw).into()),
            Kind::U64 => self.map(bytes, wide, |raw| u64::from_le_bytes(raw) as f64),
            Kind::I64 => self.map(bytes, wide, |raw| i64::from_le_bytes(raw) as f64),
            Kind::F16 => self.map(bytes, narrow, |raw| f16::from_le_bytes(raw).to_f32()),
            Kind::F32 => self.map(bytes, narrow, f32::from_le_bytes),
            Kind::F64 => self.map(bytes, wide, f64::from_le_bytes),
            Kind::Bytes(_) | Kind::Unicode(_) => {
                narrow.extend(bytes.chunks(self.size()).map(|_| f32::NAN));
            }
        }
        match wide.is_empty() {
            true => Decoded::F32(narrow),
            false => Decoded::F64(wide),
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
