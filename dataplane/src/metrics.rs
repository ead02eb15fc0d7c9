//! Prometheus metrics. Anyone who reaches their port reads them, so they hold only totals: no
//! job's name and no address.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use wiresum_protocol::switch::Event;
use wiresum_protocol::wire::status::Status;

use crate::Handle;
use crate::http::Site;
use crate::status::{STATES, state};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A page is served again for this long. Making one takes the control plane's lock.
const FRESH: Duration = Duration::from_millis(250);

type Labelled<M> = Family<Vec<(&'static str, String)>, M>;

/// Serves `/metrics` until it is dropped.
pub struct Metrics {
    address: SocketAddr,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Metrics {
    pub fn serve(address: SocketAddr, switch: Handle) -> io::Result<Metrics> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let mut cached: Option<(Instant, String)> = None;
        let page = move || {
            cached.take_if(|(made, _)| made.elapsed() >= FRESH);
            let make = || (Instant::now(), render(&switch.status()));
            cached.get_or_insert_with(make).1.clone()
        };
        let mut site = Site {
            path: "/metrics",
            content_type: CONTENT_TYPE,
            page,
        };
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let builder = thread::Builder::new().name("metrics".to_owned());
        let thread = builder.spawn(move || site.serve(&listener, &stopped))?;
        Ok(Metrics {
            address,
            stop,
            thread: Some(thread),
        })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        // A panic there has been printed already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn render(status: &Status) -> String {
    let mut registry = Registry::with_prefix("wiresum");
    add_counters(&mut registry, status);
    add_gauges(&mut registry, status);
    add_ports(&mut registry, status);
    let mut page = String::new();
    encode_registry(&mut page, &registry).expect("a String takes any text");
    to_classic(&page)
}

/// The library writes OpenMetrics. For this page that differs from the format that every scraper
/// reads in one way: a counter's comments name it without its `_total`.
fn to_classic(page: &str) -> String {
    let counters = page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(page.to_owned(), |page, name| {
        page.replace(&format!(" {name} "), &format!(" {name}_total "))
    })
}

fn add_counters(registry: &mut Registry, status: &Status) {
    let sums = ConstCounter::new(status.counters.completed());
    registry.register("sums", "Sums that the switch has finished", sums);
    let [packets, drops]: [Labelled<Counter>; 2] = Default::default();
    for event in Event::ALL {
        let (family, label) = match event.is_drop() {
            true => (&drops, "reason"),
            false => (&packets, "outcome"),
        };
        let labels = vec![(label, event.name().to_owned())];
        family.get_or_create(&labels).inc_by(status.counters[event]);
    }
    registry.register("packets", "Data packets served, by outcome", packets);
    registry.register("dropped_packets", "Packets dropped, by reason", drops);
}

fn add_gauges(registry: &mut Registry, status: &Status) {
    let [jobs, build]: [Labelled<Gauge>; 2] = Default::default();
    for name in STATES {
        let count = status.jobs.iter().filter(|job| state(job) == name).count();
        let labels = vec![("state", name.to_owned())];
        jobs.get_or_create(&labels).set(count as i64);
    }
    registry.register("jobs", "Jobs, by state", jobs);
    let labels = vec![
        ("version", status.version.clone()),
        ("engine", status.engine.clone()),
    ];
    build.get_or_create(&labels).set(1);
    registry.register("build_info", "The release and the engine", build);

    let ranks = status.jobs.iter().map(|job| job.members.len() as u64).sum();
    let memory = status.jobs.iter().map(|job| job.memory_bytes).sum();
    let (max_jobs, draining) = (status.max_jobs.into(), status.draining.into());
    let uptime = status.uptime_ms / 1000;
    for (name, help, value) in [
        ("max_jobs", "The most jobs that it takes", max_jobs),
        ("ranks", "Ranks that have joined a job", ranks),
        ("slot_memory_bytes", "The memory of all slots", memory),
        ("draining", "1 while new jobs are refused", draining),
        ("uptime_seconds", "Time since the start", uptime),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
}

fn add_ports(registry: &mut Registry, status: &Status) {
    let (up, frames) = (Labelled::<Gauge>::default(), Labelled::<Counter>::default());
    for port in &status.ports {
        let name = ("port", port.name.clone());
        let labels = vec![name.clone(), ("mode", port.mode.clone())];
        up.get_or_create(&labels).set(port.up.into());
        for (queue, &count) in port.queue_frames.iter().enumerate() {
            let labels = vec![name.clone(), ("queue", queue.to_string())];
            frames.get_or_create(&labels).inc_by(count);
        }
    }
    registry.register("port_up", "1 while a port has its link", up);
    registry.register("received_frames", "Frames read, by queue", frames);
}
