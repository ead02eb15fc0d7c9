//! The jobs on the switch through which owners send their vectors.
//!
//! An owner that stops in the middle of a vector is in some slots and not in others, and mending
//! that would take both of its secrets. So a job never shrinks: the others send the same words
//! again in a new one, and only a job that finished counts.

use wiresum_collective::{Endpoint, Group, MAX_RANKS};

use super::lobby::CallId;
use super::table::Table;
use crate::bytes::Hex;
use crate::charter::Seat;
use crate::learning::add_words;
use crate::message::Order;
use crate::net::Packet;
use crate::{Error, uplink};

/// The survivors, and the sum of their words.
type Added = (Vec<Seat>, Vec<i32>);

/// The coordinator is rank 0 of each job, and adds zeros.
const TEAM: usize = MAX_RANKS - 1;
/// Failures in a row, in one sum, that are no owner's fault.
const ATTEMPTS: u32 = 3;

/// A job stays for the next sum, which most often has the same owners.
struct Team {
    members: Vec<(Seat, Option<CallId>)>,
    job: String,
    group: Option<Group>,
}

pub(super) struct Teams {
    endpoint: Endpoint,
    teams: Vec<Team>,
    /// The switch's engine and our transport, once a job has run.
    pub route: Option<(String, String)>,
}

impl Teams {
    pub(super) fn new(endpoint: Endpoint) -> Teams {
        Teams {
            endpoint,
            teams: Vec::new(),
            route: None,
        }
    }

    /// The sum of the vectors of as many `ready` owners as see it through, and who those are.
    /// `None` if they are fewer than `threshold`.
    pub(super) fn add(
        &mut self,
        table: &mut Table<'_>,
        ready: &[Seat],
        words: usize,
        threshold: usize,
    ) -> Result<Option<Added>, Error> {
        let (zeros, mut total) = (vec![0; words], vec![0; words]);
        let (mut waiting, mut done, mut failures) = (ready.to_vec(), Vec::new(), 0);
        loop {
            table.catch_up();
            waiting.retain(|&seat| table.takes_part(seat));
            if done.len() + waiting.len() < threshold {
                return Ok(None);
            } else if waiting.is_empty() {
                return Ok(Some((done, total)));
            }
            let seats = &waiting[..waiting.len().min(TEAM)];
            let mut team = self.team(table, seats);
            let is_new = team.group.is_none();
            match self.attempt(table, &mut team, &zeros) {
                Ok(Some(sum)) => {
                    add_words(&mut total, &sum);
                    seats.iter().for_each(|&seat| table.pardon(seat));
                    done.extend(waiting.drain(..team.members.len()));
                    self.teams.push(team);
                    continue;
                }
                Ok(None) => {}
                // A job from an earlier sum may have ended for reasons that are past.
                Err(_) if !is_new => {}
                Err(error) => match error
                    .rank()
                    .and_then(|rank| seats.get(rank.checked_sub(1)?))
                {
                    Some(&seat) => table.blame(seat, &error),
                    None if failures + 1 == ATTEMPTS || error.is_usage() => {
                        return Err(error.into());
                    }
                    None => {
                        tracing::warn!("trying again: {error}");
                        failures += 1;
                    }
                },
            }
            disband(table, team);
        }
    }

    /// The team of exactly these owners. Each leaves any other.
    fn team(&mut self, table: &mut Table<'_>, seats: &[Seat]) -> Team {
        let members: Vec<_> = seats.iter().map(|&seat| (seat, table.call(seat))).collect();
        if let Some(place) = self.teams.iter().position(|team| team.members == members) {
            return self.teams.swap_remove(place);
        }
        // More than a round needs would only hold the switch's memory.
        let mut excess = self.teams.len().saturating_sub(crate::MAX_OWNERS / TEAM);
        let is_stale = |team: &mut Team| {
            let crowded = excess > 0;
            excess = excess.saturating_sub(1);
            crowded || team.members.iter().any(|(seat, _)| seats.contains(seat))
        };
        self.teams
            .extract_if(.., is_stale)
            .for_each(|team| disband(table, team));
        Team {
            members,
            job: format!("fed-{}", Hex::<12>::random()),
            group: None,
        }
    }

    /// `None` if a member left before the sum was complete.
    fn attempt(
        &mut self,
        table: &mut Table<'_>,
        team: &mut Team,
        zeros: &[i32],
    ) -> Result<Option<Vec<i32>>, wiresum_collective::Error> {
        let Team {
            members,
            job,
            group,
        } = team;
        let ranks = members.len() + 1;
        for (rank, &(seat, _)) in (1..).zip(&*members) {
            table.tell(
                seat,
                Packet::new(&Order::Add {
                    job: job.clone(),
                    rank,
                    ranks,
                }),
            );
        }
        let mut wanted = || {
            table.catch_up();
            members.iter().all(|&(seat, _)| table.takes_part(seat))
        };
        let group = match group {
            Some(group) => group,
            None => match self.endpoint.join_while(job, 0, ranks, &mut wanted) {
                Ok(joined) => group.insert(joined),
                Err(_) if !wanted() => return Ok(None),
                Err(error) => return Err(error),
            },
        };
        self.route = Some((group.engine().into(), group.transport().to_string()));
        uplink::add(group, uplink::pieces(zeros), &mut wanted)
    }
}

fn disband(table: &mut Table<'_>, team: Team) {
    let order = Packet::new(&Order::Leave { job: team.job });
    team.members
        .iter()
        .for_each(|&(seat, _)| table.tell(seat, order.clone()));
}
