#include "runtime/engine/profile/profile.h"

#include "base/folders.h"
#include "base/output.h"
#include "base/sizes.h"
#include "base/system.h"
#include "io/wear.h"
#include "ops/blas.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define FORMAT_VERSION 1
#define MAX_FILE_BYTES (256 * KIB)

const uint64_t profile_transfer_bytes[EBB_TRANSFER_SIZES] = {16 * KIB, 256 * KIB, 4 * MIB};

struct task_time *profile_find_task(const struct profile *profile, uint64_t signature)
{
    uint64_t index;
    return table_get(&profile->task_index, signature, &index) ? &profile->tasks.items[index] : NULL;
}

bool profile_add_task(struct profile *profile, struct task_time time)
{
    uint64_t index;
    if (table_get(&profile->task_index, time.signature, &index) && index < profile->tasks.count) {
        profile->tasks.items[index] = time;
        return true;
    }
    return vector_push(&profile->tasks, time) &&
           table_put(&profile->task_index, time.signature, profile->tasks.count - 1);
}

ebb_status profile_may_measure(const struct profile *profile, const char *what, ebb_error *error)
{
    if (!profile->is_foreign)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s lacks %s, and stands for another board, thread count or release (%s). Run "
                "`ebbtrain profile` there, with the same model, --batch and training flags",
                profile->path, what, profile->cpu);
}

void profile_discard(struct profile *profile, const struct board *board)
{
    if (board->options->profile_path || !profile->path)
        return;
    remove(profile->path);
    profile->path = NULL;
}

void profile_free(struct profile *profile)
{
    vector_free(&profile->storage);
    vector_free(&profile->tasks);
    table_free(&profile->task_index);
}

/* Text that was cut short might end inside a character, and could not be written back. */
static ebb_status keep_text(char *kept, size_t capacity, const char *key, const char *text,
                            ebb_error *error)
{
    if (snprintf(kept, capacity, "%s", text) < (int)capacity && text[0])
        return EBB_OK;
    return fail(error, EBB_INVALID, "\"%s\" must have 1 to %zu bytes", key, capacity - 1);
}

static ebb_status read_wear(struct storage_profile *storage, json_t *object, ebb_error *error)
{
    const char *kind = WEAR_UNKNOWN_KIND;
    double allowance = 0;
    json_error_t problem;
    if (json_unpack_ex(object, &problem, 0, "{s?s, s?F}", "kind", &kind,
                       "write_allowance_bytes_per_day", &allowance) != 0)
        return fail(error, EBB_INVALID, "in \"storage\": %s", problem.text);
    if (allowance != 0 && (allowance < 1 || allowance >= (double)INT64_MAX))
        return fail(error, EBB_INVALID, "the write allowance of \"%s\" is out of range",
                    storage->name);
    storage->write_allowance_bytes_per_day = (uint64_t)allowance;
    return keep_text(storage->kind, sizeof storage->kind, "kind", kind, error);
}

static ebb_status read_power(struct profile *profile, json_t *object, ebb_error *error)
{
    struct power_profile *power = &profile->power;
    const char *source;
    int is_measured, awaits_storage = false;
    json_error_t problem;
    if (json_unpack_ex(object, &problem, 0, "{s:F, s:F, s:F, s:b, s:s, s?b}", "idle_watts",
                       &power->idle_watts, "compute_watts", &power->compute_watts, "storage_watts",
                       &power->storage_watts, "is_measured", &is_measured, "source", &source,
                       "awaits_storage", &awaits_storage) != 0)
        return fail(error, EBB_INVALID, "in \"power\": %s", problem.text);
    TRY(check_watts("\"idle_watts\"", power->idle_watts, error));
    TRY(check_watts("\"compute_watts\"", power->compute_watts, error));
    TRY(check_watts("\"storage_watts\"", power->storage_watts, error));
    power->is_measured = is_measured;
    profile->power_awaits_storage = awaits_storage;
    return keep_text(power->source, sizeof power->source, "source", source, error);
}

