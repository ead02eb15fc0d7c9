/* Adds the ranks' numbers:
 *
 *   cc sum.c $(pkg-config --cflags --libs wiresum) -o sum
 *   wiresum run -n 4 -- ./sum
 */

#include <stdio.h>
#include <wiresum.h>

int main(void)
{
    wiresum_group *group;
    int status = wiresum_join(NULL, &group);
    if (status == WIRESUM_OK) {
        int32_t number = wiresum_rank(group) + 1;
        status = wiresum_allreduce(group, &number, 1, WIRESUM_I32, WIRESUM_SUM);
        if (status == WIRESUM_OK && wiresum_rank(group) == 0)
            printf("1 + ... + %d = %d\n", wiresum_world_size(group), (int)number);
    }
    if (status != WIRESUM_OK)
        fprintf(stderr, "sum: %s\n", wiresum_error());
    wiresum_leave(group);
    return status != WIRESUM_OK;
}
