/* What Open MPI loads: the component, with its parameters and its progress callback. */

#include "coll_wiresum.h"

#include <inttypes.h>

#include "modex.h"

/* The priority is above tuned and han, and below the components that stage GPU buffers. */
struct settings settings = {.priority = 60};
int world_rank = NO_RANK, world_size;
const char *const collective_names[] = {"MPI_Allreduce", "MPI_Iallreduce", "MPI_Barrier",
                                        "MPI_Reduce"};

static _Atomic uint64_t counts[COLLECTIVES][2];

extern mca_coll_base_component_t mca_coll_wiresum_component;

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
    int shown = settings.reduce ? COLLECTIVES : REDUCE;
    for (int i = 0; i < shown; i++)
        used += sprintf(line + used, " %s %" PRIu64 " offloaded, %" PRIu64 " not%c",
                        collective_names[i], counts[i][true], counts[i][false],
                        i + 1 < shown ? ';' : '\n');
    fputs(line, stderr);
}

void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory) {
        ABORT(MPI_ERR_NO_MEM, "rank %d has no memory for %zu bytes", world_rank, bytes);
        abort();
    }
    return memory;
}

/* Requests may move while MPI_Finalize waits for other ranks, but not once it frees the world. */
static int progress(void)
{
    if (world_state && modex_may_agree())
        watchdog_poll();
    return world_state || !is_finalized() ? progress_poll() : 0;
}

/* Ranks whose settings differ would offload different calls. */
static uint64_t hash_settings(void)
{
    const uint64_t values[] = {
        REVISION,        (uint64_t)settings.priority, settings.single_host, settings.block_floats,
        settings.reduce, settings.max_bytes};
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
    if (!adapt_to_library(&mca_coll_wiresum_component.collm_version))
        return OMPI_ERR_NOT_AVAILABLE;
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

#define PARAMETER(name, type, help)                                                                \
    mca_base_component_var_register(&mca_coll_wiresum_component.collm_version, #name, help,        \
                                    MCA_BASE_VAR_TYPE_##type, NULL, 0, 0, OPAL_INFO_LVL_1,         \
                                    MCA_BASE_VAR_SCOPE_READONLY, &settings.name)

static int register_parameters(void)
{
    PARAMETER(priority, INT, "Must exceed that of the components that take the calls it leaves");
    PARAMETER(verbose, INT, "If not 0, each rank prints at the end how many calls were offloaded");
    PARAMETER(single_host, BOOL, "Also offload communicators that lie on one host");
    PARAMETER(block_floats, BOOL,
              "Offload float sums that are too large to be exact, as block-scaled sums");
    PARAMETER(reduce, BOOL, "Also offload MPI_Reduce, on communicators with one rank on each host");
    PARAMETER(max_bytes, SIZE_T,
              "The most bytes that an exact call may move to or from each host; "
              "0 chooses by the number of hosts");
    return MPI_SUCCESS;
}

__attribute__((visibility("default"))) mca_coll_base_component_t mca_coll_wiresum_component = {
    .collm_version = {.mca_major_version = 2,
                      .mca_minor_version = 1,
                      .mca_project_name = "ompi",
                      .mca_project_major_version = OMPI_MAJOR_VERSION,
                      .mca_project_minor_version = OMPI_MINOR_VERSION,
                      .mca_project_release_version = OMPI_RELEASE_VERSION,
                      .mca_type_name = "coll",
                      .mca_type_major_version = 2,
                      .mca_component_name = "wiresum",
                      .mca_component_major_version = 1,
                      .mca_open_component = open_component,
                      .mca_close_component = close_component,
                      .mca_register_component_params = register_parameters},
    .collm_init_query = init_query,
    .collm_comm_query = module_query,
};
