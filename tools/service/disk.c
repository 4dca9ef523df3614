#include "tools/service/disk.h"

#include "base/output.h"
#include "base/sizes.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <libgen.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* ---- Paths ---- */

struct path path_format(const char *format, ...)
{
    struct path path;
    va_list arguments;
    va_start(arguments, format);
    if ((size_t)vsnprintf(path.text, sizeof path.text, format, arguments) >= sizeof path.text)
        path.text[0] = '\0';
    va_end(arguments);
    return path;
}

struct path path_join(const char *folder, const char *name)
{
    return path_format("%s%s%s", folder, *name ? "/" : "", name);
}

struct path path_parent(const char *path)
{
    struct path copy = path_format("%s", path);
    return path_format("%s", dirname(copy.text));
}

/* ---- Trees ---- */

static ebb_status visit_found(FTS *walk, FTSENT *found, size_t root_length, unsigned how,
                              tree_visitor *visit, void *context, ebb_error *error)
{
    bool is_root = found->fts_level == FTS_ROOTLEVEL;
    if (!is_root && how & WALK_SKIPS_HIDDEN && found->fts_name[0] == '.') {
        fts_set(walk, found, FTS_SKIP);
        return EBB_OK;
    }
    if (found->fts_info == FTS_F || found->fts_info == FTS_D) {
        const char *name = is_root ? "" : found->fts_path + root_length;
        name += strspn(name, "/");
        return visit(context, &(struct tree_entry){found->fts_path, name, found->fts_statp}, error);
    }
    bool failed =
        found->fts_info == FTS_DNR || found->fts_info == FTS_ERR || found->fts_info == FTS_NS;
    if (failed && (is_root || found->fts_errno != ENOENT))
        return fail_errno(error, EBB_INVALID, found->fts_errno, "cannot read %s", found->fts_path);
    if (is_root && found->fts_info != FTS_DP)
        return fail(error, EBB_INVALID, "%s is neither a file nor a folder", found->fts_path);
    return EBB_OK;
}

ebb_status walk_tree(const char *root, unsigned how, tree_visitor *visit, void *context,
                     ebb_error *error)
{
    int options = how & WALK_FOLLOWS_LINKS ? FTS_LOGICAL : FTS_PHYSICAL | FTS_COMFOLLOW;
    FTS *walk = fts_open((char *[]){(char *)root, NULL}, options | FTS_NOCHDIR, NULL);
    if (!walk)
        return fail_errno(error, EBB_INVALID, errno, "cannot read %s", root);
    ebb_status status = EBB_OK;
    for (FTSENT *found; status == EBB_OK && (found = fts_read(walk));)
        status = visit_found(walk, found, strlen(root), how, visit, context, error);
    if (status == EBB_OK && errno)
        status = fail_errno(error, EBB_FAILED, errno, "cannot read %s", root);
    fts_close(walk);
    return status;
}

static int remove_found(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    remove(path);
    return 0;
}

void remove_tree(const char *root)
{
    nftw(root, remove_found, 4, FTW_DEPTH | FTW_PHYS);
}

static ebb_status sync_entry(void *context, const struct tree_entry *entry, ebb_error *error)
{
    (void)context;
    return S_ISDIR(entry->about->st_mode) ? sync_folder(entry->path, error) : EBB_OK;
}

ebb_status sync_folders(const char *root, ebb_error *error)
{
    return walk_tree(root, 0, sync_entry, NULL, error);
}

/* ---- Copies ---- */

static ebb_status check_room(const char *path, uint64_t bytes, uint64_t keep_free_bytes,
                             ebb_error *error)
{
    struct statvfs volume;
    if (statvfs(path_parent(path).text, &volume) != 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot create %s", path);
    uint64_t free_bytes = (uint64_t)volume.f_bavail * volume.f_frsize;
    if (free_bytes < keep_free_bytes || bytes > free_bytes - keep_free_bytes)
        return fail(error, EBB_FAILED,
                    "no room for a file of %s: the disk has %s free, and %s is to stay free",
                    format_bytes(bytes).text, format_bytes(free_bytes).text,
                    format_bytes(keep_free_bytes).text);
    return EBB_OK;
}

static ebb_status fill(struct output *output, int from, uint64_t bytes, ebb_error *error)
{
    char piece[32 * KIB];
    for (uint64_t done = 0; done < bytes;) {
        ssize_t got = read(from, piece, MIN(sizeof piece, bytes - done));
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return fail(error, EBB_FAILED, "only %s of a file of %s came", format_bytes(done).text,
                        format_bytes(bytes).text);
        TRY(file_write(&output->file, done, piece, (size_t)got, error));
        done += (uint64_t)got;
    }
    return output_commit_lazily(output, error);
}

ebb_status copy_into(int from, uint64_t bytes, const char *path, struct copy_rules rules,
                     ebb_error *error)
{
    TRY(check_room(path, bytes, rules.keep_free_bytes, error));
    struct output output;
    ebb_status status = output_open(path, bytes, &output, error);
    if (status == EBB_OK && rules.mode)
        fchmod(output.file.descriptor, rules.mode); /* FAT has no modes, and is no worse for that */
    if (status == EBB_OK)
        status = fill(&output, from, bytes, error);
    output_close(&output);
    return status;
}

ebb_status open_entry(const struct tree_entry *entry, int *descriptor, ebb_error *error)
{
    int file = open(entry->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot read %s", entry->path);
    struct stat now;
    if (fstat(file, &now) != 0 || now.st_dev != entry->about->st_dev ||
        now.st_ino != entry->about->st_ino) {
        close(file);
        return fail(error, EBB_FAILED, "%s was replaced while its folder was read", entry->path);
    }
    *descriptor = file;
    return EBB_OK;
}

ebb_status copy_entry(const struct tree_entry *entry, const char *to, struct copy_rules rules,
                      ebb_error *error)
{
    if (S_ISDIR(entry->about->st_mode))
        return make_folder(to, error);
    int from;
    TRY(open_entry(entry, &from, error));
    ebb_status status = copy_into(from, (uint64_t)entry->about->st_size, to, rules, error);
    posix_fadvise(from, 0, 0, POSIX_FADV_DONTNEED);
    close(from);
    return status;
}

/* ---- Records ---- */

ebb_status save_json(const char *path, json_t *value, ebb_error *error)
{
    if (!value)
        return fail_memory(error);
    struct output output;
    ebb_status status = output_open_stream(path, &output, error);
    if (status == EBB_OK) {
        int failed = json_dumpf(value, output.stream, JSON_COMPACT);
        bool for_memory = failed && !ferror(output.stream);
        status = for_memory ? fail_memory(error) : output_commit(&output, error);
    }
    output_close(&output);
    json_decref(value);
    return status == EBB_OK ? EBB_OK : EBB_FAILED;
}

ebb_status load_json(const char *path, int version, json_t **value, ebb_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_errno(error, EBB_INVALID, errno, "cannot read %s", path);
    json_error_t problem;
    *value = json_loadf(file, JSON_REJECT_DUPLICATES, &problem);
    fclose(file);
    if (!*value)
        return fail(error, EBB_INVALID, "%s, line %d, is not JSON in UTF-8: %s", path, problem.line,
                    problem.text);
    if (json_integer_value(json_object_get(*value, "version")) == version)
        return EBB_OK;
    json_decref(*value);
    *value = NULL;
    return fail(error, EBB_INVALID, "%s lacks \"version\": %d, the one that this release reads",
                path, version);
}
