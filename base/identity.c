#include "base/identity.h"

#include "base/files.h"
#include "base/table.h"

uint64_t inode_key(const struct stat *about, uint64_t seed)
{
    const uint64_t facts[] = {about->st_dev, about->st_ino};
    return fingerprint(facts, sizeof facts, seed);
}

uint64_t inode_stamp(const struct stat *about, uint64_t seed)
{
    const int64_t facts[] = {about->st_size, about->st_mtim.tv_sec, about->st_mtim.tv_nsec,
                             about->st_ctim.tv_sec, about->st_ctim.tv_nsec};
    return fingerprint(facts, sizeof facts, seed);
}

ebb_status path_fingerprint(const char *path, uint64_t *value, ebb_error *error)
{
    struct file file;
    TRY(file_open(path, &file, error));
    ebb_status status = file_fingerprint(&file, value, error);
    file_drop_cache(&file, 0, file.bytes);
    file_close(&file);
    return status;
}
