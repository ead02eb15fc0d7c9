//! One walk over the solver's state that serves to save it, to restore it and to measure it.

use zerocopy::{FromBytes, IntoBytes};

/// Reads or overwrites each piece of state that it is shown.
///
/// A `visit` method destructures its struct without `..`, so that a new field does not compile
/// until it has been visited, or named as one that every run rebuilds. The lengths that it shows
/// must follow from the data and the options alone. Whoever changes what is visited, or what it
/// means, raises `solver::REVISION`.
pub(crate) struct Visitor<'a>(pub &'a mut dyn FnMut(&mut [u8]));

impl Visitor<'_> {
    pub(crate) fn value<T: FromBytes + IntoBytes + ?Sized>(&mut self, value: &mut T) {
        (self.0)(value.as_mut_bytes());
    }
}
