//! Messages from a child process, one line of JSON each on its standard output.

use std::io::{self, BufRead, BufReader, Write};
use std::process::ChildStdout;
use std::thread;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn send(message: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(message)?)
}

/// Starts a thread that passes each message to `deliver`, and then `None` for the end.
pub fn receive<T: DeserializeOwned>(
    output: Option<ChildStdout>,
    deliver: impl FnMut(Option<T>) + Send + 'static,
) -> io::Result<()> {
    let relay = move || {
        let lines = output.into_iter().flat_map(|it| BufReader::new(it).lines());
        // DPDK's drivers print lines of their own.
        let parse = |line: String| serde_json::from_str(&line).ok();
        let messages = lines.map_while(Result::ok).filter_map(parse);
        messages.map(Some).chain([None]).for_each(deliver);
    };
    thread::Builder::new().spawn(relay).map(drop)
}
