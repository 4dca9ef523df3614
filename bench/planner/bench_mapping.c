/* Times the mapping search: bench_mapping [LAYERS BOARDS CASES]. Fails if a case takes over 30 s.
 */
#include "base/clock.h"
#include "tests/planner/clusters.h"

#include <stdio.h>
#include <stdlib.h>

#define TARGET_SECONDS 30
#define BATCH 64

int main(int argc, char **argv)
{
    size_t sizes[] = {CLUSTER_MAX_PIECES, 32, 6};
    for (int i = 1; i < argc && i <= 3; i++)
        sizes[i - 1] = strtoul(argv[i], NULL, 10);
    if (argc > 4 || sizes[0] > CLUSTER_MAX_PIECES || sizes[1] > MAPPING_MAX_BOARDS) {
        fputs("usage: bench_mapping [LAYERS (to 1000) [BOARDS (to 64) [CASES]]]\n", stderr);
        return 2;
    }
    static struct made_cluster made;
    static struct mapping mapping;
    bool is_late = false;
    puts("case  search s   cpu s  boards  stages  micro-batches  step s  alone s");
    for (size_t seed = 1; seed <= sizes[2]; seed++) {
        ebb_error error;
        cluster_random(&made, sizes[0], sizes[1], BATCH, seed);
        double start = clock_seconds(), cpu_start = clock_read_seconds(CLOCK_PROCESS_CPUTIME_ID);
        if (mapping_solve(&made.problem, &mapping, &error) != EBB_OK) {
            fprintf(stderr, "%s\n", error.message);
            return 2;
        }
        double seconds = clock_seconds() - start;
        is_late |= seconds > TARGET_SECONDS;
        printf("%4zu %9.1f %7.1f %7u %7u %14u %7.1f %8.1f\n", seed, seconds,
               clock_read_seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_start,
               mapping.layout.member_count, mapping.layout.stage_count,
               mapping.layout.micro_batches, mapping.seconds, mapping.alone_seconds);
        fflush(stdout);
    }
    return is_late;
}
