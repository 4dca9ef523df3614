/* The tokenizer of a GGUF file, as llama.cpp reads it. */
#include "data/text/chain.h"
#include "data/text/load.h"
#include "data/text/vocabulary.h"
#include "model/formats/gguf/container.h"

#include <stdio.h>

#define KEY(name) "tokenizer.ggml." name

#define CONTRACTIONS "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
#define LLAMA3_PATTERN(digits)                                                                     \
    CONTRACTIONS "|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits                                          \
                 "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* The numbers are the format's. */
enum token_type { TYPE_NORMAL = 1, TYPE_UNKNOWN, TYPE_CONTROL, TYPE_USER_DEFINED, TYPE_UNUSED };

/* The file only names the rule by which a byte-level BPE cuts words. */
static const struct splitting {
    const char *names; /* each between spaces */
    const char *patterns[2];
    bool prefers_whole_words, adds_bos;
} splittings[] = {
    {" gpt-2 phi-2 mpt olmo roberta-bpe ", {GPT2_PATTERN}},
    {" smollm starcoder refact command-r codeshell exaone minerva-7b ", {"\\p{N}", GPT2_PATTERN}},
    {" llama-bpe llama3 llama-v3 falcon3 ", {LLAMA3_PATTERN("\\p{N}{1,3}")}, true, true},
    {" smaug-bpe dbrx ", {LLAMA3_PATTERN("\\p{N}{1,3}")}},
    {" qwen2 deepseek-r1-qwen stablelm2 ", {LLAMA3_PATTERN("\\p{N}")}},
};

/* llama.cpp stops at these, whatever the file's keys say. */
static const char *const stop_names[] = {
    "<|eot_id|>", "<|im_end|>",    "<|end|>",         "<end_of_turn>",
    "<|eom_id|>", "<|endoftext|>", "<|end_of_text|>",
};

struct lists {
    struct gguf_array tokens, types, scores, merges;
};

/* The highest score has the lowest rank. A float's bits are in its order, but for the sign. */
static uint32_t rank_of_score(double score)
{
    float negated = (float)(0.0 - score);
    uint32_t bits;
    memcpy(&bits, &negated, sizeof bits);
    return MIN(bits >> 31 ? ~bits : bits | 1U << 31, UINT32_MAX - 1);
}

/* The file marks a word's first piece, where BERT's own vocabulary marks the later ones. */
static struct text as_bert_spells(struct text token, char *spelled)
{
    size_t mark = strlen(SPACE_MARK);
    if (token.length > mark && !memcmp(token.bytes, SPACE_MARK, mark))
        return (struct text){token.bytes + mark, token.length - mark};
    char *end = mempcpy(stpcpy(spelled, BERT_CONTINUATION), token.bytes, token.length);
    return (struct text){spelled, (size_t)(end - spelled)};
}

static ebb_status read_token(struct tokenizer *tokenizer, struct lists *lists, uint32_t id,
                             ebb_error *error)
{
    struct text token;
    double type = TYPE_NORMAL, score = 0;
    TRY(gguf_array_next_text(&lists->tokens, &token.bytes, &token.length, error));
    if (id < lists->types.count)
        TRY(gguf_array_next_number(&lists->types, &type, error));
    if (id < lists->scores.count)
        TRY(gguf_array_next_number(&lists->scores, &score, error));
    if (token.length > MAX_TOKEN_BYTES || !text_is_utf8(token))
        return fail(error, EBB_INVALID, "token %u is not UTF-8 of at most %d bytes", id,
                    MAX_TOKEN_BYTES);
    char spelled[MAX_TOKEN_BYTES + sizeof BERT_CONTINUATION];
    if (tokenizer->kind == WORD_PIECE && type == TYPE_NORMAL)
        token = as_bert_spells(token, spelled);

    bool is_special = type == TYPE_CONTROL || type == TYPE_UNKNOWN;
    if (is_special || type == TYPE_USER_DEFINED || type == TYPE_UNUSED)
        TRY(vocabulary_name(tokenizer, token, id,
                            type == TYPE_USER_DEFINED ? TOKEN_LITERAL : TOKEN_SPECIAL, error));
    if (is_special || type == TYPE_USER_DEFINED)
        TRY(vocabulary_add_whole(tokenizer, &tokenizer->raw_tokens, token, id, error));
    if (type == TYPE_UNKNOWN)
        tokenizer->unknown_id = id;
    return vocabulary_add(tokenizer, token, id, rank_of_score(score), error);
}

