/* Puts a result in the place of the deployed one. A reader finds the old or the new, whole. */
#include "tools/daemon/standing/standing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Whoever could read the old model can read the new. */
static struct copy_rules rules_like(const char *old_path)
{
    struct stat old;
    return (struct copy_rules){.mode = stat(old_path, &old) == 0 ? old.st_mode & 0666 : 0644};
}

static ebb_status replace_file(void *to, const struct tree_entry *entry, ebb_error *error)
{
    return copy_entry(entry, to, rules_like(to), error);
}

struct exchange {
    const char *from;
    struct path to, staged;
};

static ebb_status check_is_replaced(void *context, const struct tree_entry *entry, ebb_error *error)
{
    const struct exchange *exchange = context;
    if (access(path_join(exchange->from, entry->name).text, F_OK) == 0)
        return EBB_OK;
    return fail(error, EBB_FAILED,
                "%s would be lost, since the whole folder is replaced. Keep nothing else there",
                entry->path);
}

static ebb_status stage_entry(void *context, const struct tree_entry *entry, ebb_error *error)
{
    const struct exchange *exchange = context;
    return copy_entry(entry, path_join(exchange->staged.text, entry->name).text,
                      rules_like(path_join(exchange->to.text, entry->name).text), error);
}

static ebb_status exchange_folders(struct exchange *exchange, ebb_error *error)
{
    const char *to = exchange->to.text, *staged = exchange->staged.text;
    struct stat old;
    bool has_old = stat(to, &old) == 0;
    if (has_old)
        TRY(walk_tree(to, WALK_FOLLOWS_LINKS, check_is_replaced, exchange, error));
    TRY(walk_tree(exchange->from, 0, stage_entry, exchange, error));
    TRY(sync_folders(staged, error));
    if (chmod(staged, has_old ? old.st_mode & 0777 : 0755) != 0 ||
        renameat2(AT_FDCWD, staged, AT_FDCWD, to, has_old ? RENAME_EXCHANGE : 0) != 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot replace %s", to);
    return sync_folder(path_parent(to).text, error);
}

ebb_status standing_replace(const char *from, const char *to, ebb_error *error)
{
    struct stat about;
    if (stat(from, &about) != 0 || !S_ISDIR(about.st_mode)) {
        TRY(walk_tree(from, 0, replace_file, (char *)to, error));
        return sync_folder(path_parent(to).text, error);
    }
    size_t length = strlen(to);
    while (length > 1 && to[length - 1] == '/')
        length--;
    struct exchange exchange = {from, path_format("%.*s", (int)length, to)};
    exchange.staged = path_format("%s/.%s.ebbtrain-staged", path_parent(exchange.to.text).text,
                                  basename(exchange.to.text));
    remove_tree(exchange.staged.text); /* of a daemon that was killed */
    ebb_status status = exchange_folders(&exchange, error);
    remove_tree(exchange.staged.text);
    return status;
}
