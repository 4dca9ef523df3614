#include "tools/priority.h"

#include "tools/console.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOWEST_NICE 19

/* From ioprio_set(2); older kernels' headers lack them. */
#define IO_PRIORITY_OF_THREAD 1
#define IO_PRIORITY_IDLE (3 << 13)

/* These return 0 or an errno value. Linux keeps both priorities for each thread. */
static int lower_thread(id_t thread)
{
    int number = setpriority(PRIO_PROCESS, thread, LOWEST_NICE) ? errno : 0;
    if (syscall(SYS_ioprio_set, IO_PRIORITY_OF_THREAD, thread, IO_PRIORITY_IDLE))
        number = errno;
    return number == ESRCH ? 0 : number;
}

/* OpenBLAS starts its threads before main(). */
static int lower_all_threads(void)
{
    int number = lower_thread(0);
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        return errno;
    for (const struct dirent *entry; !number && (entry = readdir(threads));)
        if (entry->d_name[0] != '.')
            number = lower_thread((id_t)strtoul(entry->d_name, NULL, 10));
    closedir(threads);
    return number;
}

static int volunteer_for_oom_killer(void)
{
    FILE *file = fopen("/proc/self/oom_score_adj", "we");
    if (!file)
        return errno;
    fputs("1000", file);
    return fclose(file) ? errno : 0;
}

void priority_lower(void)
{
    int number = lower_all_threads();
    if (number)
        print_line(stderr, "note: cannot lower this process's priority: %s", strerror(number));
    number = volunteer_for_oom_killer();
    if (number)
        print_line(stderr, "note: cannot put this process first in line for the OOM killer: %s",
                   strerror(number));
}
