//! Datagrams that wait for another thread, or for the next hop's address.

/// It keeps its memory, so it stops allocating once it has been full.
pub struct Backlog {
    bytes: Vec<u8>,
    lengths: Vec<usize>,
    capacity: usize,
}

impl Backlog {
    /// For `capacity` datagrams.
    pub fn new(capacity: usize) -> Backlog {
        Backlog {
            bytes: Vec::new(),
            lengths: Vec::new(),
            capacity,
        }
    }

    /// With no room the datagram is lost, as in a socket.
    pub fn push_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        if self.lengths.len() < self.capacity {
            let start = self.bytes.len();
            self.bytes.resize(start + len, 0);
            fill(&mut self.bytes[start..]);
            self.lengths.push(len);
        }
    }

    /// Takes all, the oldest first. Returns false if there were none.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) -> bool {
        let (had_some, mut start) = (!self.lengths.is_empty(), 0);
        for len in self.lengths.drain(..) {
            visit(&self.bytes[start..start + len]);
            start += len;
        }
        self.bytes.clear();
        had_some
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn datagrams_keep_their_order_and_those_past_the_capacity_are_lost() {
        let mut backlog = Backlog::new(2);
        for _ in 0..2 {
            for text in ["one", "three", "lost"] {
                backlog.push_with(text.len(), |out| out.copy_from_slice(text.as_bytes()));
            }
            let mut taken = Vec::new();
            assert!(backlog.drain(|datagram| taken.push(datagram.to_vec())));
            assert_eq!(taken, [&b"one"[..], b"three"]);
            assert!(!backlog.drain(|_| panic!("it is empty")));
        }
    }
}
