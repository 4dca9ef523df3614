/* The public generator: the prompt goes through in chunks, and then the answer token by token. */
#include "runtime/generate/generator.h"

#include "base/clock.h"
#include "base/random.h"
#include "base/sizes.h"
#include "base/system.h"
#include "data/sources/needs.h"
#include "model/decoding/decoding.h"
#include "model/handle.h"

#include <inttypes.h>
#include <math.h>

/* A cache grows by this many tokens, so that prompts of like lengths share one plan. */
#define CAPACITY_STEP 128

/* What a token of a sequence takes outside the engine: its ids, and its text in a few copies. */
#define TOKEN_BYTES 128

/* Beside a tokenizer's tables while it is read: buffers, and code that is used for the first time.
 */
#define READING_BYTES (2 * MIB)

/* ---- Creating ---- */

static ebb_status copy_options(struct ebb_generator *generator, const struct ebb_options *given,
                               ebb_error *error)
{
    struct ebb_options *options = &generator->options;
    *options = ebb_default_options();
    if (given && given->size < offsetof(struct ebb_options, notify))
        return fail(error, EBB_INVALID,
                    "the options have no size: start from ebb_default_options()");
    if (given)
        sized_struct_read(options, sizeof *options, given);
    options->solver = options->profile_path = options->page_dir = NULL;
    const char **strings[] = {&options->numa, &options->write_ledger_path,
                              &generator->tokenizer_path};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        if (*strings[i] && !(*strings[i] = region_string(&generator->strings, *strings[i])))
            return fail_memory(error);
    return EBB_OK;
}

/* Names a budget for the tokenizer, and beside it for an answer of the default length. */
static ebb_status refuse_tokenizer(const struct ebb_generator *generator, ebb_error *error)
{
    uint64_t bytes = 0, room_bytes = sequence_estimate_room(generator->model,
                                                            EBB_DEFAULT_MAX_TOKENS + CAPACITY_STEP,
                                                            &generator->options);
    TRY(text_add_tokenizer_need(generator->tokenizer_path, &bytes, error));
    struct board board;
    ebb_status status =
        board_open(&board, &generator->options, model_bytes(generator->model), error);
    if (status == EBB_OK) {
        uint64_t mib = board_least_budget(&board, bytes + room_bytes) / MIB;
        status = fail(error, EBB_NO_PLAN,
                      "%s needs up to %" PRIu64 " MiB with its tokenizer, and the budget is %s. "
                      "Try --budget %" PRIu64 "M",
                      generator->model->source, mib, format_bytes(board.budget_bytes).text, mib);
    }
    board_close(&board);
    return status;
}

/* A budget that the process has passed already only asks what the job needs. */
static ebb_status open_tokenizer(struct ebb_generator *generator, bool is_own, ebb_error *error)
{
    const struct ebb_options *options = &generator->options;
    if (!generator->tokenizer_path)
        return EBB_OK;
    uint64_t held_bytes = options->budget_includes_host ? process_held_bytes() : 0;
    uint64_t room_bytes =
        options->budget_bytes > held_bytes ? options->budget_bytes - held_bytes : UINT64_MAX;
    ebb_error *problem = &generator->tokenizer_problem;
    ebb_status status =
        tokenizer_open(generator->tokenizer_path, room_bytes - MIN(READING_BYTES, room_bytes),
                       (struct id_sink){0}, &generator->tokenizer, problem);
    if (status == EBB_OK)
        return EBB_OK;
    generator->tokenizer = NULL;
    if (status == EBB_NO_PLAN)
        return refuse_tokenizer(generator, error);
    return status == EBB_INVALID && is_own ? EBB_OK : fail(error, status, "%s", problem->message);
}

static ebb_status start(struct ebb_generator *generator, const struct ebb_options *options,
                        const char *tokenizer, ebb_error *error)
{
    const struct model *model = generator->model;
    generator->tokenizer_path = tokenizer ? tokenizer : tokenizer_path_of(model);
    TRY(decoding_find_table(model, &generator->table, error));
    int64_t limit = model->decoder->context_tokens;
    generator->context_tokens = limit > 0 ? MIN(limit, MAX_CONTEXT_TOKENS) : MAX_CONTEXT_TOKENS;
    generator->vocabulary = (size_t)generator->table->shape.dims[0];
    if (model->outputs.items[0]->shape.dims[2] != generator->table->shape.dims[0])
        return fail(error, EBB_INVALID, "%s has been given a head that does not score its tokens",
                    model->source);
    TRY(copy_options(generator, options, error));
    TRY(open_tokenizer(generator, !tokenizer, error));
    generator->logits = malloc(generator->vocabulary * sizeof *generator->logits);
    generator->candidates = malloc(generator->vocabulary * sizeof *generator->candidates);
    return generator->logits && generator->candidates ? EBB_OK : fail_memory(error);
}

