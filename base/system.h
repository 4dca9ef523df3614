/* What Linux says about this process and this machine. */
#ifndef BASE_SYSTEM_H
#define BASE_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What a budget counts: this process's memory, resident or swapped, and the most resident yet. */
uint64_t process_held_bytes(void);
uint64_t process_peak_held_bytes(void);

/* Both are 0 without /proc. Unlike getrusage()'s, the peak leaves out whoever started us. */
uint64_t process_rss_bytes(void);
uint64_t process_peak_rss_bytes(void);

/* Both are within the limit of a container, and 0 if unknown. */
struct system_memory {
    uint64_t total_bytes;
    uint64_t available_bytes; /* what could be taken without swapping */
};

/* From proc/meminfo under `root`, or else from the real one. */
struct system_memory system_memory(const char *root);

/* Whether the kernel backs every large mapping of this process with huge pages, unasked. */
bool system_forces_huge_pages(void);

void system_cpu_name(char *name, size_t capacity);

/* Today in the local time zone, such as 20250131. */
uint32_t local_date(void);

#endif
