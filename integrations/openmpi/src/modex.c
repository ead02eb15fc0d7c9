/* Who has the component. A rank without it would never answer a negotiation, so the others must
 * know beforehand: from the modex, the exchange of key-value pairs that MPI_Init makes through
 * PMIx. */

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
/* Why this process cannot read the others' values. It then publishes none, so they fall back too.
 */
static const char *why_unavailable;
static atomic_bool may_agree;

static bool is_set(const char *variable)
{
    const bool *value = dlsym(RTLD_DEFAULT, variable);
    return value && *value;
}

void modex_publish(uint64_t settings)
{
    own_settings = settings;
    /* Otherwise values are fetched on demand, and one that is not here may yet come. */
    why_unavailable = "pmix_base_async_modex is set, or pmix_base_collect_data is not";
    if (!is_set("opal_pmix_collect_all_data") || is_set("opal_pmix_base_async_modex"))
        return;
    /* Open MPI 4.1 loads it privately. One that has a copy built in shows none. */
    why_unavailable = "Open MPI does not use libpmix.so.2 with this launcher";
    const char *job = getenv("PMIX_NAMESPACE");
    void *pmix = job ? dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!pmix)
        return;
    snprintf(self.job, sizeof self.job, "%s", job);
    put_function *put = (put_function *)dlsym(pmix, "PMIx_Put");
    get = (get_function *)dlsym(pmix, "PMIx_Get");
    struct modex_value value = {MODEX_UINT64, {.number = settings}};
    if (put && get && put(MODEX_GLOBAL, KEY, &value) == 0)
        why_unavailable = NULL;
    may_agree = !why_unavailable;
    dlclose(pmix);
}

static enum agreement { SAME, DIFFERENT, ABSENT } compare_with(int rank)
{
    static const struct modex_info at_once = {"pmix.immediate", 0, {MODEX_BOOL, {true}}};
    struct modex_proc process = self;
    process.rank = (uint32_t)rank;
    struct modex_value *value = NULL;
    if (get(&process, KEY, &at_once, 1, &value) != 0 || !value)
        return ABSENT;
    bool same = value->type == MODEX_UINT64 && value->data.number == own_settings;
    free(value);
    return same ? SAME : DIFFERENT;
}

bool modex_all_agree(int rank, int world_size)
{
    if (why_unavailable) {
        if (rank == 0)
            fprintf(stderr, WITHOUT "ranks cannot learn whether all have the component: %s\n",
                    why_unavailable);
        return false;
    }
    int outlier = 0, reporter = 0;
    while (outlier < world_size && compare_with(outlier) == SAME)
        outlier++;
    if (outlier == world_size)
        return true;
    may_agree = false;
    while (reporter < rank && compare_with(reporter) == ABSENT)
        reporter++;
    if (reporter == rank && compare_with(outlier) == ABSENT)
        fprintf(stderr,
                WITHOUT "rank %d has not loaded mca_coll_wiresum.so; put it on every host\n",
                outlier);
    else if (reporter == rank)
        fprintf(stderr,
                WITHOUT "ranks %d and %d differ in their coll_wiresum parameters, or in the "
                        "component's release\n",
                rank, outlier);
    return false;
}

bool modex_may_agree(void)
{
    return may_agree;
}
