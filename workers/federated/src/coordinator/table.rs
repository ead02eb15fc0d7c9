//! Who sits in each seat just now, and what they have answered.

use std::time::{Duration, Instant};

use super::lobby::{CallId, Caller, Event, Lobby, TAKEN};
use crate::Error;
use crate::bytes::{Digest, Hex};
use crate::charter::{Charter, Seat};
use crate::error::ensure;
use crate::message::{Answer, Order, Reply};
use crate::net::{Packet, Patience};
use crate::secure::Card;

/// An owner that is dropped from this many sums in a row, though connected, is sent away.
const STRIKES: u32 = 3;
const NEEDS_ALL: &str = "; a sum without an owner would reveal that owner's part of the sums \
                         before, which a new run with --threshold accepts";

struct Guest {
    caller: Caller,
    /// It is loading its rows, or still training for a round that went on without it.
    busy: bool,
    /// It takes part in the current sum.
    taking_part: bool,
    answer: Option<Answer>,
    strikes: u32,
    /// It has the final model.
    finished: bool,
    /// Another process of the same owner. It gets the seat if this one turns out to be dead.
    heir: Option<Caller>,
}

pub(super) struct Table<'a> {
    lobby: Lobby,
    charter: &'a Charter,
    patience: Patience,
    guests: Vec<Option<Guest>>,
    /// What a newcomer is told: the charter, and later the scaling.
    briefing: Vec<Packet>,
    serial: u64,
    /// That of the rows with which each owner began.
    pub fingerprints: Vec<Option<Digest>>,
}

