/* What Open MPI sees: the component, its parameters, and a module for each communicator. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "modex.h"
#include "coll_wiresum.h"

/* The priority is above tuned and han, and below the components that stage GPU buffers. */
struct settings settings = {.priority = 60};
int world_rank = NO_RANK;

static const struct {
    const char *name;
    int place;
    any_function *function;
} collectives[COLLECTIVES] = {
    [ALLREDUCE] = {"MPI_Allreduce", AT_ALLREDUCE, (any_function *)call_allreduce},
    [IALLREDUCE] = {"MPI_Iallreduce", AT_IALLREDUCE, (any_function *)call_iallreduce},
    [BARRIER] = {"MPI_Barrier", AT_BARRIER, (any_function *)call_barrier},
};

static _Atomic uint64_t counts[COLLECTIVES][2];
static struct comm_state *_Atomic world;

extern struct ompi_component mca_coll_wiresum_component;

const char *collective_name(enum collective collective)
{
    return collectives[collective].name;
}

void count_call(enum collective collective, bool offloaded)
{
    if (settings.verbose)
        counts[collective][offloaded]++;
}

static void print_counts(void)
{
    /* One write, so that the ranks' lines do not mix. */
    char line[512];
    int used = sprintf(line, "wiresum: rank %d:", world_rank);
    for (int i = 0; i < COLLECTIVES; i++)
        used += sprintf(line + used, " %s %" PRIu64 " offloaded, %" PRIu64 " not%c",
                        collectives[i].name, counts[i][true], counts[i][false],
                        i + 1 < COLLECTIVES ? ';' : '\n');
    fputs(line, stderr);
}

void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory) {
        fprintf(stderr, "wiresum: rank %d has no memory for %zu bytes\n", world_rank, bytes);
        ompi_abort(MPI_ERR_NO_MEM);
        abort();
    }
    return memory;
}

static int enable(struct ompi_module *module, MPI_Comm comm)
{
    struct comm_state *state = (struct comm_state *)module;
    const struct ompi_provider *providers = ompi_providers(comm);
    for (int i = 0; i < COLLECTIVES; i++) {
        if (!providers || !providers[collectives[i].place].function)
            return OMPI_UNAVAILABLE;
        state->previous[i] = providers[collectives[i].place];
        ompi_retain(state->previous[i].module);
    }
    if (comm == MPI_COMM_WORLD)
        world = state;
    return MPI_SUCCESS;
}

/* han in Open MPI 4.1 calls some entries of the table with another entry's module. */
struct comm_state *state_of(struct ompi_module *module, MPI_Comm comm, enum collective collective)
{
    if (module->enable != enable)
        module = ompi_providers(comm)[collectives[collective].place].module;
    return (struct comm_state *)module;
}

/* han gives a communicator up by replacing itself in the table and calling what then stands there.
 * If that were still this component, the two would call each other without end. Open MPI may read
 * the nonblocking entry from any thread, so that one stays. */
void step_aside(struct comm_state *state, struct ompi_provider saved[COLLECTIVES])
{
    struct ompi_provider *providers = ompi_providers(state->comm);
    for (int i = 0; i < COLLECTIVES; i++) {
        if (i != IALLREDUCE) {
            saved[i] = providers[collectives[i].place];
            providers[collectives[i].place] = state->previous[i];
        }
    }
}

void step_back(struct comm_state *state, const struct ompi_provider saved[COLLECTIVES])
{
    struct ompi_provider *providers = ompi_providers(state->comm);
    for (int i = 0; i < COLLECTIVES; i++) {
        if (i != IALLREDUCE) {
            state->previous[i] = providers[collectives[i].place];
            providers[collectives[i].place] = saved[i];
        }
    }
}

static void destruct(void *module)
{
    struct comm_state *state = module;
    if (state == world)
        world = NULL;
    watchdog_remove(state);
    leave_job(state);
    for (int i = 0; i < COLLECTIVES; i++)
        if (state->previous[i].module)
            ompi_release(state->previous[i].module);
    free(state->procs);
    free(state->leaders);
}

/* This sends nothing, so that making a communicator costs no more than it did. */
static struct ompi_module *comm_query(MPI_Comm comm, int *priority)
{
    static struct ompi_class class;
    struct comm_state *state = ompi_new_module(&class, sizeof *state, destruct);
    if (!state)
        return NULL;
    state->comm = comm;
    state->module.enable = enable;
    for (int i = 0; i < COLLECTIVES; i++)
        state->module.collectives[collectives[i].place] = collectives[i].function;
    *priority = settings.priority;
    return &state->module;
}

/* Tasks may move while MPI_Finalize waits for the other ranks, but not once it frees the world. */
static int progress(void)
{
    if (world && modex_may_agree())
        watchdog_poll();
    return world || !ompi_is_finalized() ? progress_poll() : 0;
}

/* Ranks whose settings differ would offload different calls. */
static uint64_t hash_settings(void)
{
    const uint64_t values[] = {(uint64_t)settings.priority, settings.single_host,
                               settings.block_floats, settings.max_bytes};
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        hash = (hash + values[i] + 1) * 0x9e3779b97f4a7c15;
    return hash;
}

static int init_query(bool progress_threads, bool mpi_threads)
{
    (void)progress_threads, (void)mpi_threads;
    return opal_progress_register(progress);
}

static int open_component(void)
{
    if (!ompi_adapt(&mca_coll_wiresum_component))
        return OMPI_UNAVAILABLE;
    modex_publish(hash_settings());
    return MPI_SUCCESS;
}

static int close_component(void)
{
    opal_progress_unregister(progress);
    leave_all_jobs();
    if (settings.verbose && world_rank != NO_RANK)
        print_counts();
    return MPI_SUCCESS;
}

static int register_parameters(void)
{
    struct ompi_component *self = &mca_coll_wiresum_component;
    ompi_add_parameter(self, "priority", PARAMETER_INT, &settings.priority,
                       "Must exceed that of the components that take the calls it leaves");
    ompi_add_parameter(self, "verbose", PARAMETER_INT, &settings.verbose,
                       "If not 0, each rank prints at the end how many calls were offloaded");
    ompi_add_parameter(self, "single_host", PARAMETER_BOOL, &settings.single_host,
                       "Also offload communicators that lie on one host");
    ompi_add_parameter(self, "block_floats", PARAMETER_BOOL, &settings.block_floats,
                       "Offload float sums that are too large to be exact, as block-scaled sums");
    ompi_add_parameter(self, "max_bytes", PARAMETER_SIZE, &settings.max_bytes,
                       "The most bytes that an exact call may send from each host; "
                       "0 chooses by the number of hosts");
    return MPI_SUCCESS;
}

__attribute__((visibility("default"))) struct ompi_component mca_coll_wiresum_component = {
    .mca_version = {2, 1, 0},
    .project = "ompi",
    .project_version = {OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION},
    .framework = "coll",
    .framework_version = {2, 0, 0},
    .name = "wiresum",
    .version = {1, 0, 0},
    .open = open_component,
    .close = close_component,
    .register_parameters = register_parameters,
    .init_query = init_query,
    .comm_query = comm_query,
};
