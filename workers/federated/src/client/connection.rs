//! A client's connection to the coordinator, and its job on the switch.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::mpsc::{self, Receiver};

use std::time::Duration;

use serde::Serialize;
use wiresum_collective::{Endpoint, Group};

use super::error::SessionError;
use super::settings::Client;
use crate::identity::Party;
use crate::net::{Channel, ConnectionError, Message, Reader, Sender, spawn};
use crate::protocol::{INSTRUCTION_LIMIT, Instruction, JobAssignment};
use crate::{COORDINATOR, Error, allreduce};

/// An honest coordinator is never this many instructions ahead.
const BACKLOG: usize = 64;

type Received = Result<(Instruction, Vec<u8>), ConnectionError>;

pub(super) struct Connection {
    pub coordinator: Party,
    pub address: IpAddr,
    sender: Sender,
    instructions: Receiver<Received>,
    /// Those that came while it was busy with the switch.
    backlog: VecDeque<Received>,
    job: Option<(String, Group)>,
}

impl Connection {
    pub(super) fn open(client: &Client) -> Result<Connection, SessionError> {
        let (address, timeouts) = (&client.coordinator, client.timeouts);
        let channel = Channel::connect(address, &client.credentials, timeouts.timeout)?;
        if channel.peer.name != COORDINATOR {
            ConnectionError::refused::<()>(format!(
                "{address} is {}, a client",
                channel.peer.name
            ))?;
        }
        Ok(Connection {
            coordinator: channel.peer,
            address: channel.peer_address,
            sender: Sender::start(channel.writer, timeouts)?,
            instructions: listen(channel.reader)?,
            backlog: VecDeque::new(),
            job: None,
        })
    }

    pub(super) fn send(&mut self, message: &impl Serialize) {
        self.sender.send(Message::new(message));
    }

    /// The next instruction that is not about leaving, and its numbers.
    pub(super) fn next(&mut self) -> Result<(Instruction, Vec<u8>), SessionError> {
        loop {
            let received = (self.backlog.pop_front()).or_else(|| self.instructions.recv().ok());
            let closed = || SessionError::Lost("the connection was closed".into());
            match received.ok_or_else(closed)?? {
                (Instruction::Refuse(why), _) => return Err(Error::remote(&why).into()),
                (Instruction::Leave { job }, _) => drop(self.job.take_if(|(name, _)| *name == job)),
                instruction => return Ok(instruction),
            }
        }
    }

    /// Sends some chunks of a vector through a job. After a failure it has left the job, which is
    /// how the coordinator hears of it.
    pub(super) fn add<'a>(
        &mut self,
        endpoint: &Endpoint,
        JobAssignment { job, rank, ranks }: JobAssignment,
        chunks: impl Iterator<Item = &'a [i32]>,
    ) {
        let kept = self.job.take().filter(|(name, _)| *name == job);
        let mut cancelled = false;
        let mut wanted = || {
            let room = BACKLOG.saturating_sub(self.backlog.len());
            self.backlog.extend(self.instructions.try_iter().take(room));
            cancelled = self.backlog.iter().any(|received| match received {
                Ok((Instruction::Leave { job: left }, _)) => *left == job,
                Ok((instruction, _)) => matches!(instruction, Instruction::Refuse(_)),
                Err(_) => true,
            });
            !cancelled
        };
        let group = match kept {
            Some((_, group)) => Ok(group),
            None => endpoint.join_while(&job, rank, ranks, &mut wanted),
        };
        let added = group.and_then(|mut group| {
            Ok(allreduce::add(&mut group, chunks, &mut wanted)?.map(|_| group))
        });
        match added {
            Ok(group) => self.job = group.map(|group| (job, group)),
            // Another client's leaving is the coordinator's news.
            Err(error) if cancelled || error.rank().is_some() => tracing::debug!("{error}"),
            Err(error) => tracing::warn!("{error}"),
        }
    }

    pub(super) fn leave_job(&mut self) {
        self.job = None;
    }

    /// Waits, for no longer than `limit`, until the coordinator has read all that was sent.
    pub(super) fn close(self, limit: Duration) {
        drop((self.job, self.sender));
        let _ = self.instructions.recv_timeout(limit);
    }
}

fn listen(mut reader: Reader) -> Result<Receiver<Received>, ConnectionError> {
    let (queue, instructions) = mpsc::sync_channel(BACKLOG);
    spawn("fed-receive", move || {
        loop {
            let received = reader.receive(INSTRUCTION_LIMIT);
            let received = received.map(|(instruction, numbers)| (instruction, numbers.to_vec()));
            let is_last = received.is_err();
            if queue.send(received).is_err() || is_last {
                return;
            }
        }
    })?;
    Ok(instructions)
}
