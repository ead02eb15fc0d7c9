//! The fields of a converted file's index: little-endian numbers, and lists that start with their
//! length in bytes.

use zerocopy::{FromBytes, Immutable, IntoBytes};

const _: () = assert!(
    cfg!(target_endian = "little"),
    "values are stored as in memory"
);

#[derive(Default)]
pub(super) struct FieldWriter(pub(super) Vec<u8>);

impl FieldWriter {
    pub(super) fn number(&mut self, number: u64) {
        self.0.extend(number.to_le_bytes());
    }

    pub(super) fn list<T: IntoBytes + Immutable>(&mut self, items: &[T]) {
        self.number(size_of_val(items) as u64);
        self.0.extend_from_slice(items.as_bytes());
    }

    pub(super) fn texts<'a>(&mut self, texts: impl Iterator<Item = &'a str> + Clone) {
        self.number(texts.clone().count() as u64);
        texts.for_each(|text| self.list(text.as_bytes()));
    }
}

/// Each method gives `None` if the bytes do not hold such a field.
pub(super) struct FieldReader<'a>(pub(super) &'a [u8]);

impl FieldReader<'_> {
    pub(super) fn number(&mut self) -> Option<u64> {
        u64::read_from_bytes(self.0.split_off(..8)?).ok()
    }

    pub(super) fn count(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    pub(super) fn list<T: FromBytes>(&mut self) -> Option<Vec<T>> {
        let length = self.count()?;
        let items = self.0.split_off(..length)?.chunks(size_of::<T>());
        items.map(|item| T::read_from_bytes(item).ok()).collect()
    }

    pub(super) fn texts(&mut self) -> Option<Vec<String>> {
        let count = self.count()?;
        (0..count)
            .map(|_| String::from_utf8(self.list()?).ok())
            .collect()
    }
}
