/* The daemon's figures in Prometheus' text format. Only jobs that run have series of their own. */
#include "base/output.h"
#include "io/wear.h"
#include "tools/daemon/daemon.h"
#include "tools/daemon/server/describe.h"
#include "tools/service/wire.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define PUBLISH_INTERVAL_SECONDS 10
#define FLASH_INTERVAL_SECONDS 120 /* each new file is synced */

struct metric {
    const char *name, *help;
    const char *key; /* of its figure in the JSON of `status` */
};

static const struct metric daemon_metrics[] = {
    {"budget_bytes", "The RAM that all jobs together may hold.", "budget_bytes"},
    {"granted_bytes", "The part of the budget that running jobs have.", "granted_bytes"},
    {"job_restarts_total", "Jobs started again after they died or stuck.", "restarts"},
    {"refused_requests_total", "Requests that were answered with an error.", "refused_requests"},
};

static const struct metric job_metrics[] = {
    {"job_steps", "The steps of the whole job.", "steps"},
    {"job_steps_done", "The steps that it has made.", "steps_done"},
    {"job_loss", "The loss of its latest step.", "loss"},
    {"job_rss_bytes", "The RAM that it holds.", "rss_bytes"},
    {"job_budget_bytes", "The RAM that it may hold.", "budget_bytes"},
    {"job_written_bytes_total", "What it has written to storage.", "written_bytes"},
    {"job_energy_joules_total", "Its steps, at the predicted energy of each.", "joules"},
    {"job_remaining_seconds", "The time that it has left.", "seconds_left"},
};

static const struct metric standing_metrics[] = {
    {"standing_new_files", "Files that no run has trained on.", "new_files"},
    {"standing_promoted_total", "Models that replaced the deployed one.", "promoted"},
    {"standing_refused_total", "Models that did not beat the deployed one.", "refused"},
    {"standing_failed_total", "Runs that failed.", "failed"},
};

static void print_header(FILE *out, const struct metric *metric)
{
    fprintf(out, "# HELP ebbtraind_%s %s\n# TYPE ebbtraind_%s %s\n", metric->name, metric->help,
            metric->name, strstr(metric->name, "_total") ? "counter" : "gauge");
}

/* A name is UTF-8, since it came as JSON. The format has no escape for other control characters. */
static void print_label(FILE *out, const char *text)
{
    char *plain = strdup(text);
    if (plain)
        make_printable(plain);
    for (const char *c = plain; c && *c; c++)
        fprintf(out, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    free(plain);
}

/* A sample for each of `items`, which have a "name" and may have an "id". */
static void print_family(FILE *out, const struct metric *metric, const json_t *items)
{
    print_header(out, metric);
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (isnan(member_number(item, metric->key)))
            continue;
        fprintf(out, "ebbtraind_%s{", metric->name);
        if (member_count(item, "id"))
            fprintf(out, "id=\"%" PRIu64 "\",", member_count(item, "id"));
        fputs("name=\"", out);
        print_label(out, member_text(item, "name"));
        fprintf(out, "\"} %.15g\n", member_number(item, metric->key));
    }
}

static void print_metrics(FILE *out, const json_t *summary)
{
    for (size_t i = 0; i < COUNT_OF(daemon_metrics); i++) {
        print_header(out, &daemon_metrics[i]);
        fprintf(out, "ebbtraind_%s %" PRIu64 "\n", daemon_metrics[i].name,
                member_count(summary, daemon_metrics[i].key));
    }
    print_header(out, &(struct metric){"jobs", "Jobs, by state."});
    const char *state;
    json_t *count;
    json_object_foreach (json_object_get(summary, "counts"), state, count)
        fprintf(out, "ebbtraind_jobs{state=\"%s\"} %" JSON_INTEGER_FORMAT "\n", state,
                json_integer_value(count));
    for (size_t i = 0; i < COUNT_OF(job_metrics); i++)
        print_family(out, &job_metrics[i], json_object_get(summary, "running"));
    for (size_t i = 0; i < COUNT_OF(standing_metrics); i++)
        print_family(out, &standing_metrics[i], json_object_get(summary, "standing"));
}

char *metrics_text(const struct daemon *daemon)
{
    json_t *summary = describe_daemon(daemon);
    char *text = NULL;
    size_t length;
    FILE *out = summary ? open_memstream(&text, &length) : NULL;
    if (out) {
        print_metrics(out, summary);
        fclose(out);
    }
    json_decref(summary);
    return text;
}

/* ---- The file ---- */

static ebb_status write_file(const char *path, const char *text, ebb_error *error)
{
    struct output output;
    ebb_status status = output_open(path, 0, &output, error);
    if (status == EBB_OK) {
        fchmod(output.file.descriptor, 0644); /* the exporter is another user */
        status = file_write(&output.file, 0, text, strlen(text), error);
    }
    if (status == EBB_OK)
        status = output_commit_lazily(&output, error);
    output_close(&output);
    return status;
}

static int on_interval(sd_event_source *source, uint64_t now, void *context)
{
    (void)source, (void)now;
    loop_drop(&((struct daemon *)context)->metrics_timer);
    return 0;
}

void metrics_publish(struct daemon *daemon)
{
    if (!daemon->config.metrics_file || !daemon->metrics_are_stale || daemon->metrics_timer)
        return;
    daemon->metrics_are_stale = false;
    char *text = metrics_text(daemon);
    ebb_error error;
    if (text && write_file(daemon->config.metrics_file, text, &error) != EBB_OK)
        print_line(stderr, "metrics: %s", error.message);
    free(text);
    bool wears = wear_of_folder(path_parent(daemon->config.metrics_file).text).bytes_per_day > 0;
    loop_set_timer(&daemon->loop, &daemon->metrics_timer,
                   wears ? FLASH_INTERVAL_SECONDS : PUBLISH_INTERVAL_SECONDS, on_interval, daemon);
}
