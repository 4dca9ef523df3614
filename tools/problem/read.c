#include "tools/problem/read.h"

#include "tools/console.h"

#include <errno.h>
#include <math.h>

struct reader {
    struct problem_file *file;
    VECTOR(uint32_t) ids; /* the current task's reads, writes and overwrites */
    ebb_error *error;
};

/* Takes an object apart as json_unpack() does. Other keys are ignored. */
static ebb_status unpack(json_t *object, ebb_error *error, const char *format, ...)
{
    json_error_t failure;
    va_list arguments;
    va_start(arguments, format);
    int result = json_vunpack_ex(object, &failure, 0, format, arguments);
    va_end(arguments);
    return result == 0 ? EBB_OK : fail(error, EBB_INVALID, "%s", failure.text);
}

static ebb_status get_whole(const json_t *value, const char *name, double limit, uint64_t *whole,
                            ebb_error *error)
{
    double number = json_is_number(value) ? json_number_value(value) : -1;
    if (number < 0 || number > limit || number != floor(number))
        return fail(error, EBB_INVALID, "\"%s\" takes whole numbers from 0 to %.0f", name, limit);
    *whole = (uint64_t)number;
    return EBB_OK;
}

static ebb_status read_name(struct reader *reader, const json_t *object, name_list *names)
{
    struct region *strings = &reader->file->strings;
    const char *given = json_string_value(json_object_get(object, "name"));
    const char *name =
        given ? region_string(strings, given) : region_format(strings, "%zu", names->count);
    return name && vector_push(names, name) ? EBB_OK : fail_memory(reader->error);
}

static ebb_status read_tensor(struct reader *reader, json_t *object)
{
    json_t *bytes;
    int persistent = 0;
    TRY(unpack(object, reader->error, "{s:o, s?b}", "bytes", &bytes, "persistent", &persistent));
    struct ebb_problem_tensor tensor = {sizeof tensor, .persistent = persistent};
    TRY(get_whole(bytes, "bytes", 0x1p52, &tensor.bytes, reader->error));
    TRY(read_name(reader, object, &reader->file->tensor_names));
    return ebb_problem_add_tensor(reader->file->problem, &tensor, reader->error);
}

static ebb_status read_ids(struct reader *reader, const json_t *array, const char *name,
                           bool nullable)
{
    if (array && !json_is_array(array))
        return fail(reader->error, EBB_INVALID, "\"%s\" must be a list of tensors' indices", name);
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        uint64_t id = EBB_NO_TENSOR;
        if (!nullable || !json_is_null(item))
            TRY(get_whole(item, name, EBB_NO_TENSOR - 1, &id, reader->error));
        if (!vector_push(&reader->ids, (uint32_t)id))
            return fail_memory(reader->error);
    }
    return EBB_OK;
}

static ebb_status describe_task(struct reader *reader, json_t *object,
                                struct ebb_problem_task *task)
{
    json_t *seconds, *reads, *writes, *overwrites = NULL;
    int once = 0;
    json_int_t group = 0;
    TRY(unpack(object, reader->error, "{s?I}", "group", &group));
    TRY(unpack(object, reader->error, "{s:o, s:o, s:o, s?o, s?b}", "seconds", &seconds, "reads",
               &reads, "writes", &writes, "overwrites", &overwrites, "once", &once));
    *task = (struct ebb_problem_task){sizeof *task, .read_count = json_array_size(reads),
                                      .write_count = json_array_size(writes), .once = once,
                                      .group = (uint64_t)group};
    if (!json_is_number(seconds))
        return fail(reader->error, EBB_INVALID, "\"seconds\" must be a number");
    task->seconds = json_number_value(seconds);
    TRY(read_name(reader, object, &reader->file->task_names));
    reader->ids.count = 0;
    TRY(read_ids(reader, reads, "reads", false));
    TRY(read_ids(reader, writes, "writes", false));
    TRY(read_ids(reader, overwrites, "overwrites", true));
    if (overwrites && json_array_size(overwrites) != task->write_count)
        return fail(reader->error, EBB_INVALID,
                    "\"overwrites\" needs a tensor or null for each write");
    if (reader->ids.count == 0)
        return EBB_OK;
    task->reads = reader->ids.items;
    task->writes = task->reads + task->read_count;
    task->overwrites = overwrites ? task->writes + task->write_count : NULL;
    return EBB_OK;
}

