/*
 * `ebbtrain job fetch`. A job's results have common names, such as labels.txt, so a fetch replaces
 * only files that an earlier fetch wrote. The files arrive in a hidden folder, and are moved into
 * place only after all of them have passed that check.
 */
#include "tools/client/client.h"

#include "base/files.h"
#include "base/identity.h"
#include "tools/service/transfer.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define RECEIPT_NAME ".ebbtrain-fetched"
#define RECEIPT_VERSION 1

struct fetch {
    struct path folder, arrivals;
    json_t *brought; /* the fingerprint of each file that a fetch has put there, by its name */
};

static ebb_status fingerprint(const char *path, json_int_t *value, ebb_error *error)
{
    uint64_t digest;
    TRY(path_fingerprint(path, &digest, error));
    *value = (json_int_t)(digest >> 11); /* as many bits as any reader of JSON keeps */
    return EBB_OK;
}

static ebb_status check_place(void *context, const struct tree_entry *entry, ebb_error *error)
{
    struct fetch *fetch = context;
    struct path path = path_join(fetch->folder.text, entry->name);
    if (S_ISDIR(entry->about->st_mode))
        return EBB_OK;
    json_int_t arrived, present;
    TRY(fingerprint(entry->path, &arrived, error));
    if (access(path.text, F_OK) == 0) {
        TRY(fingerprint(path.text, &present, error));
        const json_t *earlier = json_object_get(fetch->brought, entry->name);
        if (present != arrived && !(earlier && present == json_integer_value(earlier)))
            return fail(error, EBB_INVALID,
                        "%s would be replaced, and is not what a fetch put there. Move that file, "
                        "or name another folder with --out",
                        path.text);
    }
    return json_object_set_new(fetch->brought, entry->name, json_integer(arrived))
               ? fail_memory(error)
               : EBB_OK;
}

static ebb_status move_into_place(void *context, const struct tree_entry *entry, ebb_error *error)
{
    const struct fetch *fetch = context;
    struct path path = path_join(fetch->folder.text, entry->name);
    if (S_ISDIR(entry->about->st_mode))
        return make_folder(path.text, error);
    struct stat replaced;
    if (stat(path.text, &replaced) == 0)
        chmod(entry->path, replaced.st_mode & ACCESSPERMS);
    if (rename(entry->path, path.text) != 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot write %s", path.text);
    print_line(stdout, "%s", path.text);
    /* Make the file durable, since the user may remove the daemon's copy next. */
    return sync_folder(path_parent(path.text).text, error);
}

static ebb_status deliver(struct fetch *fetch, ebb_error *error)
{
    struct path path = path_join(fetch->folder.text, RECEIPT_NAME);
    json_t *receipt = NULL;
    load_json(path.text, RECEIPT_VERSION, &receipt, NULL);
    json_t *listed = json_object_get(receipt, "files");
    fetch->brought = json_is_object(listed) ? json_incref(listed) : json_object();
    json_decref(receipt);
    TRY(walk_tree(fetch->arrivals.text, 0, check_place, fetch, error));
    TRY(walk_tree(fetch->arrivals.text, 0, move_into_place, fetch, error));
    return save_json(path.text,
                     JSON_OBJECT({"version", json_integer(RECEIPT_VERSION)},
                                 {"files", json_incref(fetch->brought)}),
                     error);
}

static ebb_status receive(const struct call *call, const char *folder, ebb_error *error)
{
    int socket;
    TRY(call_open(call, json_object(), &socket, error));
    ebb_status status = call_read_reply(socket, NULL, error);
    if (status == EBB_OK)
        status = make_folder(folder, error);
    if (status == EBB_OK)
        status = transfer_receive(socket, folder, (struct copy_rules){0}, error);
    close(socket);
    return status;
}

ebb_status job_fetch(const struct call *call, ebb_error *error)
{
    struct fetch fetch = {call->out ? path_format("%s", call->out)
                                    : path_format("ebbtrain-runs/job-%" PRIu64, call->id)};
    const char *ending = strrchr(basename(fetch.folder.text), '.');
    if (ending && (strcmp(ending, ".onnx") == 0 || strcmp(ending, ".safetensors") == 0))
        return fail(error, EBB_INVALID,
                    "--out %s: fetch takes a folder; the files keep the names that they were "
                    "submitted with",
                    fetch.folder.text);
    fetch.arrivals = path_format("%s/.ebbtrain-job-%" PRIu64, fetch.folder.text, call->id);
    remove_tree(fetch.arrivals.text); /* of a fetch that was killed */
    ebb_status status = receive(call, fetch.arrivals.text, error);
    if (status == EBB_OK)
        status = deliver(&fetch, error);
    remove_tree(fetch.arrivals.text);
    json_decref(fetch.brought);
    return status;
}
