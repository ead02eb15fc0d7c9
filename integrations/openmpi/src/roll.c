/* Who has the component. A rank without it would never answer the others' talks, so they must know
 * beforehand: from the notes that MPI_Init exchanges through PMIx. */

#include "roll.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define KEY "coll.wiresum"
#define WITHOUT "wiresum: running without the switch, because "

typedef int put_function(uint8_t scope, const char *key, struct roll_value *);
typedef int get_function(const struct roll_process *, const char *key,
                         const struct roll_directive *, size_t count, struct roll_value **);

static get_function *get;
static struct roll_process self;
static uint64_t own_settings;
/* Why this process cannot read the others' notes. It then leaves none, so they stand aside too. */
static const char *obstacle;
static atomic_bool may_agree;

static bool is_set(const char *variable)
{
    const bool *value = dlsym(RTLD_DEFAULT, variable);
    return value && *value;
}

void roll_sign(uint64_t settings)
{
    own_settings = settings;
    /* Otherwise notes are fetched on demand, and one that is not here may yet come. */
    obstacle = "pmix_base_async_modex is set, or pmix_base_collect_data is not";
    if (!is_set("opal_pmix_collect_all_data") || is_set("opal_pmix_base_async_modex"))
        return;
    /* Open MPI 4.1 loads it privately. One that has a copy built in shows none. */
    obstacle = "Open MPI does not use libpmix.so.2 with this launcher";
    const char *job = getenv("PMIX_NAMESPACE");
    void *pmix = job ? dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!pmix)
        return;
    snprintf(self.job, sizeof self.job, "%s", job);
    put_function *put = (put_function *)dlsym(pmix, "PMIx_Put");
    get = (get_function *)dlsym(pmix, "PMIx_Get");
    struct roll_value note = {ROLL_UINT64, {.number = settings}};
    if (put && get && put(ROLL_GLOBAL, KEY, &note) == 0)
        obstacle = NULL;
    may_agree = !obstacle;
    dlclose(pmix);
}

static enum signature { ALIKE, UNLIKE, ABSENT } signature_of(int rank)
{
    static const struct roll_directive at_once = {"pmix.immediate", 0, {ROLL_BOOL, {true}}};
    struct roll_process process = self;
    process.rank = (uint32_t)rank;
    struct roll_value *note = NULL;
    if (get(&process, KEY, &at_once, 1, &note) != 0 || !note)
        return ABSENT;
    bool alike = note->type == ROLL_UINT64 && note->data.number == own_settings;
    free(note);
    return alike ? ALIKE : UNLIKE;
}

bool roll_call(int rank, int world_size)
{
    if (obstacle) {
        if (rank == 0)
            fprintf(stderr, WITHOUT "ranks cannot learn whether all have the component: %s\n",
                    obstacle);
        return false;
    }
    int odd = 0, speaker = 0;
    while (odd < world_size && signature_of(odd) == ALIKE)
        odd++;
    if (odd == world_size)
        return true;
    may_agree = false;
    while (speaker < rank && signature_of(speaker) == ABSENT)
        speaker++;
    if (speaker == rank && signature_of(odd) == ABSENT)
        fprintf(stderr,
                WITHOUT "rank %d has not loaded mca_coll_wiresum.so; put it on every host\n", odd);
    else if (speaker == rank)
        fprintf(stderr,
                WITHOUT "ranks %d and %d differ in their coll_wiresum parameters, or in the "
                        "component's release\n",
                rank, odd);
    return false;
}

bool roll_may_agree(void)
{
    return may_agree;
}
