/*
 * Names the storage under a folder by its filesystem, size and make. Device numbers will not do:
 * they follow the order in which drives were found.
 */
#include "io/pager.h"

#include "base/sizes.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

/* Drives have a model and SD cards a name. A partition's are in the folder above its own. */
static struct short_text device_make(dev_t device)
{
    static const char *const places[] = {"device/model", "../device/model", "device/name",
                                         "../device/name"};
    struct short_text make;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char path[80];
        snprintf(path, sizeof path, "/sys/dev/block/%u:%u/%s", major(device), minor(device),
                 places[i]);
        FILE *file = fopen(path, "re");
        if (!file)
            continue;
        bool is_read = fgets(make.text, sizeof make.text, file);
        fclose(file);
        if (is_read)
            return make;
    }
    return (struct short_text){"disk"};
}

ebb_status pager_storage_name(const char *folder, char *name, size_t capacity, ebb_error *error)
{
    folder = folder ? folder : DEFAULT_PAGE_DIR;
    struct stat about;
    struct statfs filesystem;
    if (stat(folder, &about) || statfs(folder, &filesystem))
        return fail_errno(error, EBB_INVALID, errno, "cannot use the folder %s", folder);
    snprintf(name, capacity, "%s-%s-%x", device_make(about.st_dev).text,
             format_bytes(filesystem.f_blocks * (uint64_t)filesystem.f_bsize).text,
             (unsigned)filesystem.f_type);

    char *kept = name; /* so that it can be part of a file's name */
    for (const char *c = name; *c; c++)
        if (isalnum((unsigned char)*c) || *c == '-' || *c == '.')
            *kept++ = *c;
    *kept = '\0';
    return EBB_OK;
}
