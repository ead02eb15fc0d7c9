/* Who has the component. A rank without it would never answer the others' talks, so they must know
 * beforehand: from the notes that MPI_Init exchanges through PMIx. */

#include "modex.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define KEY "coll.wiresum"
#define WITHOUT "wiresum: running without the switch, because "

typedef int put_function(uint8_t scope, const char *key, struct modex_value *);
typedef int get_function(const struct modex_proc *, const char *key, const struct modex_info *,
                         size_t count, struct modex_value **);

static get_function *get;
static struct modex_proc self;
static uint64_t own_settings;
/* Why this process cannot read the others' notes. It then leaves none, so they stand aside too. */
static const char *obstacle;
static atomic_bool may_agree;

static bool is_set(const char *variable)
{
    const bool *value = dlsym(RTLD_DEFAULT, variable);
    return value && *value;
}

void modex_publish(uint64_t settings)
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
    struct modex_value note = {MODEX_UINT64, {.number = settings}};
    if (put && get && put(MODEX_GLOBAL, KEY, &note) == 0)
        obstacle = NULL;
    may_agree = !obstacle;
    dlclose(pmix);
}

static enum agreement { ALIKE, UNLIKE, ABSENT } value_of(int rank)
{
    static const struct modex_info at_once = {"pmix.immediate", 0, {MODEX_BOOL, {true}}};
    struct modex_proc process = self;
    process.rank = (uint32_t)rank;
    struct modex_value *note = NULL;
    if (get(&process, KEY, &at_once, 1, &note) != 0 || !note)
        return ABSENT;
    bool alike = note->type == MODEX_UINT64 && note->data.number == own_settings;
    free(note);
    return alike ? ALIKE : UNLIKE;
}

bool modex_all_agree(int rank, int world_size)
{
    if (obstacle) {
        if (rank == 0)
            fprintf(stderr, WITHOUT "ranks cannot learn whether all have the component: %s\n",
                    obstacle);
        return false;
    }
    int odd = 0, reporter = 0;
    while (odd < world_size && value_of(odd) == ALIKE)
        odd++;
    if (odd == world_size)
        return true;
    may_agree = false;
    while (reporter < rank && value_of(reporter) == ABSENT)
        reporter++;
    if (reporter == rank && value_of(odd) == ABSENT)
        fprintf(stderr,
                WITHOUT "rank %d has not loaded mca_coll_wiresum.so; put it on every host\n", odd);
    else if (reporter == rank)
        fprintf(stderr,
                WITHOUT "ranks %d and %d differ in their coll_wiresum parameters, or in the "
                        "component's release\n",
                rank, odd);
    return false;
}

bool modex_may_agree(void)
{
    return may_agree;
}
