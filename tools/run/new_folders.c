#include "tools/run/new_folders.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A checkpoint outlasts a power cut only if the name of its folder does. */
static void sync_parent(const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    int parent = openat(folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    close(folder);
    if (parent < 0)
        return;
    fsync(parent);
    close(parent);
}

ebb_status make_folders(struct new_folders *made, const char *path, ebb_error *error)
{
    *made = (struct new_folders){0};
    if (!path)
        return EBB_OK;
    if (!(made->path = strdup(path)))
        return fail_memory(error);
    for (size_t length = 0; path[length];) {
        length += 1 + strcspn(path + length + 1, "/");
        made->path[length] = '\0';
        bool is_new = mkdir(made->path, 0777) == 0;
        if (!is_new && errno != EEXIST)
            return fail_errno(error, EBB_INVALID, errno, "cannot make the folder %s", path);
        if (is_new)
            sync_parent(made->path);
        if (is_new && !made->first_length)
            made->first_length = length;
        made->path[length] = path[length];
    }
    return EBB_OK;
}

void drop_empty_folders(struct new_folders *made)
{
    while (made->first_length && strlen(made->path) >= made->first_length) {
        rmdir(made->path);
        char *slash = strrchr(made->path, '/');
        *(slash ? slash : made->path) = '\0';
    }
    free(made->path);
    *made = (struct new_folders){0};
}
