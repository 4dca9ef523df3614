/* Building a problem. A call that fails leaves it as it was. */
#include "planner/problem.h"

#include "base/random.h"

#include <inttypes.h>
#include <math.h>

/* These keep every index of a schedule within 32 bits, and every sum of sizes or times finite. */
#define MAX_ITEMS (1u << 24)
#define MAX_READS (1u << 26)
#define MAX_TOTAL_BYTES ((uint64_t)1 << 52)
#define MAX_QUANTITY 1e18

/* Placing the operands of one task can take time that grows with the square of their number. */
#define MAX_TASK_OPERANDS 4096

enum { UNMARKED, MARKED_READ, MARKED_TAKEN };

ebb_status ebb_problem_create(uint64_t alignment, ebb_problem **problem, ebb_error *error)
{
    *problem = NULL;
    if (alignment == 0 || alignment > GIB)
        return fail(error, EBB_INVALID, "the alignment is %" PRIu64 "; give 1 byte to 1 GiB",
                    alignment);
    *problem = calloc(1, sizeof **problem);
    if (!*problem)
        return fail_memory(error);
    (*problem)->alignment = alignment;
    return EBB_OK;
}

void ebb_problem_destroy(ebb_problem *problem)
{
    if (!problem)
        return;
    vector_free(&problem->tensors);
    vector_free(&problem->tasks);
    vector_free(&problem->reads);
    vector_free(&problem->writes);
    free(problem);
}

ebb_status ebb_problem_add_tensor(ebb_problem *problem, const struct ebb_problem_tensor *tensor,
                                  ebb_error *error)
{
    struct ebb_problem_tensor given;
    sized_struct_read(&given, sizeof given, tensor);
    uint32_t id = (uint32_t)problem->tensors.count;
    if (id == MAX_ITEMS)
        return fail(error, EBB_INVALID, "a problem has at most %u tensors", MAX_ITEMS);
    uint64_t bytes = round_up(MIN(given.bytes, MAX_TOTAL_BYTES + 1), problem->alignment);
    if (problem->total_bytes + bytes > MAX_TOTAL_BYTES)
        return fail(error, EBB_INVALID, "tensor %u: a problem's tensors total at most 2^52 bytes",
                    id);
    struct problem_tensor added = {
        .bytes = bytes,
        .writer = NONE,
        .overwriter = NONE,
        .replaces = NONE,
        .home = given.persistent ? id : NONE,
        .last_version = id,
        .first_read = NONE,
        .last_read = NONE,
    };
    if (!vector_push(&problem->tensors, added))
        return fail_memory(error);
    problem->total_bytes += bytes;
    return EBB_OK;
}

static bool is_quantity(double value)
{
    return value >= 0 && value <= MAX_QUANTITY;
}

static ebb_status check_read(ebb_problem *problem, uint32_t id, ebb_error *error)
{
    if (id >= problem->tensors.count)
        return fail(error, EBB_INVALID, "reads tensor %u, and there are only %zu tensors", id,
                    problem->tensors.count);
    struct problem_tensor *tensor = &problem->tensors.items[id];
    if (tensor->writer == NONE && tensor->home == NONE)
        return fail(error, EBB_INVALID,
                    "reads tensor %u, which no earlier task writes and which is not persistent",
                    id);
    if (tensor->overwriter != NONE)
        return fail(error, EBB_INVALID, "reads tensor %u, which task %u has overwritten", id,
                    tensor->overwriter);
    tensor->mark = MARKED_READ;
    return EBB_OK;
}