static ebb_status read_storage(struct profile *profile, json_t *object, ebb_error *error)
{
    struct storage_profile storage = {0};
    const char *name;
    json_error_t problem;
    double *reads = storage.bytes_per_second[READING], *writes = storage.bytes_per_second[WRITING];
    if (json_unpack_ex(object, &problem, 0, "{s:s, s:F, s:F, s:[FFF], s:[FFF], s:F}", "name", &name,
                       "read_latency_seconds", &storage.latency_seconds[READING],
                       "write_latency_seconds", &storage.latency_seconds[WRITING],
                       "read_bytes_per_second", &reads[0], &reads[1], &reads[2],
                       "write_bytes_per_second", &writes[0], &writes[1], &writes[2],
                       "cpu_seconds_per_byte", &storage.cpu_seconds_per_byte) != 0)
        return fail(error, EBB_INVALID, "in \"storage\": %s", problem.text);
    for (int direction = READING; direction <= WRITING; direction++)
        for (int size = 0; size < EBB_TRANSFER_SIZES; size++)
            if (storage.bytes_per_second[direction][size] <= 0 ||
                storage.latency_seconds[direction] < 0 || storage.cpu_seconds_per_byte < 0)
                return fail(error, EBB_INVALID, "a rate or time of \"%s\" is out of range", name);
    TRY(keep_text(storage.name, sizeof storage.name, "name", name, error));
    TRY(read_wear(&storage, object, error));
    return vector_push(&profile->storage, storage) ? EBB_OK : fail_memory(error);
}

static ebb_status read_document(struct profile *profile, const struct board *board, json_t *root,
                                ebb_error *error)
{
    int version, threads;
    const char *release, *cpu, *blas, *key;
    json_t *storage, *tasks, *item;
    json_error_t problem;
    if (json_unpack(root, "{s:i}", "version", &version) == 0 && version != FORMAT_VERSION)
        return fail(error, EBB_INVALID, "it has version %d, and this release reads version %d",
                    version, FORMAT_VERSION);
    if (json_unpack_ex(root, &problem, 0, "{s:i, s:s, s:s, s:s, s:i, s:F, s:o, s:o}", "version",
                       &version, "release", &release, "cpu", &cpu, "blas", &blas, "threads",
                       &threads, "sgemm_flops_per_second", &profile->sgemm_flops_per_second,
                       "storage", &storage, "task_seconds", &tasks) != 0)
        return fail(error, EBB_INVALID, "%s", problem.text);
    if (json_unpack(root, "{s?i}", "best_threads", &profile->best_threads) != 0 ||
        profile->best_threads < 0)
        return fail(error, EBB_INVALID, "\"best_threads\" is not a count");
    json_t *power = json_object_get(root, "power");
    if (power)
        TRY(read_power(profile, power, error));
    size_t index;
    json_array_foreach (storage, index, item)
        TRY(read_storage(profile, item, error));
    json_object_foreach (tasks, key, item) {
        struct task_time time = {strtoull(key, NULL, 16), json_number_value(item)};
        if (!json_is_number(item) || time.seconds < 0)
            return fail(error, EBB_INVALID, "the time of task \"%s\" is not one", key);
        if (!profile_add_task(profile, time))
            return fail_memory(error);
    }
    profile->threads = threads;
    profile->is_foreign = strcmp(release, ebb_version()) != 0 || strcmp(cpu, profile->cpu) != 0 ||
                          strcmp(blas, profile->blas) != 0 || threads != board->threads;
    snprintf(profile->cpu, sizeof profile->cpu, "%s", cpu);
    snprintf(profile->blas, sizeof profile->blas, "%s", blas);
    return EBB_OK;
}

static ebb_status read_file(struct profile *profile, const struct board *board, ebb_error *error)
{
    struct stat status;
    if (!profile->path || stat(profile->path, &status) != 0)
        return EBB_OK;
    if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size > MAX_FILE_BYTES)
        return fail(error, EBB_INVALID, "it is not a file of at most %s",
                    format_bytes(MAX_FILE_BYTES).text);
    json_error_t problem;
    json_t *root = json_load_file(profile->path, 0, &problem);
    if (!root)
        return fail(error, EBB_INVALID, "%s", problem.text);
    ebb_status result = read_document(profile, board, root, error);
    json_decref(root);
    return result;
}

static const char *cache_path(const struct profile *profile, struct board *board)
{
    uint64_t key = fingerprint_text(ebb_version(), (uint64_t)board->threads);
    key = fingerprint_text(profile->cpu, fingerprint_text(profile->blas, key));
    return board_cache_path(board, "profile", key, "json");
}

static void start_empty(struct profile *profile, struct board *board)
{
    *profile = (struct profile){.path = board->options->profile_path};
    system_cpu_name(profile->cpu, sizeof profile->cpu);
    blas_describe(profile->blas, sizeof profile->blas);
    if (!profile->path)
        profile->path = cache_path(profile, board);
}

