/* Jobs and the daemon, for people. */
#include "tools/client/client.h"

#include <inttypes.h>
#include <math.h>
#include <pwd.h>
#include <string.h>

#define ROW_FORMAT "%5s  %-10s %-10s %-15s %-9s %-12s %s"

static struct short_text short_format(const char *format, ...) PRINTF_LIKE(1);

static struct short_text short_format(const char *format, ...)
{
    struct short_text result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

/* Neighbouring rows mostly have one owner, and a look-up can be slow. */
static const char *owner_of(const json_t *job)
{
    static struct short_text name;
    static uint64_t named;
    uint64_t owner = member_count(job, "owner");
    if (!*name.text || owner != named) {
        const struct passwd *user = getpwuid((uid_t)owner);
        name = user ? short_format("%s", user->pw_name) : short_format("%" PRIu64, owner);
        named = owner;
    }
    return name.text;
}

static struct short_text steps_of(const json_t *job)
{
    uint64_t steps = member_count(job, "steps");
    return steps ? short_format("%" PRIu64 "/%" PRIu64, member_count(job, "steps_done"), steps)
                 : short_format("-");
}

static struct short_text loss_of(const json_t *job)
{
    double loss = member_number(job, "loss");
    return isnan(loss) ? short_format("-") : short_format("%.4g", loss);
}

static struct short_text time_left_of(const json_t *job)
{
    double seconds = member_number(job, "seconds_left");
    return isnan(seconds) ? short_format("-") : format_seconds(fmax(1, round(seconds)));
}

static struct short_text bytes_of(const json_t *object, const char *key)
{
    return format_bytes(member_count(object, key));
}

void show_list_title(void)
{
    print_line(stdout, ROW_FORMAT, "ID", "STATE", "OWNER", "STEPS", "LOSS", "LEFT", "NAME");
}

void show_list_row(const json_t *job)
{
    const char *state = *member_text(job, "waiting_for") ? "waiting" : member_text(job, "state");
    print_line(stdout, ROW_FORMAT, short_format("%" PRIu64, member_count(job, "id")).text, state,
               owner_of(job), steps_of(job).text, loss_of(job).text, time_left_of(job).text,
               member_text(job, "name"));
}

static void show_state(const json_t *job)
{
    const char *state = member_text(job, "state"), *stage = member_text(job, "stage");
    const char *hold = member_text(job, "waiting_for"), *message = member_text(job, "message");
    if (*hold)
        print_line(stdout, "state     %s, but waiting (%s)", state, hold);
    else if (*message)
        print_line(stdout, "state     %s: %s", state, message);
    else if (strcmp(stage, "train") != 0)
        print_line(stdout, "state     %s (%s)", state, stage);
    else
        print_line(stdout, "state     %s", state);
}

void show_job(const json_t *job)
{
    print_line(stdout, "job       %" PRIu64 ", %s", member_count(job, "id"),
               member_text(job, "name"));
    print_line(stdout, "owner     %s", owner_of(job));
    show_state(job);
    print_line(stdout, "steps     %s", steps_of(job).text);
    print_line(stdout, "loss      %s", loss_of(job).text);
    print_line(stdout, "RAM       %s of %s", bytes_of(job, "rss_bytes").text,
               bytes_of(job, "budget_bytes").text);
    print_line(stdout, "written   %s", bytes_of(job, "written_bytes").text);
    if (*member_text(job, "energy"))
        print_line(stdout, "energy    %s (%s)", format_joules(member_number(job, "joules")).text,
                   member_text(job, "energy"));
    else
        print_line(stdout, "energy    -");
    print_line(stdout, "time left %s", time_left_of(job).text);
}

void show_daemon(const json_t *daemon)
{
    print_line(stdout, "ebbtraind %s: %s of its budget of %s is granted",
               member_text(daemon, "release"), bytes_of(daemon, "granted_bytes").text,
               bytes_of(daemon, "budget_bytes").text);
    const char *state;
    json_t *item;
    json_object_foreach (json_object_get(daemon, "counts"), state, item)
        if (json_integer_value(item))
            print_line(stdout, "%-9s %" JSON_INTEGER_FORMAT, state, json_integer_value(item));
    size_t index;
    json_array_foreach (json_object_get(daemon, "standing"), index, item)
        print_line(stdout,
                   "standing  %s: %" PRIu64 " new files; %" PRIu64 " promoted, %" PRIu64
                   " refused, %" PRIu64 " failed",
                   member_text(item, "name"), member_count(item, "new_files"),
                   member_count(item, "promoted"), member_count(item, "refused"),
                   member_count(item, "failed"));
    json_array_foreach (json_object_get(daemon, "running"), index, item) {
        putchar('\n');
        show_job(item);
    }
}
