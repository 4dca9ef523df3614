/* `ebbtrain generate`: a language model's answer to a prompt, or to each in a file. */
#include "base/system.h"
#include "runtime/fit/jobs/jobs.h"
#include "runtime/fit/setup/prompts.h"

#include <inttypes.h>
#include <string.h>

static const char *const ending_names[] = {
    [EBB_ANSWER_COMPLETE] = "complete",
    [EBB_ANSWER_MAX_TOKENS] = "max_tokens",
    [EBB_ANSWER_CONTEXT_FULL] = "context_full",
    [EBB_ANSWER_STOPPED] = "stopped",
};

struct generating {
    const struct arguments *arguments;
    struct listener *listener;
    ebb_generator *generator;
    struct ebb_answer answer; /* the latest */
    bool is_mid_line;
    uint64_t prompts, scored, exact;
};

/* ---- One answer ---- */

static bool is_stopped(const struct generating *generating)
{
    return generating->listener->stop->is_requested;
}

/* Only the answer to --prompt is streamed as JSON. */
static void tell_prose(struct generating *generating, const char *text, bool has_json)
{
    struct ebb_event event = event_of(EBB_EVENT_TEXT);
    event.text = text;
    if (has_json) {
        const struct json_member members[] = {{"event", json_string("text")},
                                              {"text", json_text(text)}};
        tell_with_json(generating->listener, &event,
                       json_with(json_object(), members, COUNT_OF(members)), NULL);
    } else {
        tell(generating->listener, &event);
    }
    generating->is_mid_line = text[strlen(text) - 1] != '\n';
}

static bool tell_piece(void *context, const char *text, size_t length)
{
    struct generating *generating = context;
    if (length && *text)
        tell_prose(generating, text, !generating->arguments->data);
    return !is_stopped(generating);
}

static ebb_status answer(struct generating *generating, struct ebb_prompt prompt, ebb_error *error)
{
    const struct arguments *arguments = generating->arguments;
    prompt.size = sizeof prompt;
    prompt.raw = arguments->raw;
    prompt.system = arguments->system;
    prompt.max_tokens = arguments->max_tokens;
    prompt.temperature = arguments->temperature;
    prompt.top_k = arguments->top_k;
    prompt.top_p = arguments->top_p;
    prompt.seed = arguments->seed + generating->prompts++;
    prompt.listen = tell_piece;
    prompt.context = generating;
    generating->answer.size = sizeof generating->answer;
    ebb_status status = ebb_generate(generating->generator, &prompt, &generating->answer, error);
    if (generating->is_mid_line)
        tell_prose(generating, "\n", false);
    TRY(status);
    if (generating->answer.end == EBB_ANSWER_MAX_TOKENS && !arguments->max_tokens)
        tell_note(generating->listener, "the answer was cut at %d tokens; --max-tokens allows more",
                  EBB_DEFAULT_MAX_TOKENS);
    if (generating->answer.end == EBB_ANSWER_CONTEXT_FULL)
        tell_note(generating->listener,
                  "the answer was cut, since the model takes no longer a text");
    return EBB_OK;
}

static json_t *answer_json(const char *event, const struct ebb_answer *answer)
{
    json_t *ids = json_array();
    for (size_t i = 0; i < answer->id_count; i++)
        ids = json_appended(ids, json_count(answer->ids[i]));
    const struct json_member members[] = {
        {"event", json_string(event)},
        {"text", json_text(answer->text)},
        {"ids", ids},
        {"ending", json_string(ending_names[answer->end])},
        {"prompt_tokens", json_count(answer->prompt_tokens)},
        {"tokens", json_count(answer->id_count)},
        {"loading_seconds", json_number(answer->loading_seconds)},
        {"prompt_seconds", json_number(answer->prompt_seconds)},
        {"tokens_per_second", json_number(1 / answer->token_seconds)},
        {"read_bytes", json_count(answer->read_bytes)},
        {"peak_rss_bytes", json_count(process_peak_rss_bytes())},
    };
    return json_with(json_object(), members, COUNT_OF(members));
}

static ebb_status answer_prompt(struct generating *generating, ebb_error *error)
{
    const struct arguments *arguments = generating->arguments;
    TRY(answer(generating, (struct ebb_prompt){.text = arguments->prompt}, error));
    return tell_done(generating->listener, answer_json("done", &generating->answer), error);
}

