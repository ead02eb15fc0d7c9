//! The transfers that carry out a call.

use super::block::BlockSum;
use super::transfer::{Layout, Output, Participant, Transfer};
use super::{Buffers, Call, Collective, Duty, Reduction};

/// 32-bit words that are made as they are sent, and consumed as their sums come, in order.
pub trait Stream: Send {
    /// Fills `out` with the bytes from `offset` on. It must give the same ones each time,
    /// until their sum has been decoded.
    fn encode(&self, offset: usize, out: &mut [u8]);

    fn decode(&mut self, offset: usize, sum: &[u8]);
}

/// A call under way on one rank: one transfer, or for a block-scaled sum, two or three.
pub(crate) enum Exchange {
    Plain(Transfer),
    Blocks(Box<BlockSum>),
    /// With its length in bytes.
    Stream(Box<dyn Stream>, usize),
}

impl Exchange {
    /// `call` has passed [`Call::check`].
    pub fn new(call: Call, who: Participant, data: &[u8], buffers: &mut Buffers) -> Exchange {
        let (Participant { rank, ranks, .. }, element) = (who, call.element);
        let lanes = |count, own| Layout::Lanes {
            count,
            own,
            fold: None,
        };
        let layout = match call.collective {
            Collective::AllReduce(op)
            | Collective::Reduce { op, .. }
            | Collective::ReduceScatter(op) => Layout::for_reduction(op, element, who),
            Collective::BlockSum => {
                let sum = BlockSum::start(element, who, data, buffers.take(data.len()));
                return Exchange::Blocks(Box::new(sum));
            }
            Collective::Broadcast { root } => lanes(1, (rank == root).then_some(0)),
            Collective::AllGather => lanes(ranks, Some(rank)),
            Collective::Barrier => Layout::Direct(Reduction::WORD_SUM),
        };
        let is_read = !matches!(layout, Layout::Lanes { own: None, .. });
        let read = if is_read { data } else { &[] };
        let mut input = buffers.take(read.len());
        input.extend_from_slice(read);
        if call.collective.op().is_some_and(|op| op.is_logical()) {
            to_truth_values(&mut input, element.width());
        }
        let output = buffers.take(layout.output_len(data.len()));
        let (share, width) = (call.share(rank, ranks), element.width());
        let share = share.start * width..share.end * width;
        Exchange::Plain(Transfer::new(layout, data.len(), share, input, output))
    }

    /// The length of the current transfer's stream.
    pub fn stream_len(&self) -> usize {
        match self {
            Exchange::Plain(transfer) => transfer.len(),
            Exchange::Blocks(sum) => sum.len(),
            Exchange::Stream(_, len) => *len,
        }
    }

    /// The current stream may be cut only at multiples of this many bytes.
    pub fn alignment(&self) -> usize {
        match self {
            Exchange::Plain(transfer) => transfer.alignment(),
            Exchange::Blocks(sum) => sum.alignment(),
            Exchange::Stream(..) => 4,
        }
    }

    /// What this rank does in the packet that has `len` bytes of the stream from `offset` on.
    #[inline(always)]
    pub fn duty(&self, offset: usize, len: usize) -> Duty {
        match self {
            Exchange::Plain(transfer) => transfer.duty(offset, len),
            Exchange::Blocks(sum) => sum.duty(offset, len),
            Exchange::Stream(..) => Duty::full(Reduction::WORD_SUM),
        }
    }

    /// Whether another transfer may follow this one. If so, later calls must wait, since their
    /// packet numbers are not known yet.
    pub fn is_open_ended(&self) -> bool {
        matches!(self, Exchange::Blocks(_))
    }

    /// A part of the stream cannot be encoded again once its sum has been decoded.
    #[inline(always)]
    pub fn encode(&self, offset: usize, out: &mut [u8]) {
        match self {
            Exchange::Plain(transfer) => transfer.encode(offset, out),
            Exchange::Blocks(sum) => sum.encode(offset, out),
            Exchange::Stream(stream, _) => stream.encode(offset, out),
        }
    }

    #[inline(always)]
    pub fn decode(&mut self, offset: usize, words: &[u8]) {
        match self {
            Exchange::Plain(transfer) => transfer.decode(offset, words),
            Exchange::Blocks(sum) => sum.decode(offset, words),
            Exchange::Stream(stream, _) => stream.decode(offset, words),
        }
    }

    /// After the last packet of a transfer: starts the next one, or returns false.
    pub fn advance(&mut self) -> bool {
        match self {
            Exchange::Plain(_) | Exchange::Stream(..) => false,
            Exchange::Blocks(sum) => sum.advance(),
        }
    }

    pub fn into_result(self, buffers: &mut Buffers) -> Output {
        match self {
            Exchange::Plain(transfer) => {
                let (result, spare) = transfer.into_output();
                buffers.give(spare);
                result
            }
            Exchange::Blocks(sum) => Output::whole(sum.into_result()),
            Exchange::Stream(..) => Output::whole(Vec::new()),
        }
    }
}

fn to_truth_values(elements: &mut [u8], width: usize) {
    fn convert<const WIDTH: usize>(elements: &mut [u8]) {
        for element in elements.as_chunks_mut::<WIDTH>().0 {
            let truth = *element != [0; WIDTH];
            *element = std::array::from_fn(|i| u8::from(truth && i == 0));
        }
    }
    match width {
        1 => convert::<1>(elements),
        2 => convert::<2>(elements),
        4 => convert::<4>(elements),
        _ => convert::<8>(elements),
    }
}
