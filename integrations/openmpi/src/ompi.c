#include "ompi.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern struct ompi_class opal_object_t_class, mca_coll_base_module_t_class,
    ompi_communicator_t_class;
extern any_function *mca_pml[];
extern struct {
    int (*test)(MPI_Request *, int *, MPI_Status *);
} ompi_request_functions;
int ompi_mpi_abort(MPI_Comm, int code);
void opal_class_initialize(struct ompi_class *);
bool ompi_group_have_remote_peers(MPI_Group);
int mca_base_component_var_register(const struct ompi_component *, const char *name,
                                    const char *help, int type, void *enumerator, int bind,
                                    int flags, int level, int scope, void *value);

typedef int isend_function(const void *, size_t, MPI_Datatype, int, int, int, MPI_Comm,
                           MPI_Request *);
typedef int irecv_function(void *, size_t, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
typedef int recv_function(void *, size_t, MPI_Datatype, int, int, MPI_Comm, MPI_Status *);
typedef int iprobe_function(int, int, MPI_Comm, int *, MPI_Status *);

/* 1 in Open MPI 5.0, and 0 in 4.1. */
static int extra_word;
static const char *binding_start, *binding_end;

static bool refuse(const char *version, const char *why)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (!rank || !strcmp(rank, "0"))
        fprintf(stderr, "wiresum: nothing is offloaded: %.*s %s\n", (int)strcspn(version, ","),
                version, why);
    return false;
}

static void find_binding(void)
{
    Dl_info place;
    const ElfW(Sym) *symbol = NULL;
    if (dladdr1((void *)PMPI_Iallreduce, &place, (void **)&symbol, RTLD_DL_SYMENT) && symbol) {
        binding_start = place.dli_saddr;
        binding_end = binding_start + symbol->st_size;
    }
}

bool ompi_adapt(struct ompi_component *component)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length, major = 0, minor = 0;
    PMPI_Get_library_version(version, &length);
    sscanf(version, "Open MPI v%d.%d", &major, &minor);
    if (!(major == 4 && minor == 1) && !(major == 5 && minor == 0))
        return refuse(version, "is not supported; use 4.1 or 5.0");
    if (opal_object_t_class.size != sizeof(struct ompi_object) ||
        mca_coll_base_module_t_class.size > sizeof(struct ompi_module))
        return refuse(version, "has unknown layouts; use one built without --enable-debug");
    extra_word = major == 5;
    component->framework_version[1] = major == 5 ? 4 : 0;
    find_binding();
    return true;
}

void ompi_add_parameter(struct ompi_component *component, const char *name, int type, void *value,
                        const char *help)
{
    mca_base_component_var_register(component, name, help, type, NULL, 0, 0, LEVEL_BASIC,
                                    SCOPE_READ_ONLY, value);
}

void *ompi_new_module(struct ompi_class *class, size_t size, void (*destruct)(void *))
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!class->name)
        *class = (struct ompi_class){.name = "mca_coll_wiresum_module_t",
                                     .parent = &mca_coll_base_module_t_class,
                                     .destruct = destruct,
                                     .size = size};
    opal_class_initialize(class);
    pthread_mutex_unlock(&lock);

    struct ompi_object *object = calloc(1, size);
    if (!object)
        return NULL;
    object->class = class;
    object->references = 1;
    for (void (**construct)(void *) = class->constructors; *construct; construct++)
        (*construct)(object);
    return object;
}

void ompi_retain(void *object)
{
    ((struct ompi_object *)object)->references++;
}

bool ompi_retain_if_alive(void *pointer)
{
    struct ompi_object *object = pointer;
    for (int32_t count = object->references; count > 0;)
        if (atomic_compare_exchange_weak(&object->references, &count, count + 1))
            return true;
    return false;
}

void ompi_release(void *pointer)
{
    struct ompi_object *object = pointer;
    if (--object->references > 0)
        return;
    for (void (**destruct)(void *) = object->class->destructors; *destruct; destruct++)
        (*destruct)(object);
    free(object);
}

