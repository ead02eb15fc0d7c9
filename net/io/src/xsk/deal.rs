//! Dealing sockets to the polling threads, and taking them back to deal again.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::Xsk;
use super::tally::Count;

/// A thread that has not answered by then has ended.
const ANSWERS_IN: Duration = Duration::from_secs(10);

/// The socket of one receive queue.
pub struct Queue {
    pub port: u8,
    /// The index of its NIC.
    pub nic: u32,
    pub number: u32,
    pub xsk: Xsk,
}

pub enum Socket {
    Own(Box<Queue>),
    /// A NIC with fewer queues than there are threads has no socket for each to send on.
    Shared(Arc<Mutex<Queue>>),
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
pub struct Hand {
    /// Those that it reads: the port, and a place in `sockets`.
    pub readers: Vec<(u8, usize)>,
    /// The same, kept so that sleeping allocates nothing.
    pub watched: Vec<PollFd<'static>>,
    /// By port, the place of the one that it sends on.
    pub senders: Vec<Option<usize>>,
    pub sockets: Vec<Socket>,
}

impl Hand {
    fn add(&mut self, mut socket: Socket, port: u8, reads: bool, sends: bool) {
        if reads {
            let descriptor = socket.with(|xsk| xsk.as_fd().as_raw_fd());
            // SAFETY: the socket is open for as long as this hand, which alone uses the descriptor.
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

/// Gives the queues to `threads` threads in turn. On each of `ports` ports a thread sends on a
/// queue for which `can_send` holds: one of its own, if it has one.
pub fn deal(
    queues: Vec<Queue>,
    ports: usize,
    threads: usize,
    can_send: impl Fn(&Queue) -> bool,
) -> Vec<Hand> {
    let mut senders = vec![Vec::new(); queues.len()];
    for port in 0..ports {
        let is_fit =
            |&place: &usize| usize::from(queues[place].port) == port && can_send(&queues[place]);
        let fit = Vec::from_iter((0..queues.len()).filter(is_fit));
        for (thread, any) in (0..threads).zip(fit.iter().cycle()) {
            let own = fit.iter().find(|&place| place % threads == thread);
            senders[*own.unwrap_or(any)].push(thread);
        }
    }
    let empty = |_| Hand {
        senders: vec![None; ports],
        ..Hand::default()
    };
    let mut hands = Vec::from_iter((0..threads).map(empty));
    for (place, (queue, senders)) in queues.into_iter().zip(senders).enumerate() {
        let (reader, port) = (place % threads, queue.port);
        if senders.iter().all(|&sender| sender == reader) {
            hands[reader].add(
                Socket::Own(Box::new(queue)),
                port,
                true,
                !senders.is_empty(),
            );
            continue;
        }
        let shared = Arc::new(Mutex::new(queue));
        for (thread, hand) in hands.iter_mut().enumerate() {
            let (reads, sends) = (thread == reader, senders.contains(&thread));
            if reads || sends {
                hand.add(Socket::Shared(Arc::clone(&shared)), port, reads, sends);
            }
        }
    }
    hands
}

/// Takes every hand back, which pauses the threads until [`Mailbox::post`].
pub fn gather(mailboxes: &[Arc<Mailbox>]) -> Vec<Queue> {
    mailboxes.iter().for_each(|mailbox| mailbox.recall());
    let hands = Vec::from_iter(mailboxes.iter().filter_map(|mailbox| mailbox.collect()));
    let sockets = hands.into_iter().flat_map(|hand| hand.sockets);
    let queues = sockets.filter_map(|socket| match socket {
        Socket::Own(queue) => Some(*queue),
        Socket::Shared(queue) => Arc::into_inner(queue)?.into_inner().ok(),
    });
    queues.collect()
}

/// Where a hand passes between the dealer and one thread.
#[derive(Default)]
pub struct Mailbox {
    /// The thread's frames for a port on which it had no socket.
    pub unsent: Count,
    has_news: AtomicBool,
    contents: Mutex<Contents>,
    returned: Condvar,
}

#[derive(Default)]
struct Contents {
    hand: Option<Hand>,
    is_recalled: bool,
}

impl Mailbox {
    pub fn post(&self, hand: Hand) {
        let mut contents = lock(&self.contents);
        (contents.hand, contents.is_recalled) = (Some(hand), false);
        self.has_news.store(true, Ordering::Relaxed);
    }

    fn recall(&self) {
        let mut contents = lock(&self.contents);
        contents.is_recalled = true;
        self.has_news.store(true, Ordering::Relaxed);
    }

    /// A thread that has yet to poll has left its hand here.
    fn collect(&self) -> Option<Hand> {
        let waited = (self.returned)
            .wait_timeout_while(lock(&self.contents), ANSWERS_IN, |it| it.hand.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.hand.take()
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.has_news.load(Ordering::Relaxed)
    }

    /// For the thread: takes a new hand in place of `held`, or gives that back.
    #[cold]
    pub fn exchange(&self, held: &mut Option<Hand>) {
        let mut contents = lock(&self.contents);
        self.has_news.store(false, Ordering::Relaxed);
        if !contents.is_recalled {
            *held = contents.hand.take().or(held.take());
        } else if let Some(hand) = held.take() {
            contents.hand = Some(hand);
            self.returned.notify_one();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
