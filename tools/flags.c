/* The table of flags, and the parser and the help that read it. */
#include "tools/flags.h"

#include "base/random.h"
#include "base/sizes.h"
#include "base/status.h"
#include "tools/lr_schedule.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

const char *const loss_names[] = {
    [EBB_LOSS_AUTO] = "auto",
    [EBB_LOSS_CROSS_ENTROPY] = "cross-entropy",
    [EBB_LOSS_CAUSAL_LM] = "causal-lm",
    [EBB_LOSS_MSE] = "mse",
    [EBB_LOSS_L1] = "l1",
    [EBB_LOSS_BCE] = "bce",
    NULL,
};
const char *const optimizer_names[] = {
    [EBB_SGD] = "sgd", [EBB_ADAM] = "adam", [EBB_ADAMW] = "adamw", NULL};
const char *const lr_schedule_names[] = {[LR_CONSTANT] = "constant",
                                         [LR_COSINE] = "cosine",
                                         [LR_LINEAR] = "linear",
                                         [LR_STEP] = "step",
                                         NULL};
const char *const objective_names[] = {
    [EBB_OBJECTIVE_TIME] = "time", [EBB_OBJECTIVE_ENERGY] = "energy", NULL};
static const char *const search_names[] = {
    [EBB_SEARCH_JOINT] = "joint", [EBB_SEARCH_STAGED] = "staged", [EBB_SEARCH_OFF] = "off", NULL};
static const char *const io_backend_names[] = {
    [EBB_IO_AUTO] = "auto", [EBB_IO_URING] = "uring", [EBB_IO_THREADS] = "threads", NULL};

enum group { INPUT, LIMITS, PLANNING, STORAGE, TRAINING, FINE_TUNING, RESULTS };

static const char *const group_titles[] = {"Input",    "Limits",      "Planning", "Storage",
                                           "Training", "Fine-tuning", "Results"};

struct flag;

/* Stores `text` in the flag's field. A message says only what was expected. */
typedef ebb_status flag_parser(const struct flag *flag, const char *text, void *field,
                               ebb_error *error);

struct flag {
    const char *name;
    const char *value; /* what the help calls it; NULL for a switch */
    enum group group;
    unsigned uses;
    flag_parser *parse;
    size_t offset;
    const char *help;
    uint64_t least, most;               /* of a count */
    bool positive;                      /* a number that may not be 0 */
    const char *const *choices;         /* of a choice */
    const char *(*names)(size_t index); /* values that the library knows, for the help */
    const char *needs;                  /* a flag without which this one means nothing */
};

/* ---- Values ---- */

/* The end of the decimal number at the start of `text`, or NULL if there is none. */
static const char *read_decimal(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    bool plain = end > text && (size_t)(end - text) <= strspn(text, "0123456789.eE+-");
    return plain && text[0] != '-' && isfinite(*number) ? end : NULL;
}

bool parse_number(const char *text, double *number)
{
    const char *end = read_decimal(text, number);
    return end && !*end;
}

static ebb_status as_switch(const struct flag *flag, const char *text, void *field,
                            ebb_error *error)
{
    (void)flag, (void)text, (void)error;
    *(bool *)field = true;
    return EBB_OK;
}

static ebb_status as_text(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    (void)flag, (void)error;
    *(const char **)field = text;
    return EBB_OK;
}

static ebb_status as_list(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    (void)flag;
    word_list *list = field;
    return vector_push(list, text) ? EBB_OK : fail_memory(error);
}

static ebb_status as_size(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    (void)flag;
    static const char prefixes[] = "KMGT";
    double bytes;
    const char *unit = read_decimal(text, &bytes);
    const char *prefix = unit && *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        bytes = ldexp(bytes, 10 * (int)(prefix - prefixes + 1));
        unit += strcasecmp(unit + 1, "iB") == 0 ? 2 : 1;
    }
    if (!unit || (*unit && strcasecmp(unit, "B") != 0) || bytes < 1 || bytes > 0x1p60)
        return fail(error, EBB_INVALID, "expected a size above zero, such as 384M or 1.5G");
    *(uint64_t *)field = (uint64_t)bytes;
    return EBB_OK;
}

