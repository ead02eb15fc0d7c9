//! Sends a vector in packets of wiresum's sizes, and collects them as they come back.

use std::ops::Range;
use std::time::{Duration, Instant};

use wiresum_netio::{IdleStrategy, Port};
use wiresum_protocol::wire::PAYLOAD_UNIT;
use wiresum_protocol::wire::Received;
use wiresum_protocol::wire::data::HEADER_LEN;

use super::PacketLimits;
use crate::Error;

/// Links that drop nothing on purpose can still overflow. This is long enough that a queue is
/// seldom taken for a loss, and it doubles while the silence lasts.
const RETRANSMISSION_TIMEOUT: Duration = Duration::from_millis(100);
/// A link may also drop a batch that it cannot split.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// A port may have to be read though nothing has woken its caller.
const MAX_SLEEP: Duration = Duration::from_millis(10);
/// A header is zeros, and then the packet's number.
const NUMBER_AT: usize = HEADER_LEN - size_of::<u64>();
/// Enough replies for a port to learn its way, and leave the kernel's.
const FIRST_PACKETS: usize = 4;

pub(super) struct Client<P> {
    port: P,
    limits: PacketLimits,
    timeout: Duration,
    idle: IdleStrategy,
    origin: Instant,
    /// The number of the next call's first packet, so that no late copy passes for one of its.
    next_number: u64,
    /// For each packet of the call.
    is_back: Vec<bool>,
}

/// How a call's vector is cut into packets.
#[derive(Clone, Copy)]
struct Packets {
    first_number: u64,
    payload: usize,
    len: usize,
}

impl Packets {
    fn bytes(self, index: usize) -> Range<usize> {
        index * self.payload..self.len.min((index + 1) * self.payload)
    }

    fn datagram_len(self, index: usize) -> usize {
        HEADER_LEN + self.bytes(index).len().next_multiple_of(PAYLOAD_UNIT)
    }

    fn write(self, index: usize, data: &[u8], datagram: &mut [u8]) {
        let (header, payload) = datagram.split_at_mut(HEADER_LEN);
        let (numbers, padding) = payload.split_at_mut(self.bytes(index).len());
        header[..NUMBER_AT].fill(0);
        header[NUMBER_AT..].copy_from_slice(&(self.first_number + index as u64).to_le_bytes());
        numbers.copy_from_slice(&data[self.bytes(index)]);
        padding.fill(0);
    }

    /// The index and the bytes of one of the first `sent` packets.
    fn parse(self, datagram: &[u8], sent: usize) -> Option<(usize, &[u8])> {
        let number = u64::from_le_bytes(*datagram.get(NUMBER_AT..)?.first_chunk()?);
        let index = usize::try_from(number.checked_sub(self.first_number)?).ok()?;
        (index < sent && datagram.len() == self.datagram_len(index))
            .then(|| (index, &datagram[HEADER_LEN..][..self.bytes(index).len()]))
    }
}

impl<P: Port> Client<P> {
    /// Returns once the reflector answers.
    pub fn connect(port: P, limits: PacketLimits, timeout: Duration) -> Result<Client<P>, Error> {
        let mut client = Client {
            port,
            limits,
            timeout,
            idle: IdleStrategy::never_polling(),
            origin: Instant::now(),
            next_number: 0,
            is_back: Vec::new(),
        };
        for _ in 0..FIRST_PACKETS {
            client.echo(&[0; PAYLOAD_UNIT], &mut [0; PAYLOAD_UNIT], || Ok(()))?;
        }
        client.discover_gso();
        client.idle = IdleStrategy::default();
        Ok(client)
    }

    fn begin(&mut self, len: usize, payload: usize) -> Packets {
        let (first_number, count) = (self.next_number, len.div_ceil(payload));
        self.next_number += count as u64;
        self.is_back.clear();
        self.is_back.resize(count, false);
        Packets {
            first_number,
            payload,
            len,
        }
    }

    /// Sends batches from now on if the link splits one, as a real rank does.
    fn discover_gso(&mut self) {
        let data = [0; 2 * PAYLOAD_UNIT];
        let probes = self.begin(data.len(), PAYLOAD_UNIT);
        let segment = probes.datagram_len(0);
        let mut batch = vec![0; 2 * segment];
        for (index, datagram) in batch.chunks_mut(segment).enumerate() {
            probes.write(index, &data, datagram);
        }
        let socket = self.port.batches();
        if !socket.is_some_and(|socket| socket.send_batch(&batch, segment)) {
            return;
        }
        let (start, mut is_split) = (Instant::now(), None);
        while is_split.is_none() && start.elapsed() < PROBE_TIMEOUT {
            self.port.sources().sleep(MAX_SLEEP);
            self.port.receive(
                self.origin.elapsed(),
                |Received {
                     bytes: datagram, ..
                 }| {
                    if probes.parse(datagram, 2).is_some() {
                        is_split = Some(true);
                    } else if datagram == batch {
                        is_split = Some(false);
                    }
                },
            );
        }
        if let Some(socket) = self.port.batches() {
            socket.set_batching(is_split == Some(true));
        }
    }

