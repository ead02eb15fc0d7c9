/* Uses every function of the header, rightly and wrongly, as one of two ranks. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wiresum.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s is false; %s\n", __LINE__, #condition, wiresum_error());  \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define OK(call) CHECK((call) == WIRESUM_OK)
#define ERROR(status, call, words) CHECK((call) == (status) && strstr(wiresum_error(), words))
#define REFUSED(call, words) ERROR(WIRESUM_INVALID, call, words)

static wiresum_group *group;
static int rank;

#define REDUCES(T, type, op, first, second, result)                                                \
    do {                                                                                           \
        T x[2] = {rank ? (T)(second) : (T)(first), 77};                                            \
        OK(wiresum_allreduce(group, x, 1, type, op));                                              \
        CHECK(x[0] == (T)(result) && x[1] == 77);                                                  \
    } while (0)

static void types_and_operations(void)
{
    REDUCES(int8_t, WIRESUM_I8, WIRESUM_MAX, -1, 1, 1);
    REDUCES(uint8_t, WIRESUM_U8, WIRESUM_MAX, -1, 1, -1);
    REDUCES(int16_t, WIRESUM_I16, WIRESUM_MIN, -300, 1, -300);
    REDUCES(uint16_t, WIRESUM_U16, WIRESUM_MIN, -300, 1, 1);
    REDUCES(int32_t, WIRESUM_I32, WIRESUM_MAX, -1, 1, 1);
    REDUCES(uint32_t, WIRESUM_U32, WIRESUM_MAX, -1, 1, -1);
    REDUCES(int64_t, WIRESUM_I64, WIRESUM_MAX, -1, 1, 1);
    REDUCES(uint64_t, WIRESUM_U64, WIRESUM_MAX, -1, 1, -1);
    REDUCES(float, WIRESUM_F32, WIRESUM_SUM, 0.5, 0.25, 0.75);
    REDUCES(double, WIRESUM_F64, WIRESUM_PRODUCT, 0.5, 3, 1.5);
    /* 1.5 + 2 = 3.5 and 2 * 3 = 6, in each format's bits. */
    REDUCES(uint16_t, WIRESUM_F16, WIRESUM_SUM, 0x3e00, 0x4000, 0x4300);
    REDUCES(uint16_t, WIRESUM_BF16, WIRESUM_SUM, 0x3fc0, 0x4000, 0x4060);
    REDUCES(uint16_t, WIRESUM_F16, WIRESUM_PRODUCT, 0x4000, 0x4200, 0x4600);
    REDUCES(uint16_t, WIRESUM_BF16, WIRESUM_PRODUCT, 0x4000, 0x4040, 0x40c0);
    REDUCES(int32_t, WIRESUM_I32, WIRESUM_BIT_AND, 6, 3, 2);
    REDUCES(int32_t, WIRESUM_I32, WIRESUM_BIT_OR, 6, 3, 7);
    REDUCES(int32_t, WIRESUM_I32, WIRESUM_BIT_XOR, 6, 3, 5);
    REDUCES(int32_t, WIRESUM_I32, WIRESUM_LOGICAL_AND, 6, 0, 0);
    REDUCES(int32_t, WIRESUM_I32, WIRESUM_LOGICAL_OR, 6, 3, 1);
    REDUCES(int32_t, WIRESUM_I32, WIRESUM_LOGICAL_XOR, 6, 3, 0);
    /* The small number is lost beside the large one, which an exact sum would not do. */
    double block[2] = {1e6, 1e-6};
    OK(wiresum_allreduce(group, block, 2, WIRESUM_F64, WIRESUM_BLOCK_SUM));
    CHECK(fabs(block[0] - 2e6) < 0.01 && block[1] == 0);
}

static void other_collectives(void)
{
    int16_t all[2] = {(int16_t)(10 + rank), 0};
    OK(wiresum_allgather(group, all, all, 1, WIRESUM_I16));
    CHECK(all[0] == 10 && all[1] == 11);
    OK(wiresum_broadcast(group, all + rank, 1, WIRESUM_I16, 1));
    CHECK(all[rank] == 11);
    OK(wiresum_allreduce(group, NULL, 0, WIRESUM_F64, WIRESUM_SUM));
    OK(wiresum_barrier(group));
}

