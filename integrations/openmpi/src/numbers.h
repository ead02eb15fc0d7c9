/* MPI's types and operations in the library's terms. */

#ifndef WIRESUM_NUMBERS_H
#define WIRESUM_NUMBERS_H

#include <mpi.h>
#include <stdbool.h>
#include <wiresum.h>

/* What all ranks must agree on. A barrier is an empty sum. */
struct shape {
    uint64_t count;
    int32_t type, op;
};

/* Asks MPI for the sizes of its types. */
void numbers_init(void);

/* False if the library cannot do this exactly. */
bool numbers_translate(int count, MPI_Datatype type, MPI_Op op, struct shape *shape);

static inline size_t numbers_width(int type)
{
    return type == WIRESUM_F32 ? 4 : type == WIRESUM_F64 ? 8 : (size_t)1 << (type - 1) / 2;
}

static inline size_t numbers_bytes(struct shape shape)
{
    return shape.count * numbers_width(shape.type);
}

static inline bool numbers_are_floats(struct shape shape)
{
    return shape.type >= WIRESUM_F32;
}

/* The bytes that each of `members` sends to the switch. */
uint64_t numbers_traffic(struct shape shape, int members);

/* Combines `other` into `total` by the library's rules. */
void numbers_fold(struct shape shape, void *total, const void *other);

#endif
