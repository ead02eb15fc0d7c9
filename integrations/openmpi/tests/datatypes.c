/* Makes calls of every predefined type and operation, at lengths around the packets' borders.
 * Rank 0 prints a hash of the results for each pair, to be compared with stock Open MPI's. */

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) (int)(sizeof(array) / sizeof *(array))
/* clang-format off */
#define NAMED(handle, families) {handle, #handle, families}

enum { MAX_BYTES = 20000 };
enum { C_INTEGER = 1, OTHER_INTEGER = 2, REAL = 4, COMPLEX = 8, LOGICAL = 16, BYTE = 32 };
enum { INTEGER = C_INTEGER | OTHER_INTEGER };

static const struct {
    MPI_Datatype handle;
    const char *name;
    int family;
} types[] = {
    NAMED(MPI_SIGNED_CHAR, C_INTEGER), NAMED(MPI_UNSIGNED_CHAR, C_INTEGER),
    NAMED(MPI_CHAR, C_INTEGER), NAMED(MPI_SHORT, C_INTEGER), NAMED(MPI_UNSIGNED_SHORT, C_INTEGER),
    NAMED(MPI_INT, C_INTEGER), NAMED(MPI_UNSIGNED, C_INTEGER), NAMED(MPI_LONG, C_INTEGER),
    NAMED(MPI_UNSIGNED_LONG, C_INTEGER), NAMED(MPI_LONG_LONG, C_INTEGER),
    NAMED(MPI_UNSIGNED_LONG_LONG, C_INTEGER), NAMED(MPI_INT8_T, C_INTEGER),
    NAMED(MPI_UINT8_T, C_INTEGER), NAMED(MPI_INT16_T, C_INTEGER), NAMED(MPI_UINT16_T, C_INTEGER),
    NAMED(MPI_INT32_T, C_INTEGER), NAMED(MPI_UINT32_T, C_INTEGER), NAMED(MPI_INT64_T, C_INTEGER),
    NAMED(MPI_UINT64_T, C_INTEGER), NAMED(MPI_AINT, OTHER_INTEGER),
    NAMED(MPI_OFFSET, OTHER_INTEGER), NAMED(MPI_COUNT, OTHER_INTEGER),
    NAMED(MPI_INTEGER, OTHER_INTEGER), NAMED(MPI_INTEGER1, OTHER_INTEGER),
    NAMED(MPI_INTEGER2, OTHER_INTEGER), NAMED(MPI_INTEGER4, OTHER_INTEGER),
    NAMED(MPI_INTEGER8, OTHER_INTEGER), NAMED(MPI_FLOAT, REAL), NAMED(MPI_DOUBLE, REAL),
    NAMED(MPI_REAL, REAL), NAMED(MPI_DOUBLE_PRECISION, REAL), NAMED(MPI_REAL4, REAL),
    NAMED(MPI_REAL8, REAL), NAMED(MPI_C_FLOAT_COMPLEX, COMPLEX),
    NAMED(MPI_C_DOUBLE_COMPLEX, COMPLEX), NAMED(MPI_CXX_FLOAT_COMPLEX, COMPLEX),
    NAMED(MPI_CXX_DOUBLE_COMPLEX, COMPLEX), NAMED(MPI_COMPLEX, COMPLEX),
    NAMED(MPI_DOUBLE_COMPLEX, COMPLEX), NAMED(MPI_COMPLEX8, COMPLEX), NAMED(MPI_COMPLEX16, COMPLEX),
    NAMED(MPI_C_BOOL, LOGICAL), NAMED(MPI_CXX_BOOL, LOGICAL), NAMED(MPI_BYTE, BYTE),
};

