//! A client's side of one connection, order by order.

use std::rc::Rc;

use wiresum_data::Destination;

use super::connection::Connection;
use super::contribution::{Membership, ScaledData, TaskInput, contribution};
use super::error::{SessionError, violation};
use super::registration::{fingerprint, register};
use super::settings::Client;
use super::state::ClientState;
use crate::bytes::{Digest, doubles};

use crate::dropout::DropoutPoint;
use crate::learning::{Evaluator, GlobalModel, LocalTrainer, Objective, Scaling, skewed_columns};
use crate::ledger::{Header, Participant, Record, commitment, point_digest};
use crate::protocol::{
    Aggregation, Answer, Instruction, Participation, Reply, SwitchAddress, Task, setup_digest,
};
use crate::secure::{AbortReason, EncryptedShare, Keyring, Masker};
use crate::{ClientReport, LocalDataset, allreduce};

/// The sum in hand.
struct Pending {
    sum: Aggregation,
    input: TaskInput,
    exit: Option<DropoutPoint>,
    masker: Option<Masker>,
    unmasked: Option<Vec<i32>>,
    /// As it goes to the switch. It is made once, and the same words are sent in every attempt.
    vector: Option<Vec<i32>>,
}

struct Session<'a> {
    membership: Membership<'a>,
    connection: Connection,
    state: &'a mut ClientState,
    job: Option<Pending>,
}

pub(super) fn run(
    client: &Client,
    dataset: &LocalDataset,
    output: Option<&Destination>,
    state: &mut ClientState,
) -> Result<ClientReport, SessionError> {
    let mut connection = Connection::open(client)?;
    let (config, switch, key) = register(client, dataset, &mut connection, state)?;
    let id = config.id_of(&client.credentials.identity.party());
    let id = id.ok_or_else(|| violation("it left this client out"))?;
    let mut options = client.switch.clone();
    options.switch.get_or_insert(match switch {
        SwitchAddress::Port(port) => format!("{}:{port}", connection.address),
        SwitchAddress::Address(address) => address,
    });
    options.key_file = (key.as_ref().map(|key| key.path())).or(options.key_file);
    let (endpoint, _) = allreduce::open(options)?;
    let loaded = match state.loaded.take().filter(|loaded| loaded.0 == config) {
        Some(loaded) => loaded,
        None => dataset.load(&config).map(|rows| Rc::new((config, rows)))?,
    };
    let (config, rows) = &*loaded;
    state.loaded = Some(Rc::clone(&loaded));
    let federation = Header::federation(&Header::entry(config, &connection.coordinator));
    let membership = Membership {
        client,
        config,
        rows,
        id,
        setup_digest: setup_digest(&federation, config, &[]),
        federation,
        endpoint,
    };
    let mut session = Session {
        membership,
        connection,
        state,
        job: None,
    };
    session.reply(Answer::Loaded(fingerprint(client, config, rows)));

    let (Instruction::Scaling { summarised }, bytes) = session.work(None)? else {
        return Err(violation("it ended before it began"));
    };
    session.membership.setup_digest = setup_digest(&federation, config, &bytes);
    let Some((scaling, [])) = Scaling::from_bytes(&bytes, config, summarised) else {
        return Err(violation("its scaling is malformed"));
    };
    drop(bytes);
    // A simulation deals its rows unevenly on purpose.
    if let Some(summary) = scaling
        .summary
        .as_ref()
        .filter(|_| client.dropout.is_none())
    {
        (skewed_columns(config, rows, summary).iter()).for_each(|far| tracing::warn!("{far}"));
    }
    let evaluator = Evaluator::new(config, rows, &scaling);
    let steps = config.plan.algorithm.has_local_steps();
    let shifted = steps.then(|| rows.less(&scaling.origins)).transpose()?;
    let trainer =
        (shifted.as_ref()).map(|rows| LocalTrainer::new(config, id, rows, &scaling, &evaluator));
    let mut data = ScaledData {
        scaling: &scaling,
        evaluator: &evaluator,
        trainer: trainer.transpose()?,
    };
    let (finish, point) = session.work(Some(&mut data))?;
    drop((data, session.job.take()));
    let (report, point) = session.finish(finish, point, &evaluator)?;
    let saved = output.map_or(Ok(()), |output| config.save(output, &point));
    session.connection.close(client.timeouts.timeout);
    Ok(saved.map(|()| report)?)
}

