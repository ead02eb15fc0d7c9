//! A fuzzer's bytes as a list of choices.

/// Past its end it gives zeros.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        options[usize::from(self.byte()) % options.len()]
    }

    /// Up to 255 bytes, after their number.
    pub fn bytes(&mut self) -> &'a [u8] {
        let length = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }

    /// The bytes before the next `mark`, or all.
    pub fn until(&mut self, mark: u8) -> &'a [u8] {
        let mut parts = self.0.splitn(2, |&byte| byte == mark);
        let before = parts.next().unwrap_or_default();
        self.0 = parts.next().unwrap_or_default();
        before
    }
}

/// What [`Input::bytes`] reads.
pub fn counted(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len().try_into().unwrap()], bytes].concat()
}
