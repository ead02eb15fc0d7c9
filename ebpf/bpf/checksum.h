/* Our checksum, whose twin is net/protocol/src/wire/checksum.rs, and UDP's from the same pass. */
#pragma once

#include "wire.h"

/* The bytes that a round of a loop sums. */
#define SUM_STEP 64
#define HEADER_WORDS (sizeof(struct header) / 4)

static const __u32 multipliers[HEADER_WORDS + MAX_PAYLOAD / 4] = { MULTIPLIERS };

/* Of 32-bit words. */
struct sums {
	__u64 weighted;
	__u64 plain;
};

INLINE struct sums sum_words(struct sums sums, const __u32 *words, const __u32 *weights, const int count)
{
#pragma unroll
	for (int i = 0; i < count; i++) {
		sums.weighted += (__u64)words[i] * weights[i];
		sums.plain += words[i];
		/* Or the compiler loads all words first, and has no registers for them. */
		asm volatile("" : "+r"(sums.weighted), "+r"(sums.plain) : : "memory");
	}
	return sums;
}

/* Of `len` bytes in a buffer, or with `is_in_frame` before `end`. The caller has checked the length. */
INLINE struct sums sum_payload(const void *payload, __u64 len, const int is_in_frame, const void *end)
{
	struct sums sums = {};
	__u64 at = 0;

#define HAS(step) (at + step <= MAX_PAYLOAD && at + step <= len && (!is_in_frame || payload + at + step <= end))
#define TAKE(step) (sums = sum_words(sums, payload + at, &multipliers[HEADER_WORDS + at / 4], step / 4), at += step)
#pragma nounroll
	while (HAS(SUM_STEP))
		TAKE(SUM_STEP);
	if (HAS(32))
		TAKE(32);
	if (HAS(16))
		TAKE(16);
	if (HAS(8))
		TAKE(8);
	return sums;
}

/* The sums of a whole packet, whose checksum is the weighted one. */
INLINE struct sums sum_packet(const struct header *header, __u32 len, struct sums payload)
{
	struct sums sums = sum_words((struct sums){}, (const __u32 *)header, multipliers, HEADER_WORDS);

	if (header->kind != KIND_PROBE && header->kind != KIND_ECHO)
		sums.weighted += payload.weighted + (__u64)len * LENGTH_MULTIPLIER;
	sums.plain += payload.plain;
	return sums;
}

/* Writes the length and both checksums. `address_frame` finishes UDP's. */
INLINE void seal(struct frame *frame, __u32 len, struct sums payload)
{
	struct header *header = header_of(frame);
	struct sums sums;

	header->checksum = 0;
	sums = sum_packet(header, len, payload);
	header->checksum = sums.weighted;
	frame->udp_length = swap16(UDP_LEN + sizeof(*header) + len);
	frame->udp_checksum = fold(sums.plain + (__u32)sums.weighted + (sums.weighted >> 32));
}