impl Session<'_> {
    /// Takes the final point.
    fn finish(
        &mut self,
        instruction: Instruction,
        bytes: Vec<u8>,
        evaluator: &Evaluator<'_>,
    ) -> Result<(ClientReport, Vec<f64>), SessionError> {
        let Membership {
            config, rows, id, ..
        } = self.membership;
        let Instruction::Finish {
            serial,
            rounds,
            converged,
            closing,
        } = instruction
        else {
            return Err(violation("it sent a second scaling"));
        };
        let point = doubles(&bytes, config.parameters())
            .ok_or_else(|| violation("its final model is malformed"))?;
        drop(bytes);
        let signature = closing.and_then(|record| {
            let digest = point_digest(config, &point);
            (self.sign(&record, None, digest, digest)).filter(|_| record.model == digest)
        });
        self.state.serial = self.state.serial.max(serial);
        self.reply(Answer::Finished(signature));

        let (mut report, privacy) = (ClientReport::new(config, id), config.plan.privacy);
        report.rounds = rounds.get(id.index()).copied().unwrap_or(0);
        report.describe(config, &rows.targets, evaluator.error(&point));
        report.epsilon = privacy.map(|privacy| privacy.epsilon(self.state.releases));
        report.clipped_updates = privacy.map(|_| self.state.clipped_updates);
        report.converged = Some(converged);
        // Nobody else can tell.
        if privacy.is_some()
            && Objective::at(config, &evaluator.score(&point, 1.0), 1.0, &point).has_diverged()
        {
            tracing::warn!(
                "on this client's rows the model is far worse than a constant; the noise or the \
                 step is too large"
            );
        }
        Ok((report, point))
    }

    fn reply(&mut self, answer: Answer) {
        self.connection.send(&Reply {
            serial: self.state.serial,
            answer,
        });
    }

    /// Takes part in sums until an order comes that belongs to none.
    fn work(
        &mut self,
        mut data: Option<&mut ScaledData<'_>>,
    ) -> Result<(Instruction, Vec<u8>), SessionError> {
        loop {
            let (instruction, numbers) = self.connection.next()?;
            let mut job = match instruction {
                Instruction::Scaling { .. } | Instruction::Finish { .. } => {
                    return Ok((instruction, numbers));
                }
                Instruction::Work {
                    ref sum,
                    participation,
                } => self.accept(sum, participation, &numbers)?,
                // It has left this sum, and the coordinator had not heard yet.
                _ if self.job.is_none() => continue,
                _ => self.job.take().expect("checked above"),
            };
            match self.step(&mut job, instruction, &numbers, data.as_deref_mut())? {
                Step::Answer(answer) => self.reply(answer),
                Step::Silence => {}
                Step::Leave(reason) => {
                    reason.inspect(|why| tracing::warn!("leaving a sum: {why}"));
                    self.reply(Answer::Absent);
                    continue;
                }
            }
            self.job = Some(job);
        }
    }

    fn accept(
        &mut self,
        sum: &Aggregation,
        participation: Participation,
        numbers: &[u8],
    ) -> Result<Pending, SessionError> {
        let Membership {
            client, config, id, ..
        } = self.membership;
        self.job = None;
        if !sum.is_sound(config, id, &participation) || sum.serial <= self.state.serial {
            return Err(violation(
                "it asked for a sum that its plan does not allow, or for one twice",
            ));
        }
        self.state.serial = sum.serial;
        self.state.releases = self.state.releases.max(participation.releases);
        let has_variate =
            matches!(sum.task, Task::Round(_)) && GlobalModel::control_length(config) > 0;
        if has_variate && !self.state.variate.settle(participation.counted) {
            // With a new card it is a new process to the coordinator, which then starts afresh.
            self.state.keyring = Keyring::new(&client.credentials.identity);
            return Err(SessionError::Lost(
                "it has gone back to an earlier round".into(),
            ));
        }
        let schedule = client.dropout.as_ref().zip(sum.task.round());
        let exit = schedule
            .and_then(|(dropout, round)| dropout(config.plan.seed, round, &sum.selected, id));
        let input = TaskInput::read(config, &sum.task, participation, numbers)
            .ok_or_else(|| violation("its model is malformed"))?;
        Ok(Pending {
            sum: sum.clone(),
            input,
            exit,
            masker: None,
            unmasked: None,
            vector: None,
        })
    }

    fn step(
        &mut self,
        job: &mut Pending,
        instruction: Instruction,
        numbers: &[u8],
        data: Option<&mut ScaledData<'_>>,
    ) -> Result<Step, SessionError> {
        let Membership { config, id, .. } = self.membership;
        let stage = match instruction {
            Instruction::Work { .. } => DropoutPoint::Start,
            Instruction::Deliver(_) => DropoutPoint::Update,
            Instruction::Confirm(_) => DropoutPoint::Confirm,
            Instruction::Reveal(_) => DropoutPoint::Reveal,
            Instruction::Sign(_) => DropoutPoint::Sign,
            _ => DropoutPoint::MidVector,
        };
        if job.exit == Some(stage) && stage != DropoutPoint::MidVector {
            return Ok(Step::Leave(None));
        }
        let (policy, next) = (
            self.membership.client.policy,
            self.state.releases.saturating_add(1),
        );
        if stage == DropoutPoint::Start
            && let Err(error) = policy.check_budget(&config.plan, next)
        {
            return Ok(Step::Leave(Some(error.to_string())));
        }
        let answer = match (instruction, &mut job.masker, &job.vector) {
            (Instruction::Work { .. }, ..) if config.plan.secure => {
                let context = job.sum.context(&self.membership.setup_digest, numbers);
                let started = Masker::start(
                    &mut self.state.keyring,
                    config,
                    id,
                    &job.sum.selected,
                    &job.sum.public_keys,
                    context,
                );
                let (masker, parcels) = match started {
                    Ok(started) => started,
                    Err(why) => return Ok(Step::Leave(Some(why))),
                };
                job.masker = Some(masker);
                self.reply(Answer::ShareBundle(parcels));
                // The others' keys can travel meanwhile.
                if job.exit != Some(DropoutPoint::Update) {
                    self.train(job, data)?;
                }
                return Ok(Step::Silence);
            }
            (Instruction::Work { .. }, ..) if job.exit == Some(DropoutPoint::Update) => {
                return Ok(Step::Leave(None));
            }
            (Instruction::Work { .. }, ..) => {
                self.train(job, data)?;
                self.prepare(job, &[])
            }
            (Instruction::Deliver(parcels), Some(_), None) => self.prepare(job, &parcels),
            (
                Instruction::Add {
                    job: name,
                    rank,
                    ranks,
                },
                _,
                Some(vector),
            ) => {
                let stops = job.exit == Some(DropoutPoint::MidVector);
                let pieces = allreduce::pieces(vector).take(if stops { 1 } else { usize::MAX });
                self.connection
                    .add(&self.membership.endpoint, name, rank, ranks, pieces);
                if stops {
                    self.connection.leave_job();
                }
                return Ok(if stops {
                    Step::Leave(None)
                } else {
                    Step::Silence
                });
            }
            (Instruction::Confirm(tags), Some(masker), _) => {
                masker.confirm(&tags).map(Answer::Tags)
            }
            (Instruction::Reveal(tags), Some(masker), _) => {
                masker.reveal(&tags).map(Answer::Shares)
            }
            (Instruction::Sign(record), _, Some(vector)) => {
                let (Some(round), Some(data)) = (job.sum.task.round(), data) else {
                    return Err(violation("it asked for a signature outside a round"));
                };
                let start = point_digest(config, &job.input.point(config, data.scaling));
                let signature = self.sign(&record, Some(round), start, commitment(vector));
                // One record a sum.
                job.vector = None;
                signature
                    .map(Answer::Signature)
                    .ok_or_else(|| "the record is not that of this round".into())
            }
            _ => return Err(violation("an order came out of turn")),
        };
        Ok(answer.map_or_else(|why| Step::Leave(Some(why)), Step::Answer))
    }

    fn train(
        &mut self,
        job: &mut Pending,
        data: Option<&mut ScaledData<'_>>,
    ) -> Result<(), SessionError> {
        let words = contribution(&self.membership, data, self.state, &job.sum, &job.input)?;
        #[cfg(test)]
        if let (Some(tap), Some(round)) = (&self.membership.client.tap, job.sum.task.round()) {
            tap(round, &[self.membership.id], &words);
        }
        job.unmasked = Some(words);
        Ok(())
    }

    /// Makes the vector, with masks if the sum is secure.
    fn prepare(
        &self,
        job: &mut Pending,
        parcels: &[EncryptedShare],
    ) -> Result<Answer, AbortReason> {
        let mut words = job.unmasked.take().ok_or("keys came twice")?;
        let tags = job
            .masker
            .as_mut()
            .map_or(Ok(Vec::new()), |masker| masker.mask(parcels, &mut words));
        tags.map(|tags| {
            let commitment = self
                .membership
                .config
                .plan
                .ledger
                .then(|| commitment(&words));
            job.vector = Some(words);
            Answer::Ready { commitment, tags }
        })
    }

    /// Signs a record if all that this client can check of it is true.
    fn sign(
        &self,
        record: &Record,
        round: Option<u32>,
        start: Digest,
        commitment: Digest,
    ) -> Option<crate::identity::Signature> {
        let identity = &self.membership.client.credentials.identity;
        let own = Participant {
            name: identity.name().into(),
            commitment,
        };
        let is_true =
            record.round == round && record.start == start && record.participants.contains(&own);
        is_true.then(|| identity.sign(&record.statement(&self.membership.federation)))
    }
}

enum Step {
    Answer(Answer),
    Silence,
    /// It takes no further part in the sum: for a reason, or because its script says so.
    Leave(Option<AbortReason>),
}