static ebb_status check_write(ebb_problem *problem, uint32_t id, uint32_t old, ebb_error *error)
{
    if (id >= problem->tensors.count)
        return fail(error, EBB_INVALID, "writes tensor %u, and there are only %zu tensors", id,
                    problem->tensors.count);
    struct problem_tensor *tensors = problem->tensors.items;
    if (tensors[id].writer != NONE)
        return fail(error, EBB_INVALID, "writes tensor %u, which task %u writes too", id,
                    tensors[id].writer);
    if (tensors[id].home != NONE)
        return fail(error, EBB_INVALID,
                    "writes tensor %u, which is persistent; overwrite it with a new tensor", id);
    if (tensors[id].mark != UNMARKED)
        return fail(error, EBB_INVALID, "writes tensor %u twice", id);
    tensors[id].mark = MARKED_TAKEN;
    if (old == NONE)
        return EBB_OK;
    if (old >= problem->tensors.count || tensors[old].mark != MARKED_READ)
        return fail(error, EBB_INVALID,
                    "overwrites tensor %u, which it must read, and may overwrite only once", old);
    if (tensors[old].bytes != tensors[id].bytes)
        return fail(error, EBB_INVALID, "overwrites tensor %u with tensor %u, of another size", old,
                    id);
    tensors[old].mark = MARKED_TAKEN;
    return EBB_OK;
}

static ebb_status check_task(ebb_problem *problem, const struct ebb_problem_task *task,
                             ebb_error *error)
{
    if (!is_quantity(task->seconds))
        return fail(error, EBB_INVALID, "takes %g seconds; give 0 to %g", task->seconds,
                    MAX_QUANTITY);
    if (task->group > UINT32_MAX)
        return fail(error, EBB_INVALID, "is in group %" PRIu64 "; give a number below 2^32",
                    task->group);
    if (MAX(task->read_count, task->write_count) > MAX_TASK_OPERANDS)
        return fail(error, EBB_INVALID,
                    "has %zu reads and %zu writes, and the limit of each is %d; split the task",
                    task->read_count, task->write_count, MAX_TASK_OPERANDS);
    for (size_t i = 0; i < task->read_count; i++)
        TRY(check_read(problem, task->reads[i], error));
    for (size_t i = 0; i < task->write_count; i++)
        TRY(check_write(problem, task->writes[i], task->overwrites ? task->overwrites[i] : NONE,
                        error));
    return EBB_OK;
}

static void unmark(ebb_problem *problem, const uint32_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] < problem->tensors.count)
            problem->tensors.items[ids[i]].mark = UNMARKED;
}

static void append_read(ebb_problem *problem, uint32_t task, uint32_t id)
{
    struct problem_tensor *tensor = &problem->tensors.items[id];
    if (reader_of(problem, tensor->last_read) == task)
        return;
    uint32_t read = (uint32_t)problem->reads.count++;
    problem->reads.items[read] = (struct problem_read){id, task, NONE};
    if (tensor->last_read == NONE)
        tensor->first_read = read;
    else
        problem->reads.items[tensor->last_read].next = read;
    tensor->last_read = read;
    problem->tasks.items[task].read_count++;
}

static void append_write(ebb_problem *problem, uint32_t task, uint32_t id, uint32_t old)
{
    struct problem_tensor *tensors = problem->tensors.items;
    problem->writes.items[problem->writes.count++] = id;
    problem->tasks.items[task].write_count++;
    tensors[id].writer = task;
    tensors[id].replaces = old;
    if (old == NONE)
        return;
    tensors[old].overwriter = task;
    tensors[id].home = tensors[old].home;
    if (tensors[id].home != NONE) {
        tensors[tensors[id].home].last_version = id;
        problem->tasks.items[task].once = true;
    }
}

