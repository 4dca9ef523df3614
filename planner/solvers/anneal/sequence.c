#include "planner/solvers/anneal/sequence.h"

#include <string.h>

static uint32_t operand_count(const ebb_problem *problem, uint32_t task)
{
    return problem->tasks.items[task].read_count + problem->tasks.items[task].write_count;
}

/* ---- Uses ---- */

/* Notes that the slots after `after`, up to and including `last`, take `bytes` more. */
static void note_change(struct sequence *sequence, uint32_t after, uint32_t last, int64_t bytes)
{
    sequence->changes[sequence->change_count++] = (struct change){after + 1, bytes};
    sequence->changes[sequence->change_count++] = (struct change){last + 1, -bytes};
}

/* Accounts for a use that is in its list: with `sign` 1 as it enters, and with -1 as it leaves. */
static void account(struct sequence *sequence, const struct use *use, int sign)
{
    int64_t bytes = sign * (int64_t)bytes_of(sequence->problem, use->tensor);
    bool followed = use_is_followed(sequence, use);
    if (use_is_read(use) && !followed)
        note_change(sequence, sequence->uses[use->previous].slot, use->slot, bytes);
    else if (use->kind == USE_WRITE && !followed)
        note_change(sequence, use->slot - 1, use->slot, bytes);
    else if (!use_is_read(use) && followed)
        note_change(sequence, sequence->uses[use->previous].slot,
                    use->slot - (use->kind == USE_WRITE), -bytes);
    int broken = use_is_broken(sequence, use);
    if (followed)
        broken +=
            (use->kind == USE_LAST_READ) - (sequence->uses[use->previous].kind == USE_LAST_READ);
    sequence->broken_reads += (uint32_t)(sign * broken);
}

/* Links a new use in after `previous`, which is NONE for a tensor's first. */
static struct use *link_use(struct sequence *sequence, struct use use, uint32_t previous)
{
    struct use *uses = sequence->uses;
    uint32_t index = sequence->free_use;
    sequence->free_use = uses[index].sibling;
    sequence->use_count++;
    use.sibling = sequence->slots[use.slot].first_use;
    sequence->slots[use.slot].first_use = index;
    use.previous = previous;
    use.next = previous == NONE ? NONE : uses[previous].next;
    if (previous != NONE)
        uses[previous].next = index;
    if (use.next != NONE)
        uses[use.next].previous = index;
    uses[index] = use;
    return &uses[index];
}

/* A task's operands in turn, reads first. The kind is USE_NONE for a persistent one. */
static struct use operand_of(const ebb_problem *problem, uint32_t task, uint32_t index,
                             uint32_t slot)
{
    uint32_t reads = problem->tasks.items[task].read_count;
    uint32_t id =
        index < reads ? task_read(problem, task, index) : task_write(problem, task, index - reads);
    const struct problem_tensor *tensor = &problem->tensors.items[id];
    enum use_kind kind = tensor->replaces == NONE ? USE_WRITE : USE_IN_PLACE_WRITE;
    if (index < reads)
        kind = tensor->overwriter == task ? USE_LAST_READ : USE_READ;
    return (struct use){id, slot, .kind = tensor->home == NONE ? kind : USE_NONE};
}

static void fill_slot(struct sequence *sequence, uint32_t task, uint32_t slot, bool is_replay)
{
    sequence->slots[slot] = (struct slot){task, NONE, is_replay ? sequence->replay_count : NONE};
    if (!is_replay) {
        sequence->first_slots[task] = slot;
        return;
    }
    sequence->replays[sequence->replay_count++] = slot;
    sequence->replay_seconds += sequence->problem->tasks.items[task].seconds;
}

