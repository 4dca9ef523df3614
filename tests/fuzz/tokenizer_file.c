/* A libFuzzer target for the tokenizer of a GGUF file, and for tokenizer.json. It uses them too. */
#include "data/text/tokenizer.h"
#include "files.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

static const char sample[] = " The café's 1234 <s>tokens</s>\n\n\tof 日本語 😀 <|endoftext|>[CLS]  ";

struct ids {
    uint32_t items[64];
    size_t count;
};

static ebb_status keep_id(void *context, uint32_t id, ebb_error *error)
{
    (void)error;
    struct ids *ids = context;
    if (ids->count < COUNT_OF(ids->items))
        ids->items[ids->count++] = id;
    return EBB_OK;
}

static ebb_status exercise(struct tokenizer *tokenizer, const struct ids *ids, ebb_error *error)
{
    TRY(tokenizer_begin(tokenizer, error));
    TRY(tokenizer_feed(tokenizer, (struct text){sample, strlen(sample)}, error));
    TRY(tokenizer_end(tokenizer, error));
    for (size_t i = 0; i < ids->count; i++)
        TRY(tokenizer_decode(tokenizer, ids->items[i], i == 0, &(struct text){0}, error));
    return EBB_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    const char *path = count && bytes[0] == 'G' ? "fuzz-input.gguf" : "fuzz-input.json";
    put_file(path, (struct input){bytes, count});
    struct ids ids = {0};
    struct tokenizer *tokenizer = NULL;
    ebb_error error = {0};
    ebb_status status =
        tokenizer_open(path, 16 * MIB, (struct id_sink){keep_id, &ids}, &tokenizer, &error);
    if (status == EBB_OK)
        status = exercise(tokenizer, &ids, &error);
    if (status != EBB_OK && ((status != EBB_INVALID && status != EBB_NO_PLAN) || !error.message[0]))
        abort();
    tokenizer_close(tokenizer);
    return 0;
}
