/* A spin lock. The kernel's own allows no call while it is held, and so no `bpf_loop`. */
#pragma once

#include "kernel.h"

/* The most that `bpf_loop` allows: over 10 ms. A holder cannot sleep, and needs 1 ms at worst. */
#define MAX_SPINS (1 << 23)

struct locking {
	__u64 *word;
	__u64 is_held;
};

static long spin(__u32 round, struct locking *locking)
{
	(void)round;
	locking->is_held = !*(volatile __u64 *)locking->word && !__sync_lock_test_and_set(locking->word, 1);
	return locking->is_held != 0;
}

/* Returns whether it has the lock. */
INLINE int try_lock(__u64 *word)
{
	struct locking locking = { word, 0 };

	if (!__sync_lock_test_and_set(word, 1))
		return 1;
	bpf_loop(MAX_SPINS, spin, &locking, 0);
	return locking.is_held;
}

/* BPF has no store that is ordered on all kernels, but an exchange is. */
INLINE void unlock(__u64 *word)
{
	__u64 before = __sync_lock_test_and_set(word, 0);

	OPAQUE(before);
}