impl<'a> Table<'a> {
    pub(super) fn new(
        lobby: Lobby,
        charter: &'a Charter,
        briefing: &Order,
        patience: Patience,
        callers: Vec<Caller>,
    ) -> Table<'a> {
        let mut table = Table {
            lobby,
            charter,
            patience,
            guests: charter.seats().map(|_| None).collect(),
            briefing: vec![Packet::new(briefing)],
            serial: 0,
            fingerprints: vec![None; charter.members.len()],
        };
        callers.into_iter().for_each(|caller| table.admit(caller));
        table
    }

    fn admit(&mut self, mut caller: Caller) {
        let Some(seat) = self.charter.seat_of(&caller.party) else {
            return caller.refuse("the federation has started, with other owners");
        };
        let (rows, known) = (
            caller.application.offer.rows,
            self.charter.member(seat).rows,
        );
        if rows != known {
            return caller.refuse(&format!(
                "it began with {known} rows, and now has {rows}; give it the same file"
            ));
        }
        let place = &mut self.guests[seat.index()];
        if let Some(guest) = place.as_mut().filter(|it| !caller.resumes(&it.caller)) {
            return guest.heir.replace(caller).map_or((), |it| it.refuse(TAKEN));
        }
        self.briefing
            .iter()
            .for_each(|packet| caller.link.send(packet.clone()));
        *place = Some(Guest {
            caller,
            busy: true,
            taking_part: false,
            answer: None,
            strikes: 0,
            finished: false,
            heir: None,
        });
    }

    /// Tells all owners something, and each that comes later.
    pub(super) fn brief(&mut self, packet: Packet) {
        self.guests
            .iter_mut()
            .flatten()
            .for_each(|guest| guest.caller.link.send(packet.clone()));
        self.briefing.push(packet);
    }

    /// Takes one event, if it comes within `limit`.
    fn listen(&mut self, limit: Duration) -> bool {
        let Some(event) = self.lobby.next(limit) else {
            return false;
        };
        let of = |id| {
            move |place: &&mut Option<Guest>| {
                place.as_ref().is_some_and(|guest| guest.caller.id == id)
            }
        };
        match event {
            Event::Came(caller) => {
                tracing::info!("{} has connected", caller.party.name);
                self.admit(*caller);
            }
            Event::Said(id, Reply { serial, answer }) => {
                if let Answer::Loaded(Some(fingerprint)) = answer {
                    self.check_rows(id, fingerprint);
                }
                if let Some(Some(guest)) = self.guests.iter_mut().find(of(id)) {
                    if let Some(twin) = guest.heir.take() {
                        twin.refuse(TAKEN);
                    }
                    guest.busy = false;
                    guest.finished = matches!(answer, Answer::Finished(_));
                    match answer {
                        Answer::Loaded(_) => {}
                        // Its word may come after the switch's, and after the sum has ended.
                        Answer::Absent => {
                            guest.taking_part &= serial != self.serial;
                            guest.strikes = 0;
                        }
                        _ if serial != self.serial => {}
                        answer => guest.answer = Some(answer),
                    }
                }
            }
            Event::Went(id, fault) => {
                if let Some(guest) = self.guests.iter_mut().find(of(id)).and_then(Option::take) {
                    if !guest.finished {
                        tracing::warn!("lost {}: {fault}", guest.caller.party.name);
                    }
                    guest.heir.into_iter().for_each(|heir| self.admit(heir));
                }
                for guest in self.guests.iter_mut().flatten() {
                    guest.heir.take_if(|heir| heir.id == id);
                }
            }
        }
        true
    }

    /// Sends away an owner that has come back with other rows.
    fn check_rows(&mut self, id: CallId, fingerprint: Digest) {
        for (place, known) in self.guests.iter_mut().zip(&mut self.fingerprints) {
            let has_changed = |guest: &mut Guest| {
                guest.caller.id == id && *known.get_or_insert(fingerprint) != fingerprint
            };
            if let Some(guest) = place.take_if(has_changed) {
                guest.caller.refuse(
                    "its rows are not those with which this run began; give it the same file, or \
                     start a new run",
                );
            }
        }
    }

    /// Takes the events that have come.
    pub(super) fn catch_up(&mut self) {
        for _ in 0..4 * self.guests.len() {
            if !self.listen(Duration::ZERO) {
                break;
            }
        }
    }

    fn guest(&self, seat: Seat) -> Option<&Guest> {
        self.guests[seat.index()].as_ref()
    }

    pub(super) fn connected(&mut self) -> Vec<Seat> {
        self.catch_up();
        self.charter
            .seats()
            .filter(|&seat| self.guest(seat).is_some())
            .collect()
    }

    /// The owners that could start on a sum.
    pub(super) fn free(&mut self) -> Vec<Seat> {
        self.catch_up();
        let is_free = |&seat: &Seat| self.guest(seat).is_some_and(|guest| !guest.busy);
        self.charter.seats().filter(is_free).collect()
    }

    /// Waits while any connected owner is busy, and for `grace` while any is not connected.
    pub(super) fn settle(&mut self, grace: Duration, longest: Option<Duration>) {
        let start = Instant::now();
        while longest.is_none_or(|longest| start.elapsed() < longest.max(grace)) {
            let busy = self.guests.iter().flatten().any(|guest| guest.busy);
            if !busy && (self.guests.iter().all(Option::is_some) || start.elapsed() >= grace) {
                break;
            }
            self.listen(self.patience.heartbeat());
        }
    }

    /// Waits until enough owners are free for a sum, and returns all that are.
    pub(super) fn muster(&mut self) -> Result<Vec<Seat>, Error> {
        let plan = &self.charter.plan;
        let reason = if plan.needs_all_owners() {
            NEEDS_ALL
        } else {
            ""
        };
        self.await_free(plan.quorum(), reason)
    }

    /// The same for so many. `reason` ends the error if they stay away.
    pub(super) fn await_free(&mut self, needed: usize, reason: &str) -> Result<Vec<Seat>, Error> {
        let (mut since, mut told) = (Instant::now(), false);
        loop {
            let (free, connected) = (self.free(), self.guests.iter().flatten().count());
            if free.len() >= needed {
                return Ok(free);
            } else if connected >= needed {
                since = Instant::now();
            } else if !std::mem::replace(&mut told, true) {
                tracing::warn!(
                    "waiting for owners: {connected} are connected, and a round needs {needed}"
                );
            }
            let wait = self.patience.wait;
            let gone = self
                .charter
                .seats()
                .filter(|&seat| self.guest(seat).is_none());
            ensure!(
                since.elapsed() < wait,
                run,
                "a round needs {needed} owners, but these did not come back within {} s: {}{reason}",
                wait.as_secs_f64(),
                gone.map(|seat| &*self.charter.member(seat).party.name)
                    .collect::<Vec<_>>()
                    .join(", ")
            );
            self.listen(self.patience.heartbeat());
        }
    }

    /// Starts a new sum among some free owners, and returns its serial.
    pub(super) fn begin(&mut self, asked: &[Seat]) -> u64 {
        for (seat, place) in self.charter.seats().zip(&mut self.guests) {
            if let Some(guest) = place {
                (guest.taking_part, guest.answer) = (asked.contains(&seat), None);
                self.serial = self.serial.max(guest.caller.application.serial);
            }
        }
        self.serial += 1;
        self.serial
    }

    pub(super) fn takes_part(&self, seat: Seat) -> bool {
        self.guest(seat).is_some_and(|guest| guest.taking_part)
    }

    fn card(&self, seat: Seat) -> Option<Card> {
        self.guest(seat).map(|guest| guest.caller.application.card)
    }

    /// Those of some connected owners, if the sums are secure.
    pub(super) fn cards(&self, seats: &[Seat]) -> Vec<Card> {
        let wanted = seats.iter().filter(|_| self.charter.plan.secure);
        wanted.filter_map(|&seat| self.card(seat)).collect()
    }

    /// What tells one process of an owner from the next.
    pub(super) fn process(&self, seat: Seat) -> Option<Hex<32>> {
        self.card(seat).map(|card| card.key)
    }

    pub(super) fn call(&self, seat: Seat) -> Option<CallId> {
        self.guest(seat).map(|guest| guest.caller.id)
    }

    /// Sends to an owner, whether or not it takes part in the current sum.
    pub(super) fn tell(&mut self, seat: Seat, packet: Packet) {
        if let Some(guest) = &mut self.guests[seat.index()] {
            guest.caller.link.send(packet);
        }
    }

    /// Sends each of `seats` that still takes part its order, and waits for the answers: for
    /// `limit`, or as long as they are alive. One that gives none that `accept` takes is left out
    /// of the rest of the sum.
    pub(super) fn ask<T>(
        &mut self,
        seats: &[Seat],
        limit: Option<Duration>,
        order: impl Fn(Seat) -> Packet,
        accept: impl Fn(Seat, Answer) -> Option<T>,
    ) -> Vec<(Seat, T)> {
        for &seat in seats {
            if let Some(guest) = self.guests[seat.index()]
                .as_mut()
                .filter(|guest| guest.taking_part)
            {
                guest.answer = None;
                guest.caller.link.send(order(seat));
            }
        }
        let (start, mut waiting, mut answers) = (Instant::now(), seats.to_vec(), Vec::new());
        loop {
            waiting.retain(|&seat| {
                let Some(guest) = self.guests[seat.index()].as_mut() else {
                    return false;
                };
                let Some(answer) = guest.answer.take().filter(|_| guest.taking_part) else {
                    return guest.taking_part;
                };
                let accepted = accept(seat, answer);
                if accepted.is_none() {
                    tracing::warn!("{} gave a malformed answer", guest.caller.party.name);
                    guest.taking_part = false;
                }
                answers.extend(accepted.map(|value| (seat, value)));
                false
            });
            let left = limit.map_or(self.patience.timeout, |limit| {
                limit.saturating_sub(start.elapsed())
            });
            if waiting.is_empty() || left.is_zero() {
                break;
            }
            self.listen(left);
        }
        for seat in waiting {
            if let Some(guest) = &mut self.guests[seat.index()] {
                tracing::warn!(
                    "{} is late, and is left out of this sum",
                    guest.caller.party.name
                );
                (guest.taking_part, guest.busy) = (false, true);
            }
        }
        answers.sort_by_key(|&(seat, _)| seat);
        answers
    }

    /// Leaves out an owner whose vector did not reach the switch.
    pub(super) fn blame(&mut self, seat: Seat, cause: &wiresum_collective::Error) {
        let place = &mut self.guests[seat.index()];
        if let Some(guest) = place.as_mut().filter(|guest| guest.taking_part) {
            (guest.taking_part, guest.strikes) = (false, guest.strikes + 1);
            tracing::debug!(
                "{} is left out of this sum: {cause}",
                guest.caller.party.name
            );
        }
        if let Some(guest) = place.take_if(|guest| guest.strikes >= STRIKES) {
            guest.caller.refuse(&format!(
                "its packets did not reach the switch in {STRIKES} rounds; check its --switch and \
                 --key-file, and that UDP gets through. Last: {cause}"
            ));
        }
    }

    pub(super) fn pardon(&mut self, seat: Seat) {
        if let Some(guest) = &mut self.guests[seat.index()] {
            guest.strikes = 0;
        }
    }

    /// Sends all owners away with a reason.
    pub(super) fn dismiss(self, why: &str) {
        let callers = self
            .guests
            .into_iter()
            .flatten()
            .map(|guest| guest.caller)
            .collect();
        let last = Packet::new(&Order::Refuse(why.into()));
        self.lobby.dismiss(callers, &last, Duration::from_secs(1));
    }
}
