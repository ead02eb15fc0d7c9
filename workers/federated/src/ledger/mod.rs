//! The ledger: a header, one line a round and a closing line, each chained to the one before.
//! docs/ledger.md specifies it.

mod book;
mod entry;
mod verify;

pub(crate) use book::{Book, Bookmark};
pub(crate) use entry::{Header, Participant, Record, Signed, commitment, model_digest};
pub use verify::{Audit, verify, verify_file};
