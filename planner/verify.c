/*
 * The verifier: acts a plan out on a model of the arena and of storage. It trusts nothing in the
 * plan, and shares no logic with the code that made it.
 */
#include "planner/plan.h"

#include <string.h>

enum state { ABSENT, PRESENT, ARRIVING, LEAVING };

struct copy {
    uint64_t offset;
    enum state state;
    bool on_storage;
    uint32_t home_holds; /* for a persistent tensor: the version in its home, or NONE */
    uint32_t newest;     /* and the last version made so far */
};

struct extent {
    uint64_t start, end;
};

struct machine {
    const ebb_problem *problem;
    const ebb_plan *plan;
    struct copy *copies;
    struct extent *taken; /* in order of address */
    size_t taken_count;
    uint32_t next_task;
    ebb_error *error;
};

#define REJECT(machine, ...) fail((machine)->error, EBB_INVALID, __VA_ARGS__)

/* The first extent that ends after `offset`. */
static size_t extent_after(const struct machine *machine, uint64_t offset)
{
    size_t low = 0, high = machine->taken_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (machine->taken[middle].end <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static ebb_status occupy(struct machine *machine, uint32_t id, uint64_t offset, enum state state)
{
    uint64_t bytes = bytes_of(machine->problem, id), peak = machine->plan->summary.peak_bytes;
    if (machine->copies[id].state != ABSENT)
        return REJECT(machine, "tensor %u is already in the arena", id);
    if (offset % machine->problem->alignment)
        return REJECT(machine, "tensor %u is not aligned", id);
    if (offset > peak || bytes > peak - offset)
        return REJECT(machine, "tensor %u ends beyond the arena", id);
    machine->copies[id].offset = offset;
    machine->copies[id].state = state;
    if (bytes == 0)
        return EBB_OK;
    size_t index = extent_after(machine, offset);
    struct extent *next = &machine->taken[index];
    if (index < machine->taken_count && next->start < offset + bytes)
        return REJECT(machine, "tensor %u overlaps another", id);
    memmove(next + 1, next, (machine->taken_count++ - index) * sizeof *next);
    *next = (struct extent){offset, offset + bytes};
    return EBB_OK;
}

static ebb_status require_idle(const struct machine *machine, uint32_t id)
{
    if (machine->copies[id].state == ABSENT)
        return REJECT(machine, "tensor %u is not in the arena", id);
    if (machine->copies[id].state != PRESENT)
        return REJECT(machine, "tensor %u has a transfer in flight", id);
    return EBB_OK;
}

static ebb_status check_read(const struct machine *machine, uint32_t id)
{
    uint32_t home = machine->problem->tensors.items[id].home;
    if (home != NONE && machine->copies[home].newest != id)
        return REJECT(machine, "tensor %u has been overwritten", id);
    if (is_outside_arena(machine->problem, id) || machine->copies[id].state == LEAVING)
        return EBB_OK;
    return require_idle(machine, id);
}

static ebb_status check_write(struct machine *machine, uint32_t id, uint64_t offset)
{
    const struct problem_tensor *tensor = &machine->problem->tensors.items[id];
    if (tensor->home != NONE)
        machine->copies[tensor->home].newest = id;
    if (is_outside_arena(machine->problem, id))
        return EBB_OK;
    if (tensor->replaces == NONE)
        return occupy(machine, id, offset, PRESENT);
    TRY(require_idle(machine, tensor->replaces));
    if (machine->copies[id].state != ABSENT)
        return REJECT(machine, "tensor %u is already in the arena", id);
    if (machine->copies[tensor->replaces].offset != offset)
        return REJECT(machine, "tensor %u is not where tensor %u was", id, tensor->replaces);
    machine->copies[tensor->replaces].state = ABSENT;
    machine->copies[id].state = PRESENT;
    machine->copies[id].offset = offset;
    return EBB_OK;
}

static ebb_status check_run(struct machine *machine, uint32_t id, uint64_t where)
{
    const ebb_problem *problem = machine->problem;
    if (id >= problem->tasks.count)
        return REJECT(machine, "there is no task %u", id);
    if (id > machine->next_task)
        return REJECT(machine, "task %u runs before task %u", id, machine->next_task);
    const struct problem_task *task = &problem->tasks.items[id];
    if (id == machine->next_task)
        machine->next_task++;
    else if (task->once)
        return REJECT(machine, "task %u may run only once", id);
    size_t offset_count = machine->plan->offsets.count;
    if (where > offset_count || task->write_count > offset_count - where)
        return REJECT(machine, "task %u has no offsets", id);
    for (uint32_t i = 0; i < task->read_count; i++)
        TRY(check_read(machine, task_read(problem, id, i)));
    for (uint32_t i = 0; i < task->write_count; i++)
        TRY(check_write(machine, task_write(problem, id, i),
                        machine->plan->offsets.items[where + i]));
    return EBB_OK;
}

/* The queue keeps its order, so a transfer sees every write that started before it. */
static ebb_status check_transfer(struct machine *machine, const struct ebb_action *action)
{
    uint32_t id = action->subject, home = machine->problem->tensors.items[id].home;
    struct copy *copy = &machine->copies[id];
    if (!machine->problem->has_storage)
        return REJECT(machine, "there is no storage");
    if (action->kind == EBB_ACTION_PAGE_IN) {
        if (home == NONE ? !copy->on_storage : machine->copies[home].home_holds != id)
            return REJECT(machine, "tensor %u is not on storage", id);
        return occupy(machine, id, action->where, ARRIVING);
    }
    TRY(require_idle(machine, id));
    copy->state = LEAVING;
    copy->on_storage = true;
    if (home != NONE)
        machine->copies[home].home_holds = id;
    return EBB_OK;
}

static ebb_status check_free(struct machine *machine, uint32_t id)
{
    TRY(require_idle(machine, id));
    machine->copies[id].state = ABSENT;
    if (bytes_of(machine->problem, id) == 0)
        return EBB_OK;
    size_t index = extent_after(machine, machine->copies[id].offset);
    struct extent *extent = &machine->taken[index];
    memmove(extent, extent + 1, (--machine->taken_count - index) * sizeof *extent);
    return EBB_OK;
}

static ebb_status check_action(struct machine *machine, const struct ebb_action *action)
{
    uint32_t id = action->subject;
    if (action->kind == EBB_ACTION_RUN)
        return check_run(machine, id, action->where);
    if (id >= machine->problem->tensors.count || is_outside_arena(machine->problem, id))
        return REJECT(machine, "there is no tensor %u to move", id);
    if (action->kind == EBB_ACTION_PAGE_IN || action->kind == EBB_ACTION_PAGE_OUT)
        return check_transfer(machine, action);
    if (action->kind == EBB_ACTION_FREE)
        return check_free(machine, id);
    if (action->kind != EBB_ACTION_AWAIT)
        return REJECT(machine, "there is no action of kind %u", action->kind);
    if (machine->copies[id].state != ARRIVING && machine->copies[id].state != LEAVING)
        return REJECT(machine, "tensor %u has no transfer to await", id);
    machine->copies[id].state = PRESENT;
    return EBB_OK;
}

static ebb_status check_entry(struct machine *machine)
{
    const ebb_problem *problem = machine->problem;
    for (uint32_t id = 0; id < problem->tensors.count; id++)
        machine->copies[id].home_holds = machine->copies[id].newest = id;
    FOR_EACH (resident, &machine->plan->residents) {
        uint32_t id = resident->tensor;
        if (id >= problem->tensors.count || problem->tensors.items[id].home != id ||
            is_outside_arena(problem, id))
            return REJECT(machine, "tensor %u cannot be resident on entry", id);
        TRY(occupy(machine, id, resident->offset, PRESENT));
        if (resident->dirty)
            machine->copies[id].home_holds = NONE;
    }
    return EBB_OK;
}

/*
 * Removes the residents. The arena must then be empty, and storage must hold the newest version of
 * every other persistent tensor.
 */
static ebb_status check_exit(struct machine *machine)
{
    const ebb_problem *problem = machine->problem;
    if (machine->next_task < problem->tasks.count)
        return REJECT(machine, "task %u never runs", machine->next_task);
    FOR_EACH (resident, &machine->plan->residents) {
        struct copy *home = &machine->copies[resident->tensor];
        struct copy *last = &machine->copies[home->newest];
        if (last->state != PRESENT || last->offset != resident->offset)
            return REJECT(machine, "tensor %u is not back in its place on exit", resident->tensor);
        last->state = ABSENT;
        if (resident->dirty)
            home->home_holds = home->newest;
    }
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        const struct copy *copy = &machine->copies[id];
        if (copy->state != ABSENT)
            return REJECT(machine, "tensor %u is still in the arena on exit", id);
        if (problem->tensors.items[id].home == id && !is_outside_arena(problem, id) &&
            copy->home_holds != copy->newest)
            return REJECT(machine, "the home of tensor %u is out of date on exit", id);
    }
    return EBB_OK;
}

static ebb_status check_plan(struct machine *machine)
{
    TRY(check_entry(machine));
    for (size_t i = 0; i < machine->plan->actions.count; i++) {
        if (check_action(machine, &machine->plan->actions.items[i]) != EBB_OK) {
            error_prefix(machine->error, "action %zu", i);
            return EBB_INVALID;
        }
    }
    return check_exit(machine);
}

ebb_status verify(const ebb_problem *problem, const ebb_plan *plan, ebb_error *error)
{
    struct machine machine = {
        .problem = problem,
        .plan = plan,
        .copies = NEW_ARRAY(struct copy, problem->tensors.count),
        .taken = NEW_ARRAY(struct extent, problem->tensors.count),
        .error = error,
    };
    ebb_status status = machine.copies && machine.taken ? check_plan(&machine) : fail_memory(error);
    free(machine.copies);
    free(machine.taken);
    return status;
}
