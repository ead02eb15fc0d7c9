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
        uint64_t number;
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

enum { ROLL_BOOL = 1, ROLL_UINT64 = 15, ROLL_GLOBAL = 3 };

/* Notes that this process has the component, with these settings. It must come before MPI_Init
 * exchanges such notes. */
void roll_sign(uint64_t settings);

/* Whether all ranks of MPI_COMM_WORLD are known to have signed alike. If not, one says why. It
 * sends nothing to other ranks, and every rank gets the same answer. */
bool roll_call(int rank, int world_size);

/* False once this process knows that the answer is no. */
bool roll_may_agree(void);

#endif