/* ---- A file of prompts ---- */

static ebb_status skip_row(void *context, const struct prompt_row *row, ebb_error *error)
{
    (void)context, (void)row, (void)error;
    return EBB_OK;
}

static ebb_status answer_row(void *context, const struct prompt_row *row, ebb_error *error)
{
    struct generating *generating = context;
    if (is_stopped(generating))
        return EBB_OK;
    bool is_json = generating->arguments->json;
    if (generating->prompts)
        tell_prose(generating, "\n", false);
    if (!is_json)
        tell_line(generating->listener, EBB_EVENT_SUMMARY, "> %s",
                  row->messages[row->message_count - 1].content);
    const struct ebb_prompt prompt = {.messages = row->messages,
                                      .message_count = row->message_count,
                                      .variables = row->variables};
    TRY(answer(generating, prompt, error));
    bool is_exact = row->expected && generating->answer.end == EBB_ANSWER_COMPLETE &&
                    answer_is_exact(generating->answer.text, row->expected);
    generating->scored += row->expected != NULL;
    generating->exact += is_exact;
    if (!is_json && row->expected && !is_exact)
        tell_line(generating->listener, EBB_EVENT_SUMMARY, "Expected: %s", row->expected);
    const struct json_member members[] = {
        {"line", json_count(row->line)},
        {"expected", json_text(row->expected)},
        {"exact", row->expected ? json_boolean(is_exact) : json_null()},
    };
    const struct ebb_event event = event_of(EBB_EVENT_RESULT);
    return tell_with_json(
        generating->listener, &event,
        json_with(answer_json("answer", &generating->answer), members, COUNT_OF(members)), error);
}

/* The file is read once beforehand, so that a bad row is named before minutes of answers. */
static ebb_status answer_file(struct generating *generating, ebb_error *error)
{
    const struct arguments *arguments = generating->arguments;
    TRY(prompts_read(arguments->data, skip_row, NULL, error));
    TRY(prompts_read(arguments->data, answer_row, generating, error));
    double share = (double)generating->exact / (double)generating->scored;
    if (!arguments->json && generating->scored) {
        tell_prose(generating, "\n", false);
        tell_line(generating->listener, EBB_EVENT_SUMMARY,
                  "Exactly right: %" PRIu64 " of %" PRIu64 " (%.1f%%)", generating->exact,
                  generating->scored, 100 * share);
    }
    const struct json_member members[] = {
        {"event", json_string("done")},
        {"text", json_text(generating->answer.text)},
        {"prompts", json_count(generating->prompts)},
        {"scored", json_count(generating->scored)},
        {"exact", json_count(generating->exact)},
        {"accuracy", json_number(share)},
        {"peak_rss_bytes", json_count(process_peak_rss_bytes())},
    };
    return tell_done(generating->listener, json_with(json_object(), members, COUNT_OF(members)),
                     error);
}

/* ---- The command ---- */

/* The model is opened as if there were no --data, which is no data set here. */
static ebb_status open_model(struct setup *setup, ebb_error *error)
{
    const struct arguments *given = setup->arguments;
    struct arguments without_data = *given;
    without_data.data = NULL;
    setup->arguments = &without_data;
    setup->options.inference_only = true;
    setup->options.batch = 1;
    ebb_status status = setup_open_model(setup, error);
    setup->arguments = given;
    return status;
}

ebb_status generate_run(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    if (!arguments->prompt == !arguments->data)
        return fail(error, EBB_INVALID, "generate needs either --prompt TEXT or --data FILE");
    if ((arguments->top_k || arguments->top_p > 0) && arguments->temperature == 0)
        tell_note(setup->listener, "--top-k and --top-p change nothing without a --temperature");
    struct generating generating = {arguments, setup->listener};
    TRY(open_model(setup, error));
    TRY(ebb_generator_create(setup->model, &setup->options, arguments->tokenizer,
                             &generating.generator, error));
    ebb_status status = (arguments->data ? answer_file : answer_prompt)(&generating, error);
    ebb_generator_destroy(generating.generator);
    return status;
}