static void reductions_to_some_ranks(void)
{
    /* Rank 0's input is in memory that cannot be written. */
    static const double fixed[2] = {0.5, 1};
    double own[2] = {0.25, 2};
    OK(wiresum_reduce(group, rank ? own : (void *)fixed, 2, WIRESUM_F64, WIRESUM_SUM, 1));
    CHECK(rank == 0 || (own[0] == 0.75 && own[1] == 3));
    int32_t all[4] = {1, 2, 3, 4 + rank}, mine[3] = {0, 0, 77};
    uint64_t first, second;
    OK(wiresum_start_reduce(group, all, 3, WIRESUM_I32, WIRESUM_PRODUCT, 0, &first));
    OK(wiresum_start_reduce_scatter(group, all, 2, WIRESUM_I32, WIRESUM_MAX, &second));
    OK(wiresum_wait(group, second, mine, -1));
    CHECK(mine[0] == (rank ? 3 : 1) && mine[1] == (rank ? 5 : 2) && mine[2] == 77);
    OK(wiresum_wait(group, first, rank ? NULL : mine, -1));
    CHECK(rank == 1 || (mine[0] == 1 && mine[1] == 4 && mine[2] == 9));
    OK(wiresum_reduce_scatter(group, all, all, 2, WIRESUM_I32, WIRESUM_SUM));
    CHECK(all[0] == (rank ? 6 : 2) && all[1] == (rank ? 9 : 4) && all[2] == 3);
}

static void calls_under_way(void)
{
    int32_t one = 1, sum = 0;
    double half = 0.5, product = 0;
    uint64_t first, second;
    OK(wiresum_start_allreduce(group, &one, 1, WIRESUM_I32, WIRESUM_SUM, &first));
    OK(wiresum_start_allreduce(group, &half, 1, WIRESUM_F64, WIRESUM_PRODUCT, &second));
    REFUSED(wiresum_wait(group, second, NULL, -1), "null");
    OK(wiresum_wait(group, second, &product, -1));
    OK(wiresum_wait(group, first, &sum, 0));
    CHECK(sum == 2 && product == 0.25);
    REFUSED(wiresum_wait(group, first, &sum, 0), "ticket");
}

static void wrong_arguments(void)
{
    int64_t x[2] = {0};
    REFUSED(wiresum_barrier(NULL), "the group is null");
    REFUSED(wiresum_rank(NULL), "the group is null");
    REFUSED(wiresum_allreduce(group, NULL, 1, WIRESUM_I32, WIRESUM_SUM), "null");
    REFUSED(wiresum_allreduce(group, (char *)x + 4, 1, WIRESUM_I64, WIRESUM_SUM), "aligned to 8");
    REFUSED(wiresum_allreduce(group, x, (size_t)-1, WIRESUM_I8, WIRESUM_SUM), "too long");
    REFUSED(wiresum_allreduce(group, x, 1, 0, WIRESUM_SUM), "0 is not a type");
    REFUSED(wiresum_allreduce(group, x, 1, WIRESUM_I8, 12), "12 is not an operation");
    REFUSED(wiresum_allreduce(group, x, 1, WIRESUM_F32, WIRESUM_BIT_OR), "for integers");
    REFUSED(wiresum_allreduce(group, x, 1, WIRESUM_I32, WIRESUM_BLOCK_SUM), "for f32 and f64");
    REFUSED(wiresum_allreduce(group, x, 1, WIRESUM_F16, WIRESUM_BLOCK_SUM), "for f32 and f64");
    REFUSED(wiresum_reduce(group, x, 1, WIRESUM_F32, WIRESUM_BLOCK_SUM, 0), "an AllReduce");
    REFUSED(wiresum_reduce(group, x, 1, WIRESUM_I8, WIRESUM_SUM, -1), "the root is -1");
    REFUSED(wiresum_reduce(group, x, 1, WIRESUM_I8, WIRESUM_SUM, 2), "the root is rank 2");
    REFUSED(wiresum_reduce_scatter(group, x, NULL, 1, WIRESUM_I8, WIRESUM_SUM), "null");
    REFUSED(wiresum_reduce_scatter(group, NULL, x, 1, WIRESUM_I8, WIRESUM_SUM), "null");
    REFUSED(wiresum_start_reduce(group, x, 1, WIRESUM_I8, WIRESUM_SUM, 0, NULL), "ticket");
    REFUSED(wiresum_start_reduce_scatter(group, x, 1, WIRESUM_I8, WIRESUM_SUM, NULL), "ticket");
    REFUSED(wiresum_combines_floats_in_switch(NULL), "the group is null");
    REFUSED(wiresum_broadcast(group, x, 1, WIRESUM_I8, -1), "the root is -1");
    REFUSED(wiresum_broadcast(group, x, 1, WIRESUM_I8, 2), "the root is rank 2");
    REFUSED(wiresum_allgather(group, x, NULL, 1, WIRESUM_I8), "null");
    REFUSED(wiresum_start_allreduce(group, x, 1, WIRESUM_I8, WIRESUM_SUM, NULL), "ticket");
    CHECK(wiresum_error_rank() == -1);
}

static void a_child_leaves_the_group_alone(void)
{
    int32_t x = 1000;
    int status;
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        REFUSED(wiresum_allreduce(group, &x, 1, WIRESUM_I32, WIRESUM_SUM), "parent process");
        wiresum_leave(group);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    REDUCES(int32_t, WIRESUM_I32, WIRESUM_SUM, 1, 2, 3);
}

