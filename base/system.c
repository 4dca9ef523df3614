#include "base/system.h"

#include "base/sizes.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

/* The rest of the first line that starts with `key`, after any colon. Empty if there is none. */
static void read_field(const char *path, const char *key, char *text, size_t capacity)
{
    text[0] = '\0';
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        const char *rest = line + strlen(key);
        rest += strspn(rest, " \t:");
        snprintf(text, capacity, "%.*s", (int)strcspn(rest, "\n"), rest);
        break;
    }
    fclose(file);
}

static uint64_t read_number(const char *path, const char *key)
{
    char text[32];
    read_field(path, key, text, sizeof text);
    return strtoull(text, NULL, 10);
}

static uint64_t status_bytes(const char *key)
{
    return read_number("/proc/self/status", key) * KIB;
}

/* A sanitizer's memory varies, and would make each run's plan another. A plain start stands in. */
static uint64_t budgeted(uint64_t bytes)
{
#ifdef EBB_SANITIZED
    bytes = 4 * MIB;
#endif
    return bytes;
}

uint64_t process_held_bytes(void)
{
    return budgeted(status_bytes("VmRSS") + status_bytes("VmSwap"));
}

uint64_t process_peak_held_bytes(void)
{
    return budgeted(process_peak_rss_bytes());
}

uint64_t process_rss_bytes(void)
{
    return status_bytes("VmRSS");
}

uint64_t process_peak_rss_bytes(void)
{
    return status_bytes("VmHWM");
}

static uint64_t group_number(const char *group, const char *file, const char *key)
{
    char path[256];
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", group, file);
    return read_number(path, key);
}

struct system_memory system_memory(const char *root)
{
    char path[PATH_MAX], group[200];
    snprintf(path, sizeof path, "%s/proc/meminfo", root);
    const char *meminfo = access(path, F_OK) == 0 ? path : "/proc/meminfo";
    struct system_memory memory = {read_number(meminfo, "MemTotal") * KIB,
                                   read_number(meminfo, "MemAvailable") * KIB};
    read_field("/proc/self/cgroup", "0::", group, sizeof group);
    uint64_t limit_bytes = group_number(group, "memory.max", "");
    if (limit_bytes == 0)
        return memory;
    uint64_t taken_bytes =
        group_number(group, "memory.stat", "anon ") + group_number(group, "memory.stat", "shmem ");
    memory.total_bytes = MIN(memory.total_bytes, limit_bytes);
    memory.available_bytes =
        MIN(memory.available_bytes, limit_bytes - MIN(taken_bytes, limit_bytes));
    return memory;
}

bool system_forces_huge_pages(void)
{
    char modes[64];
    read_field("/sys/kernel/mm/transparent_hugepage/enabled", "", modes, sizeof modes);
    return strstr(modes, "[always]") && prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) <= 0;
}

/* ARM kernels name no processor, but the device tree names the board. */
void system_cpu_name(char *name, size_t capacity)
{
    read_field("/proc/device-tree/model", "", name, capacity);
    if (!name[0])
        read_field("/proc/cpuinfo", "model name", name, capacity);
    if (!name[0])
        read_field("/proc/cpuinfo", "CPU part", name, capacity);
}

uint32_t local_date(void)
{
    struct tm day = {0};
    localtime_r(&(time_t){time(NULL)}, &day);
    return (uint32_t)((day.tm_year + 1900) * 10000 + (day.tm_mon + 1) * 100 + day.tm_mday);
}
