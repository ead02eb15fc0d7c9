//! Whose job it is, and of which launch.

use wiresum_protocol::{JobIdentity, MAX_USER};

use crate::launcher::process_env;
use crate::{Config, Error};

const USER_VARIABLE: &str = "WIRESUM_USER";

/// A launch whose ranks are the job's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Launch {
    pub id: u64,
    /// A job of another size is not this launch, and may have ranks outside it.
    pub world_size: usize,
}

impl Config {
    /// The user in force: [`Config::user`], or else `WIRESUM_USER`, or else the login name.
    pub fn resolved_user(&self) -> String {
        let given = self.user.clone().or_else(|| process_env(USER_VARIABLE));
        given.unwrap_or_else(login_name)
    }

    pub(crate) fn identity(&self) -> Result<JobIdentity, Error> {
        let user = self.resolved_user();
        if user.len() > MAX_USER || user.contains(char::is_control) {
            return Err(Error::usage(format!(
                "the user {user:?} must have {MAX_USER} bytes at most, and no control characters; \
                 set {USER_VARIABLE}"
            )));
        }
        let launch = self.launch.as_ref();
        let launch = launch.filter(|launch| launch.world_size == self.world_size);
        Ok(JobIdentity {
            name: self.job.clone(),
            user,
            launch: launch.map_or(0, |launch| launch.id),
        })
    }

    /// What to add when ranks are missing, as they may have made a job of their own.
    pub(crate) fn identity_hint(&self) -> String {
        let user = self.resolved_user();
        let launch = self
            .launch
            .as_ref()
            .map_or("", |_| ", and be of this launch");
        format!("; all ranks must have the user {user:?}, which {USER_VARIABLE} sets{launch}")
    }
}

/// Under `sudo` it is that of the caller, since some ranks of a job may need root and others not.
fn login_name() -> String {
    let uid = rustix::process::getuid();
    let caller = process_env("SUDO_USER").filter(|_| uid.is_root());
    let own = || {
        Some(
            uzers::get_current_username()?
                .to_string_lossy()
                .into_owned(),
        )
    };
    caller
        .or_else(own)
        .unwrap_or_else(|| uid.as_raw().to_string())
}
