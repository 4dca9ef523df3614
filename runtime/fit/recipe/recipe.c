#include "runtime/fit/recipe/recipe.h"

#include "base/sizes.h"
#include "model/handle.h"
#include "options/table.h"

#include "runtime/fit/recipe/common.h"

#include <stdio.h>

/* By the kind of data. */
static recipe_maker *const makers[] = {
    [EBB_DATA_ARRAYS] = recipe_for_arrays,       [EBB_DATA_PHOTOS] = recipe_for_photos,
    [EBB_DATA_MASKS] = recipe_for_photos,        [EBB_DATA_TABLE] = recipe_for_table,
    [EBB_DATA_SENTENCES] = recipe_for_sentences, [EBB_DATA_BOXES] = recipe_for_boxes,
};

/* ---- Choices ---- */

static const struct flag *flag_named(const char *name)
{
    return flag_find(name, strlen(name));
}

bool recipe_is_open(const struct recipe *recipe, const char *flag)
{
    const struct flag *row = flag_named(flag);
    return !row || !recipe->given->given[row - flags];
}

bool recipe_chooses_length(const struct recipe *recipe)
{
    return !recipe->given->steps && !recipe->given->epochs;
}

bool recipe_chooses_weights(const struct recipe *recipe)
{
    const struct arguments *given = recipe->given;
    return !given->train.count && !given->freeze.count && !given->lora_rank && !given->adapter;
}

static ebb_status add_choice(struct recipe *recipe, const char *flag, const char *value,
                             const char *why, ebb_error *error)
{
    const struct flag *row = flag_named(flag);
    if (!row || (row->group != TRAINING && row->group != FINE_TUNING))
        return fail(error, EBB_INVALID, "a recipe has no setting %s", flag);
    if (!recipe_is_open(recipe, flag))
        return EBB_OK;
    struct recipe_choice choice = {row->name, region_string(&recipe->strings, value),
                                   region_string(&recipe->strings, why)};
    if (!choice.value || !choice.why || !vector_push(&recipe->choices, choice))
        return fail_memory(error);
    return flag_apply(row, choice.value, &recipe->arguments, error);
}

void recipe_choose(struct recipe *recipe, const char *flag, const char *why, const char *format,
                   ...)
{
    if (recipe->failure.status != EBB_OK)
        return;
    char *value;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&value, format, values);
    va_end(values);
    recipe->failure.status = length < 0 ? fail_memory(&recipe->failure)
                                        : add_choice(recipe, flag, value, why, &recipe->failure);
    if (length >= 0)
        free(value);
}

void recipe_switch_on(struct recipe *recipe, const char *flag, const char *why)
{
    recipe_choose(recipe, flag, why, "%s", "");
}

/* ---- A recipe's life ---- */

static void release(struct recipe *recipe)
{
    flags_free(&recipe->arguments);
    vector_free(&recipe->choices);
    region_free(&recipe->strings);
}

ebb_status recipe_forget(struct recipe *recipe, ebb_error *error)
{
    const struct arguments *given = recipe->given;
    struct arguments *ours = &recipe->arguments;
    release(recipe);
    *recipe = (struct recipe){given, *given};
    ours->train = ours->freeze = (word_list){0};
    memset(&ours->in_order, 0, sizeof ours->in_order);
    bool has_memory = true;
    FOR_EACH (glob, &given->train)
        has_memory &= vector_push(&ours->train, *glob);
    FOR_EACH (glob, &given->freeze)
        has_memory &= vector_push(&ours->freeze, *glob);
    FOR_EACH (flag, &given->in_order)
        has_memory &= vector_push(&ours->in_order, *flag);
    return has_memory ? EBB_OK : fail_memory(error);
}

struct recipe *recipe_create(const struct arguments *given)
{
    struct recipe *recipe = calloc(1, sizeof *recipe);
    if (!recipe)
        return NULL;
    recipe->given = given;
    if (recipe_forget(recipe, NULL) == EBB_OK)
        return recipe;
    recipe_destroy(recipe);
    return NULL;
}

