#include "tools/daemon/config.h"

#include "options/paths.h"
#include "tools/daemon/jobs/queue.h"
#include "tools/service/job_flags.h"
#include "tools/service/transfer.h"
#include "tools/service/wire.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define CONFIG_VERSION 1
#define MOST_PARALLEL_JOBS 64
#define MOST_SECONDS 1e7
#define MOST_NAME_BYTES 200

/* ---- Values ---- */

/* A size is a string such as "384M", or a number of bytes. One that is not given stays as it is. */
static ebb_status read_size(const char *key, const json_t *value, flag_parser *parse,
                            uint64_t *bytes, ebb_error *error)
{
    if (!value)
        return EBB_OK;
    char digits[32];
    snprintf(digits, sizeof digits, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    ebb_status status =
        parse(NULL, json_is_string(value) ? json_string_value(value) : digits, bytes, error);
    if (status != EBB_OK)
        error_prefix(error, "\"%s\"", key);
    return status;
}

static ebb_status check_absolute(const char *key, const char *path, ebb_error *error)
{
    if (path && path[0] != '/')
        return fail(error, EBB_INVALID, "\"%s\" must be an absolute path, not '%s'", key, path);
    return EBB_OK;
}

static ebb_status check_range(const char *key, double value, double least, double most,
                              ebb_error *error)
{
    if (value < least || value > most)
        return fail(error, EBB_INVALID, "\"%s\" must be from %g to %g", key, least, most);
    return EBB_OK;
}

/* Each of `keys` is a type, as json_unpack() spells it, a space and a name. */
static ebb_status check_keys(json_t *object, const char *const keys[], ebb_error *error)
{
    if (!json_is_object(object))
        return fail(error, EBB_INVALID, "expected an object");
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        size_t i = 0;
        while (keys[i] && strcmp(keys[i] + 2, key) != 0)
            i++;
        if (!keys[i])
            return fail(error, EBB_INVALID, "unknown key \"%s\"", key);
        json_error_t problem;
        const char format[] = {keys[i][0], '\0'};
        if (json_unpack_ex(value, &problem, JSON_VALIDATE_ONLY, format[0] == '[' ? "[]" : format))
            return fail(error, EBB_INVALID, "\"%s\": %s", key, problem.text);
    }
    return EBB_OK;
}

static const char *text_or(const json_t *object, const char *key, const char *otherwise)
{
    return json_object_get(object, key) ? member_text(object, key) : otherwise;
}

static double number_or(const json_t *object, const char *key, double otherwise)
{
    return json_object_get(object, key) ? member_number(object, key) : otherwise;
}

/* ---- Standing jobs ---- */

/*
 * Whether the loss can have an accuracy, judging by the flags. Without --loss, the labels decide
 * when the job runs.
 */
static bool has_accuracy(const struct arguments *arguments)
{
    return arguments->loss == EBB_LOSS_CROSS_ENTROPY || arguments->loss == EBB_LOSS_BCE ||
           (arguments->loss == EBB_LOSS_AUTO && (!arguments->tokenizer || arguments->label));
}

static ebb_status read_words(json_t *object, struct standing_config *standing, ebb_error *error)
{
    const char *model = text_or(object, "model", standing->deploy);
    if (strncmp(model, "zoo:", 4) != 0)
        TRY(check_absolute("model", model, error));
    if (json_object_get(object, "data"))
        TRY(transfer_check_name(standing->data, error));
    TRY(job_flags_check_data(standing->data, error));
    TRY(job_flags_check_data(standing->validation, error));
    struct path path = path_join(STANDING_DATA, standing->data);
    standing->words = json_pack("[sss]", model, "--data", path.text);
    json_t *extra = json_object_get(object, "args");
    if (!standing->words || (extra && json_array_extend(standing->words, extra) != 0))
        return fail_memory(error);

    struct arguments arguments;
    ebb_status status = job_flags_parse(standing->words, &arguments, error);
    if (status == EBB_OK && strcmp(arguments.data, path.text) != 0)
        status = fail(error, EBB_INVALID, "--data is the watched folder; leave it out");
    if (status == EBB_OK && arguments.out)
        status = fail(error, EBB_INVALID, "the result goes to \"deploy\"; leave out --out");
    if (status == EBB_OK && strcmp(standing->metric, "accuracy") == 0 && !has_accuracy(&arguments))
        status =
            fail(error, EBB_INVALID,
                 "only cross-entropy or bce on labels has an accuracy; set \"metric\" to \"loss\"");
    if (status != EBB_OK)
        error_prefix(error, "\"args\"");
    flags_free(&arguments);
    return status;
}

