#include "tests/tools/command.h"

#include "tests/tools/files.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_WORDS 80
#define MESSAGE_START "ebbtrain: "

static struct outcome latest;

static void redirect(int target, int descriptor, const char *name)
{
    dup2(descriptor ? descriptor : open(name, O_WRONLY | O_CREAT | O_TRUNC, 0666), target);
}

static void forget_output(void)
{
    free(latest.out);
    free(latest.err);
    json_decref(latest.lines);
    latest.out = latest.err = NULL;
    latest.lines = NULL;
    latest.last = NULL;
}

pid_t launch_start(const struct launch *launch, const char *arguments)
{
    forget_output();
    snprintf(latest.line, sizeof latest.line, "%s", arguments);

    const char *build_dir = getenv("EBB_BUILD_DIR");
    REQUIRE(build_dir != NULL);
    char program[4096], line[sizeof latest.line], *rest = line, *words[MOST_WORDS] = {program};
    snprintf(program, sizeof program, "%s%s%s", launch->is_system ? "" : build_dir,
             launch->is_system ? "" : "/", launch->program ? launch->program : "ebbtrain");
    memcpy(line, latest.line, sizeof line);
    for (int i = 1; i < MOST_WORDS - 1 && words[i - 1]; i++)
        words[i] = strtok_r(rest, " ", &rest);

    enter_test_folder();
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child > 0)
        return child;
    redirect(STDOUT_FILENO, launch->out_descriptor, "stdout");
    redirect(STDERR_FILENO, launch->err_descriptor, "stderr");
    if (launch->most_file_bytes)
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){launch->most_file_bytes, launch->most_file_bytes});
    execvp(program, words);
    perror(program);
    _exit(127);
}

static char *take_stream(const char *name)
{
    char *text = exists(name) ? read_file(name, NULL) : strdup("");
    unlink(name);
    REQUIRE(text != NULL);
    return text;
}

const struct outcome *launch_finish(pid_t child)
{
    int status;
    struct rusage usage;
    REQUIRE(wait4(child, &status, 0, &usage) == child);
    forget_output(); /* another command may have run meanwhile */
    latest.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    latest.peak_rss_bytes = (uint64_t)usage.ru_maxrss * KIB;
    latest.out = take_stream("stdout");
    latest.err = take_stream("stderr");
    latest.lines = json_array();
    for (const char *line = latest.out, *end; (end = strchr(line, '\n')); line = end + 1) {
        json_t *value = json_loadb(line, (size_t)(end - line), 0, NULL);
        if (json_array_append_new(latest.lines, value) == 0)
            latest.last = value;
    }
    return &latest;
}

static const struct outcome *run_formatted(const char *format, va_list arguments)
{
    char line[sizeof latest.line];
    vsnprintf(line, sizeof line, format, arguments);
    return launch_finish(launch_start(&(struct launch){0}, line));
}

const struct outcome *ebbtrain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const struct outcome *outcome = run_formatted(format, arguments);
    va_end(arguments);
    return outcome;
}

const struct outcome *ebbtrain_ok(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const struct outcome *outcome = run_formatted(format, arguments);
    va_end(arguments);
    REQUIRE(CHECK(outcome->status == 0, "`%s` exited %d:\n%s", outcome->line, outcome->status,
                  outcome->err));
    return outcome;
}

void check_refused(const struct outcome *outcome, int status, const char *words, const char *file,
                   int line)
{
    const char *message = strstr(outcome->err, MESSAGE_START);
    bool is_last_line = message && strcspn(message, "\n") + 1 == strlen(message);
    test_check(outcome->status == status && is_last_line && strstr(message, words), file, line,
               "`%s`: wanted status %d and one message with \"%s\", got %d and:\n%s", outcome->line,
               status, words, outcome->status, outcome->err);
}

void check_peak_rss(const struct outcome *outcome, uint64_t budget_bytes)
{
#ifdef EBB_SANITIZED
    (void)outcome, (void)budget_bytes;
    test_skip("RSS under sanitizers");
#else
    CHECK(outcome->peak_rss_bytes <= budget_bytes, "`%s` took %s of %s", outcome->line,
          format_bytes(outcome->peak_rss_bytes).text, format_bytes(budget_bytes).text);
#endif
}

void check_paged_within(const struct outcome *outcome, uint64_t budget_bytes)
{
    check_peak_rss(outcome, budget_bytes);
    CHECK(number_of(outcome->last, "paged_in_bytes") > 0, "`%s` did not page", outcome->line);
}

uint64_t named_least_budget(const char *arguments)
{
    static const char flag[] = "--budget ";
    const struct outcome *refusal = ebbtrain("%s --budget 1M", arguments);
    CHECK_REFUSED(refusal, 3, flag);
    const char *size = refusal->err;
    do {
        size = strstr(size, flag);
        REQUIRE(size != NULL);
        size += strlen(flag);
    } while (!isdigit((unsigned char)*size));
    char *unit;
    uint64_t count = strtoull(size, &unit, 10);
    REQUIRE(*unit == 'M');
    return count * MIB;
}

double number_of(const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);
    REQUIRE(CHECK(json_is_number(member), "`%s` gave no number \"%s\"", latest.line, key));
    return json_number_value(member);
}

const char *text_of(const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);
    REQUIRE(CHECK(json_is_string(member), "`%s` gave no string \"%s\"", latest.line, key));
    return json_string_value(member);
}
