//! The fuzzer's way in to the parsers.

use wiresum_trainer::Family;

use crate::config::{Configuration, DatasetInfo};
use crate::net::Message;
use crate::protocol::{Instruction, Registration, Reply};
use crate::{Identity, Roster, TrainingPlan, coordinator};

/// Whether `bytes` are a roster, an identity, a checkpoint's body or a message.
#[doc(hidden)]
pub fn is_readable(bytes: &[u8]) -> bool {
    Roster::parse(bytes).is_ok()
        | Identity::parse(bytes).is_ok()
        | coordinator::is_checkpoint_body(bytes)
        | is_message(bytes)
}

/// Reads `bytes` as each kind of message, and runs the checks that follow the reading.
fn is_message(bytes: &[u8]) -> bool {
    let draft = |info: &DatasetInfo| {
        let parties = ["a", "b"].map(|name| Identity::unproven(name).map(|own| own.party()));
        let clients = parties.iter().flatten().map(|party| (party, info));
        Configuration::draft(&TrainingPlan::new(Family::Softmax, 2, 1), clients)
    };
    match (Message::parse(bytes), Message::parse(bytes)) {
        (Ok((Instruction::Invite(plan), _)), _) => plan.check().is_ok(),
        (Ok((Instruction::Configure(setup), _)), _) => setup.config.check().is_ok(),
        (Ok(_), _) => true,
        (_, Ok((Registration { info, .. }, _))) => draft(&info).is_ok(),
        _ => Message::parse::<Reply>(bytes).is_ok(),
    }
}
