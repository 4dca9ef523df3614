/*
 * A recipe fills in the flags that the user has left open, from the model and the data and never
 * from the budget. Each choice is a flag with a value and a reason. A checkpoint keeps them, so a
 * resumed run takes the choices that it began with.
 *
 * To add one, write a function for its kind of data, and a row in the table in recipe.c.
 */
#ifndef RUNTIME_FIT_RECIPE_RECIPE_H
#define RUNTIME_FIT_RECIPE_RECIPE_H

#include "model/model.h"
#include "options/options.h"
#include "runtime/fit/setup/listener.h"

struct recipe_choice {
    const char *flag;  /* "--lr" */
    const char *value; /* "" for a switch */
    const char *why;   /* a phrase for people */
};

struct recipe {
    const struct arguments *given;
    struct arguments arguments; /* those, with the choices */
    VECTOR(struct recipe_choice) choices;
    struct region strings;
    bool is_settled; /* it has been made, or recalled */
    bool is_recalled;
    ebb_error failure; /* the first of recipe_choose() */
};

/* What a recipe goes by. The model has its --adapter, and no other change yet. */
struct recipe_facts {
    const struct model *model;
    enum ebb_data_kind kind;
    const struct ebb_data_options *data_options; /* with `counting_for` set to the model */
};

/* One without choices. `given` must outlive it. NULL if memory ran out. */
struct recipe *recipe_create(const struct arguments *given);
void recipe_destroy(struct recipe *recipe); /* takes NULL */

/* Each of these first forgets any earlier choices. */
ebb_status recipe_make(struct recipe *recipe, const ebb_model *model,
                       const struct ebb_data_options *data_options, ebb_error *error);
ebb_status recipe_recall(struct recipe *recipe, const char *stored, ebb_error *error);
ebb_status recipe_forget(struct recipe *recipe, ebb_error *error);

/* An array of {flag, value, why}, whose text recipe_recall() takes. NULL if memory ran out. */
json_t *recipe_json(const struct recipe *recipe);

/* Whether it has just the choices of that text. */
bool recipe_is(const struct recipe *recipe, const char *stored);

void recipe_tell(struct listener *listener, const struct recipe *recipe);

/* ---- For the recipes ---- */

/* Whether the user has left the flag out. */
bool recipe_is_open(const struct recipe *recipe, const char *flag);

/* Whether the user has given neither --steps nor --epochs. */
bool recipe_chooses_length(const struct recipe *recipe);

/* Whether the user has given none of --train, --freeze, --lora and --adapter. */
bool recipe_chooses_weights(const struct recipe *recipe);

/* Each does nothing to a flag that the user has given. A failure is kept for recipe_make(). */
void recipe_choose(struct recipe *recipe, const char *flag, const char *why, const char *format,
                   ...) PRINTF_LIKE(4);
void recipe_switch_on(struct recipe *recipe, const char *flag, const char *why);

typedef ebb_status recipe_maker(struct recipe *recipe, const struct recipe_facts *facts,
                                ebb_error *error);

#endif
