//! Reading a running switch's status over the network.

mod report;
mod text;

use std::path::Path;
use std::thread;
use std::time::Duration;

use wiresum_netio::status::Client;
pub use wiresum_netio::status::Error;
use wiresum_protocol::wire::status::Status;

pub use report::Report;
pub(crate) use text::size;

/// A first report measures rates over this time.
const FIRST_INTERVAL: Duration = Duration::from_millis(200);

/// Reports on one switch, as often as wanted.
pub struct Reader {
    switch: String,
    client: Client,
    last: Option<Status>,
}

impl Reader {
    /// `switch` is `HOST:PORT`, and `timeout` is how long it may be silent.
    pub fn new(switch: &str, key_file: Option<&Path>, timeout: Duration) -> Result<Reader, Error> {
        Ok(Reader {
            switch: switch.to_owned(),
            client: Client::new(switch, key_file, timeout)?,
            last: None,
        })
    }

    /// The status now, with each job's rate since the last report.
    pub fn report(&mut self) -> Result<Report, Error> {
        let mut earlier = self.last.take();
        let mut status = self.client.read()?;
        if earlier.is_none() && status.jobs.iter().any(|job| job.params.is_some()) {
            thread::sleep(FIRST_INTERVAL);
            earlier = Some(std::mem::replace(&mut status, self.client.read()?));
        }
        let report = Report::new(&self.switch, &status, earlier.as_ref());
        self.last = Some(status);
        Ok(report)
    }
}
