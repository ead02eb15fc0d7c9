/* All that the component uses of PMIx, whose headers come with few packages of Open MPI either.
 * These layouts have been fixed since PMIx 3, and tests/layout.c compares them with the real ones. */

#ifndef WIRESUM_ROLL_H
#define WIRESUM_ROLL_H

#include <stdbool.h>
#include <stdint.h>

struct roll_value {
    uint16_t type;
    union {
        bool flag;
        uint64_t room[3];
    } data;
};

struct roll_directive {
    char key[512];
    uint32_t flags;
    struct roll_value value;
};

struct roll_process {
    char job[256];
    uint32_t rank;
};

enum { ROLL_BOOL = 1, ROLL_GLOBAL = 3, ROLL_NOT_FOUND = -46 };

/* Notes that this process has the component. It must come before MPI_Init exchanges such notes. */
void roll_sign(void);

/* The first rank of MPI_COMM_WORLD that has signed, or that has not; -1 if none is known. It sends
 * nothing to other ranks, and every rank that has signed gets the same answer. */
int roll_first(bool has_signed, int world_size);

#endif
