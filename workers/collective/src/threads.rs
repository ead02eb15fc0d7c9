//! Moving a large call's channels on several threads, each with sockets of its own.

use std::thread;
use std::time::{Duration, Instant};

use wiresum_netio::{IdleStrategy, PollFds, Port, UdpPort};
use wiresum_protocol::client::{ChannelDriver, Session, Socket, WireFormat};
use wiresum_protocol::wire::Received;

/// Faults, timeouts and the caller's own checks wait for the end of a turn.
const TURN: Duration = Duration::from_millis(10);
/// A flood of datagrams that are no channel's takes no more memory than this many.
const MAX_STRAYS: usize = 256;

type Share<'a, F> = Vec<(ChannelDriver<'a, F>, &'a mut UdpPort)>;

/// What came during a turn.
pub(crate) struct Arrivals {
    pub has_any: bool,
    /// Those that were of no channel.
    pub strays: Vec<Vec<u8>>,
}

/// Runs one turn of at most `limit` on up to `threads` threads, of which this is one. Returns `None`
/// if there was nothing to share out.
pub(crate) fn run_turn<P: Port, F: WireFormat>(
    session: &mut Session<F>,
    port: &mut P,
    threads: usize,
    origin: Instant,
    limit: Duration,
) -> Option<Arrivals> {
    let channels = session.split::<P>().filter(|all| all.len() > 1)?;
    let mut shares: Vec<Share<F>> = Vec::new();
    shares.resize_with(threads.min(channels.len()), Vec::new);
    let mut sockets = port.split();
    for (channel, share) in channels.into_iter().zip((0..shares.len()).cycle()) {
        let own = sockets
            .iter()
            .position(|(path, _)| *path == channel.path())?;
        shares[share].push((channel, sockets.swap_remove(own).1));
    }
    let (mine, end) = (shares.pop()?, Instant::now() + TURN.min(limit));
    thread::scope(|scope| {
        // The channels of a thread that does not start are moved between turns.
        let spawn = |share| {
            let builder = thread::Builder::new().name("wiresum-channel".into());
            builder
                .spawn_scoped(scope, move || drive(share, origin, end))
                .ok()
        };
        let others = Vec::from_iter(shares.into_iter().filter_map(spawn));
        let mut all = drive(mine, origin, end);
        for other in others {
            let theirs = other
                .join()
                .unwrap_or_else(|it| std::panic::resume_unwind(it));
            all.has_any |= theirs.has_any;
            all.strays.extend(theirs.strays);
        }
        Some(all)
    })
}

fn drive<F: WireFormat>(mut share: Share<F>, origin: Instant, end: Instant) -> Arrivals {
    let (mut idle, mut strays, mut has_any) = (IdleStrategy::default(), Vec::new(), false);
    loop {
        let instant = Instant::now();
        share.retain(|(channel, _)| !channel.is_idle());
        if share.is_empty() || instant >= end {
            return Arrivals { has_any, strays };
        }
        let (now, mut received) = (instant - origin, false);
        for (channel, socket) in &mut share {
            // A timeout counts only once all that has come is read.
            for _ in 0..socket.capacity().max(1) {
                let has_more = socket.receive(now, |datagram: Received| {
                    if !channel.handle(now, datagram) && strays.len() < MAX_STRAYS {
                        strays.push(datagram.bytes.to_vec());
                    }
                });
                received |= has_more;
                if !has_more || channel.deadline().is_none_or(|due| due > now) {
                    break;
                }
            }
            channel.poll(now, *socket);
            socket.flush();
        }
        if received {
            has_any = true;
            idle.reset(instant);
        } else if idle.pause(instant) {
            let deadlines = share.iter().filter_map(|(channel, _)| channel.deadline());
            let due = deadlines.fold(end - origin, Duration::min);
            let sources = PollFds::union(share.iter().map(|(_, socket)| socket.sources()));
            sources.sleep(due.saturating_sub(now));
        }
    }
}
