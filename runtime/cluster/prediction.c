/* Each board turns its plan into a script, and rank 0 rehearses them all before the first step. */
#include "base/sizes.h"
#include "runtime/cluster/cluster.h"
#include "runtime/cluster/split/exchange.h"
#include "runtime/cluster/team.h"

#include <math.h>

static bool add_cue(struct script *script, struct table *numbers, const struct node *node,
                    double seconds)
{
    const struct parcel *parcel = &((const struct exchange *)node->chunk)->parcel;
    uint64_t key = fingerprint(&node->chunk, sizeof(const void *), 0);
    struct cue cue = {seconds,       node->op == &op_link_start ? CUE_START : CUE_AWAIT,
                      parcel->kind,  parcel->peers,
                      parcel->bytes, numbers->count};
    return (table_get(numbers, key, &cue.parcel) || table_put(numbers, key, cue.parcel)) &&
           vector_push(&script->cues, cue);
}

/* Waits for storage are spread evenly over the tasks, and hide what they can of a slower pace. */
ebb_status team_note_plan(struct ebb_trainer *trainer, const struct program *program,
                          const struct planning *planning, ebb_error *error)
{
    if (!trainer->team || trainer->team->is_rehearsed)
        return EBB_OK;
    double pace;
    TRY(planning_measure_pace(planning, program, &pace, error));
    struct script *script = &trainer->team->script;
    struct table numbers = {0};
    size_t count;
    const struct ebb_action *actions = ebb_plan_actions(program->plan, &count);
    double seconds = 0, all_seconds = 0;
    bool has_room = true;
    script->cues.count = 0;
    for (size_t i = 0; i < count && has_room; i++) {
        if (actions[i].kind != EBB_ACTION_RUN)
            continue;
        const struct task *task = &program->tasks.list.items[actions[i].subject];
        const struct node *node = task_node(&program->tasks, task);
        seconds += planning->seconds[actions[i].subject];
        all_seconds += planning->seconds[actions[i].subject];
        if (node->chunk && task->gathered_input == NOT_A_GATHER) {
            has_room = add_cue(script, &numbers, node, seconds);
            seconds = 0;
        }
    }
    table_free(&numbers);
    if (!has_room || !vector_push(&script->cues, (struct cue){seconds, CUE_END}))
        return fail_memory(error);
    double scale =
        allowance_step_seconds(&trainer->allowance, &program->summary) / fmax(all_seconds, 1e-12);
    scale = pace > 1 ? fmax(scale, pace) : scale + pace - 1;
    FOR_EACH (cue, &script->cues)
        cue->seconds *= scale;
    return EBB_OK;
}

static ebb_status receive_script(struct links *links, int rank, struct script *script,
                                 ebb_error *error)
{
    uint64_t count;
    TRY(links_receive(links, rank, &count, sizeof count, error));
    if (!vector_reserve(&script->cues, count))
        return fail_memory(error);
    script->cues.count = count;
    return links_receive(links, rank, script->cues.items, count * sizeof(struct cue), error);
}

static ebb_status rehearse_all(struct team *team, ebb_error *error)
{
    const struct ebb_cluster *cluster = team->cluster;
    struct script scripts[MAX_RANKS] = {team->script};
    ebb_status status = EBB_OK;
    for (int rank = 1; rank < cluster->count && status == EBB_OK; rank++)
        if (team->followers & rank_bit(rank))
            status = receive_script(cluster->links, rank, &scripts[rank], error);
    if (status == EBB_OK)
        status = rehearse(scripts, cluster->count, team->links, &team->batch_seconds, error);
    for (int rank = 0; rank < cluster->count; rank++) {
        team->rehearsed_seconds[rank] = 0;
        FOR_EACH (cue, &scripts[rank].cues)
            team->rehearsed_seconds[rank] += cue->seconds;
    }
    for (int rank = 1; rank < cluster->count; rank++)
        vector_free(&scripts[rank].cues);
    return status;
}

ebb_status predict_step(struct ebb_trainer *trainer, ebb_error *error)
{
    struct team *team = trainer->team;
    struct links *links = team->cluster->links;
    uint64_t count = team->script.cues.count;
    team->is_rehearsed = true;
    if (team->cluster->rank > 0) {
        TRY(links_send(links, rank_bit(0), &count, sizeof count, error));
        return links_send(links, rank_bit(0), team->script.cues.items, count * sizeof(struct cue),
                          error);
    }
    TRY(rehearse_all(team, error));
    const struct ebb_options *options = &trainer->board.options;
    double seconds = team->batch_seconds * options->accumulate;
    if (options->step_deadline_seconds == 0 || trainer->batches_done > 0 ||
        seconds <= options->step_deadline_seconds)
        return EBB_OK;
    return fail(error, EBB_NO_PLAN, "a step on these boards takes %.3g s, and the deadline is %g s",
                seconds, options->step_deadline_seconds);
}

void team_add_waits(const struct ebb_trainer *trainer, struct ebb_forecast *forecast)
{
    double seconds = trainer->team ? trainer->team->batch_seconds : 0;
    seconds = fmax(seconds * trainer->board.options.accumulate - forecast->step_seconds, 0);
    forecast->step_seconds += seconds;
    forecast->stall_seconds += seconds;
    forecast->joules += seconds * trainer->power.idle_watts;
}