static ebb_status as_limit(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    *(uint64_t *)field = EBB_UNLIMITED;
    if (strcasecmp(text, "unlimited") == 0 || as_size(flag, text, field, error) == EBB_OK)
        return EBB_OK;
    error_append(error, ", or unlimited");
    return EBB_INVALID;
}

static ebb_status as_watts(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    (void)flag;
    struct watts *watts = field;
    *watts = (struct watts){0};
    const char *end = read_decimal(text, &watts->idle);
    end = end && *end == ',' ? read_decimal(end + 1, &watts->load) : NULL;
    if (end && *end == ',')
        end = read_decimal(end + 1, &watts->storage);
    if (!end || *end || watts->load == 0 || watts->load < watts->idle)
        return fail(error, EBB_INVALID,
                    "expected watts as IDLE,LOAD or IDLE,LOAD,STORAGE, such as 2.7,7,0.5; LOAD is "
                    "the whole board's, so it is above zero and at least IDLE");
    return EBB_OK;
}

static ebb_status as_count(const struct flag *flag, const char *text, void *field, ebb_error *error)
{
    char *end;
    errno = 0;
    uint64_t count = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || errno || count < flag->least ||
        count > flag->most)
        return fail(error, EBB_INVALID, "expected a whole number from %" PRIu64 " to %" PRIu64,
                    flag->least, flag->most);
    *(uint64_t *)field = count;
    return EBB_OK;
}

static ebb_status as_number(const struct flag *flag, const char *text, void *field,
                            ebb_error *error)
{
    double *number = field;
    if (!parse_number(text, number) || (flag->positive && *number == 0))
        return fail(error, EBB_INVALID, "expected a number %s",
                    flag->positive ? "above zero" : "that is zero or more");
    return EBB_OK;
}

static ebb_status as_choice(const struct flag *flag, const char *text, void *field,
                            ebb_error *error)
{
    error_set(error, EBB_INVALID, "expected one of");
    for (int i = 0; flag->choices[i]; i++) {
        if (strcasecmp(text, flag->choices[i]) == 0) {
            *(int *)field = i;
            return EBB_OK;
        }
        error_append(error, "%s %s", i ? "," : "", flag->choices[i]);
    }
    return EBB_INVALID;
}

/* ---- The table ---- */

#define FOR_STEP (FOR_INSPECT | FOR_PROFILE | FOR_PLAN | FOR_TRAIN) /* these describe a step */
#define FOR_DATA (FOR_TRAIN | FOR_EVAL | FOR_PREDICT)               /* these run the model */
#define FOR_MODEL (FOR_STEP | FOR_DATA)
#define FOR_TIMED (FOR_MODEL & ~FOR_INSPECT)
#define FOR_RUN (FOR_PLAN | FOR_TRAIN) /* these plan a run of training */
#define FOR_ALL (FOR_MODEL | FOR_PROBLEM)

#define FIELD(parser, field) parser, offsetof(struct arguments, field)

