/* Arithmetic on sizes, and how they read in messages. */
#ifndef BASE_SIZES_H
#define BASE_SIZES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Each evaluates an argument twice. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static inline int64_t ceil_div(int64_t value, int64_t divisor)
{
    return value / divisor + (value % divisor > 0);
}

static inline int64_t floor_div(int64_t value, int64_t divisor)
{
    return value / divisor - (value % divisor < 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/* The largest power of two that is at most `value`, which is not 0. */
static inline uint64_t floor_power_of_two(uint64_t value)
{
    return (uint64_t)1 << (63 - __builtin_clzll(value));
}

/* False on overflow. */
static inline bool checked_multiply(uint64_t a, uint64_t b, uint64_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

static inline bool checked_add(uint64_t a, uint64_t b, uint64_t *sum)
{
    return !__builtin_add_overflow(a, b, sum);
}

/* Returned by value, so that format_bytes(n).text can be a printf argument. */
struct short_text {
    char text[32];
};

/* "512 B", "1.5 KiB", "41 MiB". */
struct short_text format_bytes(uint64_t bytes);

/* "850 us", "12 ms", "1.4 s", "3 min 20 s", "2 h 05 min", "5 days 3 h". */
struct short_text format_seconds(double seconds);

/*
 * Public structs start with their size, so that a program and a library of different ages agree.
 * The first fills `ours` from the caller's (NULL is all zeros); the second fills the caller's.
 */
void sized_struct_read(void *ours, size_t our_size, const void *theirs);
void sized_struct_write(void *theirs, const void *ours, size_t our_size);

#endif