ebb_status ebb_generator_create(const ebb_model *model, const struct ebb_options *options,
                                const char *tokenizer, ebb_generator **result, ebb_error *error)
{
    if (!model || !result)
        return fail_null(error);
    struct ebb_generator *generator = *result = calloc(1, sizeof *generator);
    if (!generator)
        return fail_memory(error);
    generator->model = &model->model;
    ebb_status status = start(generator, options, tokenizer, error);
    if (status != EBB_OK) {
        ebb_generator_destroy(generator);
        *result = NULL;
    }
    return status;
}

void ebb_generator_destroy(ebb_generator *generator)
{
    if (!generator)
        return;
    chat_template_close(generator->chat_template);
    tokenizer_close(generator->tokenizer);
    free(generator->logits);
    free(generator->candidates);
    vector_free(&generator->cached);
    vector_free(&generator->ids);
    vector_free(&generator->text.characters);
    sequence_close(&generator->runner);
    region_free(&generator->strings);
    free(generator);
}

/* ---- Answering ---- */

struct answering {
    struct ebb_generator *generator;
    struct ebb_prompt prompt;
    struct ebb_answer answer;
    bool is_chat, is_stopped;
    size_t told_bytes; /* of the text, to the listener */
};

static void close_runner(struct ebb_generator *generator)
{
    sequence_close(&generator->runner);
    generator->cached.count = 0;
}

static ebb_status provide_capacity(struct ebb_generator *generator, uint64_t tokens,
                                   ebb_error *error)
{
    if (tokens <= (uint64_t)generator->runner.capacity)
        return EBB_OK;
    close_runner(generator);
    uint64_t capacity = MIN(round_up(tokens, CAPACITY_STEP), generator->context_tokens);
    const struct sequence_setting setting = {
        generator->model,
        generator->table,
        &generator->options,
        (int64_t)capacity,
        .held_bytes = generator->tokenizer ? tokenizer_bytes(generator->tokenizer) : 0,
        .later_bytes = capacity * TOKEN_BYTES + (generator->chat_template ? TEMPLATE_BYTES : 0) +
                       generator->vocabulary * (sizeof(float) + sizeof(struct candidate)),
    };
    return sequence_open(&generator->runner, &setting, error);
}

static ebb_status tell(struct answering *answering, struct text piece, bool is_last,
                       ebb_error *error)
{
    struct answer_text *text = &answering->generator->text;
    const struct ebb_prompt *prompt = &answering->prompt;
    if (!answer_text_add(text, piece.bytes, piece.length, is_last))
        return fail_memory(error);
    size_t length = text->characters.count - answering->told_bytes;
    if (prompt->listen && !answering->is_stopped && (length > 0 || !is_last))
        answering->is_stopped = !prompt->listen(
            prompt->context, text->characters.items + answering->told_bytes, length);
    answering->told_bytes += length;
    return EBB_OK;
}

/*
 * The tokens that the caches hold already. Only whole chunks count, so that every token is computed
 * in the same place of the same chunk whatever came before. The last must run, for its logits.
 */
static size_t reusable_tokens(const struct ebb_generator *generator)
{
    size_t same = 0, most = MIN(generator->cached.count, generator->ids.count - 1);
    while (same < most && generator->cached.items[same] == generator->ids.items[same])
        same++;
    return same - same % CHUNK_TOKENS;
}

static ebb_status run_prompt(struct answering *answering, ebb_error *error)
{
    struct ebb_generator *generator = answering->generator;
    const id_list *ids = &generator->ids;
    id_list *cached = &generator->cached;
    if (!vector_reserve(cached, ids->count))
        return fail_memory(error);
    for (cached->count = reusable_tokens(generator);
         cached->count < ids->count && !answering->is_stopped;) {
        size_t first = cached->count, count = MIN(ids->count - first, CHUNK_TOKENS);
        const struct sequence_step step = {ids->items + first, (int64_t)first, (int64_t)count,
                                           true};
        TRY(sequence_advance(&generator->runner, &step, generator->logits, error));
        memcpy(cached->items + first, step.ids, count * sizeof *step.ids);
        cached->count += count;
        TRY(tell(answering, (struct text){0}, false, error));
    }
    return EBB_OK;
}

static bool ends_turn(const struct ebb_generator *generator, uint32_t id)
{
    const struct special_tokens *specials =
        generator->tokenizer ? tokenizer_specials(generator->tokenizer) : NULL;
    for (size_t i = 0; specials && i < specials->stop_count; i++)
        if (specials->stop_ids[i] == id)
            return true;
    return false;
}

