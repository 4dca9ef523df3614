#include "runtime/fit/folder/answers.h"

#include "base/clock.h"
#include "base/sizes.h"
#include "data/chat/sample.h"
#include "model/decoding/decoding.h"
#include "model/handle.h"
#include "runtime/generate/generator.h"

#include <math.h>

#define ANSWER_TOKENS 48

/* Of running text, this many tokens are the prompt. */
#define TEXT_PROMPT_TOKENS 16

/* Of a longer prompt only the end is shown. */
#define SHOWN_PROMPT_TOKENS 96

#define ELLIPSIS "\xe2\x80\xa6"

/* They may take this long, or this share of the training if that is longer. */
#define LEAST_ALLOWED_SECONDS 30
#define ALLOWED_SHARE 0.05

/* One token alone costs about as much as training on this many in a batch. */
#define TRAINED_TOKENS_PER_TOKEN 2

struct sampler {
    struct answers *answers;
    const struct setup *setup;
    struct chat_sample samples[MOST_ANSWERS];
    double end_seconds;
};

/* ---- Whether, and for how long ---- */

static const struct result *generating_result(const struct results *results)
{
    for (const struct result *result = results->items; result < results->items + results->count;
         result++)
        if (result->is_adapter ||
            (!has_suffix(result->path, ".onnx") && !has_suffix(result->path, ".safetensors")))
            return result;
    return NULL;
}

bool answers_are_possible(const struct setup *setup, const struct results *results)
{
    const struct model *model = &setup->model->model;
    const struct model_tensor *table;
    return setup->options.loss == EBB_LOSS_CAUSAL_LM && !setup_is_synthetic(setup) &&
           !setup->options.cluster && generating_result(results) &&
           decoding_find_table(model, &table, NULL) == EBB_OK &&
           (setup->arguments->tokenizer || tokenizer_path_of(model));
}

static int64_t sample_tokens(const struct setup *setup)
{
    return model_dim_or_default(setup->model->model.inputs.items[0], 1);
}

double answers_allowed_seconds(double training_seconds)
{
    return fmax(LEAST_ALLOWED_SECONDS, ALLOWED_SHARE * training_seconds);
}

double answers_seconds(const struct setup *setup, const struct ebb_forecast *step,
                       double training_seconds)
{
    double step_tokens =
        (double)step->batch * setup->options.accumulate * (double)MAX(sample_tokens(setup), 1);
    double token_seconds = TRAINED_TOKENS_PER_TOKEN * step->compute_seconds / step_tokens;
    return fmin(2 * MOST_ANSWERS * ANSWER_TOKENS * token_seconds,
                answers_allowed_seconds(training_seconds));
}

/* ---- The prompts ---- */

/* The start of a sequence, as if it were a chat. */
static ebb_status sample_text(const struct setup *setup, ebb_data *data, uint64_t position,
                              struct chat_sample *sample, ebb_error *error)
{
    int64_t ids[TEXT_PROMPT_TOKENS + ANSWER_TOKENS];
    size_t count = MIN((size_t)sample_tokens(setup), COUNT_OF(ids));
    struct ebb_batch batch = {sizeof batch};
    TRY(ebb_data_batch(data, 0, position, 1, &batch, error));
    TRY(batch.read(batch.context, 0, 0, count, ids, error));
    *sample = (struct chat_sample){calloc(count, sizeof *sample->ids), .count = count,
                                   .answer_first = MIN(TEXT_PROMPT_TOKENS, count / 2),
                                   .answer_end = count};
    for (size_t i = 0; sample->ids && i < count; i++)
        sample->ids[i] = (uint32_t)ids[i];
    return sample->ids ? EBB_OK : fail_memory(error);
}

static ebb_status take_samples(struct sampler *sampler, ebb_error *error)
{
    const struct setup *setup = sampler->setup;
    struct answers *answers = sampler->answers;
    ebb_data *data = setup->test         ? setup->test
                     : setup->validation ? setup->validation
                                         : setup->data;
    answers->data_name = setup->test ? "test" : setup->validation ? "validation" : "training";
    uint64_t total = data_samples(data), count = MIN(total, MOST_ANSWERS);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t position = total / count * i;
        TRY(data_holds_chats(data)
                ? data_chat_sample(data, position, &sampler->samples[i], error)
                : sample_text(setup, data, position, &sampler->samples[i], error));
    }
    answers->count = count;
    return EBB_OK;
}

/* A prompt is shown as the model sees it, with its special tokens. */
static ebb_status spell(struct tokenizer *tokenizer, const uint32_t *ids, size_t count,
                        bool shows_specials, struct answer_text *text, ebb_error *error)
{
    for (size_t i = 0; i < count; i++) {
        struct text piece;
        TRY(tokenizer_decode(tokenizer, ids[i], false, &piece, error));
        if (shows_specials && tokenizer_is_special(tokenizer, ids[i]))
            piece = tokenizer_spelling(tokenizer, ids[i]);
        if (!answer_text_add(text, piece.bytes, piece.length, false))
            return fail_memory(error);
    }
    return answer_text_add(text, "", 0, true) ? EBB_OK : fail_memory(error);
}

