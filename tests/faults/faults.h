/*
 * Stands between the library and the system, by the linker's --wrap, and makes calls fail to order.
 * wrapped.txt lists the symbols.
 */
#ifndef TESTS_FAULTS_FAULTS_H
#define TESTS_FAULTS_FAULTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum fault {
    FAULT_NONE,
    FAULT_MEMORY,  /* an allocation, a mapping, a thread or a descriptor for waiting */
    FAULT_IO,      /* any call on a file, with EIO */
    FAULT_FULL,    /* any call that takes space, with ENOSPC */
    FAULT_PASSING, /* a read or write is short or interrupted, or a transfer must be tried again */
    FAULT_WRONG_TILE, /* a read from the page file comes back with one bit changed */
    FAULT_STALL,      /* a transfer is held back until faults_end_stall() */
    FAULT_LATE,       /* transfers act, and come back, in the reverse of their order */
};

/* The `first` call that can have this fault has it, counting from 1, and if `lasts` all after. */
void faults_arm(enum fault fault, uint64_t first, bool lasts);

/* Returns how many calls could have had it. */
uint64_t faults_disarm(void);

/* Counts a call that can have this fault. For the wrappers. */
bool fault_strikes(enum fault fault);

/* The allocations and mappings made since the last faults_arm() that have not been given back. */
size_t faults_live_blocks(void);

/* Lets the held transfer go on, and returns once it has. */
void faults_end_stall(void);

/* How many transfers FAULT_LATE has put behind one that was submitted later. */
uint64_t faults_overtaken(void);

/* How many requests have had an address, offset or length that is not aligned to a page. */
uint64_t faults_misaligned(void);

/* What the library takes for the size of a page. 0 is the true one. */
extern long faults_page_bytes;

/* Defines the function that the library calls in place of `name`, which stays as REAL(name). */
#define REAL(name) __real_##name
#define WRAP(type, name, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters

#endif