static ebb_status read_lists(struct tokenizer *tokenizer, const struct gguf *gguf,
                             struct lists *lists, ebb_error *error)
{
    TRY(gguf_array_open(gguf, KEY("tokens"), true, &lists->tokens, error));
    TRY(gguf_array_open(gguf, KEY("token_type"), false, &lists->types, error));
    TRY(gguf_array_open(gguf, KEY("scores"), false, &lists->scores, error));
    TRY(gguf_array_open(gguf, KEY("merges"), true, &lists->merges, error));
    if (!lists->tokens.count || lists->tokens.count > MAX_ID)
        return fail(error, EBB_INVALID, "its tokenizer has no tokens, or more than %d", MAX_ID);
    for (uint32_t id = 0; id < lists->tokens.count; id++)
        TRY(read_token(tokenizer, lists, id, error));
    for (uint32_t rank = 0; tokenizer->kind == BYTE_LEVEL_BPE && rank < lists->merges.count;
         rank++) {
        struct text both, left, right;
        TRY(gguf_array_next_text(&lists->merges, &both.bytes, &both.length, error));
        merge_split(both, &left, &right);
        TRY(vocabulary_add_merge(tokenizer, left, right, rank, error));
    }
    return EBB_OK;
}

static ebb_status find_splitting(const struct gguf *gguf, const struct splitting **found,
                                 ebb_error *error)
{
    const char *name = NULL;
    TRY(gguf_get_word(gguf, KEY("pre"), &name, error));
    if (!name)
        return fail(error, EBB_INVALID,
                    "it does not say how its tokenizer cuts words, as files from before May 2024 "
                    "do not. Download a newer one, or give --tokenizer the model's tokenizer.json");
    char spaced[GGUF_MAX_NAME_BYTES + 3];
    snprintf(spaced, sizeof spaced, " %s ", name);
    for (*found = splittings; *found < splittings + COUNT_OF(splittings); ++*found)
        if (!strchr(name, ' ') && strstr((*found)->names, spaced))
            return EBB_OK;
    return fail(error, EBB_INVALID,
                "its pre-tokenizer '%.40s' is not supported. Give --tokenizer the model's "
                "tokenizer.json",
                name);
}

static ebb_status choose_kind(struct tokenizer *tokenizer, const struct gguf *gguf,
                              ebb_error *error)
{
    const char *name = "none";
    TRY(gguf_get_word(gguf, KEY("model"), &name, error));
    if (!strcmp(name, "none") || !strcmp(name, "no_vocab"))
        return fail(error, EBB_INVALID,
                    "it holds no tokenizer. Give --tokenizer the model's tokenizer.json");
    if (!strcmp(name, "gpt2"))
        tokenizer->kind = BYTE_LEVEL_BPE;
    else if (!strcmp(name, "llama"))
        tokenizer->kind = CHARACTER_BPE;
    else if (!strcmp(name, "bert"))
        tokenizer->kind = WORD_PIECE;
    else
        return fail(error, EBB_INVALID, "its tokenizer is '%.40s'%s", name,
                    strcmp(name, "t5") ? "" : ", which is Unigram");
    tokenizer->merges_by_score = tokenizer->falls_back_to_bytes = tokenizer->kind == CHARACTER_BPE;
    return EBB_OK;
}

/* `splitting` is NULL for SentencePiece. */
static ebb_status make_bpe_chain(struct tokenizer *tokenizer, const struct gguf *gguf,
                                 const struct splitting *splitting, ebb_error *error)
{
    TRY(chain_add_tokens(tokenizer, &tokenizer->raw_tokens, error));
    if (splitting) {
        tokenizer->prefers_whole_words = splitting->prefers_whole_words;
        for (size_t i = 0; i < COUNT_OF(splitting->patterns) && splitting->patterns[i]; i++)
            TRY(chain_add_pattern(tokenizer, splitting->patterns[i], false, GAPS_ISOLATED, error));
    } else {
        int64_t adds_space = true;
        TRY(gguf_get_integer(gguf, KEY("add_space_prefix"), &adds_space, error));
        if (adds_space)
            TRY(chain_add_prefix(tokenizer, SPACE_MARK, PREFIX_EACH_RUN, error));
        TRY(chain_add_replace(tokenizer, TEXT(" "), TEXT(SPACE_MARK), error));
    }
    return chain_finish(tokenizer, error);
}

