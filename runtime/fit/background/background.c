#include "runtime/fit/background/background.h"

#include "base/clock.h"
#include "base/system.h"
#include "runtime/text/text.h"

#include <poll.h>

/* A Pi slows its cores, for every program, from 80 °C. */
#define DEFAULT_HOT_CELSIUS 80
#define COOLING_CELSIUS 5

/*
 * A Pi refreshes its under-voltage alarm every 2 s, so the alarm must be off for longer than that.
 */
#define CALM_SUPPLY_SECONDS 2.5

#define LOOK_SECONDS 0.1
#define PAUSED_LOOK_MILLISECONDS 250

/*
 * A shorter wait for the write allowance is not reported as a pause, and counts in the step's time.
 */
#define NOTABLE_WAIT_SECONDS 30

/* A shorter wait makes no event, and --max-time lets it pass. */
#define LEAST_TOLD_SECONDS 0.5
#define TELLING_SECONDS 5
#define TELLING_SHARE 0.9

static const char allowance_reason[] = "write-allowance";

struct background background_of(struct setup *setup)
{
    return (struct background){.setup = setup, .board = {sizeof(struct ebb_condition)}};
}

/* ---- Waits for the write allowance ---- */

static json_t *waiting_json(const struct background *background, double seconds)
{
    const struct json_member members[] = {
        {"event", json_string("waiting")},
        {"reason", json_string(allowance_reason)},
        {"seconds_left", json_number(seconds)},
        {"step", json_count(background->step)},
    };
    return json_with(json_object(), members, COUNT_OF(members));
}

/*
 * Returns false if the wait would outlast the deadline. JSON may go to a file on the very disk, so
 * it comes only when a good part of the wait has passed.
 */
static bool hear_wait(void *context, double seconds)
{
    struct background *background = context;
    struct listener *listener = background->setup->listener;
    double now = clock_seconds();
    if (background->deadline_seconds != 0 && now + seconds > background->deadline_seconds &&
        seconds > LEAST_TOLD_SECONDS) {
        background->is_out_of_time = true;
        return false;
    }
    bool is_new = now >= background->told_seconds + background->told_left_seconds;
    bool has_shrunk = now - background->told_seconds >= TELLING_SECONDS &&
                      seconds < TELLING_SHARE * background->told_left_seconds;
    struct ebb_event event = event_of(EBB_EVENT_WAITING);
    event.text = allowance_reason;
    event.seconds = seconds;
    event.step = background->step;
    if (seconds > LEAST_TOLD_SECONDS && (is_new || has_shrunk)) {
        background->told_seconds = now;
        background->told_left_seconds = seconds;
        tell_with_json(listener, &event, waiting_json(background, seconds), NULL);
    } else if (!is_new) {
        tell(listener, &event);
    }
    return true;
}

void background_hear_waits(struct background *background)
{
    background->setup->options.waiting = hear_wait;
    background->setup->options.waiting_context = background;
}

/* ---- The budget ---- */

/* A refused change is only a note. If it left the trainer unusable, the next step reports that. */
static ebb_status change_budget(const struct background *background, uint64_t bytes,
                                const char *reason, ebb_error *error)
{
    struct setup *setup = background->setup;
    if (bytes != setup->forecast.budget_bytes)
        TRY(background->free_spare_ram(background->context, error));
    ebb_error refusal;
    bool is_refused = ebb_set_budget(setup->trainer, bytes, &refusal) != EBB_OK;
    uint64_t earlier_bytes = setup->forecast.budget_bytes;
    ebb_trainer_forecast(setup->trainer, &setup->forecast);
    if (is_refused) {
        setup->forecast.budget_bytes = earlier_bytes;
        tell_note(setup->listener, "the budget stays at %s (%s): %s",
                  format_bytes(earlier_bytes).text, reason, refusal.message);
    } else {
        tell_note(setup->listener, "the budget is now %s (%s), and a step is predicted to take %s",
                  format_bytes(setup->forecast.budget_bytes).text, reason,
                  format_seconds(setup->forecast.step_seconds).text);
    }
    const struct json_member members[] = {
        {"event", json_string("budget")},
        {"budget_bytes", json_count(setup->forecast.budget_bytes)},
        {"reason", json_string(reason)},
        {"predicted_step_seconds", json_number(setup->forecast.step_seconds)},
        {"refused", is_refused ? json_text(refusal.message) : NULL},
    };
    struct ebb_event event = event_of(EBB_EVENT_BUDGET);
    event.text = reason;
    event.budget_bytes = setup->forecast.budget_bytes;
    return tell_with_json(setup->listener, &event,
                          json_with(json_object(), members, COUNT_OF(members) - !is_refused),
                          error);
}

static ebb_status obey_control(struct background *background, ebb_error *error)
{
    const struct listener *listener = background->setup->listener;
    uint64_t bytes = listener->asked_budget ? listener->asked_budget(listener->budget_context) : 0;
    if (bytes == 0 || background->setup->listener->stop->is_requested)
        return EBB_OK;
    TRY(change_budget(background, bytes, "control", error));
    if (background->setup->forecast.budget_bytes == bytes)
        background->share.most_bytes = bytes;
    return EBB_OK;
}

