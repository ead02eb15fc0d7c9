//! DPDK's environment, the EAL. It starts once in a process and stays; ports come and go.

use std::ffi::{CString, c_int};
use std::sync::{Mutex, MutexGuard};
use std::{fs, io, process, thread};

use super::arguments::Arguments;
use super::error::Error;
use super::preflight::{self, HostResources};
use super::shim::{Shim, text};
use crate::allowed_cpus;
use crate::sync::lock;

/// Pages are touched only as pools are made, so most of this is never resident.
const DEFAULT_MEGABYTES: &str = "1024";
/// Without shared files, that driver warns for each port that no second process can use it.
const MEMIF_LOG_LEVEL: &str = "pmd.net.memif:error";
const MAX_LISTED: usize = 1024;
const WARNINGS_KEPT: usize = 4;

static STARTED: Mutex<Option<EalState>> = Mutex::new(None);
/// DPDK's latest warnings and errors, which say more than its error numbers.
static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct EalState {
    arguments: Vec<String>,
    /// What DPDK warned of while it started.
    outcome: Result<Vec<String>, Error>,
}

/// The running EAL, and the sole right to add, configure or remove ports: those calls of DPDK are
/// not thread-safe.
pub struct Eal {
    pub shim: &'static Shim,
    guard: MutexGuard<'static, Option<EalState>>,
}

impl Eal {
    /// With no `arguments` it takes an EAL that is running, or starts one that needs no set-up.
    pub fn start(arguments: &[String]) -> Result<Eal, Error> {
        let shim = Shim::get()?;
        let mut guard = lock(&STARTED);
        let started = match &mut *guard {
            Some(started) => started,
            none => none.insert(EalState {
                arguments: arguments.to_vec(),
                outcome: init(shim, &validate(shim, arguments)?),
            }),
        };
        if !arguments.is_empty() && arguments != started.arguments {
            return Err(Error::AlreadyStarted);
        }
        started.outcome.clone()?;
        lock(&WARNINGS).clear();
        Ok(Eal { shim, guard })
    }

    /// DPDK's last warnings and errors from when it probed the devices.
    pub fn warnings(&self) -> &[String] {
        let outcome = self
            .guard
            .as_ref()
            .map(|started| started.outcome.as_deref());
        outcome.and_then(Result::ok).unwrap_or_default()
    }

    /// The CPUs that the arguments chose.
    pub fn cpus(&self) -> Vec<usize> {
        let mut cpus = [0; MAX_LISTED];
        // SAFETY: the pointer and length describe `cpus`.
        let count = unsafe { (self.shim.list_cpus)(cpus.as_mut_ptr(), cpus.len()) };
        cpus[..count].iter().map(|&cpu| cpu as usize).collect()
    }

    pub fn ports(&self) -> Vec<u16> {
        let mut ports = [0; MAX_LISTED];
        // SAFETY: the pointer and length describe `ports`.
        let count = unsafe { (self.shim.list_ports)(ports.as_mut_ptr(), ports.len()) };
        ports[..count].to_vec()
    }
}

/// Turns a result of the shim into a number, or into what DPDK has said about the failure.
pub fn check(result: c_int) -> Result<u16, String> {
    let problems = std::mem::take(&mut *lock(&WARNINGS));
    u16::try_from(result).map_err(|_| match problems.is_empty() {
        true => io::Error::from_raw_os_error(-result).to_string(),
        false => problems.join("; "),
    })
}

/// Makes the checks that starting the EAL with these arguments would, and starts nothing.
pub fn check_arguments(given: &[String]) -> Result<(), Error> {
    validate(Shim::get()?, given).map(drop)
}

/// Refuses what cannot work on this machine, and keeps the EAL from probing what was not named.
fn validate(shim: &Shim, given: &[String]) -> Result<Vec<String>, Error> {
    let words = match given {
        [] => default_arguments(),
        _ => given.to_vec(),
    };
    let arguments = Arguments::parse(&words)?;
    // SAFETY: the call returns a static string.
    let host = HostResources::read(&unsafe { text((shim.driver_folder)()) });
    preflight::check(&arguments, &host)?;
    Ok([arguments.probe_limits(host.auto_probed), words].concat())
}

/// Uses no huge pages, no PCI device and no file, so any number of these run on one machine.
fn default_arguments() -> Vec<String> {
    let cpus = allowed_cpus().unwrap_or_default();
    let arguments = format!(
        "--no-huge -m {DEFAULT_MEGABYTES} --no-pci --no-shconf --no-telemetry --log-level=warning \
         --log-level={MEMIF_LOG_LEVEL} --lcores=0@{} --file-prefix=wiresum-{}",
        cpus.first().unwrap_or(&0),
        process::id()
    );
    arguments.split(' ').map(str::to_owned).collect()
}

fn init(shim: &'static Shim, arguments: &[String]) -> Result<Vec<String>, Error> {
    let failed = |cause: String| Error::Start {
        arguments: arguments.join(" "),
        cause,
    };
    let words = ["wiresum"].into_iter();
    let words = words.chain(arguments.iter().map(String::as_str));
    let words: Result<Vec<_>, _> = words.map(CString::new).collect();
    let words = words.map_err(|error| failed(error.to_string()))?;
    // The EAL pins the thread that starts it, so that thread is not the caller's.
    let starter = thread::Builder::new().spawn(move || {
        let count = words.len() as c_int;
        let pointers = words.into_iter().map(CString::into_raw);
        let pointers = pointers.chain([std::ptr::null_mut()]).collect::<Vec<_>>();
        // SAFETY: these are `count` strings and a null. They are leaked, as the EAL may keep them.
        unsafe { (shim.init)(count, pointers.leak().as_mut_ptr(), log) }
    });
    let starter = starter.map_err(|error| failed(error.to_string()))?;
    let result = starter.join().expect("starting the EAL does not panic");
    // The EAL makes this folder even when it will put nothing there. One in use is not empty.
    // SAFETY: the call returns a static string.
    let _ = fs::remove_dir(unsafe { text((shim.runtime_folder)()) });
    let warnings = lock(&WARNINGS).clone();
    check(result).map(|_| warnings).map_err(failed)
}

/// # Safety
/// `text` points at `len` bytes.
unsafe extern "C" fn log(is_problem: c_int, text: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    let text = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text, len) });
    let line = text.trim_end().trim_end_matches('.');
    tracing::info!("dpdk: {line}");
    if is_problem != 0 {
        let mut problems = lock(&WARNINGS);
        if problems.len() == WARNINGS_KEPT {
            problems.remove(0);
        }
        problems.push(line.to_owned());
    }
}
