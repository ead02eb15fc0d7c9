//! A client's side of one connection, instruction by instruction.

use std::rc::Rc;

use wiresum_collective::Endpoint;
use wiresum_data::Destination;

use super::connection::Connection;
use super::contribution::{Contributor, ScaledData, TaskInput};
use super::error::{SessionError, violation};
use super::registration::{fingerprint, register};
use super::settings::Client;
use super::state::ClientState;
use crate::bytes::{Digest, decode};

use crate::dropout::DropoutPoint;
use crate::identity::Signature;
use crate::learning::{Evaluator, GlobalModel, LocalTrainer, Objective, Scaling, warn_of_skew};
use crate::ledger::{Header, Participant, Record, commitment, point_digest};
use crate::protocol::{
    Aggregation, Answer, Finish, Instruction, Participation, Reply, SwitchAddress, Task,
    setup_digest,
};
use crate::secure::{AbortReason, EncryptedShare, Keyring, Masker};
use crate::{ClientReport, LocalDataset, SwitchKey, allreduce};

/// The current sum.
struct Pending {
    sum: Aggregation,
    input: TaskInput,
    dropout: Option<DropoutPoint>,
    masker: Option<Masker>,
    unmasked: Option<Vec<i32>>,
    /// As it goes to the switch. It is made once, and the same words are sent in every attempt.
    vector: Option<Vec<i32>>,
}

struct Session<'a> {
    me: Contributor<'a>,
    connection: Connection,
    federation: Digest,
    endpoint: Endpoint,
    pending: Option<Pending>,
}

