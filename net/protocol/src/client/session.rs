//! One job at a rank: its calls, its channels, and why it fails.

use std::time::Duration;

use super::channel::{ChannelDriver, ChannelState};
use super::congestion::Allowance;
use super::format::{Stall, WireFormat};
use super::rtt::{Nanos, nanos};
use super::steering::Steering;
use super::{CallQueue, Failure, LeaveReason, Membership, Outbox, Path};
use crate::wire::Received;
use crate::wire::control::Fault;
use crate::{Channel, JobKey, JobParams, MIN_WINDOW, Time};

pub struct Session<F> {
    pub calls: CallQueue,
    channels: Vec<ChannelState<F>>,
    /// It starts with the first striped call, so a job of small ones has only the one port.
    steering: Steering,
    job: JobKey,
    params: JobParams,
    cores: usize,
    capacity: u16,
    timeout: Duration,
    fault: Option<Fault>,
}

impl<F: WireFormat> Session<F> {
    pub fn new(membership: &Membership) -> Session<F> {
        let channels = (0..membership.params.channels).map(Channel);
        Session::with_formats(
            channels.map(|channel| F::new(membership, channel)),
            membership,
        )
    }

    /// One for each channel.
    pub(crate) fn with_formats(
        formats: impl IntoIterator<Item = F>,
        membership: &Membership,
    ) -> Session<F> {
        let channel = |format| ChannelState::new(format, membership);
        Session {
            calls: CallQueue::new(membership),
            channels: formats.into_iter().map(channel).collect(),
            steering: Steering::new(membership),
            job: membership.job,
            params: membership.params,
            cores: membership.cores.max(1).into(),
            capacity: membership.capacity,
            timeout: membership.timeout,
            fault: None,
        }
    }

    pub(super) fn job(&self) -> JobKey {
        self.job
    }

    /// How many of this rank's packets, or of their sums, were lost since the last call, and the
    /// job's parameters with as much of the window as has been used. Waiting for another rank
    /// counts as no loss, and a stall of several packets as any number.
    #[inline]
    pub(super) fn take_losses(&mut self) -> Option<(u32, JobParams)> {
        let windows = self.channels[..self.calls.width()]
            .iter_mut()
            .map(|it| &mut it.window);
        let losses = windows.fold(0, |losses, it| it.take_losses().saturating_add(losses));
        (losses > 0).then(|| {
            let window = self.channels[0].window.most_open();
            (
                losses,
                JobParams {
                    window,
                    ..self.params
                },
            )
        })
    }

