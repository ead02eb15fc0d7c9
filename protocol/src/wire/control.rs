//! Control messages: joining, heartbeats and leaving.
//!
//! A reader ignores bytes past the fields that it knows, so a later release can append more.

use super::{MAGIC, VERSION};
use crate::{JobId, JobKey, Nonce, Rank, RankSet, Seq, Shape, Token};

/// Every request is padded to this size. Until a sender has shown a cookie, or in answer to a
/// heartbeat, no reply is longer: the switch cannot amplify traffic at a forged source.
pub const MIN_REQUEST: usize = 48;

/// A rank's request to join. It is repeated until the answer is `Welcome` or `Refused`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Join {
    pub nonce: Nonce,
    /// From `Retry`: proof that the sender receives at its source address.
    pub cookie: u64,
    /// From `Waiting`: proof that the sender was alive at that roll call.
    pub roll: u64,
    pub rank: Rank,
    /// The most that this rank can take. The payload is 0 while it still probes the path.
    pub offer: Shape,
    pub timeout_ms: u32,
    pub name: String,
}

/// What a rank needs to take part in a job that has started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Welcome {
    pub nonce: Nonce,
    pub job: JobKey,
    pub shape: Shape,
    pub heartbeat_ms: u32,
    pub engine: String,
}

/// Why a job can go no further. A job keeps its first fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Silent {
        rank: Rank,
        for_ms: u64,
    },
    /// `rank` left, holding every sum before `at`.
    Left {
        rank: Rank,
        at: Seq,
    },
    /// The ranks' calls differ from `at` on.
    Mismatch {
        at: Seq,
    },
}

impl Fault {
    /// The first packet that may never be summed.
    pub fn starts_at(self) -> Seq {
        match self {
            Fault::Silent { .. } => Seq(0),
            Fault::Left { at, .. } | Fault::Mismatch { at } => at,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Join(Join),
    Retry {
        nonce: Nonce,
        cookie: u64,
        max_payload: u16,
    },
    /// `contested`: another process holds the place, and is being asked whether it lives.
    Waiting {
        nonce: Nonce,
        roll: u64,
        missing: RankSet,
        contested: bool,
    },
    Welcome(Welcome),
    Refused {
        nonce: Nonce,
        reason: String,
    },
    Heartbeat {
        job: JobKey,
        rank: Rank,
        roll: u64,
    },
    /// The answer to a heartbeat.
    Pulse {
        job: JobKey,
        roll: u64,
        fault: Option<Fault>,
    },
    Leave {
        job: JobKey,
        rank: Rank,
        at: Seq,
        mismatch: bool,
    },
    /// The answer to `Leave`, and to a heartbeat with a token that the switch does not know.
    NoSuchJob {
        job: JobKey,
    },
}

/// A value with one spelling on the wire.
trait Field: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Option<Self>;
}

macro_rules! integer_fields {
    ($($int:ty),*) => {$(
        impl Field for $int {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}

/// A struct is its fields, in the order listed.
macro_rules! struct_fields {
    ($($name:ident { $($field:tt),* })*) => {$(
        impl Field for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some($name { $($field: Field::take(input)?),* })
            }
        }
    )*};
}

/// An enum is one byte for the variant, then its fields in the order listed.
macro_rules! enum_fields {
    ($name:ident: $($tag:literal => $variant:ident { $($field:tt: $value:ident),* })*) => {
        impl Field for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $($name::$variant { $($field: $value),* } => {
                        out.push($tag);
                        $($value.put(out);)*
                    })*
                }
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                match u8::take(input)? {
                    $($tag => Some($name::$variant { $($field: Field::take(input)?),* }),)*
                    _ => None,
                }
            }
        }
    };
}

integer_fields!(u8, u16, u32, u64);

struct_fields! {
    Rank { 0 }
    RankSet { 0 }
    Seq { 0 }
    Nonce { 0 }
    JobId { 0 }
    Token { 0 }
    JobKey { id, token }
    Shape { ranks, window, payload }
    Join { nonce, cookie, roll, rank, offer, timeout_ms, name }
    Welcome { nonce, job, shape, heartbeat_ms, engine }
}

enum_fields! { Fault:
    1 => Silent { rank: a, for_ms: b }
    2 => Left { rank: a, at: b }
    3 => Mismatch { at: a }
}

enum_fields! { Message:
    0x10 => Join { 0: a }
    0x11 => Retry { nonce: a, cookie: b, max_payload: c }
    0x12 => Waiting { nonce: a, roll: b, missing: c, contested: d }
    0x13 => Welcome { 0: a }
    0x14 => Refused { nonce: a, reason: b }
    0x15 => Heartbeat { job: a, rank: b, roll: c }
    0x16 => Pulse { job: a, roll: b, fault: c }
    0x17 => Leave { job: a, rank: b, at: c, mismatch: d }
    0x18 => NoSuchJob { job: a }
}

impl Field for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        Some(u8::take(input)? != 0)
    }
}

impl<T: Field> Field for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        match bool::take(input)? {
            true => T::take(input).map(Some),
            false => Some(None),
        }
    }
}

/// Text is cut so that a message fits the smallest path that we accept.
const MAX_TEXT: usize = 480;

impl Field for String {
    fn put(&self, out: &mut Vec<u8>) {
        let fits = (0..=MAX_TEXT.min(self.len())).rfind(|&len| self.is_char_boundary(len));
        let text = &self[..fits.unwrap_or(0)];
        (text.len() as u16).put(out);
        out.extend(text.as_bytes());
    }

    /// Control characters are refused, as this text ends up in logs and terminals.
    fn take(input: &mut &[u8]) -> Option<Self> {
        let len = usize::from(u16::take(input)?);
        let text = std::str::from_utf8(input.split_off(..len)?).ok()?;
        (!text.contains(char::is_control)).then(|| text.to_owned())
    }
}

impl Message {
    pub fn parse(datagram: &[u8]) -> Option<Message> {
        let message = Message::take(&mut datagram.strip_prefix(&[MAGIC, VERSION])?)?;
        (!message.is_request() || datagram.len() >= MIN_REQUEST).then_some(message)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = vec![MAGIC, VERSION];
        self.put(&mut out);
        if self.is_request() && out.len() < MIN_REQUEST {
            out.resize(MIN_REQUEST, 0);
        }
        out
    }

    fn is_request(&self) -> bool {
        matches!(
            self,
            Message::Join(_) | Message::Heartbeat { .. } | Message::Leave { .. }
        )
    }
}