static ebb_status show_sample(struct sampler *sampler, struct tokenizer *tokenizer, size_t row,
                              enum answer_column column, ebb_error *error)
{
    const struct chat_sample *sample = &sampler->samples[row];
    bool is_prompt = column == ANSWER_PROMPT;
    size_t all = is_prompt ? sample->answer_first : sample->answer_end - sample->answer_first;
    size_t count = MIN(all, is_prompt ? SHOWN_PROMPT_TOKENS : ANSWER_TOKENS);
    const uint32_t *ids = sample->ids + sample->answer_first - (is_prompt ? count : 0);
    struct answer_text text = {0};
    ebb_status status = spell(tokenizer, ids, count, is_prompt, &text, error);
    if (status == EBB_OK &&
        !(sampler->answers->texts[row][column] = region_format(
              &sampler->answers->strings, "%s%s%s", is_prompt && count < all ? ELLIPSIS : "",
              text.characters.items, !is_prompt && count < all ? ELLIPSIS : "")))
        status = fail_memory(error);
    vector_free(&text.characters);
    return status;
}

/* ---- The answers ---- */

static bool has_time(void *context, const char *text, size_t length)
{
    (void)text, (void)length;
    const struct sampler *sampler = context;
    return clock_seconds() < sampler->end_seconds && !sampler->setup->listener->stop->is_requested;
}

static ebb_status answer_row(struct sampler *sampler, ebb_generator *generator, size_t row,
                             enum answer_column column, ebb_error *error)
{
    const struct chat_sample *sample = &sampler->samples[row];
    const struct ebb_prompt prompt = {sizeof prompt,
                                      .ids = sample->ids,
                                      .id_count = sample->answer_first,
                                      .max_tokens = ANSWER_TOKENS,
                                      .listen = has_time,
                                      .context = sampler};
    struct ebb_answer answer = {sizeof answer};
    TRY(ebb_generate(generator, &prompt, &answer, error));
    if (answer.end == EBB_ANSWER_STOPPED && answer.id_count == 0)
        return EBB_OK;
    TRY(show_sample(sampler, generator->tokenizer, row, ANSWER_PROMPT, error));
    TRY(show_sample(sampler, generator->tokenizer, row, ANSWER_WANTED, error));
    const char *text = region_format(&sampler->answers->strings, "%s%s", answer.text,
                                     answer.end == EBB_ANSWER_COMPLETE ? "" : ELLIPSIS);
    sampler->answers->texts[row][column] = text;
    return text ? EBB_OK : fail_memory(error);
}

static ebb_status answer_all(struct sampler *sampler, const ebb_model *model,
                             enum answer_column column, ebb_error *error)
{
    const struct setup *setup = sampler->setup;
    if (!has_time(sampler, NULL, 0))
        return EBB_OK;
    struct ebb_options options = setup->options;
    options.budget_bytes = setup->forecast.budget_bytes;
    options.threads = setup->forecast.threads;
    const char *tokenizer = setup->arguments->tokenizer ? setup->arguments->tokenizer
                                                        : tokenizer_path_of(&setup->model->model);
    ebb_generator *generator;
    TRY(ebb_generator_create(model, &options, tokenizer, &generator, error));
    ebb_status status = generator_check_tokenizer(generator, error);
    for (size_t row = 0;
         row < sampler->answers->count && status == EBB_OK && has_time(sampler, NULL, 0); row++)
        status = answer_row(sampler, generator, row, column, error);
    ebb_generator_destroy(generator);
    return status;
}

/* The saved file answers, so that the page shows what the user gets. */
static ebb_status answer_after(struct sampler *sampler, const struct result *result,
                               ebb_error *error)
{
    const struct setup *setup = sampler->setup;
    const char *source = setup->model_path ? setup->model_path : setup->arguments->model;
    ebb_model *model;
    TRY(ebb_model_open(result->is_adapter ? source : result->path, &model, error));
    ebb_status status =
        result->is_adapter ? ebb_model_load_adapter(model, result->path, error) : EBB_OK;
    if (status == EBB_OK)
        status = answer_all(sampler, model, ANSWER_AFTER, error);
    ebb_model_close(model);
    return status;
}

ebb_status answers_generate(struct answers *answers, struct setup *setup,
                            const struct results *results, double end_seconds, ebb_error *error)
{
    /* Where time is short, the answers after have the first claim on it. */
    struct sampler sampler = {answers, setup, .end_seconds = end_seconds};
    if (!has_time(&sampler, NULL, 0))
        return EBB_OK;
    setup_destroy_trainer(setup);
    ebb_status status = take_samples(&sampler, error);
    if (status == EBB_OK)
        status = answer_after(&sampler, generating_result(results), error);
    if (status == EBB_OK)
        status = answer_all(&sampler, setup->model, ANSWER_BEFORE, error);
    for (size_t i = 0; i < MOST_ANSWERS; i++)
        chat_sample_free(&sampler.samples[i]);
    return status;
}
