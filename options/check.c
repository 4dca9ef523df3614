/* What the command, the library and the daemon refuse before any of them opens a file. */
#include "base/sizes.h"
#include "options/lists.h"
#include "options/paths.h"
#include "options/photos.h"
#include "options/ranges.h"
#include "options/settings.h"
#include "options/table.h"

static bool was_given(const struct arguments *arguments, const struct flag *flag)
{
    return arguments->given[flag - flags];
}

static ebb_status check_uses(const struct arguments *arguments, unsigned use, const char *what,
                             ebb_error *error)
{
    for (const struct flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!was_given(arguments, flag))
            continue;
        if (!flag_applies(flag, use, arguments->is_of_library))
            return fail(error, EBB_INVALID, "%s does not apply to %s; --help lists what does",
                        SPELLED(flag->name), what);
        const struct flag *needed =
            flag->needs ? flag_find(flag->needs, strlen(flag->needs)) : NULL;
        bool is_replaced = needed && arguments->text && strcmp(needed->name, "--data") == 0;
        if (needed && needed->uses & use && !was_given(arguments, needed) && !is_replaced)
            return fail(error, EBB_INVALID, "%s needs %s", SPELLED(flag->name),
                        SPELLED(flag->needs));
    }
    return EBB_OK;
}

static bool is_outside_budget(const char *solver)
{
    return solver && (strcmp(solver, "milp") == 0 || strcmp(solver, "lp-round") == 0);
}

static ebb_status check_solver_name(const char *name, ebb_error *error)
{
    for (size_t i = 0; solver_names[i]; i++)
        if (strcmp(solver_names[i], name) == 0)
            return EBB_OK;
    error_set(error, EBB_INVALID, "there is no solver \"%.100s\"; use one of", name);
    for (size_t i = 0; solver_names[i]; i++)
        error_append(error, "%s %s", i ? "," : "", solver_names[i]);
    return EBB_INVALID;
}

static ebb_status check_solver(const struct arguments *arguments, unsigned use, ebb_error *error)
{
    if (is_outside_budget(arguments->solver) && !(use & (EBB_FOR_PLAN | EBB_FOR_PROBLEM)))
        return fail(error, EBB_INVALID,
                    "--solver %s does not keep to the budget while it solves, so it is for %s",
                    arguments->solver,
                    by_caller("`plan` alone. Save its plan with `plan --out FILE`, and run it with "
                              "`train --plan FILE`",
                              "`ebbtrain plan` alone. Save a plan with that, and set plan=FILE"));
    if (arguments->plan && arguments->solver)
        return fail(error, EBB_INVALID, "--plan takes the place of solving; leave out --solver");
    return arguments->solver ? check_solver_name(arguments->solver, error) : EBB_OK;
}

/* From its recipe, if it turns out to be a downloaded language model. */
static bool may_get_adapters(const char *model)
{
    return !model || (strncmp(model, "zoo:", strlen("zoo:")) != 0 && !has_suffix(model, ".onnx"));
}

static ebb_status check_values(const struct arguments *arguments, unsigned use, ebb_error *error)
{
    enum ebb_optimizer optimizer = flags_optimizer(arguments);
    if (arguments->momentum > 0 && optimizer != EBB_SGD)
        return fail(error, EBB_INVALID, "--momentum is for --optimizer sgd, not %s",
                    optimizer_names[optimizer]);
    if (arguments->adapter && arguments->lora_rank)
        return fail(error, EBB_INVALID, "--adapter has its own rank and targets: leave out --lora");
    if (arguments->adapter_out && !arguments->adapter && !arguments->lora_rank &&
        !(use & EBB_FOR_EXPORT) && !may_get_adapters(arguments->model))
        return fail(error, EBB_INVALID, "--adapter-out needs --lora");
    if (arguments->text && arguments->data)
        return fail(error, EBB_INVALID, "--text takes the place of --data: give one of them");
    double share;
    if (arguments->val && parse_share(arguments->val, &share) && (share <= 0 || share >= 1))
        return fail(error, EBB_INVALID,
                    "--val %s: expected a path, or a fraction between 0 and 1, such as 0.2 or 20%%",
                    arguments->val);
    return EBB_OK;
}

static ebb_status check_recipe_flags(const struct arguments *arguments, ebb_error *error)
{
    double means[MOST_LABEL_SCALES], deviations[MOST_LABEL_SCALES];
    size_t count;
    if (arguments->augment && arguments->no_augment)
        return fail(error, EBB_INVALID, "give --augment or --no-augment, not both");
    if (arguments->new_head && arguments->keep_head)
        return fail(error, EBB_INVALID, "give --new-head or --keep-head, not both");
    if (arguments->head_epochs && arguments->cluster)
        return fail(error, EBB_INVALID,
                    "--head-epochs is for one board: train the head there first");
    if (arguments->class_weights)
        TRY(parse_class_weights(arguments->class_weights, NULL, &count, error));
    return arguments->label_scale ? parse_label_scale(arguments->label_scale, means, deviations,
                                                      MOST_LABEL_SCALES, &count, error)
                                  : EBB_OK;
}

/* Whether this board has that node is for the job to find out. */
static ebb_status check_numa(const char *text, ebb_error *error)
{
    char *end;
    if (strcmp(text, "interleave") == 0 || (strtol(text, &end, 10) >= 0 && !*end))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "--numa is \"%s\", and must be \"interleave\" or the number of a node", text);
}

/* What the library would refuse later, when it opens the model or the data, or plans. */
static ebb_status check_ranges(const struct arguments *arguments, ebb_error *error)
{
    struct ebb_options options = {sizeof options};
    flags_fill_options(arguments, &options);
    options.weight_decay = MAX(options.weight_decay, 0);
    TRY(check_trainer_options(&options, error));
    if (arguments->lora_alpha > 0)
        TRY(check_lora_alpha(arguments->lora_alpha, error));
    if (arguments->image_size)
        TRY(parse_image_size(arguments->image_size, &(int){0}, &(int){0}, error));
    /* What suits one channel also suits three. */
    if (arguments->normalize)
        TRY(parse_normalization(arguments->normalize, 3, (double[3]){0}, (double[3]){0},
                                &(bool){false}, error));
    return arguments->numa ? check_numa(arguments->numa, error) : EBB_OK;
}

ebb_status flags_check(const struct arguments *arguments, unsigned use, const char *what,
                       ebb_error *error)
{
    TRY(check_uses(arguments, use, what, error));
    TRY(check_solver(arguments, use, error));
    TRY(check_values(arguments, use, error));
    TRY(check_ranges(arguments, error));
    TRY(check_recipe_flags(arguments, error));
    return check_output_names(arguments, error);
}
