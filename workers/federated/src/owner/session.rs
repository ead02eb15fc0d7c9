//! An owner's side of one connection, order by order.

use std::rc::Rc;

use wiresum_collective::Endpoint;
use wiresum_data::Destination;

use super::application::{apply, fingerprint};
use super::connection::Connection;
use super::contribution::{Fitting, Given, contribution};
use super::memory::Memory;
use super::{Owner, Stop, breach};
use crate::bytes::{Digest, doubles};
use crate::charter::{Charter, Seat};
use crate::data::{Rows, far_columns};
use crate::dropout::Exit;
use crate::learning::{Exact, Global, Local, Objective, Scaling};
use crate::ledger::{Header, Participant, Record, commitment};
use crate::message::{Account, Answer, Order, Reply, Sum, SwitchAt, Task, setting};
use crate::secure::{Keyring, Masker, Objection, Parcel};
use crate::{ClientReport, Holding, uplink};

/// What stays the same throughout a federation.
pub(super) struct Seated<'a> {
    pub owner: &'a Owner,
    pub charter: &'a Charter,
    pub rows: &'a Rows,
    pub seat: Seat,
    pub setting: Digest,
    federation: Digest,
    endpoint: Endpoint,
}

/// The sum in hand.
struct Job {
    sum: Sum,
    given: Given,
    exit: Option<Exit>,
    masker: Option<Masker>,
    unmasked: Option<Vec<i32>>,
    /// As it goes to the switch. It is made once, and the same words are sent in every attempt.
    vector: Option<Vec<i32>>,
}

struct Session<'a> {
    seated: Seated<'a>,
    connection: Connection,
    memory: &'a mut Memory,
    job: Option<Job>,
}

pub(super) fn attend(
    owner: &Owner,
    holding: &Holding,
    output: Option<&Destination>,
    memory: &mut Memory,
) -> Result<ClientReport, Stop> {
    let mut connection = Connection::open(owner)?;
    let (charter, switch, key) = apply(owner, holding, &mut connection, memory)?;
    let seat = charter.seat_of(&owner.credentials.identity.party());
    let seat = seat.ok_or_else(|| breach("it left this owner out"))?;
    let mut options = owner.switch.clone();
    options.switch.get_or_insert(match switch {
        SwitchAt::Port(port) => format!("{}:{port}", connection.address),
        SwitchAt::Address(address) => address,
    });
    options.key_file = (key.as_ref().map(|key| key.path())).or(options.key_file);
    let (endpoint, _) = uplink::open(options)?;
    let loaded = match memory.loaded.take().filter(|loaded| loaded.0 == charter) {
        Some(loaded) => loaded,
        None => holding
            .load(&charter)
            .map(|rows| Rc::new((charter, rows)))?,
    };
    let (charter, rows) = &*loaded;
    memory.loaded = Some(Rc::clone(&loaded));
    let federation = Header::federation(&Header::entry(charter, &connection.coordinator));
    let seated = Seated {
        owner,
        charter,
        rows,
        seat,
        setting: setting(&federation, charter, &[]),
        federation,
        endpoint,
    };
    let mut session = Session {
        seated,
        connection,
        memory,
        job: None,
    };
    session.reply(Answer::Loaded(fingerprint(owner, charter, rows)));

    let (Order::Scaling { summarised }, bytes) = session.work(None)? else {
        return Err(breach("it ended before it began"));
    };
    session.seated.setting = setting(&federation, charter, &bytes);
    let Some((scaling, [])) = Scaling::from_bytes(&bytes, charter, summarised) else {
        return Err(breach("its scaling is malformed"));
    };
    drop(bytes);
    // A simulation deals its rows unevenly on purpose.
    if let Some(summary) = scaling.summary.as_ref().filter(|_| owner.script.is_none()) {
        (far_columns(charter, rows, summary).iter()).for_each(|far| tracing::warn!("{far}"));
    }
    let exact = Exact::new(charter, rows, &scaling);
    let steps = charter.plan.algorithm.has_local_steps();
    let shifted = steps.then(|| rows.less(&scaling.origins)).transpose()?;
    let local = (shifted.as_ref()).map(|rows| Local::new(charter, seat, rows, &scaling, &exact));
    let mut fitting = Fitting {
        scaling: &scaling,
        exact: &exact,
        local: local.transpose()?,
    };
    let (finish, point) = session.work(Some(&mut fitting))?;
    drop((fitting, session.job.take()));
    let (report, point) = session.finish(finish, point, &exact)?;
    let saved = output.map_or(Ok(()), |output| charter.save(output, &point));
    session.connection.close(owner.patience.timeout);
    Ok(saved.map(|()| report)?)
}

