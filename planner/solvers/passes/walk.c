/*
 * Each first run is preceded, depth first, by the replays that it waits for. A tensor is freed once
 * no pending task of the pass reads it, unless a later pass needs it.
 *
 * A slice that goes forwards and then backwards through many layers may itself be too large. The
 * walk then drops some of its tensors and makes their writers pending again, which nests a second
 * level of checkpoints inside the pass.
 */
#include "planner/solvers/passes/walk.h"

#include <math.h>

/* The most tasks that one drop may depend on. */
#define MAX_CLOSURE 2048

/* A tensor this many times smaller than the capacity is not worth dropping. */
#define SMALL_FRACTION 512

/* The walk stops dropping after this many steps for each task of the pass. */
#define STEP_LIMIT 1500

/* A walk that is too long for a candidate still teaches the next round, up to this many times. */
#define OVERRUN 6

/* The drops of one pass may cost as much as this many plain steps. */
#define THRASHING_STEPS 3

struct presence {
    uint32_t claims;  /* pending tasks that read it */
    uint32_t pins;    /* those of them that are about to run; it is not dropped */
    uint32_t used_at; /* the count of runs at its last use */
    uint32_t place;   /* one more than its index in `droppable`, or 0 */
    bool resident;
    bool kept; /* for a later pass */
};

struct waiting_task {
    uint32_t task;
    bool pins;
};

struct walker {
    const struct agenda *agenda;
    const ebb_problem *problem;
    bool paging;
    struct candidate *candidate;
    struct walk_result *result;
    struct pass_usage *usage; /* of the current pass */
    struct presence *tensors;
    bool *pending;    /* by task */
    uint32_t *visits; /* by task: the last closure that held it */
    struct waiting_task *stack;
    uint32_t *droppable;
    uint32_t droppable_count;
    uint32_t runs;
    uint32_t now; /* the task whose first run is next */
    uint64_t capacity_bytes, used_bytes;
    double most_extra_seconds; /* of a pass, beyond which its drops are only thrashing */
    int64_t steps_left;        /* for dropping in this pass */
    uint32_t closure[MAX_CLOSURE];
    uint32_t closure_count, visit;
};

/* ---- Tensors ---- */

static bool is_state(const struct walker *walker, uint32_t id)
{
    return walker->problem->tensors.items[id].home != NONE &&
           !is_rereadable(walker->problem, walker->paging, id);
}

static void unlist(struct walker *walker, uint32_t id)
{
    uint32_t place = walker->tensors[id].place;
    if (!place)
        return;
    uint32_t last = walker->droppable[--walker->droppable_count];
    walker->droppable[place - 1] = last;
    walker->tensors[last].place = place;
    walker->tensors[id].place = 0;
}

static void release(struct walker *walker, uint32_t id)
{
    if (!walker->tensors[id].resident || is_state(walker, id))
        return;
    walker->tensors[id].resident = false;
    walker->used_bytes -= bytes_of(walker->problem, id);
    unlist(walker, id);
}

static void admit(struct walker *walker, uint32_t id)
{
    walker->used_bytes += walker->tensors[id].resident ? 0 : bytes_of(walker->problem, id);
    walker->tensors[id].resident = true;
}

/* After a use: frees the tensor, or offers it for dropping. */
static void review(struct walker *walker, uint32_t id)
{
    struct presence *tensor = &walker->tensors[id];
    tensor->used_at = walker->runs;
    if (tensor->kept || !tensor->resident || is_state(walker, id))
        return;
    if (!tensor->claims) {
        release(walker, id);
    } else if (!tensor->place &&
               bytes_of(walker->problem, id) > walker->capacity_bytes / SMALL_FRACTION) {
        walker->droppable[walker->droppable_count++] = id;
        tensor->place = walker->droppable_count;
    }
}

static void make_pending(struct walker *walker, uint32_t task)
{
    walker->pending[task] = true;
    for (uint32_t i = 0; i < walker->problem->tasks.items[task].read_count; i++)
        walker->tensors[task_read(walker->problem, task, i)].claims++;
}

/* ---- Dropping ---- */

