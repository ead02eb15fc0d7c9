//! Assigning sockets to the polling threads, and recalling them to assign them anew.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::Xsk;
use crate::sync::{Counter, lock};

/// A thread that has not answered by then has ended.
const ANSWERS_IN: Duration = Duration::from_secs(10);

/// The socket of one receive queue.
pub struct QueueSocket {
    pub port: u8,
    /// The index of its NIC.
    pub nic: u32,
    pub number: u32,
    pub xsk: Xsk,
}

pub enum Socket {
    Own(Box<QueueSocket>),
    /// A NIC with fewer queues than there are threads has no socket for each to send on.
    Shared(Arc<Mutex<QueueSocket>>),
}

impl Socket {
    #[inline]
    pub fn with<T>(&mut self, work: impl FnOnce(&mut Xsk) -> T) -> T {
        match self {
            Socket::Own(queue) => work(&mut queue.xsk),
            Socket::Shared(queue) => work(&mut lock(queue).xsk),
        }
    }
}

/// One thread's sockets.
#[derive(Default)]
pub struct Assignment {
    /// Those that it reads: the port, and an index into `sockets`.
    pub readers: Vec<(u8, usize)>,
    /// The same, kept so that sleeping allocates nothing.
    pub watched: Vec<PollFd<'static>>,
    /// By port, the index of the one that it sends on.
    pub senders: Vec<Option<usize>>,
    pub sockets: Vec<Socket>,
}

impl Assignment {
    fn add(&mut self, mut socket: Socket, port: u8, reads: bool, sends: bool) {
        if reads {
            let descriptor = socket.with(|xsk| xsk.as_fd().as_raw_fd());
            // SAFETY: the socket is open while this assignment, its only user, lives.
            let source = unsafe { BorrowedFd::borrow_raw(descriptor) };
            self.watched
                .push(PollFd::from_borrowed_fd(source, PollFlags::IN));
            self.readers.push((port, self.sockets.len()));
        }
        if sends {
            self.senders[usize::from(port)] = Some(self.sockets.len());
        }
        self.sockets.push(socket);
    }
}

/// The thread that would read each queue, if there were enough. Queues of the same number have one,
/// as a channel reaches that number on every NIC. NICs with a single queue take turns.
pub fn readers(queues: &[QueueSocket]) -> Vec<usize> {
    let mut turns = 0..;
    let reader =
        |queue: &QueueSocket| match queues.iter().any(|it| it.nic == queue.nic && it.number > 0) {
            true => queue.number as usize,
            false => turns.next().unwrap_or_default(),
        };
    queues.iter().map(reader).collect()
}

/// Gives the queues to `threads` threads. On each of `ports` ports a thread sends on a queue for
/// which `can_send` holds: one of its own, if it has one.
pub fn assign(
    queues: Vec<QueueSocket>,
    ports: usize,
    threads: usize,
    can_send: impl Fn(&QueueSocket) -> bool,
) -> Vec<Assignment> {
    let readers = readers(&queues);
    let mut senders = vec![Vec::new(); queues.len()];
    for port in 0..ports {
        let is_eligible =
            |&index: &usize| usize::from(queues[index].port) == port && can_send(&queues[index]);
        let eligible = Vec::from_iter((0..queues.len()).filter(is_eligible));
        for (thread, any) in (0..threads).zip(eligible.iter().cycle()) {
            let own = eligible
                .iter()
                .find(|&&index| readers[index] % threads == thread);
            senders[*own.unwrap_or(any)].push(thread);
        }
    }
    let empty = |_| Assignment {
        senders: vec![None; ports],
        ..Assignment::default()
    };
    let mut assignments = Vec::from_iter((0..threads).map(empty));
    for (index, (queue, senders)) in queues.into_iter().zip(senders).enumerate() {
        let (reader, port) = (readers[index] % threads, queue.port);
        if senders.iter().all(|&sender| sender == reader) {
            let socket = Socket::Own(Box::new(queue));
            assignments[reader].add(socket, port, true, !senders.is_empty());
            continue;
        }
        let shared = Arc::new(Mutex::new(queue));
        for (thread, assignment) in assignments.iter_mut().enumerate() {
            let (reads, sends) = (thread == reader, senders.contains(&thread));
            if reads || sends {
                assignment.add(Socket::Shared(Arc::clone(&shared)), port, reads, sends);
            }
        }
    }
    assignments
}

/// Takes every assignment back, which pauses the threads until [`Mailbox::post`].
pub fn recall_all(mailboxes: &[Arc<Mailbox>]) -> Vec<QueueSocket> {
    mailboxes.iter().for_each(|mailbox| mailbox.recall());
    let assignments = Vec::from_iter(mailboxes.iter().filter_map(|mailbox| mailbox.collect()));
    let sockets = assignments
        .into_iter()
        .flat_map(|assignment| assignment.sockets);
    let queues = sockets.filter_map(|socket| match socket {
        Socket::Own(queue) => Some(*queue),
        Socket::Shared(queue) => Arc::into_inner(queue)?.into_inner().ok(),
    });
    queues.collect()
}

/// Where an assignment passes between the [`super::XskSet`] and one thread.
#[derive(Default)]
pub struct Mailbox {
    /// The thread's frames for a port on which it had no socket.
    pub unsent: Counter,
    is_pending: AtomicBool,
    contents: Mutex<MailboxState>,
    returned: Condvar,
}

#[derive(Default)]
struct MailboxState {
    assignment: Option<Assignment>,
    is_recalled: bool,
}

impl Mailbox {
    pub fn post(&self, assignment: Assignment) {
        let mut contents = lock(&self.contents);
        (contents.assignment, contents.is_recalled) = (Some(assignment), false);
        self.is_pending.store(true, Ordering::Relaxed);
    }

    fn recall(&self) {
        let mut contents = lock(&self.contents);
        contents.is_recalled = true;
        self.is_pending.store(true, Ordering::Relaxed);
    }

    /// A thread that has yet to poll has left its assignment here.
    fn collect(&self) -> Option<Assignment> {
        let waited = (self.returned).wait_timeout_while(lock(&self.contents), ANSWERS_IN, |it| {
            it.assignment.is_none()
        });
        waited
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .assignment
            .take()
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        self.is_pending.load(Ordering::Relaxed)
    }

    /// For the thread: takes a new assignment in place of `held`, or gives that back.
    #[cold]
    pub fn exchange(&self, held: &mut Option<Assignment>) {
        let mut contents = lock(&self.contents);
        self.is_pending.store(false, Ordering::Relaxed);
        if !contents.is_recalled {
            *held = contents.assignment.take().or(held.take());
        } else if let Some(assignment) = held.take() {
            contents.assignment = Some(assignment);
            self.returned.notify_one();
        }
    }
}
