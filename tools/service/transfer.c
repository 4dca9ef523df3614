#include "tools/service/transfer.h"

#include "tools/service/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define MOST_NAME_BYTES 1024
#define MOST_DEPTH 32
#define MOST_ENTRIES 2000000

ebb_status transfer_check_name(const char *name, ebb_error *error)
{
    if (strlen(name) > MOST_NAME_BYTES)
        return fail(error, EBB_INVALID, "the name '%.60s...' is longer than %d bytes", name,
                    MOST_NAME_BYTES);
    const char *part = name;
    for (int depth = 0; depth < MOST_DEPTH; depth++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") >= length)
            return fail(error, EBB_INVALID,
                        "'%s' is not a name inside the job's folder: it is absolute, or has a "
                        "part that is empty, '.' or '..'",
                        name);
        if (!part[length])
            return EBB_OK;
        part += length + 1;
    }
    return fail(error, EBB_INVALID, "'%s' is more than %d folders deep", name, MOST_DEPTH);
}

/* ---- Sending ---- */

struct sending {
    int socket;
    const char *name;
};

static ebb_status send_contents(int socket, int file, const struct tree_entry *entry,
                                ebb_error *error)
{
    for (off_t offset = 0; offset < entry->about->st_size;) {
        ssize_t sent =
            sendfile(socket, file, &offset, (size_t)MIN(entry->about->st_size - offset, 1 << 21));
        if (sent == 0)
            return fail(error, EBB_INVALID, "%s shrank while it was sent", entry->path);
        if (sent < 0 && errno != EINTR)
            return fail_errno(error, EBB_FAILED, errno, "cannot send %s", entry->path);
        posix_fadvise(file, 0, offset, POSIX_FADV_DONTNEED);
    }
    return EBB_OK;
}

static ebb_status send_entry(void *context, const struct tree_entry *entry, ebb_error *error)
{
    const struct sending *sending = context;
    struct path name =
        *sending->name ? path_join(sending->name, entry->name) : path_format("%s", entry->name);
    if (!*sending->name && !*entry->name)
        return EBB_OK;
    json_t *text = json_string(name.text);
    if (!text)
        return fail(error, EBB_INVALID, "the name of %s is not UTF-8; rename it", entry->path);
    if (S_ISDIR(entry->about->st_mode))
        return wire_send(sending->socket, JSON_OBJECT({"folder", text}), error);

    json_t *header =
        JSON_OBJECT({"file", text}, {"bytes", json_count((uint64_t)entry->about->st_size)});
    int file;
    ebb_status status = open_entry(entry, &file, error);
    if (status != EBB_OK) {
        json_decref(header);
        return status;
    }
    status = wire_send(sending->socket, header, error);
    if (status == EBB_OK)
        status = send_contents(sending->socket, file, entry, error);
    close(file);
    return status;
}

ebb_status transfer_send(int socket, const char *path, const char *name, unsigned how,
                         ebb_error *error)
{
    return walk_tree(path, how, send_entry, &(struct sending){socket, name}, error);
}

ebb_status transfer_send_end(int socket, ebb_error *error)
{
    return wire_send(socket, JSON_OBJECT({"end", json_true()}), error);
}

/* ---- Receiving ---- */

static ebb_status receive_entry(int socket, const json_t *header, const char *folder,
                                struct copy_rules rules, ebb_error *error)
{
    const json_t *bytes = json_object_get(header, "bytes");
    bool is_file = *member_text(header, "file");
    const char *name = member_text(header, is_file ? "file" : "folder");
    if (!*name || (is_file && (!json_is_integer(bytes) || json_integer_value(bytes) < 0)))
        return fail(error, EBB_INVALID,
                    "expected \"file\" with a count of \"bytes\", \"folder\" or \"end\"");
    TRY(transfer_check_name(name, error));
    struct path path = path_join(folder, name);
    if (!is_file)
        return make_folder(path.text, error);
    TRY(make_folder(path_parent(path.text).text, error));
    return copy_into(socket, member_count(header, "bytes"), path.text, rules, error);
}

ebb_status transfer_receive(int socket, const char *folder, struct copy_rules rules,
                            ebb_error *error)
{
    for (int count = 0; count <= MOST_ENTRIES; count++) {
        json_t *header;
        TRY(wire_receive(socket, MOST_REQUEST_BYTES, &header, error));
        bool is_end = json_is_true(json_object_get(header, "end"));
        ebb_status status = is_end ? EBB_OK : receive_entry(socket, header, folder, rules, error);
        json_decref(header);
        if (is_end || status != EBB_OK)
            return status;
    }
    return fail(error, EBB_INVALID, "a job has at most %d files and folders", MOST_ENTRIES);
}
