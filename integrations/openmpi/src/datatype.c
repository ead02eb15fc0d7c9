#include "datatype.h"

#include <limits.h>
#include <math.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum family { SIGNED, UNSIGNED, REAL, COMPLEX, LOGICAL, BYTE };

/* The most used come first. */
static const struct {
    MPI_Datatype mpi;
    enum family family;
} types[] = {
    {MPI_DOUBLE, REAL},
    {MPI_INT, SIGNED},
    {MPI_FLOAT, REAL},
    {MPI_LONG, SIGNED},
    {MPI_INT32_T, SIGNED},
    {MPI_INT64_T, SIGNED},
    {MPI_DOUBLE_PRECISION, REAL},
    {MPI_INTEGER, SIGNED},
    {MPI_REAL, REAL},
    {MPI_LONG_LONG, SIGNED},
    {MPI_UNSIGNED, UNSIGNED},
    {MPI_UNSIGNED_LONG, UNSIGNED},
    {MPI_UNSIGNED_LONG_LONG, UNSIGNED},
    {MPI_UINT64_T, UNSIGNED},
    {MPI_UINT32_T, UNSIGNED},
    {MPI_SHORT, SIGNED},
    {MPI_UNSIGNED_SHORT, UNSIGNED},
    {MPI_INT16_T, SIGNED},
    {MPI_UINT16_T, UNSIGNED},
    {MPI_CHAR, CHAR_MIN < 0 ? SIGNED : UNSIGNED},
    {MPI_SIGNED_CHAR, SIGNED},
    {MPI_UNSIGNED_CHAR, UNSIGNED},
    {MPI_INT8_T, SIGNED},
    {MPI_UINT8_T, UNSIGNED},
    {MPI_AINT, SIGNED},
    {MPI_OFFSET, SIGNED},
    {MPI_COUNT, SIGNED},
    {MPI_BYTE, BYTE},
    {MPI_C_BOOL, LOGICAL},
    {MPI_CXX_BOOL, LOGICAL},
    {MPI_C_FLOAT_COMPLEX, COMPLEX},
    {MPI_C_DOUBLE_COMPLEX, COMPLEX},
    {MPI_CXX_FLOAT_COMPLEX, COMPLEX},
    {MPI_CXX_DOUBLE_COMPLEX, COMPLEX},
    {MPI_COMPLEX, COMPLEX},
    {MPI_DOUBLE_COMPLEX, COMPLEX},
/* An Open MPI without Fortran leaves these out. */
#if defined MPI_INTEGER1 && defined MPI_COMPLEX16
    {MPI_INTEGER1, SIGNED},
    {MPI_INTEGER2, SIGNED},
    {MPI_INTEGER4, SIGNED},
    {MPI_INTEGER8, SIGNED},
    {MPI_REAL4, REAL},
    {MPI_REAL8, REAL},
    {MPI_COMPLEX8, COMPLEX},
    {MPI_COMPLEX16, COMPLEX},
#endif
};

/* For each of those, the library's type, or 0 if it has none of that size. */
static int library_types[LENGTH(types)];

/* In the order of the library's numbers, from WIRESUM_SUM. */
static const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_BAND,
                             MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR};

static int library_type(enum family family, int size)
{
    if (family == REAL || family == COMPLEX) {
        int part = family == COMPLEX ? size / 2 : size;
        return part == 4 ? WIRESUM_F32 : part == 8 ? WIRESUM_F64 : 0;
    }
    for (int type = WIRESUM_I8; type <= WIRESUM_I64; type += 2)
        if (datatype_size(type) == (size_t)size)
            return type + (family != SIGNED);
    return 0;
}

void datatype_init(void)
{
    for (size_t i = 0; i < LENGTH(types); i++) {
        int size = 0;
        PMPI_Type_size(types[i].mpi, &size);
        library_types[i] = library_type(types[i].family, size);
    }
}

static bool allows(enum family family, int op)
{
    switch (family) {
    case REAL:
        return op <= WIRESUM_MAX;
    case COMPLEX:
        return op == WIRESUM_SUM;
    case LOGICAL:
        return op >= WIRESUM_LOGICAL_AND;
    case BYTE:
        return op >= WIRESUM_BIT_AND && op <= WIRESUM_BIT_XOR;
    default:
        return true;
    }
}

