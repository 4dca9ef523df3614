/* One file into the cache. It grows as blobs/CHECKSUM.incomplete, and is renamed once it matches.
 */
#include "model/formats/hub/download/client.h"

#include "base/files.h"
#include "base/folders.h"
#include "base/sizes.h"
#include "model/formats/gguf/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* A card that is full to the last block stops the whole system. */
#define KEPT_FREE_BYTES (64 * MIB)
#define LEAST_SHOWN_BYTES MIB

struct transfer {
    struct client *client;
    const struct remote_file *remote;
    struct file file;
    struct checksum *checksum; /* of the first `done` bytes */
    uint64_t first, done;
    uint64_t position; /* in the file, of the answer's next byte */
    bool has_body;
    ebb_status status;
    ebb_error *error;
};

static struct hub_path blob_path(const struct client *client, const struct remote_file *file,
                                 const char *ending)
{
    return repository_path(client->repository, "blobs/%s%s", file->checksum, ending);
}

static uint64_t bytes_at(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 ? (uint64_t)about.st_size : 0;
}

static bool is_cached(const struct client *client, const struct remote_file *file)
{
    struct hub_path path = blob_path(client, file, "");
    return snapshot_has(client->repository, file->name) ||
           (access(path.text, F_OK) == 0 && bytes_at(path.text) == file->bytes);
}

ebb_status transfer_check_room(const struct client *client, const struct remote_file *files,
                               size_t count, ebb_error *error)
{
    uint64_t needed = 0;
    for (const struct remote_file *file = files; file < files + count; file++) {
        uint64_t partial = bytes_at(blob_path(client, file, ".incomplete").text);
        if (!is_cached(client, file))
            needed = MIN(needed + file->bytes - MIN(partial, file->bytes), (uint64_t)INT64_MAX);
    }
    struct hub_path blobs = repository_path(client->repository, "blobs");
    TRY(make_folder(blobs.text, error));
    struct statvfs disk;
    if (!needed || statvfs(blobs.text, &disk) != 0 || !disk.f_blocks ||
        needed + KEPT_FREE_BYTES <= disk.f_bavail * disk.f_frsize)
        return EBB_OK;
    return fail(error, EBB_FAILED,
                "no space: it needs %s and %s to spare, and %s has %s free. Make room, or set "
                "HF_HOME to a folder on another disk",
                format_bytes(needed).text, format_bytes(KEPT_FREE_BYTES).text,
                client->repository->root, format_bytes(disk.f_bavail * disk.f_frsize).text);
}

/* ---- Receiving ---- */

/* Converters write a GGUF file's architecture first, so its first bytes tell whether it will do. */
static ebb_status check_first_bytes(const char *bytes, size_t count, ebb_error *error)
{
    static const char key[] = "general.architecture\x08\0\0"; /* and the type of a string */
    const size_t key_offset = 32, name_offset = key_offset + sizeof key + sizeof(uint64_t);
    char name[64] = "";
    uint64_t length;
    if (count < name_offset + sizeof name || memcmp(bytes, "GGUF", 4) != 0 ||
        memcmp(bytes + key_offset, key, sizeof key) != 0)
        return EBB_OK;
    memcpy(&length, bytes + name_offset - sizeof length, sizeof length);
    memcpy(name, bytes + name_offset, MIN(length, sizeof name - 1));
    if (gguf_family_named(name))
        return EBB_OK;
    error_set(error, EBB_INVALID,
              "the architecture '%s' is not supported in GGUF. These are:", name);
    gguf_list_families(error);
    return EBB_INVALID;
}

static void show(const struct transfer *transfer)
{
    const struct hub_request *request = transfer->client->request;
    if (request->progress && transfer->remote->bytes >= LEAST_SHOWN_BYTES)
        request->progress(request->context, transfer->first, transfer->done,
                          transfer->remote->bytes);
}

/* A server that ignores the range sends the whole file, and what is here already is skipped. */
static ebb_status store(struct transfer *transfer, const struct http_reply *reply,
                        const char *bytes, size_t count, ebb_error *error)
{
    if (!transfer->has_body)
        transfer->position = reply->status == 206 ? (uint64_t)reply->range_start : 0;
    transfer->has_body = true;
    if (transfer->position > transfer->done || count > transfer->remote->bytes - transfer->position)
        return fail(error, EBB_FAILED, "the server sent other bytes than were asked for");
    if (transfer->position == 0)
        TRY(check_first_bytes(bytes, count, error));
    size_t known = MIN(count, transfer->done - transfer->position);
    transfer->position += count;
    if (known == count)
        return EBB_OK;
    TRY(file_write(&transfer->file, transfer->done, bytes + known, count - known, error));
    transfer->client->http->checksum_add(transfer->checksum, bytes + known, count - known);
    transfer->done += count - known;
    show(transfer);
    return EBB_OK;
}

static bool receive(void *context, const struct http_reply *reply, const void *bytes, size_t count)
{
    struct transfer *transfer = context;
    transfer->status = store(transfer, reply, bytes, count, transfer->error);
    return transfer->status == EBB_OK;
}

static bool goes_on(void *transfer)
{
    return client_goes_on(((struct transfer *)transfer)->client);
}

