/* Small MPI programs that check their own results. The first argument names one. */

#include <math.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "rank %d, line %d: %s is false\n", rank, __LINE__, #condition);        \
            MPI_Abort(WORLD, 3);                                                                   \
        }                                                                                          \
    } while (0)

static int rank, ranks, argument;

static void sum(MPI_Comm comm, int salt)
{
    int own, size;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &size);
    own += salt;
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_INT, MPI_SUM, comm);
    CHECK(own == size * (size - 1) / 2 + size * salt);
}

static void start_sum(MPI_Comm comm, int *value, int salt, MPI_Request *request)
{
    *value = rank + salt;
    MPI_Iallreduce(MPI_IN_PLACE, value, 1, MPI_INT, MPI_SUM, comm, request);
}

static void finish_sum(int *value, int salt, MPI_Request *request)
{
    MPI_Wait(request, MPI_STATUS_IGNORE);
    CHECK(*value == ranks * (ranks - 1) / 2 + ranks * salt);
}

/* 3 blocking calls, and 40 nonblocking ones, which rank 0 starts before the others can. */
static void basics(void)
{
    int values[40], total = 0, one = 1;
    MPI_Request requests[40];
    sum(WORLD, 4);
    if (rank > 0)
        MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 40; i++)
        start_sum(WORLD, &values[i], i, &requests[i]);
    if (rank + 1 < ranks)
        MPI_Ssend(NULL, 0, MPI_INT, rank + 1, 0, WORLD);
    for (int i = 39; i >= 0; i--)
        finish_sum(&values[i], i, &requests[i]);
    sum(WORLD, 5);
    MPI_Reduce(&one, &total, 1, MPI_INT, MPI_SUM, 1, WORLD);
    CHECK(total == (rank == 1 ? ranks : 0));

    /* The ranks share this machine's clock. */
    struct timespec entered, left;
    if (rank == ranks - 1)
        usleep(20000);
    clock_gettime(CLOCK_MONOTONIC, &entered);
    MPI_Barrier(WORLD);
    clock_gettime(CLOCK_MONOTONIC, &left);
    MPI_Bcast(&entered, sizeof entered, MPI_BYTE, ranks - 1, WORLD);
    CHECK((left.tv_sec - entered.tv_sec) * 1000000000 + left.tv_nsec - entered.tv_nsec >= 0);
}

static void add_ints(void *in, void *total, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((int *)total)[i] += ((int *)in)[i];
}

/* 5 calls that fall back, each followed by one for the switch, and one on odd addresses. */
static void fallbacks(void)
{
    static int large[1 << 16];
    int own = 1, place[2] = {rank, rank};
    long double wide = 1;
    MPI_Op op;
    MPI_Op_create(add_ints, 1, &op);
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_INT, op, WORLD);
    sum(WORLD, 0);
    MPI_Allreduce(MPI_IN_PLACE, place, 1, MPI_2INT, MPI_MAXLOC, WORLD);
    sum(WORLD, 1);
    MPI_Allreduce(MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
    sum(WORLD, 2);
    large[999] = 1;
    MPI_Allreduce(MPI_IN_PLACE, large, 1 << 16, MPI_INT, MPI_SUM, WORLD);
    sum(WORLD, 3);
    CHECK(own == ranks && place[1] == ranks - 1 && wide == ranks && large[999] == ranks);

    MPI_Comm half, between;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 7, &between);
    int mine = rank % 2, theirs;
    MPI_Allreduce(&mine, &theirs, 1, MPI_INT, MPI_MAX, between);
    CHECK(theirs == 1 - mine);
    sum(WORLD, 4);

    char *odd = (char *)large + rank % 2;
    memcpy(odd, &ranks, sizeof ranks);
    MPI_Allreduce(MPI_IN_PLACE, odd, 1, MPI_INT, MPI_SUM, WORLD);
    memcpy(&own, odd, sizeof own);
    CHECK(own == ranks * ranks);
}

