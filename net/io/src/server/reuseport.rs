//! Steering each channel to its thread's socket, among those that share the switch's port.

use std::io;
use std::net::UdpSocket;

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_B, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_MISC, BPF_MOD,
    BPF_RET, BPF_TAX, BPF_X, sock_filter, sock_fprog,
};
use wiresum_protocol::wire::data::{CHANNEL_OFFSET, JOB_OFFSET, KIND_OFFSET, Kind};

use crate::socket;

/// The twin of `Channel::core`, as a classic filter, which needs no privileges. Sockets count in
/// the order of their binding, and the first gets all that is for the control plane.
pub fn steer_channels(first: &UdpSocket, sockets: usize) -> io::Result<()> {
    let op = |code: u32, k: usize| sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k: k as u32,
    };
    let load = |offset| op(BPF_LD | BPF_B | BPF_ABS, offset);
    let mut program = [
        load(KIND_OFFSET),
        sock_filter {
            jf: 1,
            ..op(BPF_JMP | BPF_JGE | BPF_K, Kind::Echo as usize)
        },
        op(BPF_RET | BPF_K, 0),
        load(JOB_OFFSET),
        op(BPF_MISC | BPF_TAX, 0),
        load(CHANNEL_OFFSET),
        op(BPF_ALU | BPF_ADD | BPF_X, 0),
        op(BPF_ALU | BPF_MOD | BPF_K, sockets),
        op(BPF_RET | BPF_A, 0),
    ];
    let program = sock_fprog {
        len: program.len() as u16,
        filter: program.as_mut_ptr(),
    };
    socket::set_option(
        first,
        libc::SOL_SOCKET,
        libc::SO_ATTACH_REUSEPORT_CBPF,
        program,
    )
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddrV4};
    use std::time::Duration;

    use wiresum_protocol::wire::data::Header;
    use wiresum_protocol::{Channel, JobId, JobKey, Rank, Seq};

    use super::*;
    use crate::{RecvBuffer, UdpServer, sleep_until_readable};

    #[test]
    fn each_channel_reaches_its_cores_socket_and_a_second_switch_is_refused() {
        let first = UdpServer::bind(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (address, mut servers) = (first.address(), first.share_port(3).unwrap());
        servers.insert(0, first);
        assert!(UdpServer::bind(address).is_err());
        let (rank, mut received) = (
            UdpSocket::bind("127.0.0.1:0").unwrap(),
            RecvBuffer::default(),
        );
        for (id, channel) in [(0, 0), (0, 1), (0, 5), (255, 15), (7, 1), (7, 0)] {
            let (job, channel) = (
                JobKey {
                    id: JobId(id),
                    ..JobKey::default()
                },
                Channel(channel),
            );
            for (kind, core) in [
                (Kind::Contribution, channel.core(job.id, 3)),
                (Kind::Echo, 0),
            ] {
                let sent = Header {
                    channel,
                    ..Header::new(kind, job, Rank(0), Seq(0), 0)
                }
                .seal(&[]);
                rank.send_to(&sent, address).unwrap();
                let server = &mut servers[usize::from(core)];
                sleep_until_readable(&[&*server], Duration::from_secs(5));
                server.receive(&mut received);
                assert!(received.iter().map(|(_, it)| it.bytes).eq([&sent[..]]));
            }
        }
    }
}
