//! A rank's calls under SwitchML, from their start to their results.
//!
//! A duplicate does harm only if it arrives after its rank's next packet for the same slot. So
//! packets go round nearly all slots, however few are in flight, and a duplicate has to be
//! overtaken by a whole ring of them.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::guard::Guard;
use super::packet::{HEADER_LEN, Header, MAX_PAYLOAD, Size};
use super::transfer::Transfer;
use super::{MAX_WORKERS, SLOTS};
use crate::client::{CallId, Cause, Outbox, Stats, Transmission, Window};
use crate::encoding::{Buffers, Call};
use crate::{BASIC_WINDOW, CallHash, Rank, Seq, Time};

/// The slots of each size. They share none, because three of a Tofino's pipes see only the large
/// packets, and would miss a slot's turns.
const RING: u64 = 4000;
/// Outside both rings.
const PROBE_SLOT: u16 = SLOTS as u16 - 1;
/// The low bits of an id hold the rank, so that a reply says whose packet caused it.
const RANK_BITS: u32 = MAX_WORKERS.ilog2();
/// The switch counts as silent only after this many timeouts in a row, however long they took.
const MIN_UNANSWERED: u32 = 4;
const FIRST_ROUND_TRIP: Duration = Duration::from_micros(100);

/// Why no further call can finish.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    #[error("no sum came for {:.1} s in call {number}, {call}", .silence.as_secs_f64())]
    Unanswered {
        number: u64,
        call: Call,
        silence: Duration,
    },
    #[error(
        "the sum of call {number}, {call}, holds a packet that does not belong to it: the ranks \
         made different calls, or the switch added a late duplicate or another job's packet"
    )]
    Tainted { number: u64, call: Call },
}

pub struct Client {
    rank: Rank,
    ranks: usize,
    /// Tells the ids of this session from those of any before it.
    salt: u32,
    timeout: Duration,
    largest: Size,
    in_flight: usize,
    probe_answered: bool,
    window: Window,
    /// The sums that have come and are not consumed, by their place in the window.
    sums: Vec<([i8; 2], [u8; MAX_PAYLOAD])>,
    /// Unfinished calls, oldest first.
    active: VecDeque<Active>,
    /// How many of them are float sums.
    gated: usize,
    /// The first packet number that no call has, and the same among the small and the large.
    end: Seq,
    turns: [u64; 2],
    history: CallHash,
    finished: VecDeque<(CallId, Vec<u8>)>,
    buffers: Buffers,
    trouble: Option<Trouble>,
    stats: Stats,
}

struct Active {
    id: CallId,
    call: Call,
    hash: CallHash,
    transfer: Transfer,
    packets: Range<Seq>,
    /// How many packets of its size came before its first.
    turn: u64,
}

impl Active {
    fn index(&self, seq: Seq) -> usize {
        (seq.0 - self.packets.start.0) as usize
    }

    /// The slot and the set of packet `seq`.
    fn place(&self, seq: Seq) -> (u16, bool) {
        let turn = self.turn + self.index(seq) as u64;
        let slot = ring_of(self.transfer.size) as u64 * RING + turn % RING;
        (slot as u16, turn / RING % 2 == 1)
    }
}

fn ring_of(size: Size) -> usize {
    usize::from(size == Size::Large)
}

impl Client {
    /// For a session whose slots are fresh. It sends small packets, one at a time, until it is
    /// told more by [`Client::widen`].
    pub fn new(session: u64, rank: Rank, ranks: usize, timeout: Duration) -> Client {
        let history = CallHash::default().with(session);
        Client {
            rank,
            ranks,
            salt: history.0 as u32,
            timeout,
            largest: Size::Small,
            in_flight: 1,
            probe_answered: false,
            window: Window::new(BASIC_WINDOW, FIRST_ROUND_TRIP),
            sums: vec![([0; 2], [0; MAX_PAYLOAD]); BASIC_WINDOW.into()],
            active: VecDeque::new(),
            gated: 0,
            end: Seq(0),
            turns: [0; 2],
            history,
            finished: VecDeque::new(),
            buffers: Buffers::default(),
            trouble: None,
            stats: Stats::default(),
        }
    }