static void put(struct sequence *sequence, uint32_t task, uint32_t slot)
{
    const struct use *uses = sequence->uses;
    fill_slot(sequence, task, slot, true);
    for (uint32_t i = 0; i < operand_count(sequence->problem, task); i++) {
        struct use use = operand_of(sequence->problem, task, i, slot);
        if (use.kind == USE_NONE)
            continue;
        uint32_t previous = sequence->first_uses[use.tensor];
        while (uses[previous].next != NONE && uses[uses[previous].next].slot < slot)
            previous = uses[previous].next;
        account(sequence, link_use(sequence, use, previous), 1);
    }
}

static void take(struct sequence *sequence, uint32_t index)
{
    struct slot *slot = &sequence->slots[index];
    while (slot->first_use != NONE) {
        uint32_t taken = slot->first_use;
        struct use *use = &sequence->uses[taken];
        account(sequence, use, -1);
        sequence->uses[use->previous].next = use->next;
        if (use->next != NONE)
            sequence->uses[use->next].previous = use->previous;
        slot->first_use = use->sibling;
        *use = (struct use){.sibling = sequence->free_use, .kind = USE_NONE};
        sequence->free_use = taken;
        sequence->use_count--;
    }
    uint32_t moved = sequence->replays[--sequence->replay_count];
    sequence->replays[slot->replay] = moved;
    sequence->slots[moved].replay = slot->replay;
    sequence->replay_seconds -= sequence->problem->tasks.items[slot->task].seconds;
    *slot = (struct slot){NONE, NONE, NONE};
}

/* ---- Edits ---- */

static bool has_room_to_edit(const struct sequence *sequence, uint32_t task)
{
    return sequence->edit_count < SEQUENCE_MAX_EDITS &&
           sequence->change_count + 2 * operand_count(sequence->problem, task) <=
               SEQUENCE_MAX_CHANGES;
}

/* A replay comes after the first run, and before the update of any persistent tensor that it reads.
 */
static bool may_replay(const struct sequence *sequence, uint32_t task, uint32_t slot)
{
    const ebb_problem *problem = sequence->problem;
    if (problem->tasks.items[task].once || slot <= sequence->first_slots[task])
        return false;
    for (uint32_t i = 0; i < problem->tasks.items[task].read_count; i++) {
        const struct problem_tensor *read = &problem->tensors.items[task_read(problem, task, i)];
        if (read->home != NONE && read->overwriter != NONE &&
            sequence->first_slots[read->overwriter] < slot)
            return false;
    }
    return true;
}

bool sequence_insert(struct sequence *sequence, uint32_t task, uint32_t slot)
{
    const ebb_problem *problem = sequence->problem;
    if (!has_room_to_edit(sequence, task) || !may_replay(sequence, task, slot) ||
        problem->tasks.count + sequence->replay_count == sequence->run_limit ||
        sequence->use_count + operand_count(problem, task) > sequence->use_limit)
        return false;
    sequence->edits[sequence->edit_count++] = (struct edit){slot, task, true};
    put(sequence, task, slot);
    return true;
}

bool sequence_remove(struct sequence *sequence, uint32_t slot)
{
    uint32_t task = sequence->slots[slot].task;
    if (!has_room_to_edit(sequence, task))
        return false;
    sequence->edits[sequence->edit_count++] = (struct edit){slot, task, false};
    take(sequence, slot);
    return true;
}

void sequence_roll_back(struct sequence *sequence)
{
    while (sequence->edit_count) {
        const struct edit *edit = &sequence->edits[--sequence->edit_count];
        sequence->change_count = 0;
        if (edit->inserted)
            take(sequence, edit->slot);
        else
            put(sequence, edit->task, edit->slot);
    }
    sequence->change_count = 0;
}

/* By insertion, since a move makes only a few changes. */
void sequence_sort_changes(struct sequence *sequence)
{
    struct change *changes = sequence->changes;
    for (uint32_t i = 1; i < sequence->change_count; i++) {
        struct change change = changes[i];
        uint32_t place = i;
        for (; place > 0 && changes[place - 1].slot > change.slot; place--)
            changes[place] = changes[place - 1];
        changes[place] = change;
    }
}

