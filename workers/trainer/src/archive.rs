//! One walk over the solver's state that serves to save it, to restore it and to measure it.

use zerocopy::{FromBytes, IntoBytes};

/// Sees state as one run of bytes, and copies a window of that run out or in. So state of any size
/// passes through a small buffer, with one walk for each window.
///
/// A `visit` method destructures its struct without `..`, so that a new field does not compile
/// until it has been visited, or named as one that every run rebuilds. The lengths that it shows
/// must follow from the data and the options alone. Whoever changes what is visited, or what it
/// means, raises `REVISION` in `solver/saga/save.rs`.
pub(crate) struct StateVisitor<'a> {
    at: usize,
    start: usize,
    window: &'a mut [u8],
    restores: bool,
}

impl<'a> StateVisitor<'a> {
    /// Copies the state's bytes from `start` on into `window`.
    pub(crate) fn saving(start: usize, window: &'a mut [u8]) -> Self {
        Self {
            at: 0,
            start,
            window,
            restores: false,
        }
    }

    /// The reverse.
    pub(crate) fn restoring(start: usize, window: &'a mut [u8]) -> Self {
        Self {
            restores: true,
            ..Self::saving(start, window)
        }
    }

    /// The bytes that `visit` shows.
    pub(crate) fn length(visit: impl FnOnce(&mut StateVisitor<'_>)) -> usize {
        let mut visitor = StateVisitor::saving(0, &mut []);
        visit(&mut visitor);
        visitor.at
    }

    pub(crate) fn value<T: FromBytes + IntoBytes + ?Sized>(&mut self, value: &mut T) {
        let bytes = value.as_mut_bytes();
        let from = self.at.max(self.start);
        let to = (self.at + bytes.len()).min(self.start + self.window.len());
        if from < to {
            let state = &mut bytes[from - self.at..to - self.at];
            let window = &mut self.window[from - self.start..to - self.start];
            match self.restores {
                true => state.copy_from_slice(window),
                false => window.copy_from_slice(state),
            }
        }
        self.skip(bytes.len());
    }

    pub(crate) fn restores(&self) -> bool {
        self.restores
    }

    pub(crate) fn flag(&mut self, flag: &mut bool) {
        let mut byte = u8::from(*flag);
        self.value(&mut byte);
        *flag = byte != 0;
    }

    /// Passes over bytes that belong to other ranks.
    pub(crate) fn skip(&mut self, bytes: usize) {
        self.at += bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type State = (bool, f64, [u32; 3]);

    fn visit((flag, number, list): &mut State, visitor: &mut StateVisitor<'_>) {
        visitor.flag(flag);
        visitor.skip(2);
        visitor.value(number);
        visitor.value(list);
    }

    #[test]
    fn state_survives_windows_of_any_size() {
        let mut state = (true, -0.1, [1, u32::MAX, 3]);
        let length = StateVisitor::length(|visitor| visit(&mut state, visitor));
        assert_eq!(length, 23);
        for size in 1..=length {
            let mut copy = State::default();
            for start in (0..length).step_by(size) {
                let mut window = vec![0; size];
                visit(&mut state, &mut StateVisitor::saving(start, &mut window));
                visit(&mut copy, &mut StateVisitor::restoring(start, &mut window));
            }
            assert_eq!(copy, state);
        }
    }
}