void recipe_destroy(struct recipe *recipe)
{
    if (recipe)
        release(recipe);
    free(recipe);
}

/* A cluster's boards each read the flags alone, and a rate with a length is a whole recipe. */
static bool leaves_choices(const struct recipe *recipe)
{
    const struct arguments *given = recipe->given;
    return given->data && strcmp(given->data, "synthetic") != 0 && !given->cluster &&
           (given->learning_rate < 0 || recipe_chooses_length(recipe));
}

ebb_status recipe_make(struct recipe *recipe, const ebb_model *model,
                       const struct ebb_data_options *data_options, ebb_error *error)
{
    TRY(recipe_forget(recipe, error));
    recipe->is_settled = true;
    if (!leaves_choices(recipe))
        return EBB_OK;
    struct ebb_data_options options = *data_options;
    options.counting_for = model;
    struct recipe_facts facts = {&model->model,
                                 ebb_data_kind_of(recipe->given->data, &options, model), &options};
    if (recipe_is_for_language(recipe, &facts))
        TRY(recipe_for_language(recipe, &facts, error));
    else if (facts.kind < COUNT_OF(makers) && makers[facts.kind])
        TRY(makers[facts.kind](recipe, &facts, error));
    ebb_status status = recipe->failure.status;
    return status == EBB_OK ? EBB_OK : fail(error, status, "%s", recipe->failure.message);
}

/* ---- Kept and told ---- */

json_t *recipe_json(const struct recipe *recipe)
{
    json_t *list = json_array();
    FOR_EACH (choice, &recipe->choices) {
        const struct json_member members[] = {{"flag", json_string(choice->flag)},
                                              {"value", json_text(choice->value)},
                                              {"why", json_text(choice->why)}};
        list = json_appended(list, json_with(json_object(), members, COUNT_OF(members)));
    }
    return list;
}

bool recipe_is(const struct recipe *recipe, const char *stored)
{
    json_t *ours = recipe_json(recipe), *theirs = json_loads(stored, 0, NULL);
    bool is_same = recipe->is_settled && json_equal(ours, theirs);
    json_decref(ours);
    json_decref(theirs);
    return is_same;
}

/* A length that the user now gives takes the place of the recipe's, in whichever unit. */
static ebb_status recall_choice(struct recipe *recipe, json_t *choice, ebb_error *error)
{
    const char *flag, *value, *why;
    if (json_unpack(choice, "{s:s,s:s,s:s}", "flag", &flag, "value", &value, "why", &why))
        return fail(error, EBB_INVALID, "cannot read a choice of the run's recipe");
    bool is_length = strcmp(flag, "--steps") == 0 || strcmp(flag, "--epochs") == 0;
    return is_length && !recipe_chooses_length(recipe)
               ? EBB_OK
               : add_choice(recipe, flag, value, why, error);
}

ebb_status recipe_recall(struct recipe *recipe, const char *stored, ebb_error *error)
{
    TRY(recipe_forget(recipe, error));
    recipe->is_settled = recipe->is_recalled = true;
    json_t *list = json_loads(stored, 0, NULL);
    ebb_status status =
        json_is_array(list) ? EBB_OK : fail(error, EBB_INVALID, "cannot read the run's recipe");
    for (size_t i = 0; status == EBB_OK && i < json_array_size(list); i++)
        status = recall_choice(recipe, json_array_get(list, i), error);
    json_decref(list);
    return status;
}

void recipe_tell(struct listener *listener, const struct recipe *recipe)
{
    FOR_EACH (choice, &recipe->choices) {
        /* A name is quoted within a sentence, and needs none of that in a column. */
        const char *name = SPELLED(choice->flag);
        name += *name == '`';
        char setting[200];
        snprintf(setting, sizeof setting, "%.*s%s%s", (int)strcspn(name, "`"), name,
                 *choice->value ? by_caller(" ", "=") : "", choice->value);
        tell_line(listener, EBB_EVENT_INFO, "%-8s %-26s %s",
                  choice == recipe->choices.items ? "recipe" : "", setting, SPELLED(choice->why));
    }
}
