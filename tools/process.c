#include "tools/process.h"

#include "base/sizes.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

static ebb_trainer *_Atomic trainer_to_cancel;
static atomic_bool interrupted;

static uint64_t status_bytes(const char *key)
{
    FILE *file = fopen("/proc/self/status", "re");
    if (!file)
        return 0;
    uint64_t bytes = 0;
    char line[256];
    while (!bytes && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = strtoull(line + strlen(key), NULL, 10) * KIB;
    fclose(file);
    return bytes;
}

uint64_t process_rss_bytes(void)
{
    return status_bytes("VmRSS:");
}

uint64_t process_peak_rss_bytes(void)
{
    return status_bytes("VmHWM:");
}

void process_refuse_forced_huge_pages(void)
{
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "re");
    if (!file)
        return;
    char modes[64];
    if (fgets(modes, sizeof modes, file) && strstr(modes, "[always]"))
        prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    fclose(file);
}

static void cancel(int signal_number)
{
    (void)signal_number;
    interrupted = true;
    ebb_trainer *trainer = trainer_to_cancel;
    if (trainer)
        ebb_cancel(trainer);
}

void process_cancel_on_signal(ebb_trainer *trainer)
{
    trainer_to_cancel = trainer;
    /* A second signal does not kill: timeout(1), for one, sends two, and the weights would go. */
    struct sigaction action = {.sa_handler = cancel, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

bool process_was_interrupted(void)
{
    return interrupted;
}
