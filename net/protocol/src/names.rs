//! The list of wire formats, and the error for a name that is on no such list.

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// A word that names no member of a list.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no {kind} {name:?}; use {choices}")]
pub struct UnknownName {
    kind: &'static str,
    name: String,
    choices: String,
}

impl UnknownName {
    pub fn new(kind: &'static str, name: &str, all: &[impl ToString]) -> UnknownName {
        let mut names: Vec<String> = all.iter().map(ToString::to_string).collect();
        let last = names.pop().unwrap_or_default();
        UnknownName {
            kind,
            name: name.to_owned(),
            choices: format!("{} or {last}", names.join(", ")),
        }
    }
}

/// The wire format that a job speaks.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase", parse_err_ty = UnknownName, parse_err_fn = unknown)]
#[non_exhaustive]
pub enum Protocol {
    /// Ours, in plain UDP.
    #[default]
    Native,
    /// Ours, carried in RoCEv2 frames.
    Roce,
    /// That of SwitchML's P4 program for the Tofino.
    SwitchMl,
    /// That of mpitofino's P4 program for the Tofino. Only the switch and the benchmark speak it.
    MpiTofino,
}

fn unknown(name: &str) -> UnknownName {
    UnknownName::new("protocol", name, Protocol::ALL)
}

impl Protocol {
    pub const ALL: &[Protocol] = Protocol::VARIANTS;

    /// The Tofino programs have a controller, and no place for a key or a job's name.
    pub fn is_tofino_program(self) -> bool {
        matches!(self, Protocol::SwitchMl | Protocol::MpiTofino)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}
