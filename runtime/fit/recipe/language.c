/* The recipe for a downloaded language model that learns chats, text or its ids. */
#include "base/sizes.h"
#include "base/system.h"
#include "data/chat/rows.h"
#include "model/decoding/decoding.h"
#include "runtime/fit/recipe/common.h"

#include <math.h>

#define RANK 8
#define ALPHA 16
#define BATCH 4

/* AdamW's, for adapters in a model of up to this width. A wider one takes smaller steps. */
#define ADAPTER_RATE 1e-3
#define NARROW_WIDTH 576

/* Of that rate: for the model's own weights, and for text, which is not to be learned by heart. */
#define WEIGHT_SHARE 0.1
#define TEXT_SHARE 0.5

#define HELD_BACK_SHARE "0.05"
#define LEAST_TO_HOLD_BACK 180

/* A few hundred chats take several passes, and many thousands one. */
#define WANTED_STEPS 240
#define MOST_STEPS_OF_TWO_EPOCHS 2000
#define MOST_EPOCHS 20

#define TEXT_EPOCHS 2

/* NULL unless the model is one that this recipe is for. */
static const struct model_tensor *table_of(const struct recipe *recipe, const struct model *model)
{
    const struct model_tensor *table;
    bool applies = !model_is_fresh(model) && !recipe->given->new_head &&
                   decoding_find_table(model, &table, NULL) == EBB_OK;
    return applies ? table : NULL;
}

bool recipe_is_for_language(const struct recipe *recipe, const struct recipe_facts *facts)
{
    return (facts->kind == EBB_DATA_CHATS || facts->kind == EBB_DATA_TEXT ||
            facts->kind == EBB_DATA_ARRAYS) &&
           table_of(recipe, facts->model);
}

struct chat_count {
    uint64_t chats;
    size_t opening;
    uint64_t keys[LEAST_TO_HOLD_BACK]; /* of the first that differ */
    size_t distinct;
};

static ebb_status count_chat(void *context, const struct chat_row *row, ebb_error *error)
{
    (void)error;
    struct chat_count *count = context;
    count->chats++;
    uint64_t key = chat_row_key(row, count->opening);
    size_t place = 0;
    while (place < count->distinct && count->keys[place] != key)
        place++;
    if (place == count->distinct && place < LEAST_TO_HOLD_BACK)
        count->keys[count->distinct++] = key;
    return EBB_OK;
}

/*
 * Chats that begin alike fall on one side of the split, so only those that differ can spare some.
 * There is no --patience: answers go on improving after their loss has turned.
 */
static ebb_status choose_for_chats(struct brief *brief, uint64_t *epochs, ebb_error *error)
{
    struct recipe *recipe = brief->recipe;
    const struct ebb_data_options *options = brief->facts->data_options;
    uint64_t held_bytes = options->budget_includes_host ? process_held_bytes() : 0;
    uint64_t room_bytes =
        options->budget_bytes > held_bytes ? options->budget_bytes - held_bytes : UINT64_MAX;
    struct chat_count count = {0};
    TRY(chat_file_opening(recipe->given->data, room_bytes, &count.opening, error));
    TRY(chat_file_read(recipe->given->data, room_bytes, count_chat, &count, error));
    if (count.distinct == LEAST_TO_HOLD_BACK)
        recipe_choose(recipe, "--val", "held back, to show how it does on unseen chats",
                      HELD_BACK_SHARE);
    uint64_t batch = recipe->arguments.batch ? recipe->arguments.batch : BATCH;
    uint64_t steps = MAX(count.chats / (batch * recipe->arguments.accumulate), 1);
    *epochs =
        epochs_for(WANTED_STEPS, steps, 2 * steps <= MOST_STEPS_OF_TWO_EPOCHS ? 2 : 1, MOST_EPOCHS);
    return EBB_OK;
}

static void choose_steps(struct brief *brief)
{
    struct recipe *recipe = brief->recipe;
    const struct arguments *arguments = &recipe->arguments;
    bool has_only_adapters =
        (arguments->lora_rank || arguments->adapter) && !arguments->train.count;
    double width = (double)table_of(recipe, brief->facts->model)->shape.dims[1];
    /* A saved plan brings its own. */
    if (!arguments->plan)
        recipe_choose(recipe, "--batch", "many small steps learn more than a few large ones", "%d",
                      BATCH);
    choose_rate(brief, "--lr",
                ADAPTER_RATE * fmin(1, sqrt(NARROW_WIDTH / width)) *
                    (has_only_adapters ? 1 : WEIGHT_SHARE) *
                    (brief->facts->kind == EBB_DATA_CHATS ? 1 : TEXT_SHARE),
                "by the model's width, and by what trains");
    /* Clipping holds every gradient until the last is known, which only adapters can afford. */
    if (has_only_adapters)
        recipe_choose(recipe, "--clip-norm", "so that one odd batch does no harm", "1");
}

ebb_status recipe_for_language(struct recipe *recipe, const struct recipe_facts *facts,
                               ebb_error *error)
{
    struct brief brief = {recipe, facts};
    uint64_t epochs = TEXT_EPOCHS;
    if (recipe_chooses_weights(recipe)) {
        recipe_choose(recipe, "--lora",
                      "adapters on the linear layers; --train '*' trains all weights", "%d", RANK);
        recipe_choose(recipe, "--lora-alpha", "twice the rank", "%d", ALPHA);
    }
    choose_steps(&brief);
    if (facts->kind == EBB_DATA_CHATS && recipe_chooses_length(recipe))
        TRY(choose_for_chats(&brief, &epochs, error));
    choose_length(&brief, epochs, 0);
    return EBB_OK;
}
