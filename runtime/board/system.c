#include "runtime/board/system.h"

#include "base/sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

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

uint64_t system_held_bytes(void)
{
    static const char status[] = "/proc/self/status";
    return (read_number(status, "VmRSS") + read_number(status, "VmSwap")) * KIB;
}

uint64_t system_available_bytes(void)
{
    uint64_t available = read_number("/proc/meminfo", "MemAvailable") * KIB;
    char group[200], path[256];
    read_field("/proc/self/cgroup", "0::", group, sizeof group);
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/memory.max", group);
    uint64_t limit = read_number(path, "");
    return limit ? MIN(available, limit) : available;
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
