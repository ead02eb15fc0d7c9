/* MPI's types and operations in the library's terms. */

#ifndef WIRESUM_DATATYPE_H
#define WIRESUM_DATATYPE_H

#include <mpi.h>
#include <stdbool.h>
#include <wiresum.h>

/* What all ranks must agree on. A barrier is an empty sum. */
struct signature {
    uint64_t count;
    int32_t type, op;
    /* Whether only the root gets the result. */
    int32_t is_rooted, root;
};

/* What a job's switches reduce, from the most to the least. Ranks do the rest, at a cost. */
enum capability { REDUCES_ALL, SLOW_FLOAT_ARITHMETIC, NO_FLOAT_ARITHMETIC, ADDS_WORDS };

/* Asks MPI for the sizes of its types. */
void datatype_init(void);

/* False if the library cannot do this exactly. */
bool signature_of(int count, MPI_Datatype type, MPI_Op op, struct signature *signature);

static inline size_t datatype_size(int type)
{
    return type == WIRESUM_F32 ? 4 : type == WIRESUM_F64 ? 8 : (size_t)1 << (type - 1) / 2;
}

static inline size_t signature_bytes(struct signature signature)
{
    return signature.count * datatype_size(signature.type);
}

static inline bool signature_is_float(struct signature signature)
{
    return signature.type >= WIRESUM_F32;
}

/* What an AllReduce costs: the bytes that each of `nodes` receives, or as many as take as long. */
uint64_t signature_cost(struct signature signature, int nodes, enum capability capability);

/* Combines `other` into `total` by the library's rules. */
void reduce_local(struct signature signature, void *total, const void *other);

#endif
