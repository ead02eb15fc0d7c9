//! A TCP server beside the switch, on a thread of its own.

use std::io;
use std::net::SocketAddr;
use std::thread::{self, JoinHandle};

use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tokio::sync::oneshot;

/// It stops, and closes its connections, when dropped.
pub struct TcpService(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl TcpService {
    /// Binds in the caller's network namespace, and writes the port that it got into `address`.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(
        name: &str,
        address: &mut SocketAddr,
        serve: impl FnOnce(TcpListener) -> F,
    ) -> io::Result<TcpService> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let listener = std::net::TcpListener::bind(*address)?;
        listener.set_nonblocking(true)?;
        *address = listener.local_addr()?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        runtime.spawn(serve(listener));
        let (stop, stopped) = oneshot::channel();
        let builder = thread::Builder::new().name(name.to_owned());
        let thread = builder.spawn(move || drop(runtime.block_on(stopped)))?;
        Ok(TcpService(Some((stop, thread))))
    }
}

impl Drop for TcpService {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}
