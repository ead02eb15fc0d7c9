#include "ompi.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char version[MPI_MAX_LIBRARY_VERSION_STRING];
static const mca_pml_base_module_t *pml;
static const char *binding_start, *binding_end;
/* Of a communicator's fields c_coll and error_handler. */
static size_t coll_offset, errhandler_offset;
static atomic_bool layout_is_certain;

static bool refuse(const char *why)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (!rank || !strcmp(rank, "0"))
        fprintf(stderr, "wiresum: nothing is offloaded: %.*s %s\n", (int)strcspn(version, ","),
                version, why);
    return false;
}

static void find_comm_layout(int major)
{
    size_t size = ompi_communicator_t_class.cls_sizeof;
#ifdef HAVE_OMPI_HEADERS
    coll_offset = offsetof(ompi_communicator_t, c_coll);
    layout_is_certain = major == OMPI_MAJOR_VERSION && size == sizeof(ompi_communicator_t);
    if (layout_is_certain)
        return;
#endif
    /* No headers describe this library. A communicator's start varies with the release and its
     * configuration, but c_coll is always followed by one word, and then only by ULFM's fields. */
    struct ulfm {
        void *agreement;
        int counts[2];
        bool flags[3];
    };
    bool has_ulfm = major == 5 && dlsym(RTLD_DEFAULT, "ompi_ftmpi_enabled");
    coll_offset = size - (has_ulfm ? sizeof(struct ulfm) : 0) - 2 * sizeof(void *);
    errhandler_offset = coll_offset - (major == 5 ? 4 : 3) * sizeof(void *);
}

static void find_binding(void)
{
    Dl_info info;
    const ElfW(Sym) *symbol = NULL;
    if (dladdr1((void *)PMPI_Iallreduce, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol) {
        binding_start = info.dli_saddr;
        binding_end = binding_start + symbol->st_size;
    }
}

bool adapt_to_library(mca_base_component_t *component)
{
    int length, major = 0, minor = 0;
    PMPI_Get_library_version(version, &length);
    sscanf(version, "Open MPI v%d.%d", &major, &minor);
    if (!(major == 4 && minor == 1) && !(major == 5 && minor == 0))
        return refuse("is not supported; use 4.1 or 5.0");
    if (opal_object_t_class.cls_sizeof != sizeof(opal_object_t) ||
        mca_coll_base_module_t_class.cls_sizeof > sizeof(union padded_module))
        return refuse("has unknown layouts; use one built without --enable-debug");
    component->mca_type_minor_version = major == 5 ? 4 : 0;
    /* 5.0 has one more function before those that are used here. */
    ptrdiff_t shift = (major == 5) - (OMPI_MAJOR_VERSION == 5);
    pml = (void *)((uintptr_t)&mca_pml + shift * sizeof(void *));
    find_comm_layout(major);
    find_binding();
    return true;
}

/* A vendor may have added fields. MPI_COMM_WORLD starts with a predefined error handler, so where
 * that is not in its place, c_coll is not either. */
bool check_comm_layout(MPI_Comm comm)
{
    if (layout_is_certain)
        return true;
    const void *handler = *(void **)((char *)comm + errhandler_offset);
    if (handler == MPI_ERRORS_ARE_FATAL || handler == MPI_ERRORS_RETURN ||
        (handler && handler == dlsym(RTLD_DEFAULT, "ompi_mpi_errors_abort")))
        return layout_is_certain = true;
    return comm == MPI_COMM_WORLD &&
           refuse("has unknown layouts; build the component with its internal headers");
}

mca_coll_base_comm_coll_t *coll_table(MPI_Comm comm)
{
    return *(mca_coll_base_comm_coll_t **)((char *)comm + coll_offset);
}

bool comm_retain_if_alive(MPI_Comm comm)
{
    _Atomic int32_t *references = (void *)&((opal_object_t *)comm)->obj_reference_count;
    for (int32_t count = *references; count > 0;)
        if (atomic_compare_exchange_weak(references, &count, count + 1))
            return true;
    return false;
}

bool is_iallreduce_binding(const void *address)
{
    return (const char *)address > binding_start && (const char *)address <= binding_end;
}

int pml_isend(const void *data, size_t bytes, int to, int tag, MPI_Comm comm, MPI_Request *handle)
{
    return pml->pml_isend(data, bytes, MPI_BYTE, to, tag, MCA_PML_BASE_SEND_STANDARD, comm, handle);
}

int pml_irecv(void *data, size_t bytes, int from, int tag, MPI_Comm comm, MPI_Request *handle)
{
    return pml->pml_irecv(data, bytes, MPI_BYTE, from, tag, comm, handle);
}

bool pml_try_recv(void *data, size_t bytes, int from, int tag, MPI_Comm comm)
{
    int found = 0;
    MPI_Status status;
    return !pml->pml_iprobe(from, tag, comm, &found, &status) && found &&
           !pml->pml_recv(data, bytes, MPI_BYTE, status.MPI_SOURCE, tag, comm, &status);
}

void pml_cancel(MPI_Request *handle)
{
    if (!is_finalized()) {
        PMPI_Cancel(handle);
        PMPI_Request_free(handle);
    }
}

bool is_finalized(void)
{
    int finalized;
    PMPI_Finalized(&finalized);
    return finalized;
}
