/*
 * Checks that a standing job does not train on its validation data. Its child sees only copies, so
 * the originals are compared here, before they are copied.
 */
#include "base/identity.h"
#include "base/table.h"
#include "tools/daemon/standing/standing.h"
#include "tools/service/job_flags.h"

#include <unistd.h>

static ebb_status note_trained(void *trained, const struct tree_entry *entry, ebb_error *error)
{
    return table_put(trained, inode_key(entry->about, 0), 0) ? EBB_OK : fail_memory(error);
}

static ebb_status refuse_trained(void *trained, const struct tree_entry *entry, ebb_error *error)
{
    if (!table_get(trained, inode_key(entry->about, 0), NULL))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "the validation data overlaps the training data: %s is inside both, so it would be "
                "trained on. Keep the two apart",
                entry->path);
}

static ebb_status check_paths(const struct standing_config *config, const char *val,
                              struct table *trained, ebb_error *error)
{
    const unsigned how = WALK_SKIPS_HIDDEN | WALK_FOLLOWS_LINKS;
    struct path data = path_join(config->watch, config->data);
    if (access(data.text, F_OK) != 0)
        return EBB_OK;
    TRY(walk_tree(data.text, WALK_SKIPS_HIDDEN, note_trained, trained, error));
    TRY(walk_tree(config->validation, how, refuse_trained, trained, error));
    return val && *val == '/' ? walk_tree(val, how, refuse_trained, trained, error) : EBB_OK;
}

ebb_status standing_check_apart(const struct standing_config *config, ebb_error *error)
{
    struct arguments arguments;
    struct table trained = {0};
    ebb_status status = job_flags_parse(config->words, &arguments, error);
    if (status == EBB_OK)
        status = check_paths(config, arguments.val, &trained, error);
    table_free(&trained);
    flags_free(&arguments);
    return status;
}