static ebb_status receive_rest(struct transfer *transfer, ebb_error *error)
{
    const struct client *client = transfer->client;
    struct hub_path url = client_file_url(client, transfer->remote->name);
    show(transfer);
    for (int failures = 0; transfer->done < transfer->remote->bytes;) {
        const struct http_request request = {url.text,       *client->token ? client->token : NULL,
                                             transfer->done, receive,
                                             goes_on,        transfer};
        struct http_reply reply;
        transfer->has_body = false;
        enum http_outcome outcome = client->http->send(client->session, &request, &reply);
        TRY(transfer->status);
        if (transfer->done == transfer->remote->bytes)
            break;
        if (transfer->done > request.offset)
            failures = 0;
        if (outcome == HTTP_ANSWERED && reply.status / 100 == 2) {
            outcome = HTTP_BROKEN;
            snprintf(reply.failure, sizeof reply.failure, "the file ends early");
        }
        TRY(client_recover(client, outcome, &reply, &failures, error));
    }
    return EBB_OK;
}

/* ---- Checking ---- */

/* Git puts a header in front of what it sums. */
static ebb_status sum_what_is_here(struct transfer *transfer, ebb_error *error)
{
    const struct http *http = transfer->client->http;
    char chunk[32 * KIB];
    if (strlen(transfer->remote->checksum) != 64) {
        int length = snprintf(chunk, sizeof chunk, "blob %" PRIu64, transfer->remote->bytes);
        http->checksum_add(transfer->checksum, chunk, (size_t)length + 1);
    }
    for (transfer->done = 0; transfer->done < transfer->first;) {
        size_t count = MIN(sizeof chunk, transfer->first - transfer->done);
        if (transfer->done % MIB == 0)
            file_prefetch(&transfer->file, transfer->done, MIB);
        TRY(client_sleep(transfer->client, 0, error));
        TRY(file_read(&transfer->file, transfer->done, chunk, count, error));
        file_drop_cache(&transfer->file, transfer->done, count);
        http->checksum_add(transfer->checksum, chunk, count);
        transfer->done += count;
    }
    return EBB_OK;
}

/* Completes the partial file. One that then does not match is removed. */
static ebb_status complete(struct transfer *transfer, const char *path, bool *matches,
                           ebb_error *error)
{
    const struct http *http = transfer->client->http;
    int descriptor = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot write %s", path);
    TRY(file_adopt(&transfer->file, descriptor, strdup(path), error));
    transfer->first = transfer->file.bytes = bytes_at(path);
    transfer->checksum = http->checksum_start(strlen(transfer->remote->checksum) == 64);
    ebb_status status = transfer->checksum ? sum_what_is_here(transfer, error) : fail_memory(error);
    if (status == EBB_OK)
        status = receive_rest(transfer, error);
    char sum[CHECKSUM_CHARS] = "";
    if (transfer->checksum)
        http->checksum_finish(transfer->checksum, sum);
    *matches = strcmp(sum, transfer->remote->checksum) == 0;
    if (status == EBB_OK && *matches)
        status = file_flush(&transfer->file, error);
    if (status == EBB_OK && *matches)
        status = file_sync(&transfer->file, error);
    if (!*matches && (status == EBB_OK || transfer->file.bytes == 0))
        unlink(path);
    file_close(&transfer->file);
    return status;
}

static ebb_status download(struct client *client, const struct remote_file *file, ebb_error *error)
{
    struct hub_path partial = blob_path(client, file, ".incomplete");
    for (bool matches = false; !matches;) {
        TRY(transfer_check_room(client, file, 1, error));
        struct transfer transfer = {client, file, .error = error};
        if (file->bytes >= LEAST_SHOWN_BYTES)
            client_note(client, "downloading %s of %s, %s", file->name, client->repository->id,
                        format_bytes(file->bytes).text);
        TRY(complete(&transfer, partial.text, &matches, error));
        /* A power cut may have damaged what an earlier try left, so that deserves a fresh start. */
        if (!matches && (transfer.first == 0 || access(partial.text, F_OK) == 0))
            return fail(error, EBB_FAILED,
                        "it does not match its checksum, and was discarded. Try again");
    }
    if (rename(partial.text, blob_path(client, file, "").text) != 0)
        return fail_errno(error, EBB_FAILED, errno, "cannot rename %s", partial.text);
    return sync_folder(repository_path(client->repository, "blobs").text, error);
}

/* ---- Locking ---- */

/* It is the lock that huggingface_hub takes, which may remove the file as it lets go. */
static ebb_status lock_blob(const struct client *client, const struct remote_file *file,
                            int *descriptor, ebb_error *error)
{
    struct hub_path path;
    size_t length = (size_t)snprintf(path.text, sizeof path.text, "%s/.locks/%s",
                                     client->repository->root, client->repository->folder);
    TRY(make_folder(path.text, error));
    snprintf(path.text + length, sizeof path.text - length, "/%s.lock", file->checksum);
    for (bool has_told = false;; has_told = true) {
        struct stat about;
        *descriptor = open(path.text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        int number = *descriptor < 0 || flock(*descriptor, LOCK_EX | LOCK_NB) != 0 ? errno : 0;
        if (!number && fstat(*descriptor, &about) == 0 && about.st_nlink > 0)
            return EBB_OK;
        if (*descriptor >= 0)
            close(*descriptor);
        if (number && number != EWOULDBLOCK)
            return fail_errno(error, EBB_FAILED, number, "cannot lock %s", path.text);
        if (!has_told)
            client_note(client, "waiting for another download of %s", file->name);
        TRY(client_sleep(client, 0.1, error));
    }
}

ebb_status transfer_file(struct client *client, const struct remote_file *file, ebb_error *error)
{
    if (snapshot_has(client->repository, file->name))
        return EBB_OK;
    int lock;
    TRY(lock_blob(client, file, &lock, error));
    ebb_status status = is_cached(client, file) ? EBB_OK : download(client, file, error);
    if (status == EBB_OK)
        status = snapshot_link(client->repository, file->name, file->checksum, error);
    close(lock);
    if (status != EBB_OK)
        error_prefix(error, "%s", file->name);
    return status;
}
