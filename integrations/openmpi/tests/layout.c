/* Compiles only if ../src/ompi.h agrees with Open MPI's internal headers. */

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/mca/coll/base/coll_tags.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/mca/pml/pml.h"
#include "opal/runtime/opal_progress.h"

#include <pmix_common.h>

#include "../src/modex.h"
#include "../src/coll_wiresum.h"

#define WORD sizeof(void *)
#define EXTRA (OMPI_MAJOR_VERSION == 5)
#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #theirs)
#define FIELD(ours, a, theirs, b) SAME(offsetof(struct ours, a), offsetof(theirs, b))
#define COMPONENT(a, b) FIELD(ompi_component, a, mca_coll_base_component_t, b)
#define COLLECTIVE(place, name)                                                                    \
    FIELD(ompi_module, collectives[place], mca_coll_base_module_t, name);                          \
    SAME(place * sizeof(struct ompi_provider), offsetof(mca_coll_base_comm_coll_t, name))

SAME(sizeof(struct ompi_class), sizeof(opal_class_t));
FIELD(ompi_class, destruct, opal_class_t, cls_destruct);
FIELD(ompi_class, constructors, opal_class_t, cls_construct_array);
FIELD(ompi_class, destructors, opal_class_t, cls_destruct_array);
FIELD(ompi_class, size, opal_class_t, cls_sizeof);
FIELD(ompi_object, references, opal_object_t, obj_reference_count);

COMPONENT(framework, collm_version.mca_type_name);
COMPONENT(framework_version, collm_version.mca_type_major_version);
COMPONENT(name, collm_version.mca_component_name);
COMPONENT(open, collm_version.mca_open_component);
COMPONENT(register_parameters, collm_version.mca_register_component_params);
COMPONENT(init_query, collm_init_query);
COMPONENT(comm_query, collm_comm_query);

FIELD(ompi_module, enable, mca_coll_base_module_t, coll_module_enable);
COLLECTIVE(AT_ALLREDUCE, coll_allreduce);
COLLECTIVE(AT_BARRIER, coll_barrier);
COLLECTIVE(AT_IALLREDUCE, coll_iallreduce);

SAME((WORDS_FROM_HANDLER_TO_PROVIDERS + EXTRA) * WORD,
     offsetof(ompi_communicator_t, c_coll) - offsetof(ompi_communicator_t, error_handler));
SAME((PML_IRECV + EXTRA) * WORD, offsetof(mca_pml_base_module_t, pml_irecv));
SAME((PML_RECV + EXTRA) * WORD, offsetof(mca_pml_base_module_t, pml_recv));
SAME((PML_IPROBE + EXTRA) * WORD, offsetof(mca_pml_base_module_t, pml_iprobe));
SAME(0, offsetof(ompi_request_fns_t, req_test));
SAME((PML_ISEND + EXTRA) * WORD, offsetof(mca_pml_base_module_t, pml_isend));

SAME(OMPI_UNAVAILABLE, OMPI_ERR_NOT_AVAILABLE);
SAME(PARAMETER_INT, MCA_BASE_VAR_TYPE_INT);
SAME(PARAMETER_SIZE, MCA_BASE_VAR_TYPE_SIZE_T);
SAME(PARAMETER_BOOL, MCA_BASE_VAR_TYPE_BOOL);
SAME(LEVEL_BASIC, OPAL_INFO_LVL_1);
SAME(SCOPE_READ_ONLY, MCA_BASE_VAR_SCOPE_READONLY);
SAME(SEND_STANDARD, MCA_PML_BASE_SEND_STANDARD);

SAME(sizeof(struct modex_info), sizeof(pmix_info_t));
FIELD(modex_info, value.data, pmix_info_t, value.data);
FIELD(modex_proc, rank, pmix_proc_t, rank);
SAME(MODEX_BOOL, PMIX_BOOL);
SAME(MODEX_GLOBAL, PMIX_GLOBAL);
SAME(MODEX_UINT64, PMIX_UINT64);
