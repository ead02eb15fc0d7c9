//! An owner's side of one connection, order by order.

use std::rc::Rc;

use wiresum_collective::Endpoint;
use wiresum_data::Destination;
use wiresum_workers::local::Frame;

use super::connection::Connection;
use super::contribution::contribution;
use super::memory::Memory;
use super::{Owner, Stop};
use crate::bytes::{Digest, floats};
use crate::charter::{Charter, Seat};
use crate::data::Rows;
use crate::dropout::Exit;
use crate::learning::{Global, Local, frame_from_bytes};
use crate::ledger::{Header, Participant, Record, commitment, model_digest};
use crate::message::{Answer, Application, Order, Reply, Sum, SwitchAt, Task, setting};
use crate::secure::{Keyring, Masker, Objection, Parcel};
use crate::{ClientReport, Error, Holding, uplink};

/// What stays the same throughout a federation.
pub(super) struct Seated<'a> {
    pub owner: &'a Owner,
    pub charter: &'a Charter,
    pub rows: &'a Rows,
    pub seat: Seat,
    federation: Digest,
    endpoint: Endpoint,
}

/// The sum in hand.
struct Job {
    sum: Sum,
    numbers: Vec<f32>,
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
    setting: Digest,
    job: Option<Job>,
}

/// The frame, and the rows in it.
type Framed<'f, 'l> = Option<(&'f Frame, &'l mut Local<'f>)>;

fn breach(what: &str) -> Stop {
    Error::run(format!("the coordinator broke the protocol: {what}")).into()
}

pub(super) fn attend(
    owner: &Owner,
    holding: &Holding,
    output: Option<&Destination>,
    memory: &mut Memory,
) -> Result<ClientReport, Stop> {
    let mut connection = Connection::open(owner)?;
    let (charter, switch) = apply(owner, holding, &mut connection, memory)?;
    let seat = charter.seat_of(&owner.credentials.identity.party());
    let seat = seat.ok_or_else(|| breach("it left this owner out"))?;
    let mut options = owner.switch.clone();
    options.switch.get_or_insert(match switch {
        SwitchAt::Port(port) => format!("{}:{port}", connection.address),
        SwitchAt::Address(address) => address,
    });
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
        federation,
        endpoint,
    };
    let mut session = Session {
        seated,
        connection,
        memory,
        setting: setting(&federation, charter, &[]),
        job: None,
    };
    session.reply(Answer::Loaded);

    let (Order::Frame, frame) = session.work(None)? else {
        return Err(breach("it ended before it began"));
    };
    session.setting = setting(&federation, charter, &frame);
    let frame = frame_from_bytes(&frame, charter.columns.features)
        .ok_or_else(|| breach("its frame is malformed"))?;
    let mut local = Local::new(charter, seat, rows, &frame)?;
    let (
        Order::Finish {
            serial,
            rounds,
            closing,
        },
        model,
    ) = session.work(Some((&frame, &mut local)))?
    else {
        return Err(breach("it sent a second frame"));
    };
    let model = floats(&model, charter.parameters())
        .ok_or_else(|| breach("its final model is malformed"))?;
    let digest = model_digest(&frame.coefficients(&model));
    let signature = closing
        .filter(|record| record.model == digest)
        .and_then(|record| session.sign(&record, None, digest, digest));
    session.memory.serial = session.memory.serial.max(serial);
    session.reply(Answer::Finished(signature));

    let mut report = ClientReport::new(charter, seat);
    report.rounds = rounds.get(seat.index()).copied().unwrap_or(0);
    report.describe(charter, &rows.targets, local.fit(&model).error);
    report.epsilon = charter
        .plan
        .privacy
        .map(|privacy| privacy.epsilon(session.memory.releases));
    report.clipped_updates = charter.plan.privacy.map(|_| session.memory.shortened);
    let saved = output.map_or(Ok(()), |output| charter.save(output, &frame, &model));
    session.connection.close(owner.patience.timeout);
    Ok(saved.map(|()| report)?)
}

