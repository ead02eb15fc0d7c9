//! The ledger: a header, one line a round and a closing line, each chained to the one before.
//! docs/federated-security.md specifies it.

mod entry;
mod verify;
mod writer;

pub(crate) use entry::{Header, Participant, Record, SignedRecord, commitment, point_digest};
pub use verify::{Audit, verify, verify_file};
pub(crate) use writer::{LedgerTail, LedgerWriter};
