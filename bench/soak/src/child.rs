//! Switches and ranks as processes of their own, which can be killed and whose memory can be read.
//!
//! A part gets its order as an argument, writes its news as lines of JSON, and exits when its
//! standard input closes, so none outlives the soak.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::Sender;
use std::thread;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wiresum_lab::Host;

use crate::{Error, Launcher, rank, switch};

#[derive(Serialize, Deserialize)]
pub(crate) enum Role {
    Switch(switch::SwitchConfig),
    Rank(rank::RankConfig),
}

/// Makes this process the part that `order` describes.
pub fn serve(order: &str) -> Result<(), Error> {
    match serde_json::from_str(order).map_err(Error::io("read the order"))? {
        Role::Switch(order) => switch::serve(&order),
        Role::Rank(order) => rank::serve(&order),
    }
}

pub(crate) fn tell(news: &impl Serialize) -> Result<(), Error> {
    let line = serde_json::to_string(news).map_err(Error::io("write JSON"))?;
    writeln!(io::stdout(), "{line}").map_err(Error::io("reach the soak's process"))
}

/// It is killed when dropped.
pub(crate) struct Child(Child);

impl Child {
    /// Its news goes to `listener` under `label`, and ends with `None`.
    pub fn start<N: DeserializeOwned + Send + 'static>(
        launcher: Launcher,
        host: &Host,
        order: &Role,
        (label, listener): (usize, Sender<(usize, Option<N>)>),
    ) -> Result<Child, Error> {
        let order = serde_json::to_string(order).map_err(Error::io("write JSON"))?;
        let mut command = launcher(&order);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = host.run(|| command.spawn())?;
        let mut part = Child(child.map_err(Error::io("start a process"))?);
        let output = part.0.stdout.take().map(BufReader::new);
        let relay = move || {
            let lines = output.into_iter().flat_map(BufRead::lines);
            // DPDK's drivers print lines of their own.
            let news = lines
                .map_while(Result::ok)
                .filter_map(|line| serde_json::from_str(&line).ok());
            let mut all = news.map(Some).chain([None]);
            all.try_for_each(|news| listener.send((label, news)))
        };
        let relay = thread::Builder::new().spawn(relay);
        relay.map_err(Error::io("start a thread"))?;
        Ok(part)
    }

    /// Sends an empty line. If the part is dead, the end of its news says so.
    pub fn prompt(&mut self) {
        if let Some(input) = &mut self.0.stdin {
            let _ = input.write_all(b"\n");
        }
    }

    /// Sends SIGKILL if it still runs, and says how it ended.
    pub fn kill(&mut self) -> String {
        let _ = self.0.kill();
        match self.0.wait() {
            Ok(status) => status.to_string(),
            Err(error) => error.to_string(),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