    /// When [`Session::poll`] next has something to do, if no packet comes first.
    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        if self.calls.has_failed() {
            return None;
        }
        let windows = self.channels[..self.calls.width()]
            .iter()
            .map(|it| &it.window);
        let timeout = windows.filter_map(|window| window.deadline()).min();
        timeout
            .map(Time::from_nanos)
            .into_iter()
            .chain(self.steering.deadline())
            .min()
    }

    /// The paths on which something is awaited, perhaps more than once. With `all`, every open one.
    #[inline]
    pub(super) fn paths<O: Outbox>(&self, all: bool) -> impl Iterator<Item = Path> {
        let width = if all {
            self.channels.len()
        } else {
            self.calls.width()
        };
        let channels = self.steering.paths()[..width].iter().zip(&self.channels);
        let awaited = channels.filter(move |(_, it)| all || it.window.deadline().is_some());
        let sums = awaited.map(
            move |(&steered, channel)| match (O::RECEIVES_ON_PATHS, all) {
                (true, true) => steered,
                (true, false) => channel.path,
                (false, _) => Path::BASE,
            },
        );
        let is_moving = self.channels[..width].iter().any(ChannelState::is_moving);
        let base = (is_moving || self.steering.deadline().is_some()).then_some(Path::BASE);
        sums.chain(base).chain(self.steering.probing())
    }

    /// Whether it may await anything on a path but the base.
    #[inline]
    pub(super) fn has_paths(&self) -> bool {
        self.steering.is_finished() || self.steering.deadline().is_some()
    }

    pub(super) fn into_paths(self) -> impl Iterator<Item = Path> {
        self.steering.into_paths()
    }

    /// Whether it has nothing to send, nor to wait for.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        let has_stripes = self.calls.width() > 1 || self.calls.queues[0].oldest().is_some();
        !has_stripes && self.steering.deadline().is_none()
    }

    /// Sends what is due. Hand over every datagram that has arrived first.
    #[inline]
    pub fn poll<O: Outbox>(&mut self, now: Time, out: &mut O) {
        if self.calls.has_failed() {
            return;
        }
        if let Some(failure) = self.diagnose(nanos(now)) {
            return self.calls.fail(failure);
        }
        self.calls.narrow();
        let is_striped = self.calls.width() > 1;
        if !self.steering.is_finished() && (is_striped || self.steering.deadline().is_some()) {
            self.steering.poll(now, out);
        }
        let mut has_selected = false;
        for mut channel in self.drivers::<O>() {
            // Sums cannot keep a firewall open for the base path. A rank's own packets can.
            if !O::RECEIVES_ON_PATHS && channel.state.window.is_stalled() {
                channel.path = Path::BASE;
            }
            if is_striped || channel.path != Path::BASE {
                out.select_path(channel.path);
                has_selected = true;
            }
            channel.poll(now, out);
        }
        if has_selected {
            out.select_path(Path::BASE);
        }
    }

    /// The channels that have stripes, for threads to drive, if each has a path of its own.
    pub fn split<O: Outbox>(&mut self) -> Option<Vec<ChannelDriver<'_, F>>> {
        let is_apart = O::RECEIVES_ON_PATHS && !self.steering.paths().contains(&Path::BASE);
        let is_ready = is_apart && self.steering.is_finished() && !self.calls.has_failed();
        let mut channels = self.channels.iter_mut().zip(self.steering.paths());
        let is_ready = is_ready && channels.all(|(channel, &path)| channel.move_to(path));
        let busy = is_ready.then(|| Vec::from_iter(self.drivers::<O>().filter(|it| !it.is_idle())));
        busy.filter(|all| !all.iter().any(|it| it.state.is_moving()))
    }

    #[inline]
    fn drivers<O: Outbox>(&mut self) -> impl Iterator<Item = ChannelDriver<'_, F>> {
        let (width, paths) = (
            self.calls.width(),
            &self.steering.paths()[..self.calls.width()],
        );
        let (mut at_switch, mut at_rank) = (self.params.window.into(), self.capacity.into());
        if width > 1 {
            // The window fits a queue of the switch only if the channels are spread over all.
            let planned = self.channels.len().div_ceil(self.cores);
            at_switch = at_switch * planned / width.div_ceil(self.steering.queues());
            let shares_queue = |&&path: &&Path| !O::RECEIVES_ON_PATHS || path == Path::BASE;
            at_rank /= paths.iter().filter(shares_queue).count().max(1);
        }
        let allowance = Allowance {
            packets: usize::min(at_switch, at_rank).max(MIN_WINDOW.into()) as u64,
            sharers: width as u32,
            has_own_queue: O::RECEIVES_ON_PATHS,
        };
        let channels = self
            .channels
            .iter_mut()
            .zip(&mut self.calls.queues)
            .zip(paths);
        channels.map(move |((state, stripes), &path)| ChannelDriver {
            is_draining: !state.move_to(path),
            path: state.path,
            state,
            stripes,
            allowance,
        })
    }

    /// Takes any datagram from the switch, and returns whether it was of this job.
    #[inline]
    pub fn handle<'a>(&mut self, now: Time, datagram: impl Into<Received<'a>>) -> bool {
        let datagram = datagram.into();
        let Some(channel) = self.channels[0].format.channel_of(datagram.bytes) else {
            return false;
        };
        let found = self
            .channels
            .get_mut(channel.index())
            .zip(self.calls.queues.get_mut(channel.index()));
        let Some((state, stripes)) = found else {
            return self.steering.handle(datagram.bytes);
        };
        let (now, before) = (nanos(now), state.window.last_sum());
        let is_reply = state.handle(now, datagram, stripes);
        // Once a burst, as its datagrams have one time.
        if self.calls.width() > 1 && state.window.last_sum() != before {
            let active = &mut self.channels[..self.calls.width()];
            active
                .iter_mut()
                .for_each(|it| it.window.note_other_sum(now));
        }
        is_reply || self.steering.handle(datagram.bytes)
    }

    /// Takes the switch's word that the job stops. Calls before that point still finish.
    pub fn note_fault(&mut self, fault: Fault) {
        if self
            .fault
            .is_none_or(|known| fault.starts_at() < known.starts_at())
        {
            self.fault = Some(fault);
        }
    }

    pub(super) fn leave_reason(&self) -> LeaveReason {
        LeaveReason {
            at: self.calls.oldest(),
            mismatch: matches!(self.calls.failure(), Some(Failure::Mismatch { .. })),
        }
    }

    /// Only the oldest call can fail, so that those before a fault still finish.
    #[inline]
    fn diagnose(&self, now: Nanos) -> Option<Failure> {
        let channels = self
            .channels
            .iter()
            .zip(&self.calls.queues[..self.calls.width()]);
        channels.into_iter().find_map(|(channel, stripes)| {
            let (stripe, base, ranks) =
                (stripes.oldest()?, channel.window.base(), self.params.ranks);
            let is_oldest = || stripe.id == self.calls.oldest();
            let mismatch = channel.mismatch.filter(|&seq| seq <= base);
            let fault = self.fault.filter(|fault| fault.starts_at() <= stripe.id);
            let fault = mismatch
                .map(|_| Fault::Mismatch { at: stripe.id })
                .or(fault);
            match fault.filter(|_| is_oldest()) {
                Some(Fault::Silent { rank, for_ms }) => Some(Failure::RankSilent {
                    rank,
                    ranks,
                    silence: Duration::from_millis(for_ms),
                }),
                Some(Fault::Left { rank, .. }) => Some(Failure::RankLeft { rank, ranks }),
                Some(Fault::Mismatch { .. }) => {
                    Some(F::mismatch(self.calls.rank, stripe.id, stripe.call))
                }
                None => {
                    let (repeats, since) = channel.window.unanswered()?;
                    let stall = Stall {
                        repeats,
                        silence: Duration::from_nanos(now.saturating_sub(since)),
                        packet: stripes.stripe_of(base)?.packet(base),
                        call: stripe.call,
                    };
                    F::timeout(stall, self.timeout)
                }
            }
        })
    }
}
