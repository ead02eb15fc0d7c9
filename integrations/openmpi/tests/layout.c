/* Prints the layouts that the component relies on, which must be the same with Open MPI's internal
 * headers as with ../src/ompi_subset.h. Those of PMIx are compared as it compiles. */

#include "../src/ompi.h"

#include <pmix_common.h>
#include <stddef.h>
#include <stdio.h>

#include "../src/modex.h"

#define SHOW(value) printf(#value " = %ld\n", (long)(value))
#define FIELD(type, name) SHOW(offsetof(type, name))
#define COMPONENT(name) FIELD(mca_coll_base_component_t, name)
#define COLLECTIVE(name)                                                                           \
    FIELD(mca_coll_base_module_t, name), FIELD(mca_coll_base_comm_coll_t, name),                   \
        FIELD(mca_coll_base_comm_coll_t, name##_module)
#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #theirs)

SAME(sizeof(struct modex_info), sizeof(pmix_info_t));
SAME(offsetof(struct modex_info, value.data), offsetof(pmix_info_t, value.data));
SAME(offsetof(struct modex_proc, rank), offsetof(pmix_proc_t, rank));
SAME(MODEX_BOOL, PMIX_BOOL);
SAME(MODEX_GLOBAL, PMIX_GLOBAL);
SAME(MODEX_UINT64, PMIX_UINT64);

/* What ompi.c assumes of a library whose headers it has not seen. */
#ifdef HAVE_OMPI_HEADERS
#if OPAL_ENABLE_FT_MPI
#define END offsetof(ompi_communicator_t, agreement_specific)
SAME(sizeof(void *) + 2 * sizeof(int) + sizeof(void *), sizeof(ompi_communicator_t) - END);
#else
#define END sizeof(ompi_communicator_t)
#endif
SAME(END - 2 * sizeof(void *), offsetof(ompi_communicator_t, c_coll));
SAME((OMPI_MAJOR_VERSION == 5 ? 4 : 3) * sizeof(void *),
     offsetof(ompi_communicator_t, c_coll) - offsetof(ompi_communicator_t, error_handler));
#endif

int main(void)
{
    SHOW(sizeof(opal_class_t));
    FIELD(opal_class_t, cls_destruct);
    FIELD(opal_class_t, cls_construct_array);
    FIELD(opal_class_t, cls_destruct_array);
    FIELD(opal_class_t, cls_sizeof);
    FIELD(opal_object_t, obj_reference_count);

    COMPONENT(collm_version.mca_type_name);
    COMPONENT(collm_version.mca_type_major_version);
    COMPONENT(collm_version.mca_component_name);
    COMPONENT(collm_version.mca_open_component);
    COMPONENT(collm_version.mca_register_component_params);
    COMPONENT(collm_init_query);
    COMPONENT(collm_comm_query);

    FIELD(mca_coll_base_module_t, coll_module_enable);
    COLLECTIVE(coll_allreduce);
    COLLECTIVE(coll_barrier);
    COLLECTIVE(coll_reduce);
    COLLECTIVE(coll_iallreduce);

    FIELD(mca_pml_base_module_t, pml_irecv);
    FIELD(mca_pml_base_module_t, pml_recv);
    FIELD(mca_pml_base_module_t, pml_iprobe);
    FIELD(mca_pml_base_module_t, pml_isend);
    FIELD(ompi_request_fns_t, req_test);

    SHOW(OMPI_ERR_NOT_AVAILABLE);
    SHOW(MCA_BASE_VAR_TYPE_INT);
    SHOW(MCA_BASE_VAR_TYPE_SIZE_T);
    SHOW(MCA_BASE_VAR_TYPE_BOOL);
    SHOW(OPAL_INFO_LVL_1);
    SHOW(MCA_BASE_VAR_SCOPE_READONLY);
    SHOW(MCA_PML_BASE_SEND_STANDARD);
}
