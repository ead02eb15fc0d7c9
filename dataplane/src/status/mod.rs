//! Reading a running switch's status over the network.

mod report;
mod text;

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, UdpSocket};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use wiresum_netio::{ResolveError, random_bytes, read_key, resolve};
use wiresum_protocol::client::{Inquiry, Step};
use wiresum_protocol::wire::status::Status;
use wiresum_protocol::{Key, Nonce};

pub use report::Report;
pub(crate) use report::{STATES, state};
pub(crate) use text::{printable, size};

/// The first wait for an answer. It doubles at each silence, up to the second.
const REPEAT: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(250));
/// A first report measures rates over this time.
const FIRST_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Address(#[from] ResolveError),
    #[error("{0}")]
    Key(String),
    #[error("no switch listens at {0}; check the address, and that `wiresum switch` runs there")]
    Absent(String),
    #[error(
        "no answer from a switch at {switch} in {} s; check the address, and that UDP gets through",
        timeout.as_secs_f64()
    )]
    Silent { switch: String, timeout: Duration },
    #[error("the switch at {switch} gave no status: {reason}")]
    Refused { switch: String, reason: String },
    #[error("cannot ask the switch at {switch}: {source}")]
    Io { switch: String, source: io::Error },
}

impl Error {
    /// Whether the request itself is wrong, on any machine.
    pub fn is_usage(&self) -> bool {
        match self {
            Error::Address(error) => error.is_usage(),
            other => matches!(other, Error::Key(_)),
        }
    }
}

/// Asks one switch, as often as wanted.
pub struct Reader {
    switch: String,
    socket: UdpSocket,
    key: Option<Key>,
    timeout: Duration,
    last: Option<Status>,
}

impl Reader {
    /// `switch` is `HOST:PORT`, and `timeout` is how long it may be silent.
    pub fn new(switch: &str, key_file: Option<&Path>, timeout: Duration) -> Result<Reader, Error> {
        let key = key_file.map(read_key).transpose().map_err(Error::Key)?;
        let address = resolve(switch)?;
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))
            .and_then(|socket| socket.connect(address).map(|()| socket))
            .map_err(|source| failure(switch, source))?;
        Ok(Reader {
            switch: switch.to_owned(),
            socket,
            key,
            timeout,
            last: None,
        })
    }

    /// The status now, with each job's rate since the last report.
    pub fn report(&mut self) -> Result<Report, Error> {
        let mut earlier = self.last.take();
        let mut status = self.read()?;
        if earlier.is_none() && status.jobs.iter().any(|job| job.shape.is_some()) {
            thread::sleep(FIRST_INTERVAL);
            earlier = Some(std::mem::replace(&mut status, self.read()?));
        }
        let report = Report::new(&self.switch, &status, earlier.as_ref());
        self.last = Some(status);
        Ok(report)
    }

    fn read(&self) -> Result<Status, Error> {
        let failed = |source| failure(&self.switch, source);
        let nonce = Nonce(u64::from_le_bytes(random_bytes().map_err(failed)?));
        let mut inquiry = Inquiry::new(nonce, self.key.clone());
        let (mut heard, mut wait) = (Instant::now(), REPEAT.0);
        while heard.elapsed() < self.timeout {
            match self.exchange(&mut inquiry, wait).map_err(failed)? {
                Step::Ignored => wait = (wait * 2).min(REPEAT.1),
                Step::Advanced => (heard, wait) = (Instant::now(), REPEAT.0),
                Step::Finished(outcome) => {
                    return outcome.map_err(|reason| Error::Refused {
                        switch: self.switch.clone(),
                        reason: printable(&reason),
                    });
                }
            }
        }
        Err(Error::Silent {
            switch: self.switch.clone(),
            timeout: self.timeout,
        })
    }

    /// Sends the next request. Late answers to earlier ones are passed over, or each would
    /// set off one more request for as long as the inquiry lasts.
    fn exchange(&self, inquiry: &mut Inquiry, wait: Duration) -> io::Result<Step> {
        self.socket.send(&inquiry.request())?;
        self.socket.set_read_timeout(Some(wait))?;
        let (start, mut datagram) = (Instant::now(), [0; 2048]);
        while start.elapsed() < wait {
            match self.socket.recv(&mut datagram) {
                Ok(len) => match inquiry.handle(&datagram[..len]) {
                    Step::Ignored => {}
                    step => return Ok(step),
                },
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Step::Ignored)
    }
}

fn failure(switch: &str, source: io::Error) -> Error {
    let switch = switch.to_owned();
    match source.kind() {
        ErrorKind::ConnectionRefused => Error::Absent(switch),
        _ => Error::Io { switch, source },
    }
}