impl Session<'_> {
    /// Takes the final point.
    fn finish(
        &mut self,
        order: Order,
        bytes: Vec<u8>,
        exact: &Exact<'_>,
    ) -> Result<(ClientReport, Vec<f64>), Stop> {
        let Seated {
            charter,
            rows,
            seat,
            ..
        } = self.seated;
        let Order::Finish {
            serial,
            rounds,
            converged,
            closing,
        } = order
        else {
            return Err(breach("it sent a second scaling"));
        };
        let point = doubles(&bytes, charter.parameters())
            .ok_or_else(|| breach("its final model is malformed"))?;
        drop(bytes);
        let signature = closing.and_then(|record| {
            let digest = charter.digest(&point);
            (self.sign(&record, None, digest, digest)).filter(|_| record.model == digest)
        });
        self.memory.serial = self.memory.serial.max(serial);
        self.reply(Answer::Finished(signature));

        let (mut report, privacy) = (ClientReport::new(charter, seat), charter.plan.privacy);
        report.rounds = rounds.get(seat.index()).copied().unwrap_or(0);
        report.describe(charter, &rows.targets, exact.error(&point));
        report.epsilon = privacy.map(|privacy| privacy.epsilon(self.memory.releases));
        report.clipped_updates = privacy.map(|_| self.memory.shortened);
        report.converged = Some(converged);
        // Nobody else can tell.
        if privacy.is_some()
            && Objective::at(charter, &exact.score(&point, 1.0), 1.0, &point).has_diverged()
        {
            tracing::warn!(
                "on this owner's rows the model is far worse than a constant; the noise or the \
                 step is too large"
            );
        }
        Ok((report, point))
    }

    fn reply(&mut self, answer: Answer) {
        self.connection.send(&Reply {
            serial: self.memory.serial,
            answer,
        });
    }

    /// Takes part in sums until an order comes that belongs to none.
    fn work(&mut self, mut fitting: Option<&mut Fitting<'_>>) -> Result<(Order, Vec<u8>), Stop> {
        loop {
            let (order, numbers) = self.connection.next()?;
            let mut job = match order {
                Order::Scaling { .. } | Order::Finish { .. } => return Ok((order, numbers)),
                Order::Work { ref sum, account } => self.take_on(sum, account, &numbers)?,
                // It has left this sum, and the coordinator had not heard yet.
                _ if self.job.is_none() => continue,
                _ => self.job.take().expect("checked above"),
            };
            match self.step(&mut job, order, &numbers, fitting.as_deref_mut())? {
                Step::Answer(answer) => self.reply(answer),
                Step::Silence => {}
                Step::Leave(objection) => {
                    objection.inspect(|why| tracing::warn!("leaving a sum: {why}"));
                    self.reply(Answer::Absent);
                    continue;
                }
            }
            self.job = Some(job);
        }
    }

    fn take_on(&mut self, sum: &Sum, account: Account, numbers: &[u8]) -> Result<Job, Stop> {
        let Seated {
            owner,
            charter,
            seat,
            ..
        } = self.seated;
        self.job = None;
        if !sum.is_sound(charter, seat, &account) || sum.serial <= self.memory.serial {
            return Err(breach(
                "it asked for a sum that its plan does not allow, or for one twice",
            ));
        }
        self.memory.serial = sum.serial;
        self.memory.releases = self.memory.releases.max(account.releases);
        let has_variate = matches!(sum.task, Task::Round(_)) && Global::control_length(charter) > 0;
        if has_variate && !self.memory.variate.settle(account.counted) {
            // With a new card it is a new process to the coordinator, which then starts afresh.
            self.memory.keyring = Keyring::new(&owner.credentials.identity);
            return Err(Stop::Lost("it has gone back to an earlier round".into()));
        }
        let scripted = owner.script.as_ref().zip(sum.task.round());
        let exit =
            scripted.and_then(|(script, round)| script(charter.plan.seed, round, &sum.asked, seat));
        let given = Given::read(charter, &sum.task, account, numbers)
            .ok_or_else(|| breach("its model is malformed"))?;
        Ok(Job {
            sum: sum.clone(),
            given,
            exit,
            masker: None,
            unmasked: None,
            vector: None,
        })
    }

    fn step(
        &mut self,
        job: &mut Job,
        order: Order,
        numbers: &[u8],
        fitting: Option<&mut Fitting<'_>>,
    ) -> Result<Step, Stop> {
        let Seated { charter, seat, .. } = self.seated;
        let stage = match order {
            Order::Work { .. } => Exit::Start,
            Order::Deliver(_) => Exit::Update,
            Order::Confirm(_) => Exit::Confirm,
            Order::Reveal(_) => Exit::Reveal,
            Order::Sign(_) => Exit::Sign,
            _ => Exit::MidVector,
        };
        if job.exit == Some(stage) && stage != Exit::MidVector {
            return Ok(Step::Leave(None));
        }
        let (demands, next) = (
            self.seated.owner.demands,
            self.memory.releases.saturating_add(1),
        );
        if stage == Exit::Start
            && let Err(error) = demands.check_spending(&charter.plan, next)
        {
            return Ok(Step::Leave(Some(error.to_string())));
        }
        let answer = match (order, &mut job.masker, &job.vector) {
            (Order::Work { .. }, ..) if charter.plan.secure => {
                let context = job.sum.context(&self.seated.setting, numbers);
                let started =
                    Masker::start(&mut self.memory.keyring, charter, seat, &job.sum, context);
                let (masker, parcels) = match started {
                    Ok(started) => started,
                    Err(why) => return Ok(Step::Leave(Some(why))),
                };
                job.masker = Some(masker);
                self.reply(Answer::Parcels(parcels));
                // The others' keys can travel meanwhile.
                if job.exit != Some(Exit::Update) {
                    self.train(job, fitting)?;
                }
                return Ok(Step::Silence);
            }
            (Order::Work { .. }, ..) if job.exit == Some(Exit::Update) => {
                return Ok(Step::Leave(None));
            }
            (Order::Work { .. }, ..) => {
                self.train(job, fitting)?;
                self.prepare(job, &[])
            }
            (Order::Deliver(parcels), Some(_), None) => self.prepare(job, &parcels),
            (
                Order::Add {
                    job: name,
                    rank,
                    ranks,
                },
                _,
                Some(vector),
            ) => {
                let stops = job.exit == Some(Exit::MidVector);
                let pieces = uplink::pieces(vector).take(if stops { 1 } else { usize::MAX });
                self.connection
                    .add(&self.seated.endpoint, name, rank, ranks, pieces);
                if stops {
                    self.connection.leave_job();
                }
                return Ok(if stops {
                    Step::Leave(None)
                } else {
                    Step::Silence
                });
            }
            (Order::Confirm(tags), Some(masker), _) => masker.confirm(&tags).map(Answer::Tags),
            (Order::Reveal(tags), Some(masker), _) => masker.reveal(&tags).map(Answer::Shares),
            (Order::Sign(record), _, Some(vector)) => {
                let (Some(round), Some(fitting)) = (job.sum.task.round(), fitting) else {
                    return Err(breach("it asked for a signature outside a round"));
                };
                let start = charter.digest(&job.given.point(charter, fitting.scaling));
                let signature = self.sign(&record, Some(round), start, commitment(vector));
                // One record a sum.
                job.vector = None;
                signature
                    .map(Answer::Signature)
                    .ok_or_else(|| "the record is not that of this round".into())
            }
            _ => return Err(breach("an order came out of turn")),
        };
        Ok(answer.map_or_else(|why| Step::Leave(Some(why)), Step::Answer))
    }

    fn train(&mut self, job: &mut Job, fitting: Option<&mut Fitting<'_>>) -> Result<(), Stop> {
        let words = contribution(&self.seated, fitting, self.memory, &job.sum, &job.given)?;
        #[cfg(test)]
        if let (Some(tap), Some(round)) = (&self.seated.owner.tap, job.sum.task.round()) {
            tap(round, &[self.seated.seat], &words);
        }
        job.unmasked = Some(words);
        Ok(())
    }

    /// Makes the vector, with masks if the sum is secure.
    fn prepare(&self, job: &mut Job, parcels: &[Parcel]) -> Result<Answer, Objection> {
        let mut words = job.unmasked.take().ok_or("keys came twice")?;
        let tags = job
            .masker
            .as_mut()
            .map_or(Ok(Vec::new()), |masker| masker.mask(parcels, &mut words));
        tags.map(|tags| {
            let commitment = self.seated.charter.plan.ledger.then(|| commitment(&words));
            job.vector = Some(words);
            Answer::Ready { commitment, tags }
        })
    }

    /// Signs a record if all that this owner can check of it is true.
    fn sign(
        &self,
        record: &Record,
        round: Option<u32>,
        start: Digest,
        commitment: Digest,
    ) -> Option<crate::identity::Signature> {
        let identity = &self.seated.owner.credentials.identity;
        let own = Participant {
            name: identity.name().into(),
            commitment,
        };
        let is_true =
            record.round == round && record.start == start && record.participants.contains(&own);
        is_true.then(|| identity.sign(&record.statement(&self.seated.federation)))
    }
}

enum Step {
    Answer(Answer),
    Silence,
    /// It takes no further part in the sum: for a reason, or because its script says so.
    Leave(Option<Objection>),
}