static const struct flag flags[] = {
    {"--data", "PATH", INPUT, FOR_MODEL, FIELD(as_text, data),
     "an .npz, an .npy or IDX file, a folder of them, or synthetic"},

    {"--budget", "SIZE", LIMITS, FOR_TIMED | FOR_PROBLEM, FIELD(as_size, budget_bytes),
     "cap on the process's peak RSS (default: half of what is free)"},
    {"--io-limit", "SIZE", LIMITS, FOR_TIMED, FIELD(as_size, io_limit_bytes),
     "cap on bytes paged a second, reads and writes together"},
    {"--max-writes", "SIZE", LIMITS, FOR_TIMED, FIELD(as_limit, max_writes_bytes),
     "cap on bytes written a day, or unlimited (default: by the storage)"},
    {"--step-deadline", "SECONDS", LIMITS, FOR_RUN | FOR_PROBLEM,
     FIELD(as_number, step_deadline_seconds), "cap on a step's predicted time", .positive = true},
    {"--threads", "N", LIMITS, FOR_MODEL, FIELD(as_count, threads),
     "threads that compute (default: one a core)", .least = 1, .most = 256},
    {"--numa", "NODE", LIMITS, FOR_TIMED, FIELD(as_text, numa),
     "a node's number, or interleave (default: the system's policy)"},

    {"--objective", "NAME", PLANNING, FOR_RUN | FOR_PROBLEM, FIELD(as_choice, objective),
     "what the plan minimizes: time or energy (default: time)", .choices = objective_names},
    {"--power", "WATTS", PLANNING, FOR_RUN | FOR_PROFILE, FIELD(as_watts, power),
     "IDLE,LOAD[,STORAGE] (default: from a sensor, or by the board)"},
    {"--plan", "FILE", PLANNING, FOR_RUN, FIELD(as_text, plan),
     "a plan from `plan --out`, in place of solving"},
    {"--solver", "NAME", PLANNING, FOR_ALL, FIELD(as_text, solver), "one of",
     .names = ebb_plan_solver_name},
    {"--plan-effort", "N", PLANNING, FOR_TIMED | FOR_PROBLEM, FIELD(as_count, plan_effort),
     "more searches longer for a faster schedule", .most = 1000000},
    {"--search", "NAME", PLANNING, FOR_TIMED, FIELD(as_choice, search),
     "of rewrites and slicing: joint, staged or off (default: joint)", .choices = search_names},
    {"--search-time", "SECONDS", PLANNING, FOR_TIMED, FIELD(as_number, search_seconds),
     "(default: a quarter of the run, and at most 14)", .positive = true},
    {"--explain", NULL, PLANNING, FOR_RUN, FIELD(as_switch, explain),
     "name the bottleneck, and the moves that the search made"},
    {"--no-paging", NULL, PLANNING, FOR_ALL, FIELD(as_switch, no_paging), "never page to storage"},
    {"--no-remat", NULL, PLANNING, FOR_ALL, FIELD(as_switch, no_remat), "never recompute"},
    {"--tile", "SIZE", PLANNING, FOR_MODEL, FIELD(as_size, tile_bytes),
     "fixes the slicing: with --threads, the same bits at any budget"},
    {"--profile", "FILE", PLANNING, FOR_TIMED, FIELD(as_text, profile),
     "where measurements are kept (default: the user's cache folder)"},

    {"--page-dir", "DIR", STORAGE, FOR_MODEL, FIELD(as_text, page_dir),
     "the folder of the page file (default: /var/tmp)"},
    {"--io-backend", "NAME", STORAGE, FOR_TIMED, FIELD(as_choice, io_backend),
     "auto, uring or threads", .choices = io_backend_names},

    {"--batch", "N", TRAINING, FOR_MODEL, FIELD(as_count, batch),
     "samples in a batch (default: the model's own, or else 32)", .least = 1, .most = 1 << 24},
    {"--steps", "N", TRAINING, FOR_DATA | FOR_PLAN, FIELD(as_count, steps),
     "stop after N steps; alone, it trains on through epochs", .least = 1, .most = 1000000000000},
    {"--epochs", "N", TRAINING, FOR_RUN, FIELD(as_count, epochs),
     "passes over the data (default: 1)", .least = 1, .most = 1000000, .needs = "--data"},
    {"--loss", "NAME", TRAINING, FOR_STEP | FOR_EVAL, FIELD(as_choice, loss),
     "cross-entropy, causal-lm, mse, l1 or bce (default: by the labels)", .choices = loss_names},
    {"--optimizer", "NAME", TRAINING, FOR_STEP, FIELD(as_choice, optimizer),
     "sgd, adam or adamw (default: adamw, or sgd with --momentum)", .choices = optimizer_names},
    {"--lr", "RATE", TRAINING, FOR_STEP, FIELD(as_number, learning_rate),
     "learning rate (default: adam 1e-4, sgd 1e-3; more for fresh weights)"},
    {"--momentum", "X", TRAINING, FOR_STEP, FIELD(as_number, momentum), "of sgd (default: 0)"},
    {"--weight-decay", "X", TRAINING, FOR_STEP, FIELD(as_number, weight_decay),
     "(default: 0.01 for adamw, else 0)"},
    {"--lr-schedule", "NAME", TRAINING, FOR_TRAIN, FIELD(as_choice, lr_schedule),
     "constant, cosine, linear or step (default: constant)", .choices = lr_schedule_names},
    {"--warmup", "N", TRAINING, FOR_TRAIN, FIELD(as_number, warmup),
     "steps over which the rate rises; below 1, a share of the run"},
    {"--clip-norm", "X", TRAINING, FOR_STEP, FIELD(as_number, clip_norm),
     "cap on the norm of all gradients together"},
    {"--accumulate", "N", TRAINING, FOR_STEP, FIELD(as_count, accumulate),
     "batches averaged into each step (default: 1)", .least = 1, .most = 1000000},
    {"--seed", "N", TRAINING, FOR_MODEL, FIELD(as_count, seed),
     "of fresh weights, shuffling, dropout and synthetic data", .most = UINT64_MAX},
    {"--no-shuffle", NULL, TRAINING, FOR_DATA, FIELD(as_switch, no_shuffle),
     "take samples in the file's order"},
    {"--val", "PATH|FRACTION", TRAINING, FOR_TRAIN, FIELD(as_text, val),
     "data to validate on after each epoch, or a share of --data"},

    {"--train", "GLOB", FINE_TUNING, FOR_STEP, FIELD(as_list, train),
     "train only the weights that match; may be repeated"},
    {"--freeze", "GLOB", FINE_TUNING, FOR_STEP, FIELD(as_list, freeze),
     "freeze the weights that match; may be repeated"},
    {"--freeze-norm", NULL, FINE_TUNING, FOR_STEP, FIELD(as_switch, freeze_norm),
     "freeze norms; BatchNorm uses its running statistics"},
    {"--new-head", NULL, FINE_TUNING, FOR_STEP, FIELD(as_switch, new_head),
     "replace the last layer by one that fits the labels", .needs = "--data"},
    {"--lora", "RANK", FINE_TUNING, FOR_STEP, FIELD(as_count, lora_rank),
     "freeze the model and train adapters of this rank", .least = 1, .most = 4096},
    {"--lora-alpha", "X", FINE_TUNING, FOR_STEP, FIELD(as_number, lora_alpha),
     "adapters are scaled by X / RANK (default: RANK)", .positive = true, .needs = "--lora"},
    {"--lora-targets", "LIST", FINE_TUNING, FOR_STEP, FIELD(as_text, lora_targets),
     "module names or globs, with commas (default: all but the head)", .needs = "--lora"},

    {"--out", "FILE", RESULTS, FOR_RUN | FOR_PREDICT, FIELD(as_text, out),
     "from train, .onnx or .safetensors; predict, .npy; plan, a plan"},
    {"--adapter-out", "DIR", RESULTS, FOR_TRAIN, FIELD(as_text, adapter_out),
     "the adapters alone, as a folder that PEFT loads", .needs = "--lora"},
    {"--run-dir", "DIR", RESULTS, FOR_TRAIN, FIELD(as_text, run_dir),
     "a folder for the result (default without --out: in ./ebbtrain-runs)"},
    {"--trace", "FILE", RESULTS, FOR_RUN | FOR_PROBLEM, FIELD(as_text, trace),
     "a step's timeline, for ui.perfetto.dev"},
    {"--html", "FILE", RESULTS, FOR_RUN | FOR_PROBLEM, FIELD(as_text, html),
     "a page on a step; from plan, with its cost at other budgets"},
    {"--json", NULL, RESULTS, FOR_ALL, FIELD(as_switch, json), "print JSON on standard output"},
};