/* 3 calls, whose results must not depend on which rank has the odd value. */
static void special_floats(void)
{
    double zeros[ranks], least[ranks], most[ranks];
    for (int i = 0; i < ranks; i++) {
        zeros[i] = i == rank ? -0.0 : 0.0;
        least[i] = most[i] = i == rank ? NAN : 1.0;
    }
    MPI_Allreduce(MPI_IN_PLACE, zeros, ranks, MPI_DOUBLE, MPI_MIN, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, least, ranks, MPI_DOUBLE, MPI_MIN, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, most, ranks, MPI_DOUBLE, MPI_MAX, WORLD);
    for (int i = 0; i < ranks; i++)
        CHECK(signbit(zeros[i]) && isnan(least[i]) && isnan(most[i]));
}

static void large_floats(void)
{
    enum { COUNT = 30001 };
    static float in[COUNT], blocking[COUNT], nonblocking[COUNT];
    MPI_Request request;
    for (int i = 0; i < COUNT; i++)
        in[i] = (float)((rank + 1) * (i % 1000 - 500)) / 700;
    MPI_Barrier(WORLD);
    MPI_Iallreduce(in, nonblocking, COUNT, MPI_FLOAT, MPI_SUM, WORLD, &request);
    MPI_Allreduce(in, blocking, COUNT, MPI_FLOAT, MPI_SUM, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++) {
        double exact = ranks * (ranks + 1) / 2 * (i % 1000 - 500) / 700.0;
        CHECK(fabs(blocking[i] - exact) < 1e-5 && fabs(nonblocking[i] - exact) < 1e-5);
    }
}

/* A barrier, and six sums and maxima of as many bytes as the argument says. */
static void sizes(void)
{
    static double zeros[1024];
    const MPI_Datatype types[] = {MPI_INT, MPI_INT64_T, MPI_DOUBLE};
    MPI_Barrier(WORLD);
    for (int i = 0; i < 6; i++)
        MPI_Allreduce(MPI_IN_PLACE, zeros, argument / (i % 3 ? 8 : 4), types[i % 3],
                      i < 3 ? MPI_SUM : MPI_MAX, WORLD);
}

/* A reduce before the join, a barrier, 300 reduces, and one that is too large. The ranks free the
 * communicator while the last root has yet to come. */
static void reduces(void)
{
    static int large[1 << 14];
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int i = 0; i <= 300; i++) {
        int root = i / 100 % ranks, in_place = rank == root && i % 2;
        double own = rank + i, total = in_place ? own : -1;
        if (i == 1)
            MPI_Barrier(comm);
        if (i == 150) {
            large[999] = 1;
            MPI_Reduce(rank ? large : MPI_IN_PLACE, large, 1 << 14, MPI_INT, MPI_SUM, 0, comm);
            CHECK(large[999] == (rank ? 1 : ranks));
        }
        if (i == 300 && rank == root)
            usleep(50000);
        MPI_Reduce(in_place ? MPI_IN_PLACE : &own, &total, 1, MPI_DOUBLE, MPI_SUM, root, comm);
        CHECK(total == (rank == root ? ranks * (ranks - 1) / 2 + ranks * i : -1));
    }
    MPI_Comm_free(&comm);
}

