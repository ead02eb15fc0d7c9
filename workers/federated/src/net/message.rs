//! A message as bytes: the lengths of its JSON and of its numbers (`u32` each), then both.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bytes::json;
use crate::error::sanitise;

const HEAD: usize = 8;

/// Clones share the numbers, so that one model can go to all clients.
#[derive(Clone)]
pub(crate) struct Message {
    pub text: Vec<u8>,
    pub numbers: Arc<[u8]>,
}

impl Message {
    pub(crate) fn new(content: &impl Serialize) -> Message {
        Message::with(content, [])
    }

    pub(crate) fn with(content: &impl Serialize, numbers: impl Into<Arc<[u8]>>) -> Message {
        let (text, numbers) = (json(content), numbers.into());
        let lengths = [text.len(), numbers.len()].map(|length| (length as u32).to_le_bytes());
        Message {
            text: [lengths.as_flattened(), &text].concat(),
            numbers,
        }
    }

    /// The length of the message that begins with `bytes`, once that can be told.
    pub(crate) fn length(bytes: &[u8]) -> Option<usize> {
        Message::lengths(bytes).map(|[text, numbers]| HEAD + text + numbers)
    }

    fn lengths(bytes: &[u8]) -> Option<[usize; 2]> {
        let lengths = bytes.as_chunks().0.first_chunk()?;
        Some(lengths.map(|length| u32::from_le_bytes(length) as usize))
    }

    /// The content of a whole message, and its numbers.
    pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), String> {
        let whole = Message::lengths(bytes).filter(|_| Message::length(bytes) == Some(bytes.len()));
        let [text, _] = whole.ok_or("its length is wrong")?;
        let (text, numbers) = bytes[HEAD..].split_at(text);
        let message = serde_json::from_slice(text).map_err(|error| sanitise(&error.to_string()))?;
        Ok((message, numbers))
    }
}