_Static_assert(COUNT_OF(flags) <= 64, "struct arguments has a bit for each flag");

/* ---- Parsing ---- */

static const struct flag *find_flag(const char *name, size_t length)
{
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        if (strncmp(flag->name, name, length) == 0 && !flag->name[length])
            return flag;
    return NULL;
}

static bool was_given(const struct arguments *arguments, const struct flag *flag)
{
    return arguments->given >> (flag - flags) & 1;
}

uint64_t hash_text(uint64_t key, const char *text)
{
    for (; *text; text++)
        key = random_bits(key, (unsigned char)*text);
    return key;
}

/* Takes the flag at **cursor, and moves the cursor onto its value if that is a word of its own. */
static ebb_status parse_flag(char ***cursor, struct arguments *arguments, ebb_error *error)
{
    const char *word = **cursor;
    size_t length = strcspn(word, "=");
    const struct flag *flag = find_flag(word, length);
    if (!flag)
        return fail(error, EBB_INVALID, "unknown flag %.*s; --help lists the flags", (int)length,
                    word);

    const char *value = word[length] ? word + length + 1 : NULL;
    if (value && !flag->value)
        return fail(error, EBB_INVALID, "%s takes no value", flag->name);
    const char *next = (*cursor)[1];
    if (flag->value && !value && next && strncmp(next, "--", 2) != 0)
        value = *++*cursor;
    if (flag->value && (!value || !*value))
        return fail(error, EBB_INVALID, "%s needs a value: %s %s", flag->name, flag->name,
                    flag->value);

    value = value ? value : "";
    ebb_status status = flag->parse(flag, value, (char *)arguments + flag->offset, error);
    if (status != EBB_OK)
        error_prefix(error, "%s %s", flag->name, value);
    arguments->given |= UINT64_C(1) << (flag - flags);
    if (flag->group == TRAINING || flag->group == FINE_TUNING)
        arguments->settings_hash += hash_text(hash_text(0, flag->name), value);
    return status;
}

