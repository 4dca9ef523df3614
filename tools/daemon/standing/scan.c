/*
 * One look at a watched folder, on a task. A file is new unless its name, size and time of
 * modification are in the list of the last job, which is one hexadecimal fingerprint a line after a
 * line with the format's version. No clock decides that: most of these boards have none that lasts.
 *
 * A job trains on a copy, since it may resume days later and must then find the same samples.
 */
#include "base/clock.h"
#include "base/output.h"
#include "base/table.h"
#include "tools/daemon/standing/mirror.h"
#include "tools/daemon/standing/standing.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/inotify.h>

#define SEEN_HEADER "ebbtraind seen 1\n"
#define WATCHED_EVENTS                                                                             \
    (IN_CREATE | IN_MODIFY | IN_CLOSE_WRITE | IN_MOVED_TO | IN_MOVE_SELF | IN_DELETE_SELF)

struct pass {
    struct scan *scan;
    double now_seconds;
    struct table seen;
    struct mirror *mirror;
    const char *to; /* where copies go */
    FILE *list;     /* of them, or NULL */
};

struct path standing_seen_path(const char *name)
{
    return path_format("seen-%016" PRIx64, fingerprint_text(name, 0));
}

/* A file's ending tells its format, so the name stays. */
struct path standing_validation(const struct standing_config *config)
{
    const char *name = basename(config->validation);
    return path_format("%s", *name && *name != '.' ? name : "set");
}

static uint64_t fingerprint_entry(const struct tree_entry *entry)
{
    const int64_t facts[] = {entry->about->st_size, entry->about->st_mtim.tv_sec,
                             entry->about->st_mtim.tv_nsec};
    return fingerprint_text(entry->name, fingerprint(facts, sizeof facts, 0));
}

/* A change far in the future means that the clock was set back, and is an old one. */
static bool is_settled(const struct pass *pass, const struct stat *about)
{
    double age = pass->now_seconds - (double)about->st_ctim.tv_sec - about->st_ctim.tv_nsec * 1e-9;
    double scanning = clock_read_seconds(CLOCK_REALTIME) - pass->now_seconds;
    double settle_seconds = pass->scan->config->settle_seconds;
    return age >= settle_seconds || age < -scanning - settle_seconds;
}

static ebb_status load_seen(struct pass *pass, ebb_error *error)
{
    struct path path = standing_seen_path(pass->scan->config->name);
    FILE *file = fopen(path.text, "re");
    if (!file)
        return errno == ENOENT ? EBB_OK
                               : fail_errno(error, EBB_FAILED, errno, "cannot read %s", path.text);
    char line[32];
    ebb_status status = EBB_OK;
    if (!fgets(line, sizeof line, file) || strcmp(line, SEEN_HEADER) != 0)
        status =
            fail(error, EBB_FAILED, "%s, in the state folder, is of another version", path.text);
    while (status == EBB_OK && fgets(line, sizeof line, file))
        if (!table_put(&pass->seen, strtoull(line, NULL, 16), 0))
            status = fail_memory(error);
    fclose(file);
    return status;
}

static ebb_status count_entry(void *context, const struct tree_entry *entry, ebb_error *error)
{
    struct pass *pass = context;
    struct scan *scan = pass->scan;
    if (S_ISDIR(entry->about->st_mode)) {
        struct path opened = path_format("/proc/self/fd/%d", entry->folder);
        if (inotify_add_watch(scan->inotify, opened.text, WATCHED_EVENTS) < 0 && errno != ENOENT)
            return fail_errno(error, EBB_FAILED, errno, "cannot watch %s", entry->path);
    } else if (!*entry->name) {
        return fail(error, EBB_INVALID, "%s is a file, and \"watch\" takes a folder", entry->path);
    } else if (!is_settled(pass, entry->about)) {
        scan->has_unsettled = true;
    } else if (!table_get(&pass->seen, fingerprint_entry(entry), NULL)) {
        scan->new_files++;
        scan->new_bytes += (uint64_t)entry->about->st_size;
    }
    return EBB_OK;
}