/* Leaves `*id` as it is if the key is absent, and makes it NO_ID if it names no token. */
static ebb_status get_id(const struct tokenizer *tokenizer, const struct gguf *gguf,
                         const char *key, uint32_t *id, ebb_error *error)
{
    int64_t number = *id;
    TRY(gguf_get_integer(gguf, key, &number, error));
    *id = (uint64_t)number < tokenizer->vocabulary.places.count ? (uint32_t)number : NO_ID;
    return EBB_OK;
}

static ebb_status read_specials(struct tokenizer *tokenizer, const struct gguf *gguf,
                                int64_t adds_bos, ebb_error *error)
{
    bool is_sentencepiece = tokenizer->kind == CHARACTER_BPE;
    uint32_t bos = is_sentencepiece ? 1 : NO_ID, eos = is_sentencepiece ? 2 : NO_ID;
    uint32_t eot = NO_ID, eom = NO_ID, pad = NO_ID;
    int64_t adds_eos = false;
    TRY(get_id(tokenizer, gguf, KEY("bos_token_id"), &bos, error));
    TRY(get_id(tokenizer, gguf, KEY("eos_token_id"), &eos, error));
    TRY(get_id(tokenizer, gguf, KEY("eot_token_id"), &eot, error));
    TRY(get_id(tokenizer, gguf, KEY("eom_token_id"), &eom, error));
    TRY(get_id(tokenizer, gguf, KEY("padding_token_id"), &pad, error));
    TRY(gguf_get_integer(gguf, KEY("add_bos_token"), &adds_bos, error));
    TRY(gguf_get_integer(gguf, KEY("add_eos_token"), &adds_eos, error));
    if (tokenizer->kind != WORD_PIECE &&
        ((adds_bos && bos != NO_ID && !vector_push(&tokenizer->opening, bos)) ||
         (adds_eos && eos != NO_ID && !vector_push(&tokenizer->closing, eos))))
        return fail_memory(error);
    tokenizer->specials.bos = tokenizer_spelling(tokenizer, bos).bytes;
    tokenizer->specials.eos = tokenizer_spelling(tokenizer, eos).bytes;
    tokenizer->specials.pad_id = pad == NO_ID ? -1 : (int64_t)pad;
    tokenizer_add_stop(tokenizer, eos);
    tokenizer_add_stop(tokenizer, eot);
    tokenizer_add_stop(tokenizer, eom);
    for (size_t i = 0; i < COUNT_OF(stop_names); i++)
        tokenizer_add_stop(tokenizer, vocabulary_find(tokenizer, TEXT(stop_names[i])));
    return EBB_OK;
}

static ebb_status load(struct tokenizer *tokenizer, const struct gguf *gguf, struct lists *lists,
                       ebb_error *error)
{
    const struct splitting *splitting = NULL;
    TRY(choose_kind(tokenizer, gguf, error));
    if (tokenizer->kind == BYTE_LEVEL_BPE)
        TRY(find_splitting(gguf, &splitting, error));
    TRY(read_lists(tokenizer, gguf, lists, error));
    if (tokenizer->kind == WORD_PIECE)
        TRY(chain_make_bert(tokenizer, (struct bert_normalizer){true, true, true, true}, error));
    else
        TRY(make_bpe_chain(tokenizer, gguf, splitting, error));
    return read_specials(tokenizer, gguf, !splitting || splitting->adds_bos, error);
}

ebb_status tokenizer_load_gguf(struct tokenizer *tokenizer, const char *path, ebb_error *error)
{
    struct gguf gguf;
    struct lists lists = {0};
    ebb_status status = gguf_open(path, &gguf, error);
    if (status == EBB_OK)
        status = load(tokenizer, &gguf, &lists, error);
    gguf_array_close(&lists.tokens);
    gguf_array_close(&lists.types);
    gguf_array_close(&lists.scores);
    gguf_array_close(&lists.merges);
    gguf_close(&gguf);
    return status;
}
