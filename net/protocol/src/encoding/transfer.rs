//! One pass through the switch: which bytes a rank sends, and what it makes of their sum.

use std::ops::Range;

use super::{Op, Reduction, Type};

/// The reductions that a job's switches do. Ranks do the others, with the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offload {
    /// A Tofino only adds 32-bit words.
    WordSums,
    /// A leaf cannot combine floats ahead of their turn.
    Unordered,
    All,
}

/// A rank's place in its job.
#[derive(Clone, Copy)]
pub(crate) struct Participant {
    pub rank: usize,
    pub ranks: usize,
    pub offload: Offload,
}

/// What a rank does in one packet. A format that has no bare headers may always do both.
#[derive(Clone, Copy, Debug)]
pub struct Duty {
    pub reduction: Reduction,
    /// Whether it has anything in the packet but zeros for other ranks' lanes.
    pub sends: bool,
    /// Whether it needs any of the sum.
    pub receives: bool,
}

impl Duty {
    #[inline(always)]
    pub fn full(reduction: Reduction) -> Duty {
        Duty {
            reduction,
            sends: true,
            receives: true,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// The elements as they are. Each sum takes the place of its input, which is in the cache.
    Direct(Reduction),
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
        fold: Option<Reduction>,
    },
}

impl Layout {
    /// The operation has a meaning for the type.
    #[inline]
    pub fn for_reduction(op: Op, element: Type, who: Participant) -> Layout {
        let reduction = Reduction::new(op, element).expect("the call has been checked");
        match who.offload {
            Offload::All => Layout::Direct(reduction),
            Offload::Unordered if !reduction.is_ordered() => Layout::Direct(reduction),
            Offload::WordSums if op == Op::Sum && !element.is_float() => match element.width() {
                4 => Layout::Direct(reduction),
                8 => Layout::Limbs,
                narrow => Layout::Widened(narrow),
            },
            _ => Layout::Lanes {
                count: who.ranks,
                own: Some(who.rank),
                fold: Some(reduction),
            },
        }
    }

    /// The memory that a result needs beside its input of `len` bytes.
    pub fn output_len(self, len: usize) -> usize {
        match self {
            Layout::Direct(_) => 0,
            Layout::Lanes { count, fold, .. } => len * fold.map_or(count, Reduction::widening),
            _ => len,
        }
    }
}

/// Each plane's shift and mask.
const LIMBS: [(u32, u64); 3] = [(0, 0xffff), (16, 0xffff), (32, 0xffff_ffff)];

/// A finished call's result, which is some of a buffer.
pub(crate) struct Output {
    pub buffer: Vec<u8>,
    share: Range<usize>,
}

impl Output {
    pub fn whole(buffer: Vec<u8>) -> Output {
        let share = 0..buffer.len();
        Output { buffer, share }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.share.clone()]
    }
}

pub(crate) struct Transfer {
    layout: Layout,
    /// Of each rank's vector.
    len: usize,
    /// The bytes of the whole result that this rank gets. The others may end up as anything.
    share: Range<usize>,
    /// Empty for a rank with no lane.
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Transfer {
    /// `output` only lends its memory.
    pub fn new(
        layout: Layout,
        len: usize,
        share: Range<usize>,
        input: Vec<u8>,
        mut output: Vec<u8>,
    ) -> Transfer {
        output.clear();
        match layout {
            Layout::Limbs | Layout::Lanes { fold: Some(_), .. } => {
                output.resize(layout.output_len(len), 0)
            }
            _ => output.reserve(layout.output_len(len)),
        }
        Transfer {
            layout,
            len,
            share,
            input,
            output,
        }
    }

    /// The result and a spare buffer, once the whole stream has been decoded.
    pub fn into_output(mut self) -> (Output, Vec<u8>) {
        match self.layout {
            Layout::Direct(_) => std::mem::swap(&mut self.input, &mut self.output),
            Layout::Lanes {
                fold: Some(fold), ..
            } => fold.finish(&mut self.output),
            _ => {}
        }
        let (buffer, share) = (self.output, self.share);
        (Output { buffer, share }, self.input)
    }

    /// The bytes of the stream, padding aside.
    pub fn len(&self) -> usize {
        match self.layout {
            Layout::Direct(_) => self.len,
            Layout::Widened(width) => self.len / width * 4,
            Layout::Limbs => self.len / 2 * LIMBS.len(),
            Layout::Lanes { count, .. } => self.len * count,
        }
    }

    #[inline(always)]
    pub fn duty(&self, offset: usize, len: usize) -> Duty {
        let is_shared = |start, len| self.share.start < start + len && start < self.share.end;
        match self.layout {
            Layout::Direct(reduction) => Duty {
                receives: len == 0 || is_shared(offset, len),
                ..Duty::full(reduction)
            },
            Layout::Widened(_) | Layout::Limbs => Duty::full(Reduction::WORD_SUM),
            Layout::Lanes { own, fold, .. } => {
                let is_here = |own| own * self.len < offset + len && offset < (own + 1) * self.len;
                let is_needed = |piece: Piece| is_shared(piece.start, piece.in_packet.len());
                Duty {
                    reduction: Reduction::MERGE,
                    sends: own.is_some_and(is_here),
                    receives: fold.is_none() || pieces(offset, len, self.len).any(is_needed),
                }
            }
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
            Layout::Direct(_) => out.copy_from_slice(&input[offset..][..out.len()]),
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
                for piece in pieces(offset, out.len(), self.len) {
                    let out = &mut out[piece.in_packet];
                    match own == Some(piece.lane) {
                        true => out.copy_from_slice(&input[piece.start..][..out.len()]),
                        false => out.fill(0),
                    }
                }
            }
        }
    }

    /// Takes the summed stream from `offset` on. It must come in order, but for the packets that
    /// this rank does not receive.
    #[inline]
    pub fn decode(&mut self, offset: usize, sum: &[u8]) {
        let output = &mut self.output;
        match self.layout {
            Layout::Direct(_) => self.input[offset..][..sum.len()].copy_from_slice(sum),
            Layout::Lanes { fold: None, .. } => output.extend_from_slice(sum),
            Layout::Widened(width) => {
                for word in sum.chunks_exact(4) {
                    output.extend_from_slice(&word[..width]);
                }
            }
            Layout::Limbs => {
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
                for piece in pieces(offset, sum.len(), self.len) {
                    let totals = &mut output[piece.start * fold.widening()..];
                    match piece.lane {
                        0 => fold.begin(totals, &sum[piece.in_packet]),
                        _ => fold.fold(totals, &sum[piece.in_packet]),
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
    pub in_packet: Range<usize>,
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