/// Answers the invitation, and checks the charter that follows.
fn apply(
    owner: &Owner,
    holding: &Holding,
    connection: &mut Connection,
    memory: &mut Memory,
) -> Result<(Charter, SwitchAt), Stop> {
    let (Order::Invite(plan), _) = connection.next()? else {
        return Err(breach("it sent no invitation"));
    };
    owner.demands.check(&plan)?;
    if owner.credentials.roster.is_none() && (plan.secure || plan.ledger) {
        return Err(Error::usage("this federation needs --identity and --roster").into());
    }
    let (offer, card, serial) = (
        holding.offer(plan.model)?,
        memory.keyring.card,
        memory.serial,
    );
    let rows = offer.rows;
    connection.send(&Application {
        offer,
        card,
        serial,
    });
    let masked = if plan.secure { "masked" } else { "not masked" };
    tracing::info!(
        "joining {} rounds of {} on a {} model; updates are {masked}",
        plan.rounds,
        plan.algorithm,
        plan.model
    );
    memory.was_connected = true;
    let (Order::Charter { charter, switch }, _) = connection.next()? else {
        return Err(breach("it sent no charter"));
    };
    if charter.plan != plan {
        return Err(breach("it changed its plan"));
    }
    charter.check()?;
    let own = owner.credentials.identity.party();
    if (charter.members.iter()).any(|member| member.party == own && member.rows != rows) {
        return Err(breach("it changed this owner's number of rows"));
    }
    for member in &charter.members {
        owner
            .credentials
            .check(&member.party)
            .map_err(|why| Error::run(format!("an owner is not trusted here: {why}")))?;
    }
    Ok((charter, switch))
}

impl Session<'_> {
    fn reply(&mut self, answer: Answer) {
        self.connection.send(&Reply {
            serial: self.memory.serial,
            answer,
        });
    }

    /// Takes part in sums until an order comes that belongs to none.
    fn work(&mut self, mut framed: Framed<'_, '_>) -> Result<(Order, Vec<u8>), Stop> {
        loop {
            let (order, numbers) = self.connection.next()?;
            let mut job = match order {
                Order::Frame | Order::Finish { .. } => return Ok((order, numbers)),
                Order::Work { ref sum, counted } => self.take_on(sum, counted, &numbers)?,
                // It has left this sum, and the coordinator had not heard yet.
                _ if self.job.is_none() => continue,
                _ => self.job.take().expect("checked above"),
            };
            match self.step(&mut job, order, &numbers, &mut framed)? {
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

    fn take_on(&mut self, sum: &Sum, counted: u32, numbers: &[u8]) -> Result<Job, Stop> {
        let Seated {
            owner,
            charter,
            seat,
            ..
        } = self.seated;
        self.job = None;
        if !sum.is_sound(charter, seat) || sum.serial <= self.memory.serial {
            return Err(breach(
                "it asked for a sum that its plan does not allow, or for one twice",
            ));
        }
        self.memory.serial = sum.serial;
        let (count, mut exit) = (charter.parameters(), None);
        let count = match sum.task {
            Task::Moments => 0,
            Task::Score => count,
            Task::Round(pace) => {
                let variates = Global::control_length(charter);
                if variates > 0 && !self.memory.variate.settle(counted) {
                    // With a new card it is a new process to the coordinator, which then starts afresh.
                    self.memory.keyring = Keyring::new(&owner.credentials.identity);
                    return Err(Stop::Lost("it has gone back to an earlier round".into()));
                }
                exit = owner
                    .script
                    .as_ref()
                    .and_then(|script| script(charter.plan.seed, pace.round, &sum.asked, seat));
                count + variates
            }
        };
        let numbers = floats(numbers, count).ok_or_else(|| breach("its model is malformed"))?;
        Ok(Job {
            sum: sum.clone(),
            numbers,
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
        framed: &mut Framed<'_, '_>,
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
        let answer = match (order, &mut job.masker, &job.vector) {
            (Order::Work { .. }, ..) if charter.plan.secure => {
                let context = job.sum.context(&self.setting, numbers);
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
                    self.train(job, framed)?;
                }
                return Ok(Step::Silence);
            }
            (Order::Work { .. }, ..) if job.exit == Some(Exit::Update) => {
                return Ok(Step::Leave(None));
            }
            (Order::Work { .. }, ..) => {
                self.train(job, framed)?;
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
                let (Task::Round(pace), Some((frame, _))) = (job.sum.task, framed) else {
                    return Err(breach("it asked for a signature outside a round"));
                };
                let start = model_digest(&frame.coefficients(&job.numbers[..charter.parameters()]));
                let signature = self.sign(&record, Some(pace.round), start, commitment(vector));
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

    fn train(&mut self, job: &mut Job, framed: &mut Framed<'_, '_>) -> Result<(), Error> {
        let local = framed.as_mut().map(|(_, local)| &mut **local);
        let words = contribution(&self.seated, local, self.memory, &job.sum, &job.numbers)?;
        #[cfg(test)]
        if let (Some(tap), Task::Round(pace)) = (&self.seated.owner.tap, job.sum.task) {
            tap(pace.round, &[self.seated.seat], &words);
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