/* What comes before the error handler depends on how Open MPI was configured, and what comes after
 * it does not. The first communicator has a predefined handler, which marks the place. */
static size_t find_providers(MPI_Comm comm)
{
    void *const *words = (void *const *)comm;
    const void *aborts = dlsym(RTLD_DEFAULT, "ompi_mpi_errors_abort");
    size_t distance = WORDS_FROM_HANDLER_TO_PROVIDERS + (size_t)extra_word;
    for (size_t at = 0; at + distance < ompi_communicator_t_class.size / sizeof *words; at++) {
        const void *word = words[at];
        if (word && (word == MPI_ERRORS_ARE_FATAL || word == MPI_ERRORS_RETURN || word == aborts))
            return at + distance;
    }
    return 0;
}

struct ompi_provider *ompi_providers(MPI_Comm comm)
{
    static atomic_size_t place;
    if (!place)
        place = find_providers(comm);
    return place ? ((void *const *)comm)[place] : NULL;
}

bool ompi_spans_hosts(MPI_Comm comm)
{
    MPI_Group group;
    PMPI_Comm_group(comm, &group);
    bool spans = ompi_group_have_remote_peers(group);
    PMPI_Group_free(&group);
    return spans;
}

void ompi_world_ranks(MPI_Comm comm, int size, int *in_world)
{
    MPI_Group group, world;
    PMPI_Comm_group(comm, &group);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    /* Each translation searches the world, whose duplicates share its group. */
    for (int rank = 0; rank < size; rank++) {
        in_world[rank] = rank;
        if (group != world)
            PMPI_Group_translate_ranks(group, 1, &rank, world, &in_world[rank]);
    }
    PMPI_Group_free(&group);
    PMPI_Group_free(&world);
}

bool ompi_is_iallreduce_binding(const void *address)
{
    return (const char *)address > binding_start && (const char *)address <= binding_end;
}

int ompi_isend(const void *data, size_t bytes, int to, int tag, MPI_Comm comm, MPI_Request *request)
{
    isend_function *isend = (isend_function *)mca_pml[PML_ISEND + extra_word];
    return isend(data, bytes, MPI_BYTE, to, tag, SEND_STANDARD, comm, request);
}

int ompi_irecv(void *data, size_t bytes, int from, int tag, MPI_Comm comm, MPI_Request *request)
{
    irecv_function *irecv = (irecv_function *)mca_pml[PML_IRECV + extra_word];
    return irecv(data, bytes, MPI_BYTE, from, tag, comm, request);
}

bool ompi_try_receive(void *data, size_t bytes, int from, int tag, MPI_Comm comm)
{
    iprobe_function *iprobe = (iprobe_function *)mca_pml[PML_IPROBE + extra_word];
    recv_function *recv = (recv_function *)mca_pml[PML_RECV + extra_word];
    int found = 0;
    MPI_Status status;
    return iprobe(from, tag, comm, &found, &status) == MPI_SUCCESS && found &&
           recv(data, bytes, MPI_BYTE, status.MPI_SOURCE, tag, comm, &status) == MPI_SUCCESS;
}

bool ompi_is_finalized(void)
{
    int finalized;
    PMPI_Finalized(&finalized);
    return finalized;
}

int ompi_test(MPI_Request *request, int *ended)
{
    return ompi_request_functions.test(request, ended, MPI_STATUS_IGNORE);
}

void ompi_give_up(MPI_Request *request)
{
    if (!ompi_is_finalized()) {
        PMPI_Cancel(request);
        PMPI_Request_free(request);
    }
}

void ompi_complete(MPI_Request request)
{
    if (!ompi_is_finalized())
        PMPI_Grequest_complete(request);
}

void ompi_abort(int code)
{
    ompi_mpi_abort(MPI_COMM_WORLD, code);
}
