//! One pass through the switch: which bytes a rank sends, and what it makes of their sum.

use super::element::Fold;

#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// 32-bit integers, as they are. Each sum takes the place of its input, which is in the cache.
    Words,
    /// Integers of this many bytes, fewer than 4, each in a word of its own.
    Widened(usize),
    /// 64-bit integers as three planes of words: bits 0–15, 16–31 and 32–63. The two low planes
    /// have room for the carries of 65,536 ranks, and the top one wraps as the sum does.
    Limbs,
    /// `count` lanes as long as the input. A rank fills its own, if it has one, and zeros the
    /// rest, so the sum is all the lanes side by side. With a `fold` they are reduced in order.
    Lanes {
        count: usize,
        own: Option<usize>,
        fold: Option<Fold>,
    },
}

impl Layout {
    /// The memory that a result needs beside its input of `len` bytes.
    pub fn output_len(self, len: usize) -> usize {
        match self {
            Layout::Words => 0,
            Layout::Lanes {
                count, fold: None, ..
            } => count * len,
            _ => len,
        }
    }
}

/// Each plane's shift and mask.
const LIMBS: [(u32, u64); 3] = [(0, 0xffff), (16, 0xffff), (32, 0xffff_ffff)];

pub(crate) struct Transfer {
    layout: Layout,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Transfer {
    /// `output` only lends its memory.
    pub fn new(layout: Layout, input: Vec<u8>, mut output: Vec<u8>) -> Transfer {
        output.clear();
        output.reserve(layout.output_len(input.len()));
        Transfer {
            layout,
            input,
            output,
        }
    }

    /// The result, once the whole stream has been decoded.
    pub fn output(&self) -> &[u8] {
        match self.layout {
            Layout::Words => &self.input,
            _ => &self.output,
        }
    }

    /// The result, and a spare buffer.
    pub fn into_output(self) -> (Vec<u8>, Vec<u8>) {
        match self.layout {
            Layout::Words => (self.input, self.output),
            _ => (self.output, self.input),
        }
    }

    /// The bytes on the wire, padding aside.
    pub fn len(&self) -> usize {
        let len = self.input.len();
        match self.layout {
            Layout::Words => len,
            Layout::Widened(width) => len / width * 4,
            Layout::Limbs => len / 2 * LIMBS.len(),
            Layout::Lanes { count, .. } => len * count,
        }
    }

    /// A fold needs whole elements, and none has more than 8 bytes.
    pub fn alignment(&self) -> usize {
        match self.layout {
            Layout::Lanes { fold: Some(_), .. } => 8,
            _ => 4,
        }
    }

    /// Fills `out` with the stream from `offset` on. Both fall on whole elements.
    #[inline]
    pub fn encode(&self, offset: usize, out: &mut [u8]) {
        let input = &self.input[..];
        match self.layout {
            Layout::Words => out.copy_from_slice(&input[offset..][..out.len()]),
            Layout::Widened(width) => {
                out.fill(0);
                let elements = input[offset / 4 * width..].chunks_exact(width);
                for (word, element) in out.chunks_exact_mut(4).zip(elements) {
                    word[..width].copy_from_slice(element);
                }
            }
            Layout::Limbs => {
                for piece in pieces(offset, out.len(), input.len() / 2) {
                    let (shift, mask) = LIMBS[piece.lane];
                    let words = out[piece.in_packet].as_chunks_mut().0;
                    for (word, element) in
                        words.iter_mut().zip(input[2 * piece.start..].as_chunks().0)
                    {
                        *word =
                            ((u64::from_le_bytes(*element) >> shift & mask) as u32).to_le_bytes();
                    }
                }
            }
            Layout::Lanes { own, .. } => {
                for piece in pieces(offset, out.len(), input.len()) {
                    let out = &mut out[piece.in_packet];
                    match own == Some(piece.lane) {
                        true => out.copy_from_slice(&input[piece.start..][..out.len()]),
                        false => out.fill(0),
                    }
                }
            }
        }
    }

    /// Takes the summed stream from `offset` on. It must come in order.
    #[inline]
    pub fn decode(&mut self, offset: usize, sum: &[u8]) {
        let output = &mut self.output;
        match self.layout {
            Layout::Words => self.input[offset..][..sum.len()].copy_from_slice(sum),
            Layout::Lanes { fold: None, .. } => output.extend_from_slice(sum),
            Layout::Widened(width) => {
                for word in sum.chunks_exact(4) {
                    output.extend_from_slice(&word[..width]);
                }
            }
            Layout::Limbs => {
                output.resize(self.input.len(), 0);
                for piece in pieces(offset, sum.len(), self.input.len() / 2) {
                    let totals = output[2 * piece.start..].as_chunks_mut().0;
                    for (total, word) in totals.iter_mut().zip(sum[piece.in_packet].as_chunks().0) {
                        let limb = u64::from(u32::from_le_bytes(*word)) << LIMBS[piece.lane].0;
                        *total = u64::from_le_bytes(*total).wrapping_add(limb).to_le_bytes();
                    }
                }
            }
            Layout::Lanes {
                fold: Some(fold), ..
            } => {
                for piece in pieces(offset, sum.len(), self.input.len()) {
                    match piece.lane {
                        0 => output.extend_from_slice(&sum[piece.in_packet]),
                        _ => fold(&mut output[piece.start..], &sum[piece.in_packet]),
                    }
                }
            }
        }
    }
}

/// The part of a packet that lies in one lane.
pub(super) struct Piece {
    pub lane: usize,
    /// Where in the lane it starts.
    start: usize,
    pub in_packet: std::ops::Range<usize>,
}

/// Cuts `len` bytes at `offset` in the stream at the borders of lanes of `lane_len` bytes.
pub(super) fn pieces(offset: usize, len: usize, lane_len: usize) -> impl Iterator<Item = Piece> {
    let mut done = 0;
    std::iter::from_fn(move || {
        (done < len).then(|| {
            let (lane, start) = ((offset + done) / lane_len, (offset + done) % lane_len);
            let in_packet = done..len.min(done + lane_len - start);
            done = in_packet.end;
            Piece {
                lane,
                start,
                in_packet,
            }
        })
    })
}
