//! Which packet a rank may send next, and which it must send again.

use std::time::Duration;

use super::timer::Timer;
use crate::{Seq, Time};

/// A packet counts as lost once the sum of one sent this many packets later has come.
const REORDERING: u64 = 3;

/// What a sum says about how it came to be sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// Another rank's packet finished it.
    OtherRank,
    /// Our packet finished it, so its delay is a true round trip.
    OurPacket,
    /// It was sent again at our request.
    OurRepeat,
}

#[derive(Clone, Copy, Default)]
struct InFlight {
    /// When it was last sent.
    sent_at: Time,
    /// Its first and latest places in the order of all our transmissions.
    first_turn: u64,
    last_turn: u64,
    answered: bool,
}

pub(crate) struct Window {
    /// The oldest packet whose sum has not been consumed.
    base: Seq,
    /// The first packet that was never sent.
    next: Seq,
    packets: Vec<InFlight>,
    turn: u64,
    /// The latest turn that is known to have been answered.
    answered_turn: u64,
    /// Where the search for lost packets goes on; past `next` when there is nothing to find.
    search: Seq,
    timer: Timer,
    /// Timeouts since the switch last answered anything, and when the first of them was.
    unanswered: Option<(u32, Time)>,
    /// The latest repeated packet whose sum has come, and when it was last sent.
    last_repeat: Option<(Seq, Time)>,
}

pub(crate) enum Transmission {
    First(Seq),
    Again(Seq),
}

impl Window {
    /// `size` is a power of two.
    pub fn new(size: u16, round_trip: Duration) -> Window {
        Window {
            base: Seq(0),
            next: Seq(0),
            packets: vec![InFlight::default(); size.into()],
            turn: 0,
            answered_turn: 0,
            search: Seq(u64::MAX),
            timer: Timer::new(round_trip),
            unanswered: None,
            last_repeat: None,
        }
    }

    pub fn base(&self) -> Seq {
        self.base
    }

    pub fn index(&self, seq: Seq) -> usize {
        seq.0 as usize & (self.packets.len() - 1)
    }

    /// Whether `seq` was sent and its sum has not come.
    pub fn awaits(&self, seq: Seq) -> bool {
        (self.base..self.next).contains(&seq) && !self.packets[self.index(seq)].answered
    }

    pub fn deadline(&self) -> Option<Time> {
        (self.base < self.next).then(|| self.timer.deadline())
    }

    /// How many timeouts in a row the switch has ignored, and since when.
    pub fn unanswered(&self) -> Option<(u32, Time)> {
        self.unanswered
    }

    /// The next packet to send, of those before `end`.
    #[inline]
    pub fn transmit(&mut self, now: Time, end: Seq) -> Option<Transmission> {
        if let Some(seq) = self.find_lost().or_else(|| self.timed_out(now)) {
            self.turn += 1;
            let index = self.index(seq);
            self.packets[index].last_turn = self.turn;
            self.packets[index].sent_at = now;
            return Some(Transmission::Again(seq));
        }
        // The gate that the slot rule rests on: `seq` goes only after the sum of `seq − W`.
        let seq = self.next;
        if seq >= end.min(self.base + self.packets.len() as u64) {
            return None;
        }
        if seq == self.base {
            self.timer.restart(now);
        }
        self.turn += 1;
        let index = self.index(seq);
        self.packets[index] = InFlight {
            sent_at: now,
            first_turn: self.turn,
            last_turn: self.turn,
            answered: false,
        };
        self.next = seq + 1;
        Some(Transmission::First(seq))
    }

    fn find_lost(&mut self) -> Option<Seq> {
        let lost = (self.search.max(self.base).0..self.next.0)
            .map(Seq)
            .find(|&seq| {
                let packet = &self.packets[self.index(seq)];
                !packet.answered && packet.last_turn + REORDERING <= self.answered_turn
            });
        self.search = lost.unwrap_or(Seq(u64::MAX));
        lost
    }

    fn timed_out(&mut self, now: Time) -> Option<Seq> {
        if now < self.deadline()? {
            return None;
        }
        self.timer.note_retransmission(now);
        self.unanswered.get_or_insert((0, now)).0 += 1;
        // So that an answer to this packet condemns all that were sent before it.
        self.turn += REORDERING;
        Some(self.base)
    }

    /// The switch answered, though not with a sum.
    pub fn note_reply(&mut self) {
        self.unanswered = None;
    }

    /// A second sum came for `seq`, so the timer may be too short. Once it is, every packet is
    /// repeated and no first sum measures the round trip: only these can correct it.
    pub fn note_needless_repeat(&mut self, now: Time, seq: Seq) {
        if let Some((_, sent_at)) = self.last_repeat.filter(|&(repeated, _)| repeated == seq) {
            self.timer.measure(now.saturating_sub(sent_at));
        }
    }

    /// Takes the sum of a packet for which [`Window::awaits`] holds.
    #[inline]
    pub fn note_sum(&mut self, now: Time, seq: Seq, cause: Cause) {
        self.note_reply();
        let index = self.index(seq);
        let packet = &mut self.packets[index];
        packet.answered = true;
        let repeated = packet.last_turn != packet.first_turn;
        let repaired = repeated && cause != Cause::OtherRank;
        if repeated {
            self.last_repeat = Some((seq, packet.sent_at));
        } else if cause == Cause::OurPacket {
            self.timer.measure(now.saturating_sub(packet.sent_at));
        }
        self.timer.note_sum(repaired);
        let turn = if repaired {
            packet.last_turn
        } else {
            packet.first_turn
        };
        self.answered_turn = self.answered_turn.max(turn);
        if repaired || seq != self.base {
            self.search = self.base;
        }
    }

    /// Moves past the oldest packet, if its sum has come, and returns its number.
    #[inline]
    pub fn consume(&mut self, now: Time) -> Option<Seq> {
        let seq = self.base;
        (seq < self.next && self.packets[self.index(seq)].answered).then(|| {
            self.base = seq + 1;
            self.timer.restart(now);
            seq
        })
    }
}
