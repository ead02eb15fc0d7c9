/* What the component uses of Open MPI's internal headers, for installations that lack them, such as
 * conda-forge's. It holds for builds of 4.1 and 5.0 without --enable-debug, and tests/layout.c
 * compares it with the real headers. A structure ends at the last field that is used. */

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { OMPI_ERR_NOT_AVAILABLE = -16, MCA_PML_BASE_SEND_STANDARD = 4 };
enum { MCA_BASE_VAR_TYPE_INT = 0, MCA_BASE_VAR_TYPE_SIZE_T = 4, MCA_BASE_VAR_TYPE_BOOL = 7 };
enum { OPAL_INFO_LVL_1 = 0, MCA_BASE_VAR_SCOPE_READONLY = 1 };

typedef void (*opal_construct_t)(void *);

typedef struct opal_class_t {
    const char *cls_name;
    struct opal_class_t *cls_parent;
    opal_construct_t cls_construct, cls_destruct;
    int cls_initialized, cls_depth;
    opal_construct_t *cls_construct_array, *cls_destruct_array;
    size_t cls_sizeof;
} opal_class_t;

typedef struct {
    opal_class_t *obj_class;
    _Atomic int32_t obj_reference_count;
} opal_object_t;

typedef struct module mca_coll_base_module_t;
typedef int allreduce_fn(const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm,
                         struct module *);
typedef int iallreduce_fn(const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm, MPI_Request *,
                          struct module *);
typedef int reduce_fn(const void *, void *, int, MPI_Datatype, MPI_Op, int root, MPI_Comm,
                      struct module *);
typedef int barrier_fn(MPI_Comm, struct module *);

/* clang-format off */
struct module {
    opal_object_t super;
    int (*coll_module_enable)(struct module *, MPI_Comm);
    void *a[2];  allreduce_fn *coll_allreduce;
    void *b[3];  barrier_fn *coll_barrier;
    void *c[4];  reduce_fn *coll_reduce;
    void *d[7];  iallreduce_fn *coll_iallreduce;
};

typedef struct {
    void *a[4];  allreduce_fn *coll_allreduce;   struct module *coll_allreduce_module;
    void *b[6];  barrier_fn *coll_barrier;       struct module *coll_barrier_module;
    void *c[8];  reduce_fn *coll_reduce;         struct module *coll_reduce_module;
    void *d[14]; iallreduce_fn *coll_iallreduce; struct module *coll_iallreduce_module;
} mca_coll_base_comm_coll_t;
/* clang-format on */

typedef struct {
    int mca_major_version, mca_minor_version, mca_release_version;
    char mca_project_name[16];
    int mca_project_major_version, mca_project_minor_version, mca_project_release_version;
    char mca_type_name[32];
    int mca_type_major_version, mca_type_minor_version, mca_type_release_version;
    char mca_component_name[64];
    int mca_component_major_version, mca_component_minor_version, mca_component_release_version;
    int (*mca_open_component)(void), (*mca_close_component)(void), (*mca_query_component)(void);
    int (*mca_register_component_params)(void);
    char reserved[32];
} mca_base_component_t;

typedef struct {
    mca_base_component_t collm_version;
    char collm_data[36];
    int (*collm_init_query)(bool progress_threads, bool mpi_threads);
    struct module *(*collm_comm_query)(MPI_Comm, int *priority);
} mca_coll_base_component_t;

typedef struct {
    void *before[OMPI_MAJOR_VERSION == 5 ? 8 : 7];
    int (*pml_irecv)(void *, size_t, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
    int (*pml_recv)(void *, size_t, MPI_Datatype, int, int, MPI_Comm, MPI_Status *);
    void *pml_isend_init;
    int (*pml_isend)(const void *, size_t, MPI_Datatype, int, int, int, MPI_Comm, MPI_Request *);
    void *pml_send;
    int (*pml_iprobe)(int, int, MPI_Comm, int *, MPI_Status *);
} mca_pml_base_module_t;

typedef struct {
    int (*req_test)(MPI_Request *, int *, MPI_Status *);
} ompi_request_fns_t;

extern opal_class_t opal_object_t_class, mca_coll_base_module_t_class, ompi_communicator_t_class;
extern mca_pml_base_module_t mca_pml;
extern ompi_request_fns_t ompi_request_functions;
#define ompi_request_test ompi_request_functions.req_test

int ompi_mpi_abort(MPI_Comm, int code);
bool ompi_group_have_remote_peers(MPI_Group);
void opal_class_initialize(opal_class_t *);
void opal_progress(void);
int opal_progress_register(int (*callback)(void));
int opal_progress_unregister(int (*callback)(void));
int mca_base_component_var_register(const mca_base_component_t *, const char *name,
                                    const char *help, int type, void *enumerator, int bind,
                                    int flags, int level, int scope, void *value);

#define OBJ_CLASS_INSTANCE(type, parent, construct, destruct)                                      \
    opal_class_t type##_class = {#type, &parent##_class, (opal_construct_t)construct,              \
                                 (opal_construct_t)destruct, .cls_sizeof = sizeof(type)}
#define OBJ_NEW(type) ((type *)object_new(&type##_class))
#define OBJ_RETAIN(object) (((opal_object_t *)(object))->obj_reference_count++)
#define OBJ_RELEASE(object) object_release((opal_object_t *)(object))

static inline void *object_new(opal_class_t *class)
{
    opal_class_initialize(class);
    opal_object_t *object = malloc(class->cls_sizeof);
    if (object)
        *object = (opal_object_t){class, 1};
    for (opal_construct_t *each = class->cls_construct_array; object && *each; each++)
        (*each)(object);
    return object;
}

static inline void object_release(opal_object_t *object)
{
    if (--object->obj_reference_count > 0)
        return;
    for (opal_construct_t *each = object->obj_class->cls_destruct_array; *each; each++)
        (*each)(object);
    free(object);
}