pub(super) fn run(
    client: &Client,
    dataset: &LocalDataset,
    output: Option<&Destination>,
    state: &mut ClientState,
) -> Result<ClientReport, SessionError> {
    let mut connection = Connection::open(client)?;
    let setup = register(client, dataset, &mut connection, state)?;
    let (config, key) = (setup.config, setup.key.map(SwitchKey::hold).transpose()?);
    let id = config.id_of(&client.credentials.identity.party());
    let id = id.ok_or_else(|| violation("it left this client out"))?;
    let mut options = client.switch.clone();
    options.switch.get_or_insert(match setup.switch {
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

    let me = Contributor {
        client,
        config,
        rows,
        id,
        setup_digest: setup_digest(&federation, config, &[]),
        state,
    };
    let mut session = Session {
        me,
        connection,
        federation,
        endpoint,
        pending: None,
    };
    session.reply(Answer::Loaded(fingerprint(client, config, rows)));

    let (Instruction::Scaling { summarised }, bytes) = session.work(None)? else {
        return Err(violation("it ended before it began"));
    };
    session.me.setup_digest = setup_digest(&federation, config, &bytes);
    let Some((scaling, [])) = Scaling::from_bytes(&bytes, config, summarised) else {
        return Err(violation("its scaling is malformed"));
    };
    drop(bytes);
    // A simulation partitions its rows unevenly on purpose.
    if client.dropout.is_none() {
        warn_of_skew(config, rows, &scaling);
    }
    let evaluator = Evaluator::new(config, rows, &scaling);
    let steps = config.plan.algorithm.has_local_steps();
    let shifted = steps.then(|| rows.shifted(&scaling.origins)).transpose()?;
    let trainer =
        (shifted.as_ref()).map(|rows| LocalTrainer::new(config, id, rows, &scaling, &evaluator));
    let mut data = ScaledData {
        scaling: &scaling,
        evaluator: &evaluator,
        trainer: trainer.transpose()?,
    };
    let (Instruction::Finish(finish), bytes) = session.work(Some(&mut data))? else {
        return Err(violation("it sent a second scaling"));
    };
    drop((data, session.pending.take()));
    let point = decode(&bytes, config.parameters());
    let point = point.ok_or_else(|| violation("its final model is malformed"))?;
    drop(bytes);
    let report = session.finish(finish, &point, &evaluator);
    let saved = output.map_or(Ok(()), |output| config.save(output, &point));
    session.connection.close(client.timeouts.timeout);
    Ok(saved.map(|()| report)?)
}

impl Session<'_> {
    /// Takes the final point.
    fn finish(&mut self, finish: Finish, point: &[f64], evaluator: &Evaluator<'_>) -> ClientReport {
        let Contributor { config, id, .. } = self.me;
        let signature = finish.closing.and_then(|record| {
            let digest = point_digest(config, point);
            (self.sign(&record, None, digest, digest)).filter(|_| record.model == digest)
        });
        self.me.state.serial = self.me.state.serial.max(finish.serial);
        self.reply(Answer::Finished(signature));

        let (mut report, privacy) = (ClientReport::new(config, id), config.plan.privacy);
        report.rounds = finish.rounds.get(id.index()).copied().unwrap_or(0);
        report.describe(config, &self.me.rows.targets, evaluator.error(point));
        report.epsilon = privacy.map(|privacy| privacy.epsilon(self.me.state.releases));
        report.clipped_updates = privacy.map(|_| self.me.state.clipped_updates);
        report.converged = Some(finish.converged);
        // Nobody else can tell.
        if privacy.is_some()
            && Objective::at(config, &evaluator.score(point, 1.0), 1.0, point).has_diverged()
        {
            tracing::warn!(
                "on this client's rows the model is far worse than a constant; the noise or the \
                 step is too large"
            );
        }
        report
    }

    fn reply(&mut self, answer: Answer) {
        let serial = self.me.state.serial;
        self.connection.send(&Reply { serial, answer });
    }

    /// Takes part in sums until an instruction comes that belongs to none.
    fn work(
        &mut self,
        mut data: Option<&mut ScaledData<'_>>,
    ) -> Result<(Instruction, Vec<u8>), SessionError> {
        loop {
            let (instruction, numbers) = self.connection.next()?;
            match &instruction {
                Instruction::Scaling { .. } | Instruction::Finish(_) => {
                    return Ok((instruction, numbers));
                }
                Instruction::Work { sum, participation } => {
                    self.accept(sum, *participation, &numbers)?
                }
                _ => {}
            }
            // With none, it has left this sum, and the coordinator had not heard yet.
            let Some(mut pending) = self.pending.take() else {
                continue;
            };
            match self.step(&mut pending, instruction, &numbers, data.as_deref_mut())? {
                Step::Answer(answer) => self.reply(answer),
                Step::Silence => {}
                Step::Leave(reason) => {
                    reason.inspect(|why| tracing::warn!("leaving a sum: {why}"));
                    self.reply(Answer::Absent);
                    continue;
                }
            }
            self.pending = Some(pending);
        }
    }

    fn accept(
        &mut self,
        sum: &Aggregation,
        participation: Participation,
        numbers: &[u8],
    ) -> Result<(), SessionError> {
        let (client, config, id) = (self.me.client, self.me.config, self.me.id);
        self.pending = None;
        if !sum.is_sound(config, id, participation.idle) || sum.serial <= self.me.state.serial {
            let what = "it asked for a sum that its plan does not allow, or for one twice";
            return Err(violation(what));
        }
        self.me.state.serial = sum.serial;
        self.me.state.releases = self.me.state.releases.max(participation.releases);
        let has_variate =
            matches!(sum.task, Task::Round(_)) && GlobalModel::control_length(config) > 0;
        if has_variate && !self.me.state.variate.settle(participation.counted) {
            // With a new key it is a new process to the coordinator, which then starts afresh.
            self.me.state.keyring = Keyring::new(&client.credentials.identity);
            let why = "it has gone back to an earlier round";
            return Err(SessionError::Lost(why.into()));
        }
        let schedule = client.dropout.as_ref().zip(sum.task.round());
        let dropout =
            schedule.and_then(|(at, round)| at(config.plan.seed, round, &sum.selected, id));
        let input = TaskInput::read(config, &sum.task, participation.idle, numbers)
            .ok_or_else(|| violation("its model is malformed"))?;
        self.pending = Some(Pending {
            sum: sum.clone(),
            input,
            dropout,
            masker: None,
            unmasked: None,
            vector: None,
        });
        Ok(())
    }

    fn step(
        &mut self,
        pending: &mut Pending,
        instruction: Instruction,
        numbers: &[u8],
        data: Option<&mut ScaledData<'_>>,
    ) -> Result<Step, SessionError> {
        let Contributor { config, id, .. } = self.me;
        let stage = match instruction {
            Instruction::Work { .. } => DropoutPoint::Start,
            Instruction::Deliver(_) => DropoutPoint::Update,
            Instruction::Confirm(_) => DropoutPoint::Confirm,
            Instruction::Reveal(_) => DropoutPoint::Reveal,
            Instruction::Sign(_) => DropoutPoint::Sign,
            _ => DropoutPoint::MidVector,
        };
        if pending.dropout == Some(stage) && stage != DropoutPoint::MidVector {
            return Ok(Step::Leave(None));
        }
        let next = self.me.state.releases.saturating_add(1);
        if stage == DropoutPoint::Start
            && let Err(error) = self.me.client.policy.check_budget(&config.plan, next)
        {
            return Ok(Step::Leave(Some(error.to_string())));
        }
        let answer = match (instruction, &mut pending.masker, &pending.vector) {
            (Instruction::Work { .. }, ..) if config.plan.secure => {
                let context = pending.sum.context(&self.me.setup_digest, numbers);
                let (keyring, ids, keys) = (
                    &mut self.me.state.keyring,
                    &pending.sum.selected,
                    &pending.sum.public_keys,
                );
                let (masker, bundle) = match Masker::start(keyring, config, id, ids, keys, context)
                {
                    Ok(started) => started,
                    Err(why) => return Ok(Step::Leave(Some(why))),
                };
                pending.masker = Some(masker);
                self.reply(Answer::ShareBundle(bundle));
                // The others' keys can travel meanwhile.
                if pending.dropout != Some(DropoutPoint::Update) {
                    self.train(pending, data)?;
                }
                return Ok(Step::Silence);
            }
            (Instruction::Work { .. }, ..) if pending.dropout == Some(DropoutPoint::Update) => {
                return Ok(Step::Leave(None));
            }
            (Instruction::Work { .. }, ..) => {
                self.train(pending, data)?;
                self.prepare(pending, &[])
            }
            (Instruction::Deliver(shares), Some(_), None) => self.prepare(pending, &shares),
            (Instruction::Add(assignment), _, Some(vector)) => {
                let chunks = allreduce::chunks(vector);
                if pending.dropout == Some(DropoutPoint::MidVector) {
                    (self.connection).add(&self.endpoint, assignment, chunks.take(1));
                    self.connection.leave_job();
                    return Ok(Step::Leave(None));
                }
                self.connection.add(&self.endpoint, assignment, chunks);
                return Ok(Step::Silence);
            }
            (Instruction::Confirm(tags), Some(masker), _) => {
                masker.confirm(&tags).map(Answer::Tags)
            }
            (Instruction::Reveal(tags), Some(masker), _) => {
                masker.reveal(&tags).map(Answer::Shares)
            }
            (Instruction::Sign(record), _, Some(vector)) => {
                let (Some(round), Some(data)) = (pending.sum.task.round(), data) else {
                    return Err(violation("it asked for a signature outside a round"));
                };
                let start = point_digest(config, &pending.input.point(config, data.scaling));
                let signature = self.sign(&record, Some(round), start, commitment(vector));
                // One record a sum.
                pending.vector = None;
                (signature.map(Answer::Signature))
                    .ok_or("the record is not that of this round".into())
            }
            _ => return Err(violation("an instruction came out of turn")),
        };
        Ok(answer.map_or_else(|why| Step::Leave(Some(why)), Step::Answer))
    }

    fn train(
        &mut self,
        pending: &mut Pending,
        data: Option<&mut ScaledData<'_>>,
    ) -> Result<(), SessionError> {
        let words = self.me.vector(data, &pending.sum, &pending.input)?;
        #[cfg(test)]
        if let (Some(tap), Some(round)) = (&self.me.client.tap, pending.sum.task.round()) {
            tap(round, &[self.me.id], &words);
        }
        pending.unmasked = Some(words);
        Ok(())
    }

    /// Makes the vector, with masks if the sum is secure.
    fn prepare(
        &self,
        pending: &mut Pending,
        shares: &[EncryptedShare],
    ) -> Result<Answer, AbortReason> {
        let mut words = pending.unmasked.take().ok_or("keys came twice")?;
        let tags = match &mut pending.masker {
            Some(masker) => masker.mask(shares, &mut words)?,
            None => Vec::new(),
        };
        let commitment = self.me.config.plan.ledger.then(|| commitment(&words));
        pending.vector = Some(words);
        Ok(Answer::Ready { commitment, tags })
    }

    /// Signs a record if all that this client can check of it is true.
    fn sign(
        &self,
        record: &Record,
        round: Option<u32>,
        start: Digest,
        commitment: Digest,
    ) -> Option<Signature> {
        let identity = &self.me.client.credentials.identity;
        let own = Participant {
            name: identity.name().into(),
            commitment,
        };
        let is_true =
            record.round == round && record.start == start && record.participants.contains(&own);
        is_true.then(|| identity.sign(&record.statement(&self.federation)))
    }
}

enum Step {
    Answer(Answer),
    Silence,
    /// It takes no further part in the sum: for a reason, or because its dropout schedule says so.
    Leave(Option<AbortReason>),
}