ebb_status ebb_problem_add_task(ebb_problem *problem, const struct ebb_problem_task *task,
                                ebb_error *error)
{
    struct ebb_problem_task given;
    sized_struct_read(&given, sizeof given, task);
    uint32_t id = (uint32_t)problem->tasks.count;
    if (id == MAX_ITEMS || given.read_count > MAX_READS - problem->reads.count)
        return fail(error, EBB_INVALID, "a problem has at most %u tasks and %u reads", MAX_ITEMS,
                    MAX_READS);
    if ((given.read_count && !given.reads) || (given.write_count && !given.writes))
        return fail(error, EBB_INVALID, "task %u: has a count of tensors, and no list", id);
    ebb_status status = check_task(problem, &given, error);
    unmark(problem, given.reads, given.read_count);
    unmark(problem, given.writes, given.write_count);
    if (status != EBB_OK) {
        error_prefix(error, "task %u", id);
        return status;
    }
    struct problem_task added = {
        .seconds = given.seconds,
        .first_read = (uint32_t)problem->reads.count,
        .first_write = (uint32_t)problem->writes.count,
        .group = (uint32_t)given.group,
        .once = given.once,
    };
    if (!vector_reserve(&problem->reads, problem->reads.count + given.read_count) ||
        !vector_reserve(&problem->writes, problem->writes.count + given.write_count) ||
        !vector_push(&problem->tasks, added))
        return fail_memory(error);
    problem->has_groups |= given.group != 0;
    for (size_t i = 0; i < given.read_count; i++)
        append_read(problem, id, given.reads[i]);
    for (size_t i = 0; i < given.write_count; i++)
        append_write(problem, id, given.writes[i], given.overwrites ? given.overwrites[i] : NONE);
    return EBB_OK;
}

static bool is_rate(double value)
{
    return isfinite(value) && value >= 1 / MAX_QUANTITY;
}

ebb_status ebb_problem_set_storage(ebb_problem *problem, const struct ebb_problem_storage *storage,
                                   ebb_error *error)
{
    struct ebb_problem_storage given;
    sized_struct_read(&given, sizeof given, storage);
    if (!is_rate(given.read_bytes_per_second) || !is_rate(given.write_bytes_per_second))
        return fail(
            error, EBB_INVALID,
            "storage reads %g and writes %g bytes a second; both must be finite and above 0",
            given.read_bytes_per_second, given.write_bytes_per_second);
    if (!is_quantity(given.read_latency_seconds) || !is_quantity(given.write_latency_seconds) ||
        !is_quantity(given.cpu_seconds_per_byte))
        return fail(error, EBB_INVALID, "storage's latencies and CPU time must be 0 to %g seconds",
                    MAX_QUANTITY);
    problem->storage = given;
    problem->has_storage = true;
    return EBB_OK;
}

ebb_status ebb_problem_set_power(ebb_problem *problem, const struct ebb_problem_power *power,
                                 ebb_error *error)
{
    struct ebb_problem_power given;
    sized_struct_read(&given, sizeof given, power);
    if (!is_quantity(given.idle_watts) || !is_quantity(given.compute_watts) ||
        !is_quantity(given.storage_watts) || given.idle_watts + given.compute_watts == 0)
        return fail(error, EBB_INVALID,
                    "each power must be 0 to %g watts, and a task must draw some", MAX_QUANTITY);
    problem->power = given;
    problem->has_power = true;
    return EBB_OK;
}

uint64_t problem_fingerprint(const ebb_problem *problem)
{
    uint64_t hash = problem->alignment;
    FOR_EACH (tensor, &problem->tensors) {
        hash = random_bits(hash, tensor->bytes);
        hash = random_bits(hash, (uint64_t)tensor->writer << 32 | tensor->replaces);
        hash = random_bits(hash, tensor->home);
    }
    FOR_EACH (read, &problem->reads)
        hash = random_bits(hash, (uint64_t)read->task << 32 | read->tensor);
    return random_bits(hash, problem->tasks.count);
}

uint64_t task_bytes(const ebb_problem *problem, uint32_t task)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++)
        bytes += bytes_of(problem, task_read(problem, task, i));
    for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++) {
        const struct problem_tensor *write = &problem->tensors.items[task_write(problem, task, i)];
        bytes += write->replaces == NONE ? write->bytes : 0;
    }
    return bytes;
}

uint64_t largest_task_bytes(const ebb_problem *problem)
{
    uint64_t largest = 0;
    for (uint32_t task = 0; task < problem->tasks.count; task++) {
        uint64_t bytes = task_bytes(problem, task);
        largest = MAX(largest, bytes);
    }
    return largest;
}
