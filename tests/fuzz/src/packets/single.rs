//! Datagrams and statuses, each alone. Whatever is read can be written, and read again.

use wiresum_dataplane::status::Report;
use wiresum_protocol::switchml::packet;
use wiresum_protocol::wire::control::Message;
use wiresum_protocol::wire::data::Header;
use wiresum_protocol::wire::is_control;
use wiresum_protocol::wire::status::Status;

use super::{native, switchml};
use crate::Target;

/// A writer cuts texts that are longer.
const UNCUT: usize = 400;

pub const DATAGRAM: Target = Target {
    name: "datagram",
    run: datagram,
    seeds: || {
        let mut all = [native::traffic(), switchml::traffic()].concat();
        let kind = |it: &Vec<u8>| (it[0], it[2] * u8::from(it[0] == b'W'), it.len());
        all.sort_by_key(kind);
        all.dedup_by_key(|it| kind(it));
        all
    },
};

pub const STATUS: Target = Target {
    name: "status",
    run: status,
    seeds: native::statuses,
};

fn datagram(bytes: &[u8]) -> bool {
    let data = Header::parse(bytes).inspect(|(header, payload)| {
        assert_eq!(header.with_payload(payload), bytes);
    });
    let control = Message::parse(bytes).inspect(|message| {
        assert!(is_control(bytes) && data.is_none());
        let written = message.to_bytes();
        assert!(written.len() <= bytes.len());
        let again = Message::parse(&written).unwrap();
        assert!(again == *message || bytes.len() > UNCUT);
    });
    let relayed = control.and_then(Message::unwrap_relayed);
    let theirs = packet::Header::parse(bytes).inspect(|(header, payload)| {
        assert_eq!(payload.len(), header.size.bytes());
        // The switch ignores the message type in the first byte.
        assert_eq!(header.to_bytes()[1..], bytes[1..packet::HEADER_LEN]);
    });
    data.is_some() || relayed.is_some() || theirs.is_some()
}

fn status(bytes: &[u8]) -> bool {
    let Some(status) = Status::parse(bytes) else {
        return false;
    };
    let again = Status::parse(&status.to_bytes()).unwrap();
    assert!(again == status || bytes.len() > UNCUT);
    let report = Report::new("switch", &status, Some(&again));
    let text = report.to_string();
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
    let table = if status.jobs.is_empty() { 0 } else { 2 };
    assert_eq!(text.lines().count(), 5 + table + status.jobs.len());
    serde_json::to_string(&report).unwrap();
    true
}

#[test]
fn a_status_with_a_name_wider_than_any_column_is_shown() {
    let with_a_job = native::statuses().pop().unwrap();
    let at = with_a_job.windows(5).position(|it| it == b"\x03\0job");
    let (before, after) = with_a_job.split_at(at.unwrap());
    let name = [&[0xff; 2][..], &[b'\\'; 0xffff]].concat();
    assert!(status(&[before, &name, &after[5..]].concat()));
}