ebb_status flags_parse(char **words, struct arguments *arguments, ebb_error *error)
{
    *arguments = (struct arguments){
        .optimizer = -1, .learning_rate = -1, .momentum = -1, .weight_decay = -1, .accumulate = 1};
    for (bool flags_ended = false; *words; words++) {
        const char *word = *words;
        if (flags_ended || word[0] != '-') {
            if (arguments->model)
                return fail(error, EBB_INVALID, "unexpected argument %s: the model is %s", word,
                            arguments->model);
            arguments->model = word;
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            arguments->help = true;
        } else {
            TRY(parse_flag(&words, arguments, error));
        }
    }
    return EBB_OK;
}

void flags_free(struct arguments *arguments)
{
    vector_free(&arguments->train);
    vector_free(&arguments->freeze);
}

static bool is_outside_budget(const char *solver)
{
    return solver && (strcmp(solver, "milp") == 0 || strcmp(solver, "lp-round") == 0);
}

ebb_status flags_check(const struct arguments *arguments, unsigned use, const char *what,
                       ebb_error *error)
{
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (!was_given(arguments, flag))
            continue;
        if (!(flag->uses & use))
            return fail(error, EBB_INVALID, "%s does not apply to %s; --help lists what does",
                        flag->name, what);
        if (flag->needs && !was_given(arguments, find_flag(flag->needs, strlen(flag->needs))))
            return fail(error, EBB_INVALID, "%s needs %s", flag->name, flag->needs);
    }
    if (is_outside_budget(arguments->solver) && !(use & (FOR_PLAN | FOR_PROBLEM)))
        return fail(error, EBB_INVALID,
                    "--solver %s does not keep to the budget while it solves, so it is for `plan` "
                    "alone. Save its plan with `plan --out FILE`, and run it with `train --plan "
                    "FILE`",
                    arguments->solver);
    if (arguments->plan && arguments->solver)
        return fail(error, EBB_INVALID, "--plan takes the place of solving; leave out --solver");
    return EBB_OK;
}

void flags_print_help(unsigned use)
{
    const struct flag *previous = NULL;
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (!(flag->uses & use))
            continue;
        if (!previous || previous->group != flag->group)
            printf("\n%s\n", group_titles[flag->group]);
        printf("  %s %-*s %s", flag->name, 22 - (int)strlen(flag->name),
               flag->value ? flag->value : "", flag->help);
        for (size_t i = 0; flag->names && flag->names(i); i++)
            printf("%s %s", i ? "," : "", flag->names(i));
        putchar('\n');
        previous = flag;
    }
    puts("\nSizes take K, M or G, which are binary.");
}