ebb_status profile_load(struct profile *profile, struct board *board, ebb_error *error)
{
    start_empty(profile, board);
    ebb_error problem;
    ebb_status status = read_file(profile, board, &problem);
    bool is_named = board->options->profile_path != NULL;
    if (status != EBB_OK && is_named)
        return fail(error, status, "%s is not a profile: %s", profile->path, problem.message);
    if (is_named && !board->options->remeasure && profile->is_foreign &&
        profile->threads != board->threads)
        return fail(error, EBB_INVALID,
                    "%s was measured on another board or thread count: add --threads %d",
                    profile->path, profile->threads);
    /* An unusable cached file is dropped, but a named one only if measuring was asked for. */
    if (status != EBB_OK || (profile->is_foreign && (!is_named || board->options->remeasure))) {
        profile_free(profile);
        start_empty(profile, board);
    }
    return EBB_OK;
}

int profile_kept_threads(struct board *board)
{
    struct profile profile;
    ebb_error problem;
    start_empty(&profile, board);
    bool is_read = read_file(&profile, board, &problem) == EBB_OK;
    int threads = is_read ? profile.best_threads : 0;
    /* A named file's times are for the thread count that it has, so no other count is tried. */
    if (!threads && board->options->profile_path && (!is_read || profile.threads))
        threads = board->threads;
    profile_free(&profile);
    return threads;
}

static bool write_task_times(const struct profile *profile, bool used, json_t *times)
{
    FOR_EACH (time, &profile->tasks) {
        char key[17];
        snprintf(key, sizeof key, "%016" PRIx64, time->signature);
        if (time->is_used == used && json_object_size(times) < PROFILE_MAX_TASKS &&
            json_object_set_new(times, key, json_real(time->seconds)) != 0)
            return false;
    }
    return true;
}

static json_t *write_storage(const struct storage_profile *storage)
{
    const double *reads = storage->bytes_per_second[READING];
    const double *writes = storage->bytes_per_second[WRITING];
    return json_pack("{s:s, s:s, s:I, s:f, s:f, s:[fff], s:[fff], s:f}", "name", storage->name,
                     "kind", storage->kind, "write_allowance_bytes_per_day",
                     (json_int_t)storage->write_allowance_bytes_per_day, "read_latency_seconds",
                     storage->latency_seconds[READING], "write_latency_seconds",
                     storage->latency_seconds[WRITING], "read_bytes_per_second", reads[0], reads[1],
                     reads[2], "write_bytes_per_second", writes[0], writes[1], writes[2],
                     "cpu_seconds_per_byte", storage->cpu_seconds_per_byte);
}

static json_t *write_power(const struct profile *profile)
{
    const struct power_profile *power = &profile->power;
    return json_pack("{s:f, s:f, s:f, s:b, s:s, s:b}", "idle_watts", power->idle_watts,
                     "compute_watts", power->compute_watts, "storage_watts", power->storage_watts,
                     "is_measured", power->is_measured, "source", power->source, "awaits_storage",
                     profile->power_awaits_storage);
}

static char *write_document(const struct profile *profile, const struct board *board)
{
    json_t *storage = json_array(), *times = json_object();
    bool complete =
        write_task_times(profile, true, times) && write_task_times(profile, false, times);
    FOR_EACH (device, &profile->storage)
        complete &= json_array_append_new(storage, write_storage(device)) == 0;
    json_t *root =
        json_pack("{s:i, s:s, s:s, s:s, s:i, s:f, s:o, s:o}", "version", FORMAT_VERSION, "release",
                  ebb_version(), "cpu", profile->cpu, "blas", profile->blas, "threads",
                  board->threads, "sgemm_flops_per_second", profile->sgemm_flops_per_second,
                  "storage", storage, "task_seconds", times);
    if (profile->power.source[0])
        complete &= json_object_set_new(root, "power", write_power(profile)) == 0;
    if (profile->best_threads)
        complete &=
            json_object_set_new(root, "best_threads", json_integer(profile->best_threads)) == 0;
    char *text = complete ? json_dumps(root, JSON_INDENT(1)) : NULL;
    json_decref(root);
    return text;
}

ebb_status profile_save(struct profile *profile, const struct board *board, ebb_error *error)
{
    if (!profile->has_changed || !profile->path)
        return EBB_OK;
    profile->has_changed = false;
    bool is_named = board->options->profile_path != NULL;
    if (!is_named)
        make_private_parents(profile->path);
    char *text = write_document(profile, board);
    ebb_error problem;
    ebb_status status =
        text ? output_whole(profile->path, text, strlen(text), &problem) : fail_memory(&problem);
    free(text);
    if (status != EBB_OK && is_named)
        return fail(error, status, "%s", problem.message);
    if (status != EBB_OK) {
        board_notify(board, "the profile is not kept for the next run: %s", problem.message);
        profile->path = NULL;
    }
    return EBB_OK;
}