static bool join_closure(struct walker *walker, uint32_t task)
{
    if (walker->visits[task] == walker->visit)
        return true;
    if (walker->closure_count == MAX_CLOSURE || walker->problem->tasks.items[task].once)
        return false;
    walker->visits[task] = walker->visit;
    walker->closure[walker->closure_count++] = task;
    return true;
}

/* Whether a replay of the task could still have this input. */
static bool is_replayable_with(const struct walker *walker, uint32_t task, uint32_t id)
{
    const struct problem_tensor *input = &walker->problem->tensors.items[id];
    if (walker->pending[task] || input->overwriter == NONE || input->overwriter > walker->now)
        return true;
    /* The earlier term of a sum is made again for this task alone. */
    return input->overwriter == task && input->home == NONE && !walker->tensors[id].resident &&
           !walker->pending[input->writer];
}

/*
 * The time to have the tensor again from those that are resident, or infinity if that is impossible
 * or above the limit. Leaves the tasks in `closure`.
 */
static double price_return(struct walker *walker, uint32_t id, double limit_seconds)
{
    const ebb_problem *problem = walker->problem;
    walker->closure_count = 0;
    walker->visit++;
    if (problem->tensors.items[id].home != NONE)
        return read_seconds(problem, bytes_of(problem, id));
    double seconds = 0;
    if (!join_closure(walker, problem->tensors.items[id].writer))
        return INFINITY;
    for (uint32_t next = 0; next < walker->closure_count; next++) {
        uint32_t task = walker->closure[next];
        walker->steps_left--;
        if ((seconds += problem->tasks.items[task].seconds) > limit_seconds)
            return INFINITY;
        for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++) {
            uint32_t input = task_read(problem, task, i);
            if (!is_replayable_with(walker, task, input))
                return INFINITY;
            if (walker->tensors[input].resident)
                continue;
            if (problem->tensors.items[input].home != NONE)
                seconds += read_seconds(problem, bytes_of(problem, input));
            else if (!join_closure(walker, problem->tensors.items[input].writer))
                return INFINITY;
        }
    }
    return seconds;
}

/* The tensor that costs least for its bytes and the time since its last use, or NONE. */
static uint32_t choose_victim(struct walker *walker)
{
    uint32_t victim = NONE;
    double least = INFINITY;
    for (uint32_t i = 0; i < walker->droppable_count; i++) {
        uint32_t id = walker->droppable[i];
        const struct presence *tensor = &walker->tensors[id];
        if (tensor->pins)
            continue;
        double idle_runs = walker->runs - tensor->used_at;
        double gain = (double)bytes_of(walker->problem, id) * (idle_runs + 1);
        double rank = price_return(walker, id, least * gain) / gain;
        if (rank < least) {
            least = rank;
            victim = id;
        }
    }
    walker->steps_left -= walker->droppable_count;
    return victim;
}

/* False if no tensor can be dropped. */
static bool drop_one(struct walker *walker)
{
    uint64_t hopeless_bytes = walker->capacity_bytes + walker->capacity_bytes / 4;
    if (walker->steps_left < 0 || walker->usage->peak_bytes > hopeless_bytes ||
        walker->usage->extra_seconds > walker->most_extra_seconds)
        return false;
    uint32_t victim = choose_victim(walker);
    if (victim == NONE)
        return false;
    double seconds = price_return(walker, victim, INFINITY);
    walker->usage->extra_seconds += walker->closure_count ? 0 : seconds;
    for (uint32_t i = 0; i < walker->closure_count; i++) {
        uint32_t task = walker->closure[i];
        if (!walker->pending[task]) {
            make_pending(walker, task);
            walker->usage->extra_seconds += walker->problem->tasks.items[task].seconds;
        }
    }
    release(walker, victim);
    return true;
}

/* ---- Runs ---- */

static uint64_t added_bytes(const struct walker *walker, uint32_t task)
{
    const ebb_problem *problem = walker->problem;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++) {
        uint32_t id = task_read(problem, task, i);
        bytes += walker->tensors[id].resident ? 0 : bytes_of(problem, id);
    }
    for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++) {
        uint32_t id = task_write(problem, task, i);
        bool is_placed =
            walker->tensors[id].resident || problem->tensors.items[id].replaces != NONE;
        bytes += is_placed ? 0 : bytes_of(problem, id);
    }
    return bytes;
}

