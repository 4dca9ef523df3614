/* Faults of the calls on files. */
#include "tests/faults/faults.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static bool is_refused(bool takes_space)
{
    if (fault_strikes(FAULT_IO))
        errno = EIO;
    else if (takes_space && fault_strikes(FAULT_FULL))
        errno = ENOSPC;
    else
        return false;
    return true;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `arguments` brings its own
#define CALL(name, takes_space, parameters, arguments)                                             \
    WRAP(int, name, parameters)                                                                    \
    {                                                                                              \
        return is_refused(takes_space) ? -1 : REAL(name) arguments;                                \
    }
// NOLINTEND(bugprone-macro-parentheses)

/* No power is cut here, so a sync that succeeds need not wait for the disk. */
#define SYNC(name, parameters, used)                                                               \
    WRAP(int, name, parameters)                                                                    \
    {                                                                                              \
        (void)(used);                                                                              \
        return is_refused(true) ? -1 : 0;                                                          \
    }

SYNC(fsync, (int file), file)
SYNC(fdatasync, (int file), file)
SYNC(sync_file_range, (int file, off_t at, off_t bytes, unsigned how), file + at + bytes + how)
CALL(fallocate64, true, (int file, int mode, off_t at, off_t bytes), (file, mode, at, bytes))
CALL(ftruncate64, true, (int file, off_t bytes), (file, bytes))
CALL(mkdir, true, (const char *path, mode_t mode), (path, mode))
CALL(rename, true, (const char *from, const char *to), (from, to))
CALL(renameat, true, (int in, const char *from, int into, const char *to), (in, from, into, to))
CALL(linkat, true, (int in, const char *from, int into, const char *to, int flags),
     (in, from, into, to, flags))
CALL(unlink, false, (const char *path), (path))
CALL(unlinkat, false, (int in, const char *path, int flags), (in, path, flags))
CALL(flock, false, (int file, int how), (file, how))
CALL(stat64, false, (const char *path, struct stat *about), (path, about))
CALL(fstat64, false, (int file, struct stat *about), (file, about))
CALL(statfs64, false, (const char *path, struct statfs *about), (path, about))
CALL(fstatfs64, false, (int file, struct statfs *about), (file, about))

WRAP(FILE *, fopen64, (const char *path, const char *mode))
{
    return is_refused(mode[0] != 'r') ? NULL : REAL(fopen64)(path, mode);
}

static bool creates(int flags)
{
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
}

WRAP(int, openat64, (int in, const char *path, int flags, ...))
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = creates(flags) ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return is_refused(creates(flags)) ? -1 : REAL(openat64)(in, path, flags, mode);
}

WRAP(int, open64, (const char *path, int flags, ...))
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = creates(flags) ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return is_refused(creates(flags)) ? -1 : REAL(open64)(path, flags, mode);
}

/* The bytes to move, or -1. Transfers of the page file have their passing faults in pager.c. */
static ssize_t allowed_bytes(int file, size_t bytes, bool is_write)
{
    static atomic_uint turn;
    if (is_refused(is_write))
        return -1;
    if (fcntl(file, F_GETFL) & O_DIRECT || !fault_strikes(FAULT_PASSING))
        return (ssize_t)bytes;
    errno = EINTR;
    return turn++ % 2 ? -1 : (ssize_t)(bytes + 1) / 2;
}

WRAP(ssize_t, pread64, (int file, void *buffer, size_t bytes, off_t offset))
{
    ssize_t allowed = allowed_bytes(file, bytes, false);
    return allowed < 0 ? -1 : REAL(pread64)(file, buffer, (size_t)allowed, offset);
}

WRAP(ssize_t, pwrite64, (int file, const void *buffer, size_t bytes, off_t offset))
{
    ssize_t allowed = allowed_bytes(file, bytes, true);
    return allowed < 0 ? -1 : REAL(pwrite64)(file, buffer, (size_t)allowed, offset);
}