/* If the folder does not exist yet, its nearest existing parent is watched instead. */
static ebb_status count_new(struct pass *pass, ebb_error *error)
{
    const struct scan *scan = pass->scan;
    struct path path = path_format("%s", scan->config->watch);
    while (inotify_add_watch(scan->inotify, path.text, WATCHED_EVENTS) < 0 &&
           strlen(path_parent(path.text).text) < strlen(path.text))
        path = path_parent(path.text);
    ebb_status status = load_seen(pass, error);
    if (status == EBB_OK)
        status = walk_tree(scan->config->watch, WALK_SKIPS_HIDDEN, count_entry, pass, error);
    table_free(&pass->seen);
    return status;
}

static ebb_status copy_settled(void *context, const struct tree_entry *entry, ebb_error *error)
{
    struct pass *pass = context;
    if (pass->list && S_ISREG(entry->about->st_mode)) {
        if (!is_settled(pass, entry->about))
            return EBB_OK;
        fprintf(pass->list, "%" PRIx64 "\n", fingerprint_entry(entry));
    }
    return mirror_put(pass->mirror, entry, path_join(pass->to, entry->name).text, error);
}

static ebb_status copy_validation(const struct pass *pass, struct mirror *mirror, ebb_error *error)
{
    const struct scan *scan = pass->scan;
    struct path to = path_join(mirror->root.text, standing_validation(scan->config).text);
    struct pass all = {.scan = pass->scan, .mirror = mirror, .to = to.text};
    return walk_tree(scan->config->validation, WALK_SKIPS_HIDDEN | WALK_FOLLOWS_LINKS, copy_settled,
                     &all, error);
}

/* Links are left out: whoever can write in the folder must not choose what the daemon reads. */
static ebb_status copy_data(const struct pass *pass, struct mirror *mirror, ebb_error *error)
{
    const struct scan *scan = pass->scan;
    struct path list_path = path_join(scan->draft.folder, SEEN_NAME);
    struct output list;
    ebb_status status = output_open_stream(list_path.text, &list, error);
    if (status == EBB_OK) {
        fputs(SEEN_HEADER, list.stream);
        struct pass listed = {pass->scan, pass->now_seconds, .mirror = mirror,
                              .to = mirror->root.text, .list = list.stream};
        status = walk_tree(scan->config->watch, WALK_SKIPS_HIDDEN, copy_settled, &listed, error);
    }
    if (status == EBB_OK)
        status = output_commit(&list, error);
    output_close(&list);
    return status;
}

static ebb_status update_copy(const struct pass *pass, const char *part,
                              ebb_status (*copy)(const struct pass *, struct mirror *, ebb_error *),
                              ebb_error *error)
{
    const struct scan *scan = pass->scan;
    const char *name = scan->config->name;
    struct mirror mirror = {path_join(mirror_folder(name).text, part), scan->rules};
    TRY(mirror_link(name, part, &scan->draft, "in", error));
    ebb_status status = copy(pass, &mirror, error);
    if (status == EBB_OK)
        status = mirror_finish(&mirror, error);
    mirror_close(&mirror);
    return status;
}

ebb_status scan_folder(struct task *task, ebb_error *error)
{
    struct scan *scan = (struct scan *)task;
    struct pass pass = {scan, clock_read_seconds(CLOCK_REALTIME)};
    TRY(count_new(&pass, error));
    if (scan->new_files < scan->config->new_files || scan->new_bytes < scan->config->new_bytes ||
        (scan->has_unsettled && scan->may_postpone))
        return EBB_OK;
    scan->is_due = true;
    TRY(standing_check_apart(scan->config, error));
    TRY(draft_open(&scan->draft, scan->config->words, error));
    TRY(mirror_link(scan->config->name, "cache", &scan->draft, "", error));
    TRY(update_copy(&pass, STANDING_VALIDATION, copy_validation, error));
    TRY(update_copy(&pass, STANDING_DATA, copy_data, error));
    return draft_seal(&scan->draft, error);
}