    /// All ranks must do this alike, with no call under way. It starts the statistics afresh.
    pub fn widen(&mut self, largest: Size, in_flight: usize) {
        (self.largest, self.in_flight) = (largest, in_flight.clamp(1, BASIC_WINDOW.into()));
        self.stats = Stats::default();
    }

    /// Sends a large packet of zeros, unless its sum has come. Returns whether it has.
    pub fn probe(&self, out: &mut impl Outbox) -> bool {
        if !self.probe_answered {
            let header = Header {
                size: Size::Large,
                call: 0,
                id: self.salt,
                slot: PROBE_SLOT,
                set: false,
                exponents: [0; 2],
            };
            out.send_with(HEADER_LEN + MAX_PAYLOAD, |datagram| {
                datagram.fill(0);
                datagram[..HEADER_LEN].copy_from_slice(&header.to_bytes());
            });
        }
        self.probe_answered
    }

    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// Queues a call that has passed [`Call::check`]. `data` holds its elements.
    pub fn start(&mut self, call: Call, data: &[u8]) -> CallId {
        self.stats.calls += 1;
        self.history = call.hash_after(self.history);
        let (who, limits) = ((self.rank, self.ranks), (self.largest, self.in_flight));
        let transfer = Transfer::new(call, data, who, limits, &mut self.buffers);
        let (id, count) = (CallId(self.stats.calls), transfer.packets());
        let turns = &mut self.turns[ring_of(transfer.size)];
        self.gated += usize::from(transfer.lead().is_some());
        self.active.push_back(Active {
            id,
            call,
            hash: self.history,
            transfer,
            packets: self.end..self.end + count,
            turn: *turns,
        });
        *turns += count;
        self.end = self.end + count;
        id
    }

    fn owner(&self, seq: Seq) -> Option<&Active> {
        self.active.iter().find(|it| it.packets.contains(&seq))
    }

    /// When [`Client::poll`] next has something to do, if no packet comes first.
    pub fn deadline(&self) -> Option<Time> {
        self.window.deadline().filter(|_| self.trouble.is_none())
    }

    /// Sends what is due. Hand over every datagram that has arrived first.
    pub fn poll(&mut self, now: Time, out: &mut impl Outbox) {
        if self.trouble.is_none() {
            self.trouble = self.diagnose(now);
        }
        if self.trouble.is_some() {
            return;
        }
        let end = self.sendable_end();
        while let Some(transmission) = self.window.transmit(now, end) {
            let (seq, counter) = match transmission {
                Transmission::First(seq) => (seq, &mut self.stats.packets),
                Transmission::Again(seq) => (seq, &mut self.stats.retransmits),
            };
            *counter += 1;
            self.send(seq, out);
        }
    }

    /// The first packet that must wait: for room in the window, or for its block's exponent.
    fn sendable_end(&self) -> Seq {
        let base = self.window.base();
        let end = self.end.min(base + self.in_flight as u64);
        if self.gated == 0 {
            return end;
        }
        let near = self.active.iter().take_while(|it| it.packets.start < end);
        let gates = near.filter_map(|active| {
            let gate = base.max(active.packets.start) + active.transfer.lead()?;
            (gate < active.packets.end).then_some(gate)
        });
        gates.fold(end, Seq::min)
    }

    fn send(&self, seq: Seq, out: &mut impl Outbox) {
        let Some(active) = self.owner(seq) else {
            return;
        };
        let (size, (slot, set)) = (active.transfer.size, active.place(seq));
        out.send_with(HEADER_LEN + size.bytes(), |datagram| {
            let (head, payload) = datagram.split_at_mut(HEADER_LEN);
            let guard = Guard::new(active.hash, seq);
            let header = Header {
                size,
                call: active.id.0 as u8,
                id: self.id_of(seq) | u32::from(self.rank.0),
                slot,
                set,
                exponents: active.transfer.encode(active.index(seq), guard, payload),
            };
            head.copy_from_slice(&header.to_bytes());
        });
    }