static ebb_status check_metric(const char *metric, ebb_error *error)
{
    static const char *const metrics[] = {"auto", "loss", "accuracy", "map", "map50"};
    for (size_t i = 0; i < COUNT_OF(metrics); i++)
        if (strcmp(metric, metrics[i]) == 0)
            return EBB_OK;
    return fail(error, EBB_INVALID,
                "\"metric\" is \"auto\", \"loss\", \"accuracy\", \"map\" or \"map50\"");
}

static ebb_status check_hook(const json_t *hook, ebb_error *error)
{
    bool is_sound = !hook || json_array_size(hook) > 0;
    for (size_t i = 0; i < json_array_size(hook); i++)
        is_sound &= json_is_string(json_array_get(hook, i));
    if (!is_sound)
        return fail(error, EBB_INVALID, "\"hook\" is an array of a program and its arguments");
    return check_absolute("hook", json_string_value(json_array_get(hook, 0)), error);
}

static bool is_inside(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return length && strncmp(path, folder, length) == 0 &&
           (!path[length] || path[length] == '/' || folder[length - 1] == '/');
}

/* With its links followed, if it exists yet. */
static struct path resolved(const char *path)
{
    struct path real;
    return realpath(path, real.text) ? real : path_format("%s", path);
}

/* Links further down are looked for whenever a job is due. */
static ebb_status check_validation(const struct standing_config *standing, ebb_error *error)
{
    struct path data = resolved(path_join(resolved(standing->watch).text, standing->data).text);
    struct path validation = resolved(standing->validation);
    if (is_inside(validation.text, data.text))
        return fail(error, EBB_INVALID,
                    "\"validation\" is inside the training data, so it would be trained on. Move "
                    "it, or let \"data\" name the part of \"watch\" to train on");
    if (is_inside(data.text, validation.text))
        return fail(error, EBB_INVALID,
                    "the training data is inside \"validation\", so it would be scored. Keep the "
                    "two apart");
    return EBB_OK;
}

static ebb_status check_standing(const struct standing_config *standing, ebb_error *error)
{
    if (!*standing->name || strlen(standing->name) > MOST_NAME_BYTES)
        return fail(error, EBB_INVALID, "\"name\" must have 1 to %d bytes", MOST_NAME_BYTES);
    TRY(check_absolute("watch", standing->watch, error));
    TRY(check_absolute("deploy", standing->deploy, error));
    TRY(check_absolute("validation", standing->validation, error));
    if (is_inside(standing->deploy, standing->watch))
        return fail(error, EBB_INVALID,
                    "\"deploy\" is inside \"watch\", where each new model would count as new data");
    TRY(check_validation(standing, error));
    TRY(check_metric(standing->metric, error));
    TRY(check_range("min_improvement", standing->min_improvement, 0, 1e30, error));
    TRY(check_range("settle_seconds", standing->settle_seconds, 0.01, MOST_SECONDS, error));
    return check_hook(standing->hook, error);
}

static const char *result_for(const struct standing_config *standing)
{
    bool is_gguf = has_suffix(standing->deploy, ".gguf");
    if (standing->deploys_adapter)
        return is_gguf ? "adapter.gguf" : "adapter/";
    return is_gguf ? "model.gguf" : names_model_folder(standing->deploy) ? "model/" : RESULT_NAME;
}

