//! The user-space engines allocate nothing for a packet. This is the only test of its process,
//! because it counts the allocations of every thread but the ranks'.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use wiresum_collective::Transport;
use wiresum_conformance::{PACKET_WORDS, Testbed, check_sum};
use wiresum_dataplane::Engine;

const SUMS: usize = 10_000;
/// The control plane may allocate for its heartbeats and its clock.
const CONTROL_PER_SECOND: f64 = 500.0;

static COUNT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static IS_RANK: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.fetch_add(u64::from(!IS_RANK.get()), Ordering::Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn assert_no_allocation_per_packet(testbed: &Testbed) {
    let spans = testbed.run(|group| {
        IS_RANK.set(true);
        group.barrier().unwrap();
        let (before, start) = (COUNT.load(Ordering::Relaxed), Instant::now());
        check_sum(group, PACKET_WORDS * SUMS, 0).unwrap();
        // One at a time, so that the engine also runs out of work between packets.
        (0..SUMS / 5).for_each(|_| group.barrier().unwrap());
        let span = (COUNT.load(Ordering::Relaxed) - before, start.elapsed());
        group.barrier().unwrap();
        span
    });
    let (count, time) = spans[0];
    let allowed = 20.0 + CONTROL_PER_SECOND * time.as_secs_f64();
    println!("{count} allocations in {time:?}");
    assert!((count as f64) < allowed, "{count} allocations in {time:?}");
}

#[test]
fn user_space_engines_allocate_nothing_for_a_packet() {
    assert_no_allocation_per_packet(&Testbed::loopback(2, 0.0));
    if wiresum_testkit::privileged() {
        let mut layout = wiresum_lab::Layout::new(2);
        layout.queues = 2;
        for engine in [Engine::AfXdp, Engine::Dpdk] {
            assert_no_allocation_per_packet(&Testbed::on_veth(&layout, engine, Transport::Udp));
        }
    }
}
