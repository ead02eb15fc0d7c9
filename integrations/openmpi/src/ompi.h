/* Open MPI's internals, from its own headers where they are installed and else from ompi_subset.h.
 * The functions here cover what differs between 4.1 and 5.0, so that one file loads in both. */

#ifndef WIRESUM_OMPI_H
#define WIRESUM_OMPI_H

#ifdef HAVE_OMPI_HEADERS
/* They are not written for -Wextra. */
#pragma GCC system_header
#include "ompi_config.h"
#include "ompi/communicator/communicator.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/runtime/mpiruntime.h"
#include "opal/runtime/opal_progress.h"
#else
#include "ompi_subset.h"
#endif

/* A module, with room for the null fields that another release has after the known ones. */
union padded_module {
    mca_coll_base_module_t super;
    void *padding[100];
};

/* Adapts to the Open MPI that has loaded `component`. If that is an unknown one, it says so. */
bool adapt_to_library(mca_base_component_t *component);

/* Whether coll_table may be used. If not, it says so. */
bool check_comm_layout(MPI_Comm comm);

/* The function and module that serve each of the communicator's collectives. */
mca_coll_base_comm_coll_t *coll_table(MPI_Comm comm);

/* Returns false if the communicator is being destroyed. */
bool comm_retain_if_alive(MPI_Comm comm);

/* Whether a call that returns to `address` is the program's MPI_Iallreduce, not Open MPI's own. */
bool is_iallreduce_binding(const void *address);

/* Like MPI_Isend and MPI_Irecv, but they take negative tags, which no program's receive matches. */
int pml_isend(const void *data, size_t bytes, int to, int tag, MPI_Comm comm, MPI_Request *);
int pml_irecv(void *data, size_t bytes, int from, int tag, MPI_Comm comm, MPI_Request *);

/* Takes a message if one has come. No other thread may be receiving with that tag. */
bool pml_try_recv(void *data, size_t bytes, int from, int tag, MPI_Comm comm);

/* MPI_Cancel and MPI_Request_free, unless is_finalized. */
void pml_cancel(MPI_Request *handle);

/* While MPI_Finalize waits for the other ranks, messages still move but MPI's functions abort.
 * Internal ones, such as ompi_request_test and ompi_mpi_abort, may be called then too. */
bool is_finalized(void);

#endif