static ebb_status read_standing(json_t *object, struct config *config, ebb_error *error)
{
    static const char *const keys[] = {"s name",      "s watch",           "s data",
                                       "s model",     "s deploy",          "s validation",
                                       "s metric",    "F min_improvement", "I new_files",
                                       "o new_bytes", "F settle_seconds",  "[ args",
                                       "[ hook",      "b deploy_adapter",  NULL};
    TRY(check_keys(object, keys, error));
    double new_files = number_or(object, "new_files", 1);
    TRY(check_range("new_files", new_files, 1, 1e9, error));
    struct standing_config read = {
        .name = member_text(object, "name"),
        .watch = member_text(object, "watch"),
        .deploy = member_text(object, "deploy"),
        .validation = member_text(object, "validation"),
        .data = text_or(object, "data", ""),
        .metric = text_or(object, "metric", "auto"),
        .min_improvement = number_or(object, "min_improvement", 0),
        .new_files = (uint64_t)new_files,
        .settle_seconds = number_or(object, "settle_seconds", 30),
        .hook = json_object_get(object, "hook"),
        .deploys_adapter = json_is_true(json_object_get(object, "deploy_adapter")),
    };
    read.result = result_for(&read);
    if (read.deploys_adapter && !json_object_get(object, "model"))
        return fail(error, EBB_INVALID, "\"deploy_adapter\" needs \"model\", the adapter's base");
    TRY(check_standing(&read, error));
    TRY(read_size("new_bytes", json_object_get(object, "new_bytes"), as_size, &read.new_bytes,
                  error));
    FOR_EACH (other, &config->standing)
        if (strcmp(other->name, read.name) == 0 || strcmp(other->deploy, read.deploy) == 0)
            return fail(error, EBB_INVALID, "it has the \"name\" or the \"deploy\" of '%s'",
                        other->name);
    if (!vector_push(&config->standing, read))
        return fail_memory(error);
    return read_words(object, &config->standing.items[config->standing.count - 1], error);
}

/* ---- The file ---- */

static uint64_t available_bytes(void)
{
    static const char key[] = "MemAvailable:";
    uint64_t bytes = 0;
    FILE *file = fopen("/proc/meminfo", "re");
    for (char line[128]; file && !bytes && fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = strtoull(line + strlen(key), NULL, 10) * KIB;
    if (file)
        fclose(file);
    return bytes;
}

static ebb_status read_limits(json_t *object, struct config *config, ebb_error *error)
{
    config->budget_bytes = available_bytes() / 2 / MIB * MIB;
    config->keep_free_bytes = 256 * MIB;
    TRY(read_size("budget", json_object_get(object, "budget"), as_size, &config->budget_bytes,
                  error));
    if (!config->budget_bytes)
        return fail(error, EBB_INVALID, "/proc/meminfo cannot be read, so \"budget\" is needed");
    TRY(read_size("max_writes", json_object_get(object, "max_writes"), as_limit,
                  &config->max_writes_bytes, error));
    TRY(read_size("keep_free", json_object_get(object, "keep_free"), as_size,
                  &config->keep_free_bytes, error));
    double parallel_jobs = number_or(object, "parallel_jobs", 1);
    TRY(check_range("parallel_jobs", parallel_jobs, 1, MOST_PARALLEL_JOBS, error));
    config->parallel_jobs = (uint64_t)parallel_jobs;
    config->stuck_seconds = number_or(object, "stuck_seconds", 1800);
    config->request_seconds = number_or(object, "request_seconds", 10);
    TRY(check_range("stuck_seconds", config->stuck_seconds, 0.01, MOST_SECONDS, error));
    return check_range("request_seconds", config->request_seconds, 0.01, MOST_SECONDS, error);
}

static ebb_status read_config(json_t *object, struct config *config, ebb_error *error)
{
    static const char *const keys[] = {"I version",         "o budget",    "I parallel_jobs",
                                       "o max_writes",      "o keep_free", "F stuck_seconds",
                                       "F request_seconds", "s page_dir",  "s metrics_file",
                                       "[ standing",        NULL};
    TRY(check_keys(object, keys, error));
    TRY(read_limits(object, config, error));
    config->page_dir = text_or(object, "page_dir", NULL);
    config->metrics_file = text_or(object, "metrics_file", NULL);
    TRY(check_absolute("page_dir", config->page_dir, error));
    TRY(check_absolute("metrics_file", config->metrics_file, error));
    const json_t *list = json_object_get(object, "standing");
    for (size_t i = 0; i < json_array_size(list); i++) {
        ebb_status status = read_standing(json_array_get(list, i), config, error);
        if (status != EBB_OK) {
            error_prefix(error, "standing job %zu", i + 1);
            return status;
        }
    }
    return EBB_OK;
}

ebb_status config_load(const char *path, struct config *config, ebb_error *error)
{
    *config = (struct config){0};
    if (!path && access(DEFAULT_CONFIG, F_OK) != 0 && errno == ENOENT)
        return read_config(config->source = json_object(), config, error);
    path = path ? path : DEFAULT_CONFIG;
    TRY(load_json(path, CONFIG_VERSION, &config->source, error));
    ebb_status status = read_config(config->source, config, error);
    if (status != EBB_OK)
        error_prefix(error, "%s", path);
    return status;
}