/* What the edits save is counted first, so that counting what they add can stop early. */
double sequence_added_excess(const struct sequence *sequence, uint64_t limit_bytes, double enough)
{
    double added = 0;
    for (int sign = -1; sign <= 1; sign += 2) {
        int64_t bytes = 0;
        for (uint32_t i = 0; i + 1 < sequence->change_count; i++) {
            const struct change *change = &sequence->changes[i];
            bytes += change->bytes;
            if (sign > 0 && added > enough)
                return added;
            if (bytes * sign > 0)
                added += usage_added_excess(&sequence->usage, change->slot, change[1].slot, bytes,
                                            limit_bytes, enough - added);
        }
    }
    return added;
}

/* The first sample at or after a slot. */
static uint32_t sample_from(const struct sequence *sequence, uint32_t slot)
{
    return (slot + (1u << sequence->sample_shift) - 1) >> sequence->sample_shift;
}

double sequence_added_sampled_excess(const struct sequence *sequence, int64_t level_bytes)
{
    int64_t added = 0, bytes = 0;
    for (uint32_t i = 0; i + 1 < sequence->change_count; i++) {
        bytes += sequence->changes[i].bytes;
        uint32_t end = bytes ? sample_from(sequence, sequence->changes[i + 1].slot) : 0;
        for (uint32_t j = sample_from(sequence, sequence->changes[i].slot); j < end; j++) {
            int64_t excess = sequence->samples[j] - level_bytes;
            added += MAX(excess + bytes, 0) - MAX(excess, 0);
        }
    }
    return (double)added * (1u << sequence->sample_shift);
}

double sequence_sampled_excess(const struct sequence *sequence, int64_t level_bytes)
{
    int64_t sum = 0;
    for (uint32_t i = 0; i < SEQUENCE_SAMPLES; i++)
        sum += MAX(sequence->samples[i] - level_bytes, 0);
    return (double)sum * (1u << sequence->sample_shift);
}

void sequence_commit(struct sequence *sequence)
{
    int64_t bytes = 0;
    for (uint32_t i = 0; i + 1 < sequence->change_count; i++) {
        bytes += sequence->changes[i].bytes;
        uint32_t start = sequence->changes[i].slot, end = sequence->changes[i + 1].slot;
        if (bytes == 0)
            continue;
        usage_add(&sequence->usage, start, end, bytes);
        for (uint32_t j = sample_from(sequence, start); j < sample_from(sequence, end); j++)
            sequence->samples[j] += bytes;
    }
    sequence->edit_count = sequence->change_count = 0;
}

/* ---- The whole ---- */

/* `first_uses` holds each tensor's last use while the runs are appended. */
static void append_run(struct sequence *sequence, uint32_t task, uint32_t slot)
{
    const ebb_problem *problem = sequence->problem;
    for (uint32_t i = 0; i < operand_count(problem, task); i++) {
        struct use use = operand_of(problem, task, i, slot);
        if (use.kind == USE_NONE)
            continue;
        uint32_t *last = &sequence->first_uses[use.tensor];
        if (use.kind != USE_IN_PLACE_WRITE)
            usage_note(&sequence->usage, use_is_read(&use) ? sequence->uses[*last].slot + 1 : slot,
                       slot + 1, (int64_t)bytes_of(problem, use.tensor));
        *last = (uint32_t)(link_use(sequence, use, *last) - sequence->uses);
    }
}

static void clear(struct sequence *sequence)
{
    memset(sequence->usage.nodes, 0, 2 * sequence->usage.leaves * sizeof *sequence->usage.nodes);
    for (uint32_t i = 0; i < sequence->usage.leaves; i++)
        sequence->slots[i] = (struct slot){NONE, NONE, NONE};
    for (uint32_t i = 0; i < sequence->use_limit; i++)
        sequence->uses[i] = (struct use){.sibling = i + 1, .kind = USE_NONE};
    sequence->free_use = sequence->use_count = sequence->replay_count = 0;
    sequence->replay_seconds = 0;
}

