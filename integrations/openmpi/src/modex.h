/* All that the component uses of PMIx, whose headers come with few packages of Open MPI either.
 * These layouts have been fixed since PMIx 3, and tests/layout.c compares them with the real ones.
 */

#ifndef WIRESUM_MODEX_H
#define WIRESUM_MODEX_H

#include <stdbool.h>
#include <stdint.h>

struct modex_value {
    uint16_t type;
    union {
        bool flag;
        uint64_t number;
        uint64_t room[3];
    } data;
};

struct modex_info {
    char key[512];
    uint32_t flags;
    struct modex_value value;
};

struct modex_proc {
    char job[256];
    uint32_t rank;
};

enum { MODEX_BOOL = 1, MODEX_UINT64 = 15, MODEX_GLOBAL = 3 };

/* Publishes that this process has the component, with these settings. It must come before the modex
 * in MPI_Init. */
void modex_publish(uint64_t settings);

/* Whether all ranks of MPI_COMM_WORLD are known to have published the same. If not, one says why.
 * It sends nothing to other ranks, and every rank gets the same answer. */
bool modex_all_agree(int rank, int world_size);

/* False once this process knows that the answer is no. */
bool modex_may_agree(void);

#endif
