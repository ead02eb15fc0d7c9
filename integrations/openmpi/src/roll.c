/* Who has the component. A rank without it would never answer the others' talks, so they must know
 * beforehand: from the notes that MPI_Init exchanges through PMIx. */

#include "roll.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define KEY "coll.wiresum"

typedef int put_function(uint8_t scope, const char *key, struct roll_value *);
typedef int get_function(const struct roll_process *, const char *key,
                         const struct roll_directive *, size_t count, struct roll_value **);

static get_function *get;

void roll_sign(void)
{
    /* Open MPI 4.1 loads it privately. One that has a copy built in shows none. */
    void *pmix = dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD);
    if (!pmix)
        return;
    put_function *put = (put_function *)dlsym(pmix, "PMIx_Put");
    if (put && put(ROLL_GLOBAL, KEY, &(struct roll_value){ROLL_BOOL, {true}}) == 0)
        get = (get_function *)dlsym(pmix, "PMIx_Get");
    dlclose(pmix);
}

static bool is_set(const char *variable)
{
    const bool *value = dlsym(RTLD_DEFAULT, variable);
    return value && *value;
}

int roll_first(bool has_signed, int world_size)
{
    const char *job = getenv("PMIX_NAMESPACE");
    /* Otherwise notes are fetched on demand, and one that is not here may yet come. */
    bool complete = is_set("opal_pmix_collect_all_data") && !is_set("opal_pmix_base_async_modex");
    if (!get || !job || !complete)
        return -1;
    static const struct roll_directive at_once = {"pmix.immediate", 0, {ROLL_BOOL, {true}}};
    struct roll_process process;
    snprintf(process.job, sizeof process.job, "%s", job);
    for (int rank = 0; rank < world_size; rank++) {
        struct roll_value *note = NULL;
        process.rank = (uint32_t)rank;
        bool found = get(&process, KEY, &at_once, 1, &note) != ROLL_NOT_FOUND;
        free(note);
        if (found == has_signed)
            return rank;
    }
    return -1;
}