static ebb_status follow_memory(struct background *background, ebb_error *error)
{
    struct setup *setup = background->setup;
    struct share *share = &background->share;
    uint64_t budget_bytes = setup->forecast.budget_bytes;
    /*
     * Between programs the arena is unmapped. Count it as used, since the next step maps it again.
     */
    uint64_t rss_bytes = process_rss_bytes();
    if (!setup->options.budget_includes_host)
        rss_bytes = MIN(rss_bytes, setup->forecast.ram_bytes);
    struct ebb_condition board = background->board;
    if (rss_bytes < setup->forecast.arena_bytes) {
        board.available_bytes -= MIN(setup->forecast.arena_bytes, board.available_bytes);
        rss_bytes += setup->forecast.arena_bytes;
    }
    double start = clock_seconds();
    if (share->least_bytes == 0 && share_is_short(&board)) {
        TRY(background->free_spare_ram(background->context, error));
        if (ebb_trainer_least_budget(setup->trainer, &share->least_bytes, NULL) != EBB_OK)
            share->least_bytes = budget_bytes;
    }
    uint64_t bytes = share_choose(share, &board, budget_bytes, rss_bytes, start);
    if (bytes == budget_bytes)
        return EBB_OK;
    TRY(change_budget(background, bytes, bytes < budget_bytes ? "low-memory" : "memory-recovered",
                      error));
    double now = clock_seconds();
    share_note_change(share, setup->forecast.budget_bytes != bytes, now - start, now);
    return EBB_OK;
}

/* ---- Pauses ---- */

static ebb_status look_at_board(struct background *background, ebb_error *error)
{
    const struct arguments *arguments = background->setup->arguments;
    double now = clock_seconds();
    if (!arguments->background || now - background->looked_seconds < LOOK_SECONDS)
        return EBB_OK;
    background->looked_seconds = now;
    ebb_board_condition(&background->board);
    double hot_celsius = arguments->max_celsius ? arguments->max_celsius : DEFAULT_HOT_CELSIUS;
    background->is_hot =
        background->board.celsius >= hot_celsius - (background->is_hot ? COOLING_CELSIUS : 0);
    if (background->board.is_under_voltage)
        background->alarm_seconds = now;
    return follow_memory(background, error);
}

/*
 * Sets `reason` to why the run should pause, or NULL. On entry it holds the current pause's reason.
 */
static ebb_status find_reason(const struct background *background, const char **reason,
                              double *wait_seconds, ebb_error *error)
{
    struct ebb_writes writes = {sizeof writes};
    TRY(ebb_trainer_writes(background->setup->trainer, &writes, error));
    *wait_seconds = background->writes_nothing_more ? 0 : writes.wait_seconds;
    if (background->is_hot)
        *reason = "hot";
    else if (background->alarm_seconds > 0 &&
             background->looked_seconds - background->alarm_seconds < CALM_SUPPLY_SECONDS)
        *reason = "under-voltage";
    else if (*wait_seconds > (*reason == allowance_reason ? 0 : NOTABLE_WAIT_SECONDS))
        *reason = allowance_reason;
    else
        *reason = NULL;
    return EBB_OK;
}

static ebb_status announce_pause(const struct setup *setup, const char *reason, ebb_error *error)
{
    tell_note(setup->listener, reason ? "paused (%s)" : "resumed%s", reason ? reason : "");
    const struct json_member members[] = {
        {"event", json_string(reason ? "paused" : "resumed")},
        {"reason", reason ? json_string(reason) : NULL},
    };
    struct ebb_event event = event_of(reason ? EBB_EVENT_PAUSE : EBB_EVENT_RESUME);
    event.text = reason;
    return tell_with_json(setup->listener, &event,
                          json_with(json_object(), members, reason ? 2 : 1), error);
}

ebb_status background_attend(struct background *background, ebb_error *error)
{
    if (background->share.most_bytes == 0)
        background->share.most_bytes = background->setup->forecast.budget_bytes;
    for (const char *reason = NULL;; poll(NULL, 0, PAUSED_LOOK_MILLISECONDS)) {
        const char *earlier = reason;
        TRY(obey_control(background, error));
        if (background->setup->listener->stop->is_requested)
            return EBB_OK;
        TRY(look_at_board(background, error));
        double wait_seconds;
        TRY(find_reason(background, &reason, &wait_seconds, error));
        if (background->deadline_seconds != 0) {
            double left_seconds = background->deadline_seconds - clock_seconds();
            background->is_out_of_time |=
                wait_seconds > LEAST_TOLD_SECONDS && wait_seconds > left_seconds;
            if (left_seconds <= 0 || background->is_out_of_time)
                reason = NULL;
        }
        if (reason != earlier)
            TRY(announce_pause(background->setup, reason, error));
        if (reason == allowance_reason)
            hear_wait(background, wait_seconds);
        if (!reason)
            return EBB_OK;
    }
}

json_t *json_with_footprint(json_t *event, const struct setup *setup)
{
    const struct json_member members[] = {
        {"rss_bytes", json_count(process_rss_bytes())},
        {"written_bytes", json_count(setup_written_bytes(setup))},
    };
    return json_with(event, members, COUNT_OF(members));
}
