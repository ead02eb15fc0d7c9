//! Spare buffers, so that a steady stream of calls allocates nothing.

#[derive(Default)]
pub(crate) struct Buffers(Vec<Vec<u8>>);

impl Buffers {
    const MAX_COUNT: usize = 256;
    const MAX_BYTES: usize = 64 << 20;

    /// One that has room for `len` bytes, if there is one: fresh memory costs more than the copy.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        match self.0.iter().rposition(|buffer| buffer.capacity() >= len) {
            Some(index) => self.0.swap_remove(index),
            None => self.0.pop().unwrap_or_default(),
        }
    }

    pub fn zeros(&mut self, len: usize) -> Vec<u8> {
        let mut buffer = self.take(len);
        buffer.resize(len, 0);
        buffer
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() > 0 && self.has_room_for(buffer.capacity()) {
            buffer.clear();
            self.0.push(buffer);
        }
    }

    /// Among calls of mixed sizes every buffer grows to the largest in time, so few large ones stay.
    fn has_room_for(&self, bytes: usize) -> bool {
        const SMALL: usize = 4 << 10;
        const MAX_LARGE: usize = 16;
        const ALWAYS_KEPT: usize = 1 << 20;
        let sizes = self.0.iter().map(Vec::capacity);
        let large = || sizes.clone().filter(|&size| size > SMALL);
        let is_cheap = || bytes <= SMALL || large().sum::<usize>() + bytes <= ALWAYS_KEPT;
        let is_worth_it =
            || large().count() < MAX_LARGE && large().sum::<usize>() + bytes <= Self::MAX_BYTES;
        self.0.len() < Self::MAX_COUNT && (is_cheap() || is_worth_it())
    }
}
