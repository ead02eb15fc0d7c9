//! What a target is, and what all of them check.

use crate::memory;

/// What an input of a few KiB may make a target hold at once.
pub const MEMORY: usize = 96 << 20;

pub struct Target {
    pub name: &'static str,
    /// Panics at a finding. Returns whether the input was good, as each seed must be.
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    pub fn check(&self, input: &[u8]) -> bool {
        let (is_good, peak) = memory::measure(|| (self.run)(input));
        assert!(peak <= MEMORY, "{} bytes took {peak}", input.len());
        is_good
    }
}

/// Text for a terminal has one line, and nothing that a terminal would act on.
#[track_caller]
pub fn assert_printable(message: impl ToString) {
    let message = message.to_string();
    let is_plain = !message.is_empty() && !message.contains(char::is_control);
    assert!(is_plain, "{message:?}");
}
