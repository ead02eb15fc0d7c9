/* AllReduce and its kin through a wiresum switch. Link with `pkg-config --libs wiresum`.
 *
 * All ranks of a group must make the same calls in the same order, and then get the same bits.
 * One thread at a time may use a group. Buffers must be aligned for their type, and may be null
 * only if they are empty. After WIRESUM_FAILED, a result's buffer has unspecified contents. */

#ifndef WIRESUM_H
#define WIRESUM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What the functions return. wiresum_error() explains the negative ones. */
enum {
    WIRESUM_OK = 0,
    WIRESUM_PENDING = 1,  /* The time limit of wiresum_wait() has passed. */
    WIRESUM_INVALID = -1, /* A wrong argument. Nothing was sent, and the group is still usable. */
    WIRESUM_FAILED = -2   /* The job has failed. All that is left to do is wiresum_leave(). */
};

/* Types of elements. */
enum {
    WIRESUM_I8 = 1,
    WIRESUM_U8 = 2,
    WIRESUM_I16 = 3,
    WIRESUM_U16 = 4,
    WIRESUM_I32 = 5,
    WIRESUM_U32 = 6,
    WIRESUM_I64 = 7,
    WIRESUM_U64 = 8,
    WIRESUM_F32 = 9,
    WIRESUM_F64 = 10,
    WIRESUM_F16 = 11, /* This and bfloat16 are combined as F32, and rounded once. */
    WIRESUM_BF16 = 12
};

/* Operations. Integers wrap, and floats are combined in rank order. */
enum {
    WIRESUM_SUM = 1,
    WIRESUM_PRODUCT = 2,
    WIRESUM_MIN = 3,
    WIRESUM_MAX = 4,
    WIRESUM_BIT_AND = 5, /* This and the next five are for integers. */
    WIRESUM_BIT_OR = 6,
    WIRESUM_BIT_XOR = 7,
    WIRESUM_LOGICAL_AND = 8,
    WIRESUM_LOGICAL_OR = 9,
    WIRESUM_LOGICAL_XOR = 10,
    WIRESUM_BLOCK_SUM = 11 /* An approximate AllReduce of F32 or F64, in 4 bytes an element. */
};

typedef struct wiresum_group wiresum_group;

/* Start from WIRESUM_OPTIONS_INIT. What is left unset comes from the WIRESUM_* variables, and
 * then from mpirun, srun or torchrun. */
typedef struct wiresum_options {
    size_t size;                /* Of this structure, so that it can grow. */
    const char *switch_address; /* HOST:PORT */
    const char *job;
    int rank;
    int world_size;
    const char *transport; /* "udp", "afxdp", "dpdk" or "verbs" */
    const char *iface;
    const char *key_file;
    double timeout; /* The seconds for which a rank or the switch may be silent. */
    /* Called with `context` about every 10 ms while the join waits. Returning 0 gives it up. */
    int (*keep_waiting)(void *context);
    void *context;
    const char *user; /* Whose job it is: the same on all ranks. */
} wiresum_options;

#define WIRESUM_OPTIONS_INIT {sizeof(wiresum_options), 0, 0, -1, -1, 0, 0, 0, 0.0, 0, 0, 0}

/* The user of a job whose options name none: WIRESUM_USER, or else the login name. It is valid
 * until this thread asks again, and never null. */
const char *wiresum_default_user(void);

/* Waits until all ranks have joined. `options` may be null. On an error *group is null. */
int wiresum_join(const wiresum_options *options, wiresum_group **group);

/* Leaves the job and frees the group, with any calls under way. Null is allowed. In a forked
 * child this does nothing, and the group's calls are refused. */
void wiresum_leave(wiresum_group *group);

/* These two return the number, or an error. */
int wiresum_rank(const wiresum_group *group);
int wiresum_world_size(const wiresum_group *group);

/* The name of the switch's engine, such as "xdp", for as long as the group lives. */
const char *wiresum_engine(const wiresum_group *group);

/* 1 if the switch sums and multiplies floats, or an error. Behind stacked switches and with
 * SwitchML it is 0: each rank does, with the same bits, and receives world size times the bytes. */
int wiresum_combines_floats_in_switch(const wiresum_group *group);

/* Replaces `data` with `op` over all ranks' `data`, element by element. */
int wiresum_allreduce(wiresum_group *group, void *data, size_t count, int type, int op);

/* The same, but only rank `root` gets the result. The others' `data` is only read. */
int wiresum_reduce(wiresum_group *group, void *data, size_t count, int type, int op, int root);

/* Reduces `all`, which has `count` elements for each rank in rank order, and fills `mine` with
 * this rank's `count` of the result. The two may overlap. */
int wiresum_reduce_scatter(wiresum_group *group, const void *all, void *mine, size_t count,
                           int type, int op);

/* Replaces `data` with that of rank `root`. */
int wiresum_broadcast(wiresum_group *group, void *data, size_t count, int type, int root);

/* Fills `all` with every rank's `count` elements, in rank order. The two may overlap. */
int wiresum_allgather(wiresum_group *group, const void *mine, void *all, size_t count, int type);

int wiresum_barrier(wiresum_group *group);

/* Makes the next call fail on every rank, as different calls do, unless all have passed the same
 * `value` here. It sends nothing. */
int wiresum_assert_same(wiresum_group *group, uint64_t value);

/* These three start a call on a copy of its input. Any number may be under way. */
int wiresum_start_allreduce(wiresum_group *group, const void *data, size_t count, int type, int op,
                            uint64_t *ticket);
/* Its result is empty on all ranks but `root`. */
int wiresum_start_reduce(wiresum_group *group, const void *data, size_t count, int type, int op,
                         int root, uint64_t *ticket);
int wiresum_start_reduce_scatter(wiresum_group *group, const void *all, size_t count, int type,
                                 int op, uint64_t *ticket);

/* Moves all of the group's calls until that of `ticket` is done, and writes its result to `out`,
 * which must have room for it. After `microseconds` it returns WIRESUM_PENDING instead, perhaps
 * a few milliseconds late. With 0 it never blocks, and a negative number means no limit. */
int wiresum_wait(wiresum_group *group, uint64_t ticket, void *out, int64_t microseconds);

/* This thread's last error, valid until its next one. Never null. */
const char *wiresum_error(void);

/* The rank that caused that error by dying, leaving early or never joining; otherwise -1. */
int wiresum_error_rank(void);

#ifdef __cplusplus
}
#endif

#endif