void sequence_load(struct sequence *sequence, const struct candidate *runs)
{
    const ebb_problem *problem = sequence->problem;
    uint32_t last_slot = sequence->usage.leaves - 1;
    clear(sequence);
    for (uint32_t id = 0; id < problem->tensors.count; id++) {
        sequence->first_uses[id] = NONE;
        if (problem->tensors.items[id].home == id)
            usage_note(&sequence->usage, 0, last_slot, (int64_t)bytes_of(problem, id));
    }
    for (uint32_t run = 0, next_task = 0; run < runs->runs.count; run++) {
        uint32_t task = runs->runs.items[run];
        uint32_t slot = (uint32_t)((uint64_t)run * last_slot / runs->runs.count);
        fill_slot(sequence, task, slot, task < next_task);
        next_task += task == next_task;
        append_run(sequence, task, slot);
    }
    for (uint32_t i = 0; i < sequence->use_count; i++)
        if (sequence->uses[i].previous == NONE)
            sequence->first_uses[sequence->uses[i].tensor] = i;
    usage_sum_notes(&sequence->usage);
    for (uint32_t i = 0; i < sample_from(sequence, sequence->usage.leaves); i++)
        sequence->samples[i] = (int64_t)usage_at(&sequence->usage, i << sequence->sample_shift);
}

void sequence_store(const struct sequence *sequence, struct candidate *runs)
{
    runs->runs.count = 0;
    for (uint32_t i = 0; i < sequence->usage.leaves; i++)
        if (sequence->slots[i].task != NONE)
            runs->runs.items[runs->runs.count++] = sequence->slots[i].task;
}

ebb_status sequence_init(struct sequence *sequence, const ebb_problem *problem,
                         const struct candidate *runs, uint64_t limit_bytes)
{
    uint64_t operands = 0, tasks = problem->tasks.count;
    FOR_EACH (task, &runs->runs)
        operands += operand_count(problem, *task);
    uint64_t run_limit = runs->runs.count + tasks / 2 + 16;
    uint64_t use_limit = operands + (problem->reads.count + problem->writes.count) / 2 + 64;
    uint64_t slots = 2 * floor_power_of_two(run_limit + run_limit / 4);
    *sequence = (struct sequence){problem, (uint32_t)run_limit, (uint32_t)use_limit,
                                  .usage.leaves = (uint32_t)slots};
    while (slots >> sequence->sample_shift > SEQUENCE_SAMPLES)
        sequence->sample_shift++;
    uint64_t bytes = slots * (sizeof(struct slot) + 2 * sizeof(int64_t)) +
                     use_limit * sizeof(struct use) +
                     (run_limit + problem->tensors.count) * sizeof(uint32_t);
    if (bytes > limit_bytes)
        return EBB_NO_PLAN;
    bool allocated = (sequence->usage.nodes = NEW_ARRAY(int64_t, 2 * slots)) &&
                     (sequence->slots = NEW_ARRAY(struct slot, slots)) &&
                     (sequence->uses = NEW_ARRAY(struct use, use_limit)) &&
                     (sequence->replays = NEW_ARRAY(uint32_t, run_limit - tasks)) &&
                     (sequence->first_slots = NEW_ARRAY(uint32_t, tasks)) &&
                     (sequence->first_uses = NEW_ARRAY(uint32_t, problem->tensors.count));
    return allocated ? EBB_OK : EBB_NO_MEMORY;
}

void sequence_free(struct sequence *sequence)
{
    free(sequence->usage.nodes);
    free(sequence->slots);
    free(sequence->uses);
    free(sequence->replays);
    free(sequence->first_slots);
    free(sequence->first_uses);
}
