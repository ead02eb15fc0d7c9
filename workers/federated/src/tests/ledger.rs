//! What `verify` finds.

use std::fs;
use std::sync::LazyLock;

use wiresum_trainer::Family;

use super::rig::*;
use crate::ledger::{Book, Bookmark, Signed, verify, verify_file};
use crate::{COORDINATOR, Identity};

static RAN: LazyLock<Ran> = LazyLock::new(|| {
    let federation = Federation::new(Family::Logistic, &owners(Family::Logistic, 2, 3), 3);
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
    let bytes = fs::read(RAN.path("ledger")).unwrap();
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
    let (ledger, model) = (RAN.path("ledger"), RAN.path("model"));
    let audit = verify_file(&ledger, Some(&RAN.roster), Some(&model)).unwrap();
    assert_eq!((audit.rounds, audit.signatures), (3, 8));
    let error = verify_file(&ledger, Some(&credentials(2).1), None).unwrap_err();
    assert!(
        error.to_string().contains("another key than the roster"),
        "{error}"
    );
    let mut other = RAN.bytes();
    *other.iter_mut().nth_back(3).unwrap() ^= 1;
    fs::write(RAN.path("other"), other).unwrap();
    let error = verify_file(&ledger, None, Some(&RAN.path("other"))).unwrap_err();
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
fn resealed(change: impl Fn(&mut Signed)) -> Vec<Vec<u8>> {
    use crate::charter::Member;
    use crate::ledger::{Header, Participant, Record};
    let [coordinator, a, b] = [COORDINATOR, "a", "b"].map(|name| Identity::generate(name).unwrap());
    let header = crate::bytes::json(&Header {
        format: "wiresum-ledger".into(),
        version: 1,
        coordinator: coordinator.party(),
        owners: [&a, &b]
            .map(|owner| Member {
                party: owner.party(),
                rows: 1,
            })
            .into(),
        rounds: 2,
        threshold: 2,
        settings: serde_json::Value::Null,
    });
    let folder = tempfile::tempdir().unwrap();
    let (path, mut mark) = (
        folder.path().join("ledger"),
        Bookmark::header(&header, &coordinator),
    );
    let (mut book, model) = (
        Book::open(&path, false).unwrap(),
        crate::bytes::Hex([7; 32]),
    );
    book.write(&mark).unwrap();
    for round in [Some(1), Some(2), None] {
        let participants = [&a, &b].map(|owner| Participant {
            name: owner.name().into(),
            commitment: model,
        });
        let record = Record {
            round,
            previous: mark.digest(),
            start: model,
            model,
            participants: participants.into(),
        };
        let signatures =
            [&a, &b].map(|owner| Some(owner.sign(&record.statement(&Header::federation(&header)))));
        let mut signed = Signed {
            record,
            signatures: signatures.into(),
        };
        if round == Some(2) {
            change(&mut signed);
        }
        mark = mark.next(&signed, &coordinator);
        book.write(&mark).unwrap();
    }
    vec![fs::read(path).unwrap()]
}

#[test]
fn the_coordinator_alone_cannot_rewrite_a_round() {
    assert!(verify(&resealed(|_| ())[0][..], None).is_ok());
    type Forgery = fn(&mut Signed);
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
    let mark = Bookmark::header(b"{}", &identity);
    Book::open(&path, false).unwrap().write(&mark).unwrap();
    let whole = fs::read(&path).unwrap();
    for length in [0, 5, whole.len()] {
        fs::write(&path, &whole[..length]).unwrap();
        Book::open(&path, true).unwrap().write(&mark).unwrap();
        assert_eq!(fs::read(&path).unwrap(), whole);
    }
    assert!(Book::open(&path, false).is_err());
    assert!(
        Book::open(&path, true)
            .unwrap()
            .write(&Bookmark::header(b"[]", &identity))
            .is_err()
    );
    assert_eq!(fs::read(&path).unwrap(), whole);
}
