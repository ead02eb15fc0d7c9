/* Our checksum, whose twin is net/protocol/src/wire/checksum.rs, and UDP's from the same pass. */
#pragma once

#include "buffer.h"
#include "wire.h"

#define HEADER_WORDS (sizeof(struct header) / 4)
#define STEP_WORDS (STEP / 4)

static const __u32 multipliers[HEADER_WORDS + BUFFER_LEN / 4] = { MULTIPLIERS };

/* Of 32-bit words. */
struct sums {
	__u64 weighted;
	__u64 plain;
};

struct summing {
	const struct buffer *buffer;
	struct sums *sums;
};

INLINE struct sums sum_words(const __u32 *words, const __u32 *weights, const int count)
{
	struct sums sums = {};

#pragma unroll
	for (int i = 0; i < count; i++) {
		sums.weighted += (__u64)words[i] * weights[i];
		sums.plain += words[i];
		/* Or the compiler loads all words first, and has no registers for them. */
		asm volatile("" : "+r"(sums.weighted), "+r"(sums.plain) : : "memory");
	}
	return sums;
}

static long sum_step(__u64 step, struct summing *summing)
{
	struct sums more;

	if (step >= BUFFER_LEN / STEP)
		return 1;
	more = sum_words((const __u32 *)&summing->buffer->bytes[step * STEP],
			 &multipliers[HEADER_WORDS + step * STEP_WORDS], STEP_WORDS);
	summing->sums->weighted += more.weighted;
	summing->sums->plain += more.plain;
	return 0;
}

/* Adds a payload of `len` bytes to `sums`, and clears the step that follows it. */
GLOBAL int sum_payload(struct buffer *payload, __u64 len, struct sums *sums)
{
	struct summing summing = { payload, sums };

	if (!payload || !sums || len > MAX_PAYLOAD)
		return -1;
#pragma unroll
	for (int i = 0; i < STEP / 8; i++)
		((__u64 *)&payload->bytes[len])[i] = 0;
	bpf_loop((len + STEP - 1) / STEP, sum_step, &summing, 0);
	return 0;
}

/* The same for `len` bytes from `offset` in the frame. Returns 0 on success. */
INLINE long sum_in_frame(struct xdp_md *context, __u32 offset, __u32 len, struct sums *sums)
{
	struct scratch *copy = lookup_index(&scratch, 0);

	if (!copy || load_payload(context, offset, &copy->buffer, len))
		return -1;
	return sum_payload(&copy->buffer, len, sums);
}

/* The sums of a whole packet, whose checksum is the weighted one. */
INLINE struct sums sum_packet(const struct header *header, __u32 len, struct sums payload)
{
	struct sums sums = sum_words((const __u32 *)header, multipliers, HEADER_WORDS);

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
