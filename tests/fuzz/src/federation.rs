//! A federation's files and messages. The seeds come from a stored run.

use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wiresum_federated::ledger::verify;

use crate::Target;
use crate::files::taken;
use crate::input::Input;

const STORED_LEDGER: &str = include_str!("../../fixtures/federation-1/ledger");
const ROSTER: &str = include_str!("../../fixtures/federation-1/roster");
const IDENTITY: &str = include_str!("../../fixtures/federation-1/coordinator.id");
const CHECKPOINT: &[u8] = include_bytes!("../../fixtures/federation-1/state");

/// The input is tried as a ledger, and as entries that the coordinator seals.
pub const LEDGER: Target = Target {
    name: "ledger",
    run: |input| {
        let is_sound = taken(verify(input, None)).is_some();
        assert_eq!(is_sound, input == STORED_LEDGER.as_bytes());
        let entries = input.split(|&byte| byte == b'\n');
        let sealed: Vec<u8> = entries.flat_map(seal).collect();
        is_sound | taken(verify(&sealed[..], None)).is_some()
    },
    seeds: || {
        let entry = |line: &'static str| line.get(9..line.rfind(",\"seal\"")?);
        let entries: Vec<_> = STORED_LEDGER.lines().filter_map(entry).collect();
        vec![STORED_LEDGER.into(), entries.join("\n").into()]
    },
};

/// The input is tried as a file, and as a line of JSON with the numbers of a message after it.
pub const OTHERS: Target = Target {
    name: "federation",
    run: |input| {
        let mut rest = Input(input);
        let text = rest.until(b'\n');
        let lengths = [text.len(), rest.0.len()].map(|length| (length as u32).to_le_bytes());
        let message = [lengths.as_flattened(), text, rest.0].concat();
        wiresum_federated::is_readable(input) | wiresum_federated::is_readable(&message)
    },
    seeds: || {
        let mut file = Input(&CHECKPOINT[..CHECKPOINT.len() - 32]);
        file.until(b'\n');
        let length = u32::from_le_bytes(*file.0.first_chunk().unwrap());
        let (head, numbers) = file.0[8..].split_at(length as usize);
        let config = &serde_json::from_slice::<Value>(head).unwrap()["charter"];
        let info = json!({"rows": 9, "columns": config["columns"], "labels": config["classes"]});
        let public_key = json!({"key": "1".repeat(64), "signature": "2".repeat(128)});
        let messages = [
            json!({"invite": config["plan"]}),
            json!({"charter": {"charter": config, "switch": {"port": 1}}}),
            json!({"offer": info, "card": public_key, "serial": 0}),
            json!({"serial": 1, "answer": {"finished": null}}),
        ];
        let files = [
            ROSTER.into(),
            IDENTITY.into(),
            [head, b"\n", numbers].concat(),
        ];
        let messages = messages.map(|message| message.to_string().into_bytes());
        files.into_iter().chain(messages).collect()
    },
};

/// A line as docs/federated-security.md specifies it.
fn seal(entry: &[u8]) -> Vec<u8> {
    let mut hash = Sha256::new();
    for part in [b"seal", entry] {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    let secret = hex::decode(IDENTITY.split_whitespace().last().unwrap()).unwrap();
    let key = SigningKey::from_bytes(&secret.try_into().unwrap());
    let seal = hex::encode(key.sign(&hash.finalize()).to_bytes());
    [
        b"{\"entry\":",
        entry,
        b",\"seal\":\"",
        seal.as_bytes(),
        b"\"}\n",
    ]
    .concat()
}
