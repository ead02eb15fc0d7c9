//! What `verify` finds.

use std::fs;
use std::sync::LazyLock;

use wiresum_trainer::Family;

use super::harness::*;
use crate::ledger::{LedgerTail, LedgerWriter, SignedRecord, verify, verify_file};
use crate::{COORDINATOR, Identity};

static FINISHED: LazyLock<Finished> = LazyLock::new(|| {
    let federation = Federation::new(Family::Logistic, &clients(Family::Logistic, 2, 3), 3);
    federation
        .with(|plan| (plan.ledger, plan.secure) = (true, true))
        .run()
});

const NAMES: [&str; 5] = [
    "the header",
    "round 1 ",
    "round 2 ",
    "round 3 ",
    "the closing record",
];

fn lines() -> Vec<Vec<u8>> {
    let bytes = fs::read(FINISHED.path("ledger")).unwrap();
    bytes
        .split_inclusive(|&byte| byte == b'\n')
        .map(<[u8]>::to_vec)
        .collect()
}

#[track_caller]
fn assert_names(lines: &[Vec<u8>], name: &str) -> String {
    let flaw = verify(&lines.concat()[..], None).unwrap_err().to_string();
    assert!(flaw.starts_with(name), "{flaw} does not name {name}");
    flaw
}

#[test]
fn a_sound_ledger_passes_only_with_its_own_roster_and_model() {
    let (ledger, model) = (FINISHED.path("ledger"), FINISHED.path("model"));
    let audit = verify_file(&ledger, Some(&FINISHED.roster), Some(&model)).unwrap();
    assert_eq!((audit.rounds, audit.signatures), (3, 8));
    let error = verify_file(&ledger, Some(&credentials(2).1), None).unwrap_err();
    assert!(
        error.to_string().contains("another key than the roster"),
        "{error}"
    );
    let mut other = FINISHED.bytes();
    *other.iter_mut().nth_back(3).unwrap() ^= 1;
    fs::write(FINISHED.path("other"), other).unwrap();
    let error = verify_file(&ledger, None, Some(&FINISHED.path("other"))).unwrap_err();
    assert!(error.to_string().contains("is not the model"), "{error}");
}

#[test]
fn any_changed_byte_is_found_and_its_round_named() {
    let sound = lines();
    for (number, name) in NAMES.into_iter().enumerate() {
        for at in 0..sound[number].len() {
            let mut changed = sound.clone();
            // Another digit or letter, or the same letter in the other case.
            changed[number][at] ^= [1, 0x20][at % 2];
            assert_names(&changed, name);
        }
    }
}

#[test]
fn any_removed_moved_or_added_line_is_found_and_named() {
    for (number, name) in NAMES.into_iter().enumerate() {
        let mut fewer = lines();
        fewer.remove(number);
        assert_names(&fewer, name);
        assert_names(&lines()[..number], name);
    }
    let mut swapped = lines();
    swapped.swap(2, 3);
    assert_names(&swapped, "round 2 ");
    assert_names(
        &[lines(), vec![b"\n".to_vec()]].concat(),
        "something was added",
    );
}

/// The ledger under a coordinator's key of our own, with `change` made to round 2.
fn resealed(change: impl Fn(&mut SignedRecord)) -> Vec<Vec<u8>> {
    use crate::config::Member;
    use crate::ledger::{Header, Participant, Record};
    let [coordinator, a, b] = [COORDINATOR, "a", "b"].map(|name| Identity::generate(name).unwrap());
    let header = crate::bytes::json(&Header {
        format: "wiresum-ledger".into(),
        version: 1,
        coordinator: coordinator.party(),
        clients: [&a, &b]
            .map(|client| Member {
                party: client.party(),
                rows: 1,
            })
            .into(),
        rounds: 2,
        threshold: 2,
        settings: serde_json::Value::Null,
    });
    let folder = tempfile::tempdir().unwrap();
    let (path, mut tail) = (
        folder.path().join("ledger"),
        LedgerTail::header(&header, &coordinator),
    );
    let (mut ledger, model) = (
        LedgerWriter::open(&path, false).unwrap(),
        crate::bytes::Hex([7; 32]),
    );
    ledger.write(&tail).unwrap();
    for round in [Some(1), Some(2), None] {
        let participants = [&a, &b].map(|client| Participant {
            name: client.name().into(),
            commitment: model,
        });
        let record = Record {
            round,
            previous: tail.digest(),
            start: model,
            model,
            participants: participants.into(),
        };
        let signatures = [&a, &b]
            .map(|client| Some(client.sign(&record.statement(&Header::federation(&header)))));
        let mut signed = SignedRecord {
            record,
            signatures: signatures.into(),
        };
        if round == Some(2) {
            change(&mut signed);
        }
        tail = tail.next(&signed, &coordinator);
        ledger.write(&tail).unwrap();
    }
    vec![fs::read(path).unwrap()]
}

#[test]
fn the_coordinator_alone_cannot_rewrite_a_round() {
    assert!(verify(&resealed(|_| ())[0][..], None).is_ok());
    type Forgery = fn(&mut SignedRecord);
    let cases: [(Forgery, &str); 5] = [
        (|signed| signed.record.model.0[0] ^= 1, "after a signed it"),
        (
            |signed| signed.record.participants[1].commitment.0[0] ^= 1,
            "after a signed it",
        ),
        (|signed| signed.signatures[1] = None, "lacks its quorum"),
        (|signed| signed.record.previous.0[0] ^= 1, "does not follow"),
        (
            |signed| {
                (signed.record.participants, signed.signatures) = Default::default();
                signed.record.model.0[0] ^= 1;
            },
            "nobody trained",
        ),
    ];
    for (change, cause) in cases {
        let flaw = assert_names(&resealed(change), "round 2 ");
        assert!(flaw.contains(cause), "{flaw}");
    }
}

#[test]
fn a_line_that_a_crash_cut_short_is_completed_and_another_ledger_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, identity) = (
        folder.path().join("ledger"),
        Identity::generate(COORDINATOR).unwrap(),
    );
    let tail = LedgerTail::header(b"{}", &identity);
    LedgerWriter::open(&path, false)
        .unwrap()
        .write(&tail)
        .unwrap();
    let whole = fs::read(&path).unwrap();
    for length in [0, 5, whole.len()] {
        fs::write(&path, &whole[..length]).unwrap();
        LedgerWriter::open(&path, true)
            .unwrap()
            .write(&tail)
            .unwrap();
        assert_eq!(fs::read(&path).unwrap(), whole);
    }
    assert!(LedgerWriter::open(&path, false).is_err());
    assert!(
        LedgerWriter::open(&path, true)
            .unwrap()
            .write(&LedgerTail::header(b"[]", &identity))
            .is_err()
    );
    assert_eq!(fs::read(&path).unwrap(), whole);
}