static ebb_status read_storage(struct reader *reader, json_t *object)
{
    struct ebb_problem_storage storage = {sizeof storage};
    double latency_seconds = 0;
    TRY(unpack(object, reader->error, "{s?F}", "latency_seconds", &latency_seconds));
    storage.read_latency_seconds = storage.write_latency_seconds = latency_seconds;
    TRY(unpack(
        object, reader->error, "{s:F, s:F, s?F, s?F, s?F}", "read_bytes_per_second",
        &storage.read_bytes_per_second, "write_bytes_per_second", &storage.write_bytes_per_second,
        "read_latency_seconds", &storage.read_latency_seconds, "write_latency_seconds",
        &storage.write_latency_seconds, "cpu_seconds_per_byte", &storage.cpu_seconds_per_byte));
    return ebb_problem_set_storage(reader->file->problem, &storage, reader->error);
}

static ebb_status read_power(struct reader *reader, json_t *object)
{
    struct ebb_problem_power power = {sizeof power};
    TRY(unpack(object, reader->error, "{s?F, s:F, s?F}", "idle_watts", &power.idle_watts,
               "compute_watts", &power.compute_watts, "storage_watts", &power.storage_watts));
    return ebb_problem_set_power(reader->file->problem, &power, reader->error);
}

/* Puts the place in front of a failure's message. */
#define TRY_AT(call, error, ...)                                                                   \
    do {                                                                                           \
        ebb_status status_at = (call);                                                             \
        if (status_at != EBB_OK) {                                                                 \
            error_prefix(error, __VA_ARGS__);                                                      \
            return status_at;                                                                      \
        }                                                                                          \
    } while (0)

static ebb_status read_problem(struct reader *reader, json_t *root)
{
    ebb_error *error = reader->error;
    json_t *version, *tensors, *tasks, *alignment = NULL, *storage = NULL, *power = NULL;
    TRY(unpack(root, error, "{s:o}", "version", &version));
    if (json_number_value(version) != PROBLEM_FORMAT_VERSION)
        return fail(error, EBB_INVALID, "\"version\" must be %d", PROBLEM_FORMAT_VERSION);
    TRY(unpack(root, error, "{s:o, s:o, s?o, s?o, s?o}", "tensors", &tensors, "tasks", &tasks,
               "alignment", &alignment, "storage", &storage, "power", &power));
    if (!json_is_array(tensors) || !json_is_array(tasks))
        return fail(error, EBB_INVALID, "\"tensors\" and \"tasks\" must be lists");
    uint64_t alignment_bytes = 1;
    if (alignment)
        TRY(get_whole(alignment, "alignment", GIB, &alignment_bytes, error));
    TRY(ebb_problem_create(alignment_bytes, &reader->file->problem, error));
    for (size_t i = 0; i < json_array_size(tensors); i++)
        TRY_AT(read_tensor(reader, json_array_get(tensors, i)), error, "tensor %zu", i);
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        struct ebb_problem_task task;
        TRY_AT(describe_task(reader, json_array_get(tasks, i), &task), error, "task %zu", i);
        TRY(ebb_problem_add_task(reader->file->problem, &task, error));
    }
    if (storage && !json_is_null(storage))
        TRY_AT(read_storage(reader, storage), error, "\"storage\"");
    if (power && !json_is_null(power))
        TRY_AT(read_power(reader, power), error, "\"power\"");
    return EBB_OK;
}

static ebb_status load_problem(const char *path, struct reader *reader)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_errno(reader->error, EBB_INVALID, errno, "cannot open it");
    json_error_t failure;
    json_t *root = json_loadf(file, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &failure);
    fclose(file);
    if (!root)
        return fail(reader->error, EBB_INVALID, "line %d, column %d: %s", failure.line,
                    failure.column, failure.text);
    ebb_status status = read_problem(reader, root);
    json_decref(root);
    return status;
}

ebb_status problem_file_read(const char *path, struct problem_file *file, ebb_error *error)
{
    *file = (struct problem_file){0};
    struct reader reader = {file, .error = error};
    ebb_status status = load_problem(path, &reader);
    vector_free(&reader.ids);
    return status;
}

void problem_file_free(struct problem_file *file)
{
    ebb_problem_destroy(file->problem);
    vector_free(&file->tensor_names);
    vector_free(&file->task_names);
    region_free(&file->strings);
}
