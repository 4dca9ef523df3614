#include "tools/service/disk.h"

#include "base/identity.h"
#include "base/output.h"
#include "base/sizes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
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

/* Each level holds a descriptor and a buffer of names. */
#define MOST_LEVELS 64

struct walker {
    unsigned how;
    tree_visitor *visit;
    void *context;
    struct path path; /* of the present entry, to name it by; nothing is opened through it */
    size_t root_length;
    struct stat above[MOST_LEVELS]; /* the folders that it is in */
    size_t depth;
};

static ebb_status fail_to_read(const struct walker *walker, int number, ebb_error *error)
{
    return fail_errno(error, EBB_INVALID, number, "cannot read %s", walker->path.text);
}

static ebb_status walk_entry(struct walker *walker, int folder, const char *leaf, ebb_error *error);

static ebb_status walk_contents(struct walker *walker, DIR *folder, ebb_error *error)
{
    char *path = walker->path.text;
    size_t length = strlen(path), room = sizeof walker->path.text - length;
    const char *slash = path[length - 1] == '/' ? "" : "/";
    for (;;) {
        path[length] = '\0';
        errno = 0;
        const struct dirent *found = readdir(folder);
        if (!found)
            return errno ? fail_to_read(walker, errno, error) : EBB_OK;
        const char *leaf = found->d_name;
        if (strcmp(leaf, ".") == 0 || strcmp(leaf, "..") == 0 ||
            (leaf[0] == '.' && walker->how & WALK_SKIPS_HIDDEN))
            continue;
        if ((size_t)snprintf(path + length, room, "%s%s", slash, leaf) >= room)
            return fail_to_read(walker, ENAMETOOLONG, error);
        TRY(walk_entry(walker, dirfd(folder), leaf, error));
    }
}

/* A folder that leads back to one above it is passed over. */
static ebb_status walk_open_folder(struct walker *walker, DIR *folder, struct tree_entry entry,
                                   ebb_error *error)
{
    if (walker->depth == MOST_LEVELS)
        return fail(error, EBB_INVALID, "folders are nested more than %d deep at %s", MOST_LEVELS,
                    entry.path);
    struct stat *about = &walker->above[walker->depth];
    if (fstat(dirfd(folder), about) != 0)
        return fail_to_read(walker, errno, error);
    for (size_t i = 0; i < walker->depth; i++)
        if (is_same_inode(&walker->above[i], about))
            return EBB_OK;
    entry.about = about;
    entry.folder = dirfd(folder);
    entry.leaf = ".";
    TRY(walker->visit(walker->context, &entry, error));
    walker->depth++;
    ebb_status status = walk_contents(walker, folder, error);
    walker->depth--;
    return status;
}

static ebb_status walk_folder(struct walker *walker, struct tree_entry entry, ebb_error *error)
{
    int descriptor = openat(entry.folder, entry.leaf, entry.open_flags | O_DIRECTORY);
    if (descriptor < 0) {
        bool is_gone = errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
        return is_gone && walker->depth ? EBB_OK : fail_to_read(walker, errno, error);
    }
    DIR *folder = fdopendir(descriptor);
    if (!folder) {
        close(descriptor);
        return fail_memory(error);
    }
    ebb_status status = walk_open_folder(walker, folder, entry, error);
    closedir(folder);
    return status;
}

static ebb_status walk_entry(struct walker *walker, int folder, const char *leaf, ebb_error *error)
{
    bool is_root = !walker->depth, follows = is_root || walker->how & WALK_FOLLOWS_LINKS;
    struct stat about;
    if (fstatat(folder, leaf, &about, follows ? 0 : AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT && !is_root ? EBB_OK : fail_to_read(walker, errno, error);
    const char *name = walker->path.text + walker->root_length;
    struct tree_entry entry = {
        .path = walker->path.text,
        .name = name + strspn(name, "/"),
        .about = &about,
        .folder = folder,
        .leaf = leaf,
        .open_flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC | (follows ? 0 : O_NOFOLLOW),
    };
    if (S_ISDIR(about.st_mode))
        return walk_folder(walker, entry, error);
    if (S_ISREG(about.st_mode))
        return walker->visit(walker->context, &entry, error);
    return is_root ? fail(error, EBB_INVALID, "%s is neither a file nor a folder", entry.path)
                   : EBB_OK;
}

ebb_status walk_tree(const char *root, unsigned how, tree_visitor *visit, void *context,
                     ebb_error *error)
{
    struct walker walker = {how, visit, context, path_format("%s", root), strlen(root)};
    return walk_entry(&walker, AT_FDCWD, root, error);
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
    int file = openat(entry->folder, entry->leaf, entry->open_flags);
    if (file < 0)
        return fail_errno(error, EBB_INVALID, errno, "cannot read %s", entry->path);
    struct stat now;
    if (fstat(file, &now) != 0 || !is_same_inode(&now, entry->about)) {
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
