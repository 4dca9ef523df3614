/* The order of faults, and those of memory. Every block is tracked, so that leaks show anywhere. */
#include "tests/faults/faults.h"

#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BUCKETS 4096
#define BUCKET_BLOCKS 64

static _Atomic enum fault armed;
static atomic_uint_fast64_t calls, first_struck, last_struck;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uintptr_t blocks[BUCKETS][BUCKET_BLOCKS]; /* inverted, to hide them from a leak checker */
static size_t block_count;

long faults_page_bytes;

void faults_arm(enum fault fault, uint64_t first, bool lasts)
{
    json_set_alloc_funcs(malloc, free);
    pthread_mutex_lock(&lock);
    if (block_count)
        memset(blocks, 0, sizeof blocks);
    block_count = 0;
    pthread_mutex_unlock(&lock);
    calls = 0;
    first_struck = first;
    last_struck = lasts ? UINT64_MAX : first;
    armed = fault;
}

uint64_t faults_disarm(void)
{
    armed = FAULT_NONE;
    return calls;
}

bool fault_strikes(enum fault fault)
{
    if (fault != armed)
        return false;
    uint64_t call = ++calls;
    return call >= first_struck && call <= last_struck;
}

size_t faults_live_blocks(void)
{
    pthread_mutex_lock(&lock);
    size_t count = block_count;
    pthread_mutex_unlock(&lock);
    return count;
}

/* A block that another library allocated is never found, and that is fine. */
static void note(uintptr_t address, bool is_live)
{
    uintptr_t *bucket = blocks[address * UINT64_C(0x9e3779b97f4a7c15) >> 52];
    pthread_mutex_lock(&lock);
    for (int i = 0; i < BUCKET_BLOCKS && address; i++) {
        if (bucket[i] != (is_live ? 0 : ~address))
            continue;
        bucket[i] = is_live ? ~address : 0;
        block_count = is_live ? block_count + 1 : block_count - 1;
        break;
    }
    pthread_mutex_unlock(&lock);
}

static void *tracked(void *block)
{
    note((uintptr_t)block, true);
    return block;
}

static bool is_refused(void)
{
    if (!fault_strikes(FAULT_MEMORY))
        return false;
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `arguments` brings its own
#define ALLOCATOR(type, name, parameters, arguments)                                               \
    WRAP(type, name, parameters)                                                                   \
    {                                                                                              \
        return is_refused() ? NULL : tracked(REAL(name) arguments);                                \
    }
// NOLINTEND(bugprone-macro-parentheses)

ALLOCATOR(void *, malloc, (size_t bytes), (bytes))
ALLOCATOR(void *, calloc, (size_t count, size_t bytes), (count, bytes))
ALLOCATOR(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
ALLOCATOR(char *, strdup, (const char *text), (text))
ALLOCATOR(char *, strndup, (const char *text, size_t bytes), (text, bytes))

WRAP(void, free, (void *block))
{
    note((uintptr_t)block, false);
    REAL(free)(block);
}

WRAP(void *, reallocarray, (void *block, size_t count, size_t bytes))
{
    if (is_refused())
        return NULL;
    note((uintptr_t)block, false);
    return tracked(REAL(reallocarray)(block, count, bytes));
}

WRAP(void *, realloc, (void *block, size_t bytes))
{
    return __wrap_reallocarray(block, 1, bytes);
}

WRAP(int, vasprintf, (char **text, const char *format, va_list arguments))
{
    int length = is_refused() ? -1 : REAL(vasprintf)(text, format, arguments);
    if (length >= 0)
        tracked(*text);
    return length;
}

WRAP(int, asprintf, (char **text, const char *format, ...))
{
    va_list arguments;
    va_start(arguments, format);
    int length = __wrap_vasprintf(text, format, arguments);
    va_end(arguments);
    return length;
}

/* A kernel with larger pages maps on their boundaries. The slack for that is never given back. */
WRAP(void *, mmap64, (void *at, size_t bytes, int access, int flags, int file, off_t offset))
{
    if (is_refused())
        return MAP_FAILED;
    size_t slack = flags & MAP_ANONYMOUS ? (size_t)faults_page_bytes : 0;
    char *memory = REAL(mmap64)(at, bytes + slack, access, flags, file, offset);
    if (memory == MAP_FAILED)
        return memory;
    return tracked(slack ? memory + -(uintptr_t)memory % slack : memory);
}

WRAP(int, munmap, (void *memory, size_t bytes))
{
    note((uintptr_t)memory, false);
    return REAL(munmap)(memory, bytes);
}

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*body)(void *), void *argument))
{
    return is_refused() ? EAGAIN : REAL(pthread_create)(thread, attributes, body, argument);
}

WRAP(int, eventfd, (unsigned count, int flags))
{
    return is_refused() ? -1 : REAL(eventfd)(count, flags);
}

WRAP(int, pipe2, (int ends[2], int flags))
{
    return is_refused() ? -1 : REAL(pipe2)(ends, flags);
}

WRAP(long, sysconf, (int name))
{
    return name == _SC_PAGESIZE && faults_page_bytes ? faults_page_bytes : REAL(sysconf)(name);
}
