//! The protocol's names, which are not all those of the types.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol::{Instruction, Registration, Reply};

/// A sum's JSON is hashed into its keys, so the order of the fields counts too.
#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned>(text: &str) {
    let message: T = serde_json::from_str(text).unwrap();
    assert_eq!(serde_json::to_string(&message).unwrap(), text);
}

#[test]
fn messages_keep_the_names_of_version_2() {
    let account = r#"{"counted":0,"releases":0,"idle":false}"#;
    for task in [
        r#"{"round":{"round":1,"step":0.5,"smoothness":1.0,"range":3}}"#,
        r#"{"probe":{"round":1,"cohort":{"seats":[0],"cards":[]}}}"#,
    ] {
        let sum = format!(r#"{{"serial":1,"task":{task},"asked":[0],"cards":[]}}"#);
        assert_round_trip::<Instruction>(&format!(
            r#"{{"work":{{"sum":{sum},"account":{account}}}}}"#
        ));
    }
    assert_round_trip::<Instruction>(r#"{"add":{"job":"a","rank":1,"ranks":2}}"#);
    assert_round_trip::<Instruction>(
        r#"{"finish":{"serial":1,"rounds":[1],"converged":true,"closing":null}}"#,
    );

    let (key, signature) = ("1".repeat(64), "2".repeat(128));
    assert_round_trip::<Reply>(&format!(
        r#"{{"serial":1,"answer":{{"parcels":{{"key":"{key}","sealed":[]}}}}}}"#
    ));
    let names = r#""names":null,"label_name":null,"label_position":null"#;
    let columns = format!(r#"{{"features":1,"indexed":true,"from_zero":false,{names}}}"#);
    let offer = format!(r#"{{"rows":1,"columns":{columns},"labels":[]}}"#);
    let card = format!(r#"{{"key":"{key}","signature":"{signature}"}}"#);
    assert_round_trip::<Registration>(&format!(r#"{{"offer":{offer},"card":{card},"serial":0}}"#));
}