static void different_values_fail_the_next_call(wiresum_options options)
{
    wiresum_group *own;
    options.job = "values";
    OK(wiresum_join(&options, &own));
    OK(wiresum_assert_same(own, 7));
    OK(wiresum_barrier(own));
    OK(wiresum_assert_same(own, (uint64_t)rank));
    ERROR(WIRESUM_FAILED, wiresum_barrier(own), "different calls");
    wiresum_leave(own);
}

/* Rank 1's options end where an older header's did, so its user is the variable's. */
static void ranks_of_one_user_meet(wiresum_options options)
{
    wiresum_group *own;
    CHECK(setenv("WIRESUM_USER", rank ? "ada" : "bob", 1) == 0);
    CHECK(!strcmp(wiresum_default_user(), rank ? "ada" : "bob"));
    options.job = "users";
    options.user = rank ? "never read" : "ada";
    if (rank == 1)
        options.size = offsetof(wiresum_options, user);
    OK(wiresum_join(&options, &own));
    OK(wiresum_barrier(own));
    wiresum_leave(own);
    CHECK(unsetenv("WIRESUM_USER") == 0);
}

static int count_down(void *left)
{
    return --*(int *)left > 0;
}

static void wrong_joins(wiresum_options good)
{
    wiresum_group *none;
    wiresum_options bad;
#define REFUSED_WITH(field, value, words)                                                          \
    bad = good, bad.field = value;                                                                 \
    REFUSED(wiresum_join(&bad, &none), words);                                                     \
    CHECK(!none)
    REFUSED_WITH(size, 0, "WIRESUM_OPTIONS_INIT");
    REFUSED_WITH(rank, -2, "rank is -2");
    REFUSED_WITH(rank, 2, "not below");
    REFUSED_WITH(job, "\xff", "UTF-8");
    REFUSED_WITH(user, "a\nb", "control characters");
    REFUSED_WITH(transport, "pigeon", "pigeon");
    REFUSED_WITH(timeout, NAN, "timeout");
    REFUSED_WITH(key_file, "/no/such/key", "/no/such/key");
    REFUSED_WITH(key_file, "", "name is empty");
    REFUSED(wiresum_join(NULL, &none), "no switch is named");
    REFUSED(wiresum_join(&good, NULL), "null");
    wiresum_leave(NULL);

    int left = 3;
    bad = good, bad.job = rank ? "one" : "other", bad.keep_waiting = count_down,
    bad.context = &left;
    CHECK(wiresum_join(&bad, &none) == WIRESUM_FAILED && left == 0 && !none);
}

/* Rank 1 stays until rank 0 has closed its standard output, which is rank 1's input. */
static void one_rank_leaves(void)
{
    int32_t x = 0;
    uint64_t ticket;
    if (rank == 1) {
        CHECK(getchar() == EOF);
        return;
    }
    OK(wiresum_start_allreduce(group, &x, 1, WIRESUM_I32, WIRESUM_SUM, &ticket));
    CHECK(wiresum_wait(group, ticket, &x, 0) == WIRESUM_PENDING);
    CHECK(wiresum_wait(group, ticket, &x, 5000) == WIRESUM_PENDING);
    fclose(stdout);
    ERROR(WIRESUM_FAILED, wiresum_wait(group, ticket, &x, -1), "rank 1 of 2 left");
    CHECK(wiresum_error_rank() == 1 && wiresum_barrier(group) == WIRESUM_FAILED);
}

/* A second group is refused and harms nothing, and may follow the first at once. */
static void on_switchml(wiresum_options options)
{
    wiresum_group *second;
    OK(wiresum_join(&options, &group));
    ERROR(WIRESUM_FAILED, wiresum_join(&options, &second), "one rank of one job");
    types_and_operations();
    other_collectives();
    reductions_to_some_ranks();
    CHECK(wiresum_combines_floats_in_switch(group) == 0);
    wiresum_leave(group);
    OK(wiresum_join(&options, &group));
    calls_under_way();
    wiresum_leave(group);
}

int main(int argc, char **argv)
{
    wiresum_options options = WIRESUM_OPTIONS_INIT;
    CHECK(argc == 3 && !*wiresum_error());
    options.switch_address = argv[1];
    options.job = "c";
    options.rank = rank = atoi(argv[2]);
    options.world_size = 2;
    options.timeout = 20;
    if (getenv("WIRESUM_PROTOCOL")) {
        on_switchml(options);
        return 0;
    }
    wrong_joins(options);
    OK(wiresum_join(&options, &group));
    CHECK(wiresum_rank(group) == rank && wiresum_world_size(group) == 2);
    CHECK(wiresum_combines_floats_in_switch(group) == 1);
    CHECK(!strcmp(wiresum_engine(group), "udp") && !*wiresum_engine(NULL));
    wrong_arguments();
    types_and_operations();
    other_collectives();
    reductions_to_some_ranks();
    calls_under_way();
    a_child_leaves_the_group_alone();
    different_values_fail_the_next_call(options);
    ranks_of_one_user_meet(options);
    one_rank_leaves();
    wiresum_leave(group);
    return 0;
}
