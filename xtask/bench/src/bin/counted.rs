//! The servers again, with an allocator that counts. Counting is too slow for the other measures.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn main() -> tenure_bench::Result {
    let live_bytes = || HEAP.stats().bytes_allocated - HEAP.stats().bytes_deallocated;
    tenure_bench::server::run_if_asked(live_bytes).map(drop)
}