static ebb_status choose_token(const struct answering *answering, uint32_t *id, ebb_error *error)
{
    const struct ebb_generator *generator = answering->generator;
    const struct ebb_prompt *prompt = &answering->prompt;
    const struct sampling sampling = {prompt->temperature, prompt->top_k, prompt->top_p};
    if (sample_token(&sampling, generator->logits, generator->vocabulary,
                     random_uniform(prompt->seed, answering->answer.id_count),
                     generator->candidates, id))
        return EBB_OK;
    return fail(error, EBB_FAILED,
                "%s gives scores that are not finite. Its weights, or its adapter's, are damaged",
                generator->model->source);
}

static ebb_status add_token(struct answering *answering, uint32_t id, ebb_error *error)
{
    struct ebb_generator *generator = answering->generator;
    struct text piece = {0};
    if (!vector_push(&generator->ids, id))
        return fail_memory(error);
    bool starts_turn = answering->answer.id_count++ == 0 && answering->is_chat;
    if (generator->tokenizer)
        TRY(tokenizer_decode(generator->tokenizer, id, starts_turn, &piece, error));
    return tell(answering, piece, false, error);
}

static ebb_status run_answer(struct answering *answering, ebb_error *error)
{
    struct ebb_generator *generator = answering->generator;
    struct ebb_answer *answer = &answering->answer;
    double seconds = 0;
    for (answer->end = EBB_ANSWER_STOPPED; !answering->is_stopped;) {
        uint32_t id = 0;
        TRY(choose_token(answering, &id, error));
        if (ends_turn(generator, id)) {
            answer->end = EBB_ANSWER_COMPLETE;
            break;
        }
        TRY(add_token(answering, id, error));
        if (answer->id_count == answering->prompt.max_tokens)
            answer->end = EBB_ANSWER_MAX_TOKENS;
        else if (generator->ids.count > generator->context_tokens)
            answer->end = EBB_ANSWER_CONTEXT_FULL;
        if (answering->is_stopped || answer->end != EBB_ANSWER_STOPPED)
            break;
        double start = clock_seconds();
        const struct sequence_step step = {&id, (int64_t)generator->ids.count - 1, 1};
        TRY(sequence_advance(&generator->runner, &step, generator->logits, error));
        seconds += clock_seconds() - start;
        answer->token_seconds = seconds / (double)answer->id_count;
    }
    return tell(answering, (struct text){0}, true, error);
}

static ebb_status run(struct answering *answering, ebb_error *error)
{
    struct ebb_generator *generator = answering->generator;
    struct ebb_answer *answer = &answering->answer;
    answer->prompt_tokens = generator->ids.count;
    uint64_t most = answer->prompt_tokens + MIN(answering->prompt.max_tokens, MAX_CONTEXT_TOKENS);
    double start = clock_seconds();
    TRY(provide_capacity(generator, MIN(most, generator->context_tokens), error));
    answer->loading_seconds = clock_seconds() - start;
    generator->runner.read_bytes = 0;
    generator->text.characters.count = generator->text.begun_count = 0;
    TRY(run_prompt(answering, error));
    answer->prompt_seconds = clock_seconds() - start - answer->loading_seconds;
    TRY(run_answer(answering, error));
    answer->text = generator->text.characters.items;
    answer->ids = generator->ids.items + answer->prompt_tokens;
    answer->read_bytes = generator->runner.read_bytes;
    return EBB_OK;
}

ebb_status ebb_generate(ebb_generator *generator, const struct ebb_prompt *given,
                        struct ebb_answer *answer, ebb_error *error)
{
    if (!generator || !given)
        return fail_null(error);
    struct answering answering = {generator, .answer.size = sizeof *answer};
    struct ebb_prompt *prompt = &answering.prompt;
    sized_struct_read(prompt, sizeof *prompt, given);
    if (!(prompt->temperature >= 0 && isfinite(prompt->temperature)))
        return fail(error, EBB_INVALID, "--temperature must be a number that is 0 or more");
    if (!(prompt->top_p >= 0 && prompt->top_p <= 1))
        return fail(error, EBB_INVALID, "--top-p must be from 0 to 1");
    if (prompt->max_tokens == 0)
        prompt->max_tokens = EBB_DEFAULT_MAX_TOKENS;
    TRY(generator_read_prompt(generator, prompt, &answering.is_chat, error));
    ebb_status status = run(&answering, error);
    /* A step that failed has left the caches half updated, and the next call starts afresh. */
    if (status != EBB_OK)
        close_runner(generator);
    else if (answer)
        sized_struct_write(answer, &answering.answer, sizeof answering.answer);
    return status;
}
