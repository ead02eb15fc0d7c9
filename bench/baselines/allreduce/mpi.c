/* Times MPI_Allreduce. This is the twin of measure.rs and pattern.rs: the same inputs, checks,
 * batches and clock, so that neither system is favoured.
 *
 * Arguments: OUTPUT i32|f32|f64 WARM_UP_NS BUDGET_NS MIN_CALLS MAX_CALLS, then a CPU or -1 for
 * each rank, then BYTES ALGORITHM for each size. Rank 0 writes a line for each size: the algorithm
 * used, and each call's time in nanoseconds.
 *
 * With only RANK RANKS as arguments it stays, as coprocess.rs describes, and takes the words above
 * from a line for each round. */

#define _GNU_SOURCE
#include <inttypes.h>
#include <mpi.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MS UINT64_C(1000000)
#define TRIAL_NS (2000 * MS)

enum { MAX_BATCH = 4096, TRIAL_CALLS = 1000, LARGE_BYTES = 1 << 16, FIXED_ARGUMENTS = 6 };

/* Values of coll_tuned_allreduce_algorithm. FASTEST asks for a trial of them all. */
enum { FASTEST = -1, DEFAULT = 0, ALGORITHMS = 7 };

struct limits {
    uint64_t budget_ns, min_calls, max_calls;
};

struct vector {
    void *data;
    uint32_t length;
    MPI_Datatype type;
    uint64_t bytes;
    uint32_t call;
};

static int rank, ranks;
static bool coprocess;

static _Noreturn void fail(const char *why)
{
    fprintf(stderr, "rank %d: %s\n", rank, why);
    /* An abort would have the launcher kill our parent before it has given the reason. */
    if (!coprocess)
        MPI_Abort(MPI_COMM_WORLD, 1);
    _exit(1);
}

static void *allocate(size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        fail("out of memory");
    return memory;
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

static uint64_t min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline int32_t base(uint32_t call, uint32_t index)
{
    return 2 * (int32_t)((index * 0x85EBCA6Bu + call * 0x9E3779B9u) >> 20) - 4095;
}

/* Runs `step` for each index i, with `data` as the vector's elements and T as their type. */
#define FOR_EACH_AS(type, v, step)                                                                 \
    for (uint32_t i = 0, length = (v)->length; i < length; i++) {                                  \
        typedef type T;                                                                            \
        T *data = elements;                                                                        \
        step;                                                                                      \
    }
#define FOR_EACH(v, step)                                                                          \
    do {                                                                                           \
        void *elements = (v)->data;                                                                \
        if ((v)->type == MPI_DOUBLE)                                                               \
            FOR_EACH_AS(double, v, step)                                                           \
        else if ((v)->type == MPI_FLOAT)                                                           \
            FOR_EACH_AS(float, v, step)                                                            \
        else                                                                                       \
            FOR_EACH_AS(int, v, step)                                                              \
    } while (0)

static void fill(const struct vector *v)
{
    const uint32_t call = v->call;
    const int32_t weight = rank + 1;
    FOR_EACH(v, data[i] = (T)(weight * base(call, i)));
}

static void check(const struct vector *v)
{
    const uint32_t call = v->call;
    const int32_t weight = ranks * (ranks + 1) / 2;
    uint32_t wrong = 0;
    FOR_EACH(v, wrong += data[i] != (T)(weight * base(call, i)));
    if (wrong)
        fail("MPI_Allreduce gave a wrong sum");
}

static uint64_t timed_call(MPI_Comm comm, struct vector *v)
{
    v->call++;
    fill(v);
    uint64_t start = now_ns();
    MPI_Allreduce(MPI_IN_PLACE, v->data, (int)v->length, v->type, MPI_SUM, comm);
    uint64_t took = now_ns() - start;
    check(v);
    return took;
}

static uint64_t next_batch(struct limits limits, uint64_t done, uint64_t elapsed_ns)
{
    if (done < limits.min_calls)
        return min(limits.min_calls - done, MAX_BATCH);
    if (elapsed_ns >= limits.budget_ns)
        return 0;
    uint64_t fit = (limits.budget_ns - elapsed_ns) / (elapsed_ns / done + 1);
    return min(min(fit, done), min(limits.max_calls - done, MAX_BATCH));
}

/* Fills `times`, which has room for max_calls + 1, with the slowest rank's time for each call.
 * A warm-up passes NULL. */
static uint64_t phase(MPI_Comm comm, struct vector *v, struct limits limits, uint64_t *times)
{
    static uint64_t discarded[MAX_BATCH + 1];
    uint64_t start = now_ns(), done = 0, elapsed_ns = 0, batch;
    while ((batch = next_batch(limits, done, elapsed_ns)) > 0) {
        uint64_t *next = times ? times + done : discarded;
        MPI_Barrier(MPI_COMM_WORLD);
        for (uint64_t i = 0; i < batch; i++)
            next[i] = timed_call(comm, v);
        next[batch] = now_ns() - start;
        MPI_Allreduce(MPI_IN_PLACE, next, (int)batch + 1, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
        done += batch;
        elapsed_ns = next[batch];
    }
    return done;
}

/* The tuned component reads its variable when a communicator is made. */
static MPI_Comm communicator(int algorithm)
{
    static MPI_Comm comms[ALGORITHMS];
    static bool made[ALGORITHMS];
    int index, count;
    MPI_T_cvar_handle handle;
    if (algorithm == DEFAULT)
        return MPI_COMM_WORLD;
    if (made[algorithm])
        return comms[algorithm];
    if (MPI_T_cvar_get_index("coll_tuned_allreduce_algorithm", &index) != MPI_SUCCESS ||
        MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) != MPI_SUCCESS ||
        MPI_T_cvar_write(handle, &algorithm) != MPI_SUCCESS)
        fail("this Open MPI does not let its algorithm be chosen: name one with --mpi-args");
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[algorithm]);
    MPI_T_cvar_handle_free(&handle);
    made[algorithm] = true;
    return comms[algorithm];
}

