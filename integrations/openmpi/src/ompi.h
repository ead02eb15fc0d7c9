/* All that the component uses of Open MPI beyond mpi.h.
 *
 * Few packages of Open MPI ship its internal headers, so the layouts are declared here. They are
 * the same in 4.1 and 5.0 but for two offsets and a version number, which ompi.c picks when it is
 * loaded. tests/layout.c compares them with the real headers. */

#ifndef WIRESUM_OMPI_H
#define WIRESUM_OMPI_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { OMPI_UNAVAILABLE = -16 };

struct ompi_class {
    const char *name;
    struct ompi_class *parent;
    void (*construct)(void *), (*destruct)(void *);
    int initialized, depth;
    void (**constructors)(void *), (**destructors)(void *);
    size_t size;
};

/* The start of every module and communicator. */
struct ompi_object {
    struct ompi_class *class;
    _Atomic int32_t references;
};

struct ompi_module;

typedef int allreduce_function(const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm,
                               struct ompi_module *);
typedef int iallreduce_function(const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm,
                                MPI_Request *, struct ompi_module *);
typedef int barrier_function(MPI_Comm, struct ompi_module *);
typedef void any_function(void);

/* Places in a module's and a communicator's tables of collectives. */
enum { AT_ALLREDUCE = 2, AT_BARRIER = 6, AT_IALLREDUCE = 19 };

struct ompi_module {
    struct ompi_object object;
    int (*enable)(struct ompi_module *, MPI_Comm);
    /* With room for the fields that follow them, which stay null. */
    any_function *collectives[96];
};

struct ompi_provider {
    any_function *function;
    struct ompi_module *module;
};

struct ompi_component {
    int mca_version[3];
    char project[16];
    int project_version[3];
    char framework[32];
    int framework_version[3];
    char name[64];
    int version[3];
    int (*open)(void), (*close)(void);
    any_function *query;
    int (*register_parameters)(void);
    char unused[32 + 36];
    int (*init_query)(bool progress_threads, bool mpi_threads);
    struct ompi_module *(*comm_query)(MPI_Comm, int *priority);
};

enum { PARAMETER_INT = 0, PARAMETER_SIZE = 4, PARAMETER_BOOL = 7 };
enum { LEVEL_BASIC = 0, SCOPE_READ_ONLY = 1, SEND_STANDARD = 4 };

/* For Open MPI 4.1; 5.0 has one more word before each. */
enum { WORDS_FROM_HANDLER_TO_PROVIDERS = 3, PML_IRECV = 7, PML_RECV = 8 };
enum { PML_ISEND = 10, PML_IPROBE = 12 };

/* Picks the layouts of the Open MPI that has loaded `component`. If it knows none, it says so. */
bool ompi_adapt(struct ompi_component *component);

void ompi_add_parameter(struct ompi_component *component, const char *name, int type, void *value,
                        const char *help);

/* Makes `class` a kind of module, and returns a zeroed one of `size` bytes, or null. */
void *ompi_new_module(struct ompi_class *class, size_t size, void (*destruct)(void *));
void ompi_retain(void *object);
/* Returns false if the object is being destroyed. */
bool ompi_retain_if_alive(void *object);
void ompi_release(void *object);

/* The communicator's table, as the components of lower priority have left it; null if not found. */
struct ompi_provider *ompi_providers(MPI_Comm comm);

bool ompi_spans_hosts(MPI_Comm comm);

/* Each rank's number in MPI_COMM_WORLD, or MPI_UNDEFINED. */
void ompi_world_ranks(MPI_Comm comm, int size, int *in_world);

/* Whether a call that returns to `address` is the program's MPI_Iallreduce, not Open MPI's own. */
bool ompi_is_iallreduce_binding(const void *address);

/* Like MPI_Isend and MPI_Irecv, but they take negative tags, which no program's receive matches. */
int ompi_isend(const void *data, size_t bytes, int to, int tag, MPI_Comm comm, MPI_Request *);
int ompi_irecv(void *data, size_t bytes, int from, int tag, MPI_Comm comm, MPI_Request *);

/* Takes a message if one has come. No other thread may be receiving with that tag. */
bool ompi_try_receive(void *data, size_t bytes, int from, int tag, MPI_Comm comm);

/* While MPI_Finalize waits for the other ranks, messages still move but MPI's functions abort.
 * These stand in for MPI_Test, MPI_Cancel with MPI_Request_free, MPI_Grequest_complete and
 * MPI_Abort, and may be called then too. */
bool ompi_is_finalized(void);
int ompi_test(MPI_Request *request, int *ended);
void ompi_give_up(MPI_Request *request);
void ompi_complete(MPI_Request request);
void ompi_abort(int code);

#ifndef OPAL_RUNTIME_OPAL_PROGRESS_H
void opal_progress(void);
int opal_progress_register(int (*callback)(void));
int opal_progress_unregister(int (*callback)(void));
#endif

#endif