static ebb_status record_run(struct walker *walker, uint32_t id)
{
    const ebb_problem *problem = walker->problem;
    const struct problem_task *task = &problem->tasks.items[id];
    struct candidate *candidate = walker->candidate;
    walker->result->ranges += MAX(task->write_count, 1);
    if (walker->result->ranges > OVERRUN * candidate->range_limit)
        return EBB_NO_PLAN;
    walker->result->is_too_long |=
        walker->result->ranges > candidate->range_limit ||
        candidate->loads.count + task->read_count > 8 * candidate->range_limit;
    bool records = !walker->result->is_too_long;
    if (records && (!vector_push(&candidate->runs, id) ||
                    !vector_reserve(&candidate->loads, candidate->loads.count + task->read_count)))
        return EBB_NO_MEMORY;
    walker->runs++;
    walker->result->cpu_seconds += task->seconds;
    for (uint32_t i = 0; i < task->read_count; i++) {
        uint32_t input = task_read(problem, id, i);
        bool loads = !walker->tensors[input].resident;
        if (records)
            candidate->loads.items[candidate->loads.count++] = loads;
        walker->result->ranges += loads;
        walker->result->storage_seconds +=
            loads ? read_seconds(problem, bytes_of(problem, input)) : 0;
        admit(walker, input);
        walker->tensors[input].claims--;
        walker->tensors[input].pins--;
    }
    return EBB_OK;
}

static ebb_status run(struct walker *walker, uint32_t id)
{
    const ebb_problem *problem = walker->problem;
    const struct problem_task *task = &problem->tasks.items[id];
    TRY(record_run(walker, id));
    walker->pending[id] = false;
    for (uint32_t i = 0; i < task->write_count; i++) {
        uint32_t output = task_write(problem, id, i);
        if (problem->tensors.items[output].replaces != NONE)
            release(walker, problem->tensors.items[output].replaces);
        admit(walker, output);
    }
    walker->usage->peak_bytes = MAX(walker->usage->peak_bytes, walker->used_bytes);
    for (uint32_t i = 0; i < task->read_count; i++)
        review(walker, task_read(problem, id, i));
    for (uint32_t i = 0; i < task->write_count; i++)
        review(walker, task_write(problem, id, i));
    return EBB_OK;
}

static uint32_t first_claimant(const struct walker *walker, uint32_t tensor)
{
    const ebb_problem *problem = walker->problem;
    uint32_t read = problem->tensors.items[tensor].first_read;
    while (!walker->pending[reader_of(problem, read)])
        read = problem->reads.items[read].next;
    return reader_of(problem, read);
}

/*
 * A pending task that must run before this one, or NONE. The latest goes first: a gradient is then
 * replayed before the activation that it meets, which need not wait in memory meanwhile.
 */
static uint32_t prerequisite_of(const struct walker *walker, uint32_t id)
{
    const ebb_problem *problem = walker->problem;
    uint32_t latest = NONE;
    for (uint32_t i = 0; i < problem->tasks.items[id].read_count; i++) {
        uint32_t input = task_read(problem, id, i), task = NONE;
        const struct problem_tensor *tensor = &problem->tensors.items[input];
        if (!walker->tensors[input].resident)
            task = tensor->writer;
        else if (tensor->overwriter == id && walker->tensors[input].claims > 1)
            task = first_claimant(walker, input);
        if (task != NONE && (latest == NONE || task > latest))
            latest = task;
    }
    return latest;
}

static void pin_inputs(struct walker *walker, struct waiting_task *waiting)
{
    const ebb_problem *problem = walker->problem;
    for (uint32_t i = 0; !waiting->pins && i < problem->tasks.items[waiting->task].read_count; i++)
        walker->tensors[task_read(problem, waiting->task, i)].pins++;
    waiting->pins = true;
}

/*
 * Each task on the stack is earlier than the one below it. A task pins its inputs only once its
 * first prerequisite has run. Otherwise a chain of backward tasks would pin every activation.
 */
