/* What Linux says about this process and this machine. */
#ifndef RUNTIME_BOARD_SYSTEM_H
#define RUNTIME_BOARD_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* This process's memory, resident or swapped. */
uint64_t system_held_bytes(void);

/* What could be taken without swapping, within the limit of a container. 0 if unknown. */
uint64_t system_available_bytes(void);

/* Whether the kernel backs every large mapping of this process with huge pages, unasked. */
bool system_forces_huge_pages(void);

void system_cpu_name(char *name, size_t capacity);

#endif
