/* A communicator's module: the collectives, and their fallback to the previous modules. */

#include "coll_wiresum.h"

comm_state *_Atomic world_state;

/* Set inside the previous module, which may build its collective from others. The count of such
 * threads is quicker to read. */
static _Thread_local bool in_fallback;
static atomic_int threads_in_fallback;

#define COPY(to, from, name)                                                                       \
    ((to)->coll_##name = (from)->coll_##name,                                                      \
     (to)->coll_##name##_module = (from)->coll_##name##_module)

/* han gives a communicator up by replacing itself in the table and calling what then stands there.
 * If that were still this component, the two would call each other without end. So a blocking
 * fallback puts the previous modules back while it lasts. Open MPI may read the nonblocking entry
 * from any thread, so that one stays. */
static void exchange_blocking(MPI_Comm comm, mca_coll_base_comm_coll_t *old,
                              const mca_coll_base_comm_coll_t *new)
{
    mca_coll_base_comm_coll_t *table = coll_table(comm);
    COPY(old, table, allreduce), COPY(old, table, barrier);
    COPY(table, new, allreduce), COPY(table, new, barrier);
    if (settings.reduce)
        COPY(old, table, reduce), COPY(table, new, reduce);
}

#define CALL_PREVIOUS(state, name, ...)                                                            \
    (state)->previous.coll_##name(__VA_ARGS__, (state)->previous.coll_##name##_module)

#define FALL_BACK(state, collective, name, ...)                                                    \
    do {                                                                                           \
        const bool nested = in_fallback;                                                           \
        mca_coll_base_comm_coll_t saved;                                                           \
        if (!nested)                                                                               \
            count_call(collective, false);                                                         \
        threads_in_fallback++;                                                                     \
        in_fallback = true;                                                                        \
        if (collective != IALLREDUCE)                                                              \
            exchange_blocking((state)->comm, &saved, &(state)->previous);                          \
        int status = CALL_PREVIOUS(state, name, __VA_ARGS__);                                      \
        if (collective != IALLREDUCE)                                                              \
            exchange_blocking((state)->comm, &(state)->previous, &saved);                          \
        in_fallback = nested;                                                                      \
        threads_in_fallback--;                                                                     \
        return status;                                                                             \
    } while (0)

static bool is_nested(void)
{
    return threads_in_fallback && in_fallback;
}

static int enable(mca_coll_base_module_t *module, MPI_Comm comm)
{
    mca_coll_base_comm_coll_t *table = coll_table(comm);
    mca_coll_base_comm_coll_t *previous = &((comm_state *)module)->previous;
    if (!table->coll_allreduce || !table->coll_iallreduce || !table->coll_barrier ||
        (settings.reduce && !table->coll_reduce))
        return OMPI_ERR_NOT_AVAILABLE;
    COPY(previous, table, allreduce), COPY(previous, table, iallreduce);
    COPY(previous, table, barrier);
    OBJ_RETAIN(previous->coll_allreduce_module);
    OBJ_RETAIN(previous->coll_iallreduce_module);
    OBJ_RETAIN(previous->coll_barrier_module);
    if (settings.reduce) {
        COPY(previous, table, reduce);
        OBJ_RETAIN(previous->coll_reduce_module);
    }
    if (comm == MPI_COMM_WORLD)
        world_state = (comm_state *)module;
    return MPI_SUCCESS;
}

/* han in Open MPI 4.1 calls some entries of the table with another entry's module. */
#define STATE_OF(module, comm, name)                                                               \
    (comm_state *)(module->coll_module_enable == enable ? module                                   \
                                                        : coll_table(comm)->coll_##name##_module)

static int allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op,
                     MPI_Comm comm, mca_coll_base_module_t *module)
{
    comm_state *state = STATE_OF(module, comm, allreduce);
    struct signature signature;
    if (!is_nested() && should_offload_blocking(state, ALLREDUCE, count, type, op, &signature))
        return execute_blocking(state, ALLREDUCE, signature, in, out);
    FALL_BACK(state, ALLREDUCE, allreduce, in, out, count, type, op, comm);
}

static int barrier(MPI_Comm comm, mca_coll_base_module_t *module)
{
    comm_state *state = STATE_OF(module, comm, barrier);
    struct signature empty;
    if (!is_nested() && should_offload_blocking(state, BARRIER, 0, MPI_INT, MPI_SUM, &empty))
        return execute_blocking(state, BARRIER, empty, NULL, NULL);
    FALL_BACK(state, BARRIER, barrier, comm);
}

static int reduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, int root,
                  MPI_Comm comm, mca_coll_base_module_t *module)
{
    comm_state *state = STATE_OF(module, comm, reduce);
    struct signature signature;
    if (!is_nested() && should_offload_reduce(state, count, type, op, root, &signature))
        return execute_reduce(state, signature, in, out);
    FALL_BACK(state, REDUCE, reduce, in, out, count, type, op, root, comm);
}

static int iallreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op,
                      MPI_Comm comm, MPI_Request *handle, mca_coll_base_module_t *module)
{
    comm_state *state = STATE_OF(module, comm, iallreduce);
    struct signature signature;
    /* Open MPI agrees on a new communicator's context id with such calls. For MPI_Comm_idup it
     * makes them from its progress engine, so each rank has them elsewhere among the program's. */
    if (count == 1 && type == MPI_INT && !is_iallreduce_binding(__builtin_return_address(0)))
        return CALL_PREVIOUS(state, iallreduce, in, out, count, type, op, comm, handle);
    if (!is_nested() && should_offload_nonblocking(state, count, type, op, &signature))
        return state->error ? state->error : execute_nonblocking(state, signature, in, out, handle);
    FALL_BACK(state, IALLREDUCE, iallreduce, in, out, count, type, op, comm, handle);
}

static void construct(comm_state *state)
{
    memset((char *)state + sizeof(opal_object_t), 0, sizeof *state - sizeof(opal_object_t));
    state->module.super.coll_module_enable = enable;
    state->module.super.coll_allreduce = allreduce;
    state->module.super.coll_iallreduce = iallreduce;
    state->module.super.coll_barrier = barrier;
    state->module.super.coll_reduce = settings.reduce ? reduce : NULL;
    STAILQ_INIT(&state->queue);
}

static void destruct(comm_state *state)
{
    if (state == world_state)
        world_state = NULL;
    watchdog_remove(state);
    leave_job(state);
    if (state->previous.coll_allreduce) {
        OBJ_RELEASE(state->previous.coll_allreduce_module);
        OBJ_RELEASE(state->previous.coll_iallreduce_module);
        OBJ_RELEASE(state->previous.coll_barrier_module);
    }
    if (state->previous.coll_reduce)
        OBJ_RELEASE(state->previous.coll_reduce_module);
    free(state->procs);
    free(state->leaders);
}

static OBJ_CLASS_INSTANCE(comm_state, mca_coll_base_module_t, construct, destruct);

/* This sends nothing, so that making a communicator costs no more than it did. */
mca_coll_base_module_t *module_query(MPI_Comm comm, int *priority)
{
    comm_state *state = check_comm_layout(comm) ? OBJ_NEW(comm_state) : NULL;
    if (!state)
        return NULL;
    state->comm = comm;
    *priority = settings.priority;
    return &state->module.super;
}