static ebb_status run_with_prerequisites(struct walker *walker, uint32_t id)
{
    struct waiting_task *stack = walker->stack;
    stack[0] = (struct waiting_task){id};
    for (uint32_t count = 1; count > 0;) {
        struct waiting_task *top = &stack[count - 1];
        uint32_t prerequisite = prerequisite_of(walker, top->task);
        if (prerequisite != NONE) {
            /* An input is lost if a replay overwrote it while this task was not yet pending. */
            if (!walker->pending[prerequisite])
                return EBB_NO_PLAN;
            stack[count++] = (struct waiting_task){prerequisite};
            continue;
        }
        pin_inputs(walker, top);
        if (walker->used_bytes + added_bytes(walker, top->task) > walker->capacity_bytes &&
            drop_one(walker))
            continue;
        TRY(run(walker, top->task));
        if (--count > 0)
            pin_inputs(walker, top - 1);
    }
    return EBB_OK;
}

/* ---- Passes ---- */

static void enter_task(struct walker *walker, uint32_t task)
{
    const ebb_problem *problem = walker->problem;
    make_pending(walker, task);
    walker->steps_left += STEP_LIMIT;
    for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++)
        walker->tensors[task_read(problem, task, i)].kept = false;
    for (uint32_t i = 0; i < problem->tasks.items[task].write_count; i++)
        walker->tensors[task_write(problem, task, i)].kept = false;
}

static ebb_status walk_pass(struct walker *walker, uint32_t pass)
{
    const struct agenda *agenda = walker->agenda;
    const struct agenda_end start = agenda->ends[pass + 1], end = agenda->ends[pass];
    uint32_t end_task = agenda->outline->pass_starts[pass + 1];
    walker->usage = &walker->result->passes[pass];
    *walker->usage = (struct pass_usage){walker->used_bytes};
    walker->steps_left = 0;
    for (uint32_t task = walker->now; task < end_task; task++)
        enter_task(walker, task);
    for (uint32_t i = start.replays; i < end.replays; i++)
        enter_task(walker, agenda->replays.items[i]);
    for (uint32_t i = start.kept; i < end.kept; i++)
        walker->tensors[agenda->kept.items[i]].kept = true;
    for (; walker->now < end_task; walker->now++)
        TRY(run_with_prerequisites(walker, walker->now));
    for (uint32_t i = start.replays; i < end.replays; i++)
        if (walker->pending[agenda->replays.items[i]])
            TRY(run_with_prerequisites(walker, agenda->replays.items[i]));
    walker->result->peak_bytes = MAX(walker->result->peak_bytes, walker->usage->peak_bytes);
    return EBB_OK;
}

static ebb_status walk_passes(struct walker *walker)
{
    uint32_t passes = walker->agenda->outline->pass_count;
    for (uint32_t id = 0; id < walker->problem->tensors.count; id++) {
        walker->tensors[id].resident = is_state(walker, id);
        walker->result->ranges += is_state(walker, id) && bytes_of(walker->problem, id) > 0;
    }
    FOR_EACH (task, &walker->problem->tasks)
        walker->most_extra_seconds += THRASHING_STEPS * task->seconds;
    for (uint32_t pass = 0; pass < passes; pass++)
        TRY(walk_pass(walker, pass));
    walker->result->passes[passes] = (struct pass_usage){walker->used_bytes};
    return EBB_OK;
}

ebb_status walk_agenda(const struct agenda *agenda, uint64_t capacity_bytes,
                       struct candidate *candidate, struct walk_result *result)
{
    const ebb_problem *problem = agenda->outline->problem;
    struct walker walker = {
        .agenda = agenda,
        .problem = problem,
        .paging = agenda->outline->paging,
        .candidate = candidate,
        .result = result,
        .tensors = NEW_ARRAY(struct presence, problem->tensors.count),
        .pending = NEW_ARRAY(bool, problem->tasks.count),
        .visits = NEW_ARRAY(uint32_t, problem->tasks.count),
        .stack = NEW_ARRAY(struct waiting_task, problem->tasks.count),
        .droppable = NEW_ARRAY(uint32_t, problem->tensors.count),
        .capacity_bytes = capacity_bytes,
    };
    *result = (struct walk_result){result->passes};
    candidate->runs.count = candidate->loads.count = 0;
    ebb_status status =
        walker.tensors && walker.pending && walker.visits && walker.stack && walker.droppable
            ? walk_passes(&walker)
            : EBB_NO_MEMORY;
    free(walker.tensors);
    free(walker.pending);
    free(walker.visits);
    free(walker.stack);
    free(walker.droppable);
    return status;
}
