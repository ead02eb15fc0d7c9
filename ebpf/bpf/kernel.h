/* The few helpers and map macros that these programs use, so that clang is all they need. */
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>

/* Reading it can panic the kernel; see dispatcher.h. */
#pragma GCC poison ingress_ifindex

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
/* Verified once, for any arguments. Its pointers may be null. */
#define GLOBAL __attribute__((noinline))
/* Keeps the compiler from turning arithmetic into branches, or dropping a check that the verifier needs. */
#define OPAQUE(value) asm volatile("" : "+r"(value))

/* Such an array starts on a page, so values of whole cache lines share none. */
#define ALIGNED BPF_F_MMAPABLE

/* A map is described by the types of a struct's fields, which the loader reads from BTF. */
#define MAP(name, kind, entries, flags, key_type, value_type) \
	struct {                                              \
		int (*type)[kind];                            \
		int (*max_entries)[entries];                  \
		int (*map_flags)[flags];                      \
		key_type *key;                                \
		value_type *value;                            \
	} name SECTION(".maps")

#define HELPER(name, result, ...) \
	static result (*const bpf_##name)(__VA_ARGS__) __attribute__((unused)) = (void *)BPF_FUNC_##name

HELPER(ktime_get_ns, __u64, void);
HELPER(loop, long, __u32 count, void *callback, void *argument, __u64 flags);
HELPER(map_lookup_elem, void *, void *map, const void *key);
HELPER(map_update_elem, long, void *map, const void *key, const void *value, __u64 flags);
HELPER(redirect_map, long, void *map, __u64 key, __u64 flags);
HELPER(spin_lock, long, struct bpf_spin_lock *lock);
HELPER(spin_unlock, long, struct bpf_spin_lock *lock);
HELPER(tail_call, long, void *context, void *map, __u32 index);
HELPER(xdp_adjust_head, long, struct xdp_md *context, int delta);
HELPER(xdp_adjust_tail, long, struct xdp_md *context, int delta);
HELPER(xdp_get_buff_len, __u64, struct xdp_md *context);
HELPER(xdp_load_bytes, long, struct xdp_md *context, __u32 offset, void *to, __u32 len);
HELPER(xdp_store_bytes, long, struct xdp_md *context, __u32 offset, const void *from, __u32 len);

/* Swaps between host and network order; hosts are little-endian. */
#define swap16 __builtin_bswap16

INLINE void *lookup_index(void *map, __u32 index)
{
	return bpf_map_lookup_elem(map, &index);
}

/* None of the helpers above is restricted to GPL programs. */
char licence[] SECTION("license") = "Apache-2.0";