/* 22 calls. */
static void communicators(void)
{
    MPI_Comm half, copy, late;
    MPI_Request request;
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    MPI_Comm_dup(WORLD, &copy);
    for (int i = 0; i < 10; i++) {
        sum(half, i + rank % 2);
        sum(copy, i);
    }
    /* Only rank 0 lets Open MPI's own calls for the new communicator run first. */
    MPI_Comm_idup(copy, &late, &request);
    for (int i = 0, flag; rank == 0 && i < 100; i++)
        MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
    sum(copy, 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    sum(late, 2);
    MPI_Comm_free(&half);
}

static void barrier(void)
{
    MPI_Barrier(WORLD);
}

/* The standard allows this, though stock Open MPI 4.1 crashes on it. */
static void early_free(void)
{
    int value;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    sum(comm, 2);
    start_sum(comm, &value, 3, &request);
    MPI_Comm_free(&comm);
    finish_sum(&value, 3, &request);
}

/* Keeps 40 communicators and uses 200 briefly. The last then makes 1,100 calls. */
static void many_communicators(void)
{
    MPI_Comm kept[40], comm;
    for (int i = 0; i < 40; i++) {
        MPI_Comm_dup(WORLD, &kept[i]);
        sum(kept[i], i);
    }
    for (int i = 0; i < 40; i++)
        MPI_Comm_free(&kept[i]);
    for (int i = 0; i < 200; i++) {
        MPI_Comm_dup(WORLD, &comm);
        for (int call = 0; call < (i < 199 ? 1 : 1100); call++)
            sum(comm, call);
        MPI_Comm_free(&comm);
    }
}

/* Each part hangs unless one kind of traffic moves while a rank waits for the other. */
static void progress(void)
{
    static char large[4 << 20];
    int value, done = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    sum(WORLD, 0);
    if (rank == 0)
        MPI_Irecv(large, sizeof large, MPI_BYTE, 1, 0, WORLD, &request);
    if (rank == 1) {
        usleep(20000);
        MPI_Ssend(large, sizeof large, MPI_BYTE, 0, 0, WORLD);
    }
    sum(WORLD, 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    start_sum(WORLD, &value, 2, &request);
    if (rank == 0)
        for (int from = 1; from < ranks; from++)
            MPI_Recv(NULL, 0, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
    finish_sum(&value, 2, &request);
    if (rank > 0)
        MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);

    if (rank == 0)
        MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &request);
    if (rank == 1)
        MPI_Issend(NULL, 0, MPI_INT, 0, 0, WORLD, &request);
    while (!done) {
        if (rank == 1)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &done, 1, MPI_INT, MPI_LOR, WORLD);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void *work(void *comm)
{
    for (int i = 0, value; i < 30; i++) {
        MPI_Request request;
        sum(*(MPI_Comm *)comm, i);
        start_sum(*(MPI_Comm *)comm, &value, i, &request);
        finish_sum(&value, i, &request);
    }
    MPI_Comm_free(comm);
    return NULL;
}

static void threads(void)
{
    MPI_Comm comms[3];
    pthread_t workers[3];
    for (int i = 0; i < 3; i++)
        MPI_Comm_dup(WORLD, &comms[i]);
    for (int i = 0; i < 3; i++)
        CHECK(pthread_create(&workers[i], NULL, work, &comms[i]) == 0);
    for (int i = 0; i < 3; i++)
        pthread_join(workers[i], NULL);
}

/* Prints the error of a call, and ends without MPI_Finalize, which would wait for a dead rank. */
static void report(int error)
{
    char text[MPI_MAX_ERROR_STRING];
    int length, value = 0;
    MPI_Error_string(error, text, &length);
    printf("%d: %s\n", rank, text);
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD) == error);
    fflush(stdout);
    /* The test ends us once all have spoken, so that no survivor is taken for the dead one. */
    sleep(60);
    _exit(0);
}

/* The rank of the argument takes the signal. With ALL_JOIN, which says that it would be offloaded,
 * odd ranks make the next call without blocking. */
static void lose_rank(int signal)
{
    int value = 0;
    MPI_Request request;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    sum(WORLD, 0);
    if (rank == argument)
        raise(signal);
    if (rank % 2 == 0 || !getenv("ALL_JOIN"))
        report(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD));
    int error = MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD, &request);
    report(error ? error : MPI_Wait(&request, MPI_STATUS_IGNORE));
}

static void death(void)
{
    lose_rank(SIGKILL);
}

static void freeze(void)
{
    lose_rank(SIGSTOP);
}

/* The rank of the argument asks for another operation. */
static void mismatch(void)
{
    int value = 0;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    sum(WORLD, 0);
    report(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, rank == argument ? MPI_MAX : MPI_SUM,
                         WORLD));
}

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"basics", basics},
        {"fallbacks", fallbacks},
        {"special_floats", special_floats},
        {"large_floats", large_floats},
        {"sizes", sizes},
        {"reduces", reduces},
        {"communicators", communicators},
        {"many_communicators", many_communicators},
        {"progress", progress},
        {"threads", threads},
        {"death", death},
        {"freeze", freeze},
        {"mismatch", mismatch},
        {"early_free", early_free},
        {"barrier", barrier},
    };
    int wanted = strcmp(argv[1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, given;
    MPI_Init_thread(&argc, &argv, wanted, &given);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(given >= wanted);
    argument = argc > 2 ? atoi(argv[2]) : 0;
    size_t i = 0;
    while (strcmp(argv[1], scenarios[i].name))
        CHECK(++i < sizeof scenarios / sizeof *scenarios);
    scenarios[i].run();
    return MPI_Finalize();
}