static int ascending(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static uint64_t trial_median(MPI_Comm comm, struct vector *v)
{
    uint64_t times[TRIAL_CALLS + 1];
    uint64_t calls = phase(comm, v, (struct limits){20 * MS, 1, TRIAL_CALLS}, times);
    qsort(times, calls, sizeof *times, ascending);
    return times[(calls - 1) / 2];
}

static bool trial_is_over(uint64_t start)
{
    int over = now_ns() - start > TRIAL_NS;
    MPI_Bcast(&over, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return over;
}

/* Two passes, since the first also opens connections. Time may run out on slow or lossy links, so
 * the likely winners go first: low numbers send the fewest messages, high ones the fewest bytes. */
static int fastest_algorithm(struct vector *v)
{
    uint64_t start = now_ns(), best_ns = UINT64_MAX;
    int best = DEFAULT;
    for (int trial = 0; trial < 2 * ALGORITHMS && !trial_is_over(start); trial++) {
        int algorithm = (v->bytes < LARGE_BYTES ? trial : 2 * ALGORITHMS - trial) % ALGORITHMS;
        uint64_t median_ns = trial_median(communicator(algorithm), v);
        if (median_ns < best_ns) {
            best = algorithm;
            best_ns = median_ns;
        }
    }
    return best;
}

static void measure(struct vector *v, int algorithm, uint64_t warm_up_ns, struct limits limits,
                    FILE *output)
{
    uint64_t *times = allocate((limits.max_calls + 1) * sizeof *times);
    struct limits warm_up = {warm_up_ns, warm_up_ns > 0, UINT64_MAX};
    if (algorithm == FASTEST) {
        phase(MPI_COMM_WORLD, v, warm_up, NULL);
        algorithm = fastest_algorithm(v);
    }
    MPI_Comm comm = communicator(algorithm);
    phase(comm, v, warm_up, NULL);
    uint64_t calls = phase(comm, v, limits, times);
    if (output) {
        fprintf(output, "%d", algorithm);
        for (uint64_t i = 0; i < calls; i++)
            fprintf(output, " %" PRIu64, times[i]);
        fputc('\n', output);
    }
    free(times);
}

static void pin(int cpu)
{
    cpu_set_t set;
    if (cpu < 0)
        return;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        fail("cannot pin to a CPU");
}

static uint64_t number(const char *text)
{
    return strtoull(text, NULL, 10);
}

static void run_round(int count, char **words)
{
    if (count < FIXED_ARGUMENTS + ranks + 2)
        fail("too few arguments");
    pin(atoi(words[FIXED_ARGUMENTS + rank]));

    FILE *output = NULL;
    if (rank == 0 && !(output = fopen(words[0], "w")))
        fail("cannot create the output file");
    struct limits limits = {number(words[3]), number(words[4]), number(words[5])};
    MPI_Datatype type = !strcmp(words[1], "f64")   ? MPI_DOUBLE
                        : !strcmp(words[1], "f32") ? MPI_FLOAT
                                                   : MPI_INT;
    for (int i = FIXED_ARGUMENTS + ranks; i + 1 < count; i += 2) {
        uint64_t bytes = number(words[i]);
        uint32_t length = (uint32_t)(bytes / (type == MPI_DOUBLE ? 8 : 4));
        struct vector v = {allocate(bytes), length, type, bytes, 0};
        measure(&v, atoi(words[i + 1]), number(words[2]), limits, output);
        free(v.data);
    }
    if (output && (ferror(output) || fclose(output) != 0))
        fail("cannot write the output file");
}

/* The barrier sends whatever is still queued, since no MPI call runs until the next round. */
static void answer(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (write(STDIN_FILENO, ".", 1) != 1)
        fail("cannot answer the benchmark");
}

static void serve(void)
{
    char *line = NULL;
    size_t room = 0;
    for (answer(); getline(&line, &room, stdin) > 0; answer()) {
        char **words = allocate(room * sizeof *words);
        int count = 0;
        for (char *rest = line, *word; (word = strsep(&rest, " "));)
            words[count++] = word;
        run_round(count, words);
        free(words);
    }
    free(line);
}

int main(int argc, char **argv)
{
    int threading;
    coprocess = argc == 3;
    MPI_Init(&argc, &argv);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (!coprocess)
        run_round(argc - 1, argv + 1);
    else if (rank == atoi(argv[1]) && ranks == atoi(argv[2]))
        serve();
    else
        fail("MPI's ranks are not the job's: leave --rank and --world-size to the launcher, and "
             "put the mpicc that belongs to it on the PATH");
    MPI_T_finalize();
    MPI_Finalize();
    return 0;
}