static const struct {
    MPI_Op handle;
    const char *name;
    int families;
} ops[] = {
    NAMED(MPI_SUM, INTEGER | REAL | COMPLEX), NAMED(MPI_PROD, INTEGER | REAL),
    NAMED(MPI_MIN, INTEGER | REAL), NAMED(MPI_MAX, INTEGER | REAL),
    NAMED(MPI_BAND, INTEGER | BYTE), NAMED(MPI_BOR, INTEGER | BYTE),
    NAMED(MPI_BXOR, INTEGER | BYTE), NAMED(MPI_LAND, C_INTEGER | LOGICAL),
    NAMED(MPI_LOR, C_INTEGER | LOGICAL), NAMED(MPI_LXOR, C_INTEGER | LOGICAL),
};
/* clang-format on */

static int rank, ranks, calls, leaders, payload;
static uint64_t state;

static uint64_t next_random(void)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 32;
}

/* Integers overflow, and a third are zero. Floats are exact in any order. */
static void fill(unsigned char *data, int bytes, int family, int width, int top_bit)
{
    for (int at = 0; at < bytes; at += width) {
        uint64_t bits = next_random() % 3 ? next_random() >> !top_bit : 0;
        double wide = (double)(2 * (int)(bits % 16) - 15) / 4;
        float narrow = (float)wide;
        if (family == LOGICAL)
            bits = bits != 0;
        if (family & (REAL | COMPLEX))
            memcpy(data + at, width == 4 ? (void *)&narrow : (void *)&wide, (size_t)width);
        else
            memcpy(data + at, &bits, (size_t)width);
    }
}

/* Takes the ways to reduce in turn. The first call joins, so it must block. */
static void reduce(void *in, void *out, int count, MPI_Datatype type, MPI_Op op)
{
    int blocks = calls % 2 == 0 || leaders < ranks, in_place = calls / 2 % 2, size;
    MPI_Request request;
    MPI_Type_size(type, &size);
    calls++;
    if (in_place) {
        memcpy(out, in, (size_t)(count * size));
        in = MPI_IN_PLACE;
    }
    if (blocks) {
        MPI_Allreduce(in, out, count, type, op, MPI_COMM_WORLD);
    } else {
        MPI_Iallreduce(in, out, count, type, op, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static uint64_t hash_results(MPI_Datatype type, int family, MPI_Op op)
{
    static _Alignas(16) unsigned char in[MAX_BYTES], out[MAX_BYTES];
    int size;
    MPI_Type_size(type, &size);
    int full = payload / size, counts[] = {1, 3, full - 1, full, full + 1, 2 * full, 2 * full + 1};
    /* Stock Open MPI has the signs of these two wrong. */
    int top_bit =
        (type != MPI_UNSIGNED_LONG && type != MPI_OFFSET) || (op != MPI_MIN && op != MPI_MAX);
    uint64_t hash = 0;
    for (int i = 0; i < LENGTH(counts); i++) {
        int bytes = counts[i] * size;
        fill(in, bytes, family, family == COMPLEX ? size / 2 : size, top_bit);
        memset(out, 0x5a, sizeof out);
        reduce(in, out, counts[i], type, op);
        for (int at = 0; at < bytes + 16; at++)
            hash = (hash + out[at] + 1) * 0x100000001b3;
    }
    return hash;
}

/* The arguments are the number of node leaders, and the job's payload, which sets the borders. */
int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    leaders = atoi(argv[1]);
    payload = atoi(argv[2]);
    state = (uint64_t)rank + 1;
    for (int t = 0; t < LENGTH(types); t++)
        for (int o = 0; o < LENGTH(ops); o++) {
            if (!(ops[o].families & types[t].family))
                continue;
            uint64_t own = hash_results(types[t].handle, types[t].family, ops[o].handle);
            uint64_t all[ranks];
            MPI_Gather(&own, 1, MPI_UINT64_T, all, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
            for (int r = 0; rank == 0 && r < ranks; r++)
                printf("%s %s on rank %d: %" PRIx64 "\n", types[t].name, ops[o].name, r, all[r]);
        }
    if (rank == 0)
        printf("%d\n", calls);
    return MPI_Finalize();
}
