/* Lets a test mount filesystems without privilege. */
#ifndef TESTS_SUPPORT_MOUNTS_H
#define TESTS_SUPPORT_MOUNTS_H

#include <fcntl.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

static inline bool write_setting(const char *path, const char *format, unsigned value)
{
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool is_written = dprintf(file, format, value) > 0;
    close(file);
    return is_written;
}

/* Only this process and its children see what it mounts from then on. */
static inline bool enter_own_mounts(void)
{
    unsigned user = geteuid(), group = getegid();
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
           write_setting("/proc/self/setgroups", "deny", 0) &&
           write_setting("/proc/self/uid_map", "0 %u 1", user) &&
           write_setting("/proc/self/gid_map", "0 %u 1", group);
}

#endif