    fn id_of(&self, seq: Seq) -> u32 {
        (seq.0 as u32).wrapping_add(self.salt) << RANK_BITS
    }

    /// The packet number nearest to the window that has `id`.
    fn seq_of(&self, id: u32) -> Seq {
        let base = self.window.base();
        let ahead = id.wrapping_sub(self.id_of(base)) as i32 >> RANK_BITS;
        Seq(base.0.wrapping_add_signed(ahead.into()))
    }

    /// Takes any datagram from the switch.
    pub fn handle(&mut self, now: Time, datagram: &[u8]) {
        let Some((header, payload)) = Header::parse(datagram).filter(|_| self.trouble.is_none())
        else {
            return;
        };
        if header.slot == PROBE_SLOT {
            return self.probe_answered |= header.id == self.salt;
        }
        let seq = self.seq_of(header.id);
        let ours = header.id % MAX_WORKERS as u32 == u32::from(self.rank.0);
        if !self.window.awaits(seq) {
            if ours {
                self.window.note_needless_repeat(now, seq);
            }
            return;
        }
        let fits = |active: &Active| {
            (active.transfer.size, active.place(seq)) == (header.size, (header.slot, header.set))
        };
        if !self.owner(seq).is_some_and(fits) {
            return;
        }
        let cause = if ours {
            Cause::OurPacket
        } else {
            Cause::OtherRank
        };
        self.window.note_sum(now, seq, cause);
        let (exponents, sum) = &mut self.sums[self.window.index(seq)];
        *exponents = header.exponents;
        sum[..payload.len()].copy_from_slice(payload);
        while let Some(seq) = self.window.consume(now) {
            if let Err(trouble) = self.deliver(seq) {
                return self.trouble = Some(trouble);
            }
        }
    }

    /// Gives the next sum in order to the oldest call.
    fn deliver(&mut self, seq: Seq) -> Result<(), Trouble> {
        let Some(active) = self.active.front_mut() else {
            return Ok(());
        };
        let (exponents, sum) = &mut self.sums[self.window.index(seq)];
        let (index, guard) = (active.index(seq), Guard::new(active.hash, seq));
        let sum = &mut sum[..active.transfer.size.bytes()];
        let (number, call) = (active.id.0, active.call);
        let decoded = active.transfer.decode(index, guard, *exponents, sum);
        decoded.map_err(|_| Trouble::Tainted { number, call })?;
        if seq + 1 == active.packets.end
            && let Some(done) = self.active.pop_front()
        {
            self.gated -= usize::from(done.transfer.lead().is_some());
            let result = done.transfer.into_result(&mut self.buffers);
            self.finished.push_back((done.id, result));
        }
        Ok(())
    }

    /// Copies the result of `id` to `out`, which has its size, if the call has finished.
    pub fn take(&mut self, id: CallId, out: &mut [u8]) -> Result<bool, Trouble> {
        let place = self.finished.binary_search_by_key(&id, |(id, _)| *id).ok();
        let Some((_, result)) = place.and_then(|place| self.finished.remove(place)) else {
            return self.trouble.clone().map_or(Ok(false), Err);
        };
        out.copy_from_slice(&result);
        self.buffers.give(result);
        Ok(true)
    }

    /// Whether [`Client::take`] has a result or an error for `id`.
    pub fn is_settled(&self, id: CallId) -> bool {
        self.trouble.is_some() || self.active.front().is_none_or(|oldest| id < oldest.id)
    }

    fn diagnose(&self, now: Time) -> Option<Trouble> {
        let (count, since) = self.window.unanswered()?;
        let (oldest, silence) = (self.active.front()?, now.saturating_sub(since));
        (count >= MIN_UNANSWERED && silence >= self.timeout).then_some(Trouble::Unanswered {
            number: oldest.id.0,
            call: oldest.call,
            silence,
        })
    }
}