    fn send(&mut self, packets: Packets, indices: Range<usize>, data: &[u8]) {
        for index in indices.filter(|&index| !self.is_back[index]) {
            let write = |datagram: &mut [u8]| packets.write(index, data, datagram);
            self.port.send_with(packets.datagram_len(index), write);
        }
        self.port.flush();
    }

    /// Fills `echoed` with what comes back. Calls `all_sent` once, when the last packet has left.
    pub fn echo(
        &mut self,
        data: &[u8],
        echoed: &mut [u8],
        mut all_sent: impl FnMut() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let packets = self.begin(data.len(), self.limits.payload);
        let (count, mut in_flight) = (self.is_back.len(), 0..0);
        // When it began, and how long it may last before the packets are sent again.
        let mut silence = None;
        while in_flight.start < count {
            let end = count.min(in_flight.start + self.limits.window);
            if in_flight.end < end {
                self.send(packets, in_flight.end..end, data);
                in_flight.end = end;
                if end == count {
                    all_sent()?;
                }
            }
            let now = Instant::now();
            let received = self.port.receive(
                now - self.origin,
                |Received {
                     bytes: datagram, ..
                 }| {
                    if let Some((index, bytes)) = packets.parse(datagram, end) {
                        echoed[packets.bytes(index)].copy_from_slice(bytes);
                        (self.is_back[index], silence) = (true, None);
                    }
                },
            );
            if received {
                self.idle.reset(now);
                while !in_flight.is_empty() && self.is_back[in_flight.start] {
                    in_flight.start += 1;
                }
                continue;
            }
            let (since, limit) = silence.get_or_insert((now, RETRANSMISSION_TIMEOUT));
            if now - *since > self.timeout.min(*limit) {
                self.port.check().map_err(Error::EchoPort)?;
                if now - *since > self.timeout {
                    return Err(Error::NoEcho(self.timeout));
                }
                *limit *= 2;
                self.send(packets, in_flight.clone(), data);
            }
            self.wait(now);
        }
        Ok(())
    }

    fn wait(&mut self, now: Instant) {
        let has_polled = self.idle.starts_short_wait(now) && self.port.poll_queue();
        if !has_polled && self.idle.pause(now) {
            self.port.sources().sleep(MAX_SLEEP);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, UdpSocket};
    use std::thread;

    use wiresum_netio::UdpPort;

    use super::*;

    const LIMITS: PacketLimits = PacketLimits {
        payload: 16,
        window: 2,
    };

    fn socket_and_port() -> (UdpSocket, UdpPort) {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let timeout = Some(Duration::from_secs(30));
        socket.set_read_timeout(timeout).unwrap();
        let SocketAddr::V4(address) = socket.local_addr().unwrap() else {
            unreachable!("it is bound to an IPv4 address")
        };
        (socket, UdpPort::open(address, None).unwrap())
    }

    #[test]
    fn packets_have_wiresums_sizes_and_a_lost_one_is_sent_again() {
        let (socket, port) = socket_and_port();
        let reflector = thread::spawn(move || {
            let (mut buffer, mut payloads) = ([0; 100], Vec::new());
            // The first packets and the two probes come before the call.
            let lost = FIRST_PACKETS + 2;
            loop {
                let (len, from) = socket.recv_from(&mut buffer).unwrap();
                if payloads.len() != lost {
                    socket.send_to(&buffer[..len], from).unwrap();
                }
                payloads.push(len - HEADER_LEN);
                if buffer[HEADER_LEN] == 32 {
                    return payloads;
                }
            }
        });
        let mut client = Client::connect(port, LIMITS, Duration::from_secs(30)).unwrap();
        let (data, mut echoed) = (Vec::from_iter(0..36), [0; 36]);
        client.echo(&data, &mut echoed, || Ok(())).unwrap();
        assert_eq!(data, echoed);
        assert!(reflector.join().unwrap().ends_with(&[16, 16, 16, 8]));
    }

    #[test]
    fn a_silent_reflector_is_an_error() {
        let (_socket, port) = socket_and_port();
        let client = Client::connect(port, LIMITS, Duration::from_millis(20));
        assert!(matches!(client, Err(Error::NoEcho(_))));
    }
}
