//! Counts allocations, so it is a program of its own with one test.

#[allow(dead_code, reason = "shared with the other program")]
#[path = "trainer/common/mod.rs"]
mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use common::{Data, Storage};
use wiresum_trainer::{Family, Input, LocalCommunicator, Settings, train};

struct Counting(AtomicUsize);

// SAFETY: all the work is the system allocator's.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting(AtomicUsize::new(0));

#[test]
fn batches_and_micro_batches_allocate_nothing() {
    let data = Data::generate(Family::Softmax, 8000, 20);
    let mut settings = Settings::new(Family::Softmax);
    (settings.batch, settings.micro_batch, settings.epochs) = (Some(4), Some(2), Some(2));
    for storage in [Storage::Dense, Storage::Sparse] {
        let shard = data.shard(&LocalCommunicator::new(), storage);
        let before = ALLOCATOR.0.load(Ordering::Relaxed);
        train(
            &mut LocalCommunicator::new(),
            &Input::new(&shard, &data.targets),
            &settings,
            |_| {},
        )
        .unwrap();
        let allocations = ALLOCATOR.0.load(Ordering::Relaxed) - before;
        assert!(
            allocations < 400,
            "{allocations} allocations for 4000 batches"
        );
    }
}
