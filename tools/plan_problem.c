/* Reads a problem from JSON, solves it, and prints the plan. docs/planner.md has both formats. */
#include "tools/plan_problem.h"

#include "base/vector.h"
#include "tools/console.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

#define FORMAT_VERSION 1

struct reader {
    ebb_problem *problem;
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

static ebb_status read_tensor(struct reader *reader, json_t *object)
{
    json_t *bytes;
    int persistent = 0;
    TRY(unpack(object, reader->error, "{s:o, s?b}", "bytes", &bytes, "persistent", &persistent));
    struct ebb_problem_tensor tensor = {sizeof tensor, .persistent = persistent};
    TRY(get_whole(bytes, "bytes", 0x1p52, &tensor.bytes, reader->error));
    return ebb_problem_add_tensor(reader->problem, &tensor, reader->error);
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
    TRY(unpack(object, reader->error, "{s:o, s:o, s:o, s?o, s?b}", "seconds", &seconds, "reads",
               &reads, "writes", &writes, "overwrites", &overwrites, "once", &once));
    *task = (struct ebb_problem_task){sizeof *task, .read_count = json_array_size(reads),
                                      .write_count = json_array_size(writes), .once = once};
    if (!json_is_number(seconds))
        return fail(reader->error, EBB_INVALID, "\"seconds\" must be a number");
    task->seconds = json_number_value(seconds);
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
    return ebb_problem_set_storage(reader->problem, &storage, reader->error);
}

static ebb_status read_power(struct reader *reader, json_t *object)
{
    struct ebb_problem_power power = {sizeof power};
    TRY(unpack(object, reader->error, "{s?F, s:F, s?F}", "idle_watts", &power.idle_watts,
               "compute_watts", &power.compute_watts, "storage_watts", &power.storage_watts));
    return ebb_problem_set_power(reader->problem, &power, reader->error);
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
    if (json_number_value(version) != FORMAT_VERSION)
        return fail(error, EBB_INVALID, "\"version\" must be %d", FORMAT_VERSION);
    TRY(unpack(root, error, "{s:o, s:o, s?o, s?o, s?o}", "tensors", &tensors, "tasks", &tasks,
               "alignment", &alignment, "storage", &storage, "power", &power));
    if (!json_is_array(tensors) || !json_is_array(tasks))
        return fail(error, EBB_INVALID, "\"tensors\" and \"tasks\" must be lists");
    uint64_t alignment_bytes = 1;
    if (alignment)
        TRY(get_whole(alignment, "alignment", GIB, &alignment_bytes, error));
    TRY(ebb_problem_create(alignment_bytes, &reader->problem, error));
    for (size_t i = 0; i < json_array_size(tensors); i++)
        TRY_AT(read_tensor(reader, json_array_get(tensors, i)), error, "tensor %zu", i);
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        struct ebb_problem_task task;
        TRY_AT(describe_task(reader, json_array_get(tasks, i), &task), error, "task %zu", i);
        TRY(ebb_problem_add_task(reader->problem, &task, error));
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

/* A run's offsets end where those of the next run begin. */
static void print_run(const ebb_plan *plan, const struct ebb_action *run,
                      const struct ebb_action *end)
{
    size_t offset_end;
    const uint64_t *offsets = ebb_plan_offsets(plan, &offset_end);
    const struct ebb_action *next = run + 1;
    while (next < end && next->kind != EBB_ACTION_RUN)
        next++;
    offset_end = next < end ? next->where : offset_end;
    printf("{\"do\":\"run\",\"task\":%u,\"offsets\":[", run->subject);
    for (size_t i = run->where; i < offset_end; i++)
        printf("%s%" PRIu64, i > run->where ? "," : "", offsets[i]);
    printf("]}");
}

static void print_actions(const ebb_plan *plan)
{
    static const char *const verbs[] = {
        [EBB_ACTION_PAGE_OUT] = "page_out",
        [EBB_ACTION_PAGE_IN] = "page_in",
        [EBB_ACTION_AWAIT] = "await",
        [EBB_ACTION_FREE] = "free",
    };
    size_t count;
    const struct ebb_action *actions = ebb_plan_actions(plan, &count);
    for (size_t i = 0; i < count; i++) {
        printf("%s", i ? "," : "");
        if (actions[i].kind == EBB_ACTION_RUN) {
            print_run(plan, &actions[i], actions + count);
            continue;
        }
        printf("{\"do\":\"%s\",\"tensor\":%u", verbs[actions[i].kind], actions[i].subject);
        if (actions[i].kind == EBB_ACTION_PAGE_IN)
            printf(",\"offset\":%" PRIu64, actions[i].where);
        printf("}");
    }
}

/* Streamed, since as a tree the actions would take many times the planner's own memory. */
static void print_plan(const ebb_plan *plan, const struct ebb_plan_summary *summary)
{
    printf(
        "{\"version\":%d,\"seconds\":%.17g,\"lower_bound_seconds\":%.17g,\"stall_seconds\":%.17g,",
        FORMAT_VERSION, summary->seconds, summary->lower_bound_seconds, summary->stall_seconds);
    if (summary->joules > 0)
        printf("\"joules\":%.17g,\"lower_bound_joules\":%.17g,", summary->joules,
               summary->lower_bound_joules);
    printf("\"peak_bytes\":%" PRIu64 ",\"live_bytes\":%" PRIu64 ",\"paged_out_bytes\":%" PRIu64
           ",\"paged_in_bytes\":%" PRIu64 ",\"recomputed_tasks\":%" PRIu64 ",\"residents\":[",
           summary->peak_bytes, summary->live_bytes, summary->paged_out_bytes,
           summary->paged_in_bytes, summary->recomputed_tasks);
    size_t count;
    const struct ebb_resident *residents = ebb_plan_residents(plan, &count);
    for (size_t i = 0; i < count; i++)
        printf("%s{\"tensor\":%u,\"offset\":%" PRIu64 ",\"dirty\":%s}", i ? "," : "",
               residents[i].tensor, residents[i].offset, residents[i].dirty ? "true" : "false");
    printf("],\"actions\":[");
    print_actions(plan);
    printf("]}\n");
}

static void print_summary(const struct ebb_plan_summary *summary)
{
    print_line(stdout, "step time    %s, of which %s stalled; no schedule beats %s",
               format_seconds(summary->seconds).text, format_seconds(summary->stall_seconds).text,
               format_seconds(summary->lower_bound_seconds).text);
    if (summary->joules > 0)
        print_line(stdout, "energy       %.4g J, modelled; no schedule beats %.4g J",
                   summary->joules, summary->lower_bound_joules);
    print_line(stdout, "peak         %s", format_bytes(summary->peak_bytes).text);
    print_line(stdout, "paging       %s written, %s read",
               format_bytes(summary->paged_out_bytes).text,
               format_bytes(summary->paged_in_bytes).text);
    print_line(stdout, "recomputed   %" PRIu64 " task%s", summary->recomputed_tasks,
               plural(summary->recomputed_tasks));
}

ebb_status plan_problem_file(const char *path, const struct ebb_plan_options *options, bool json,
                             ebb_error *error)
{
    struct reader reader = {.error = error};
    ebb_plan *plan = NULL;
    ebb_status status = load_problem(path, &reader);
    vector_free(&reader.ids);
    if (status == EBB_OK)
        status = ebb_plan_solve(reader.problem, options, &plan, error);
    ebb_problem_destroy(reader.problem);
    TRY_AT(status, error, "%s", path);
    struct ebb_plan_summary summary = {sizeof summary};
    ebb_plan_summarize(plan, &summary);
    if (json)
        print_plan(plan, &summary);
    else
        print_summary(&summary);
    ebb_plan_destroy(plan);
    return EBB_OK;
}