bool signature_of(int count, MPI_Datatype type, MPI_Op op, struct signature *signature)
{
    size_t t = 0, o = 0;
    while (o < LENGTH(ops) && ops[o] != op)
        o++;
    while (t < LENGTH(types) && types[t].mpi != type)
        t++;
    if (o == LENGTH(ops) || t == LENGTH(types) || !library_types[t] || count < 0)
        return false;
    *signature = (struct signature){.count = (uint64_t)count * (types[t].family == COMPLEX ? 2 : 1),
                                    .type = library_types[t],
                                    .op = WIRESUM_SUM + (int)o};
    return allows(types[t].family, signature->op);
}

enum { NODES_OF_CHEAP_FLOATS = 4 };

uint64_t signature_cost(struct signature signature, int nodes, enum capability capability)
{
    bool is_float = signature_is_float(signature);
    if (capability == ADDS_WORDS && signature.op == WIRESUM_SUM && !is_float)
        return signature.count * (datatype_size(signature.type) == 8 ? 12 : 4);
    bool rounds = is_float && signature.op <= WIRESUM_PRODUCT;
    /* XDP has no FPU, and makes every node's additions on one core. */
    if (capability == SLOW_FLOAT_ARITHMETIC && rounds && nodes > NODES_OF_CHEAP_FLOATS)
        return signature_bytes(signature) * (uint64_t)nodes / NODES_OF_CHEAP_FLOATS;
    bool has_lanes = capability == ADDS_WORDS || (capability == NO_FLOAT_ARITHMETIC && rounds);
    return signature_bytes(signature) * (has_lanes ? (uint64_t)nodes : 1);
}

/* MPI_Reduce_local would not do: some of Open MPI's vector code saturates short integers, and its
 * minimum and maximum depend on where a NaN stands. Results would change with the ranks' hosts. */
#define EACH(T, result)                                                                            \
    for (size_t i = 0; i < signature.count; i++) {                                                 \
        const T a = ((T *)total)[i], b = ((const T *)other)[i];                                    \
        ((T *)total)[i] = (T)(result);                                                             \
    }                                                                                              \
    return

/* clang-format off */
#define REDUCE_INTEGERS(T)                                                                           \
    switch (signature.op) {                                                                            \
    case WIRESUM_SUM:         EACH(T, (uint64_t)a + (uint64_t)b);                                  \
    case WIRESUM_PRODUCT:     EACH(T, (uint64_t)a * (uint64_t)b);                                  \
    case WIRESUM_MIN:         EACH(T, b < a ? b : a);                                              \
    case WIRESUM_MAX:         EACH(T, b > a ? b : a);                                              \
    case WIRESUM_BIT_AND:     EACH(T, a & b);                                                      \
    case WIRESUM_BIT_OR:      EACH(T, a | b);                                                      \
    case WIRESUM_BIT_XOR:     EACH(T, a ^ b);                                                      \
    case WIRESUM_LOGICAL_AND: EACH(T, a && b);                                                     \
    case WIRESUM_LOGICAL_OR:  EACH(T, a || b);                                                     \
    default:                  EACH(T, !a != !b);                                                   \
    }

#define REDUCE_FLOATS(T)                                                                             \
    switch (signature.op) {                                                                            \
    case WIRESUM_PRODUCT: EACH(T, a * b);                                                          \
    case WIRESUM_MIN:     EACH(T, isnan(b) || b < a || (b == a && signbit(b)) ? b : a);            \
    case WIRESUM_MAX:     EACH(T, isnan(b) || b > a || (b == a && signbit(a)) ? b : a);            \
    default:              EACH(T, a + b);                                                          \
    }

void reduce_local(struct signature signature, void *total, const void *other)
{
    switch (signature.type) {
    case WIRESUM_I8:  REDUCE_INTEGERS(int8_t)
    case WIRESUM_U8:  REDUCE_INTEGERS(uint8_t)
    case WIRESUM_I16: REDUCE_INTEGERS(int16_t)
    case WIRESUM_U16: REDUCE_INTEGERS(uint16_t)
    case WIRESUM_I32: REDUCE_INTEGERS(int32_t)
    case WIRESUM_U32: REDUCE_INTEGERS(uint32_t)
    case WIRESUM_I64: REDUCE_INTEGERS(int64_t)
    case WIRESUM_U64: REDUCE_INTEGERS(uint64_t)
    case WIRESUM_F32: REDUCE_FLOATS(float)
    case WIRESUM_F64: REDUCE_FLOATS(double)
    }
}
/* clang-format on */
