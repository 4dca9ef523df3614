#include "data/names.h"

#include "base/sizes.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

static const struct word {
    const char *text;
    enum split split;
    enum array_role role;
    bool is_format;
} vocabulary[] = {
    {"labels", .role = ARRAY_LABELS},
    {"y", .role = ARRAY_LABELS},
    {"label", .role = ARRAY_LABELS},
    {"targets", .role = ARRAY_LABELS},
    {"target", .role = ARRAY_LABELS},
    {"x", .role = ARRAY_SAMPLES},
    {"images", .role = ARRAY_SAMPLES},
    {"inputs", .role = ARRAY_SAMPLES},
    {"input", .role = ARRAY_SAMPLES},
    {"features", .role = ARRAY_SAMPLES},
    {"tokens", .role = ARRAY_SAMPLES},
    {"data", .role = ARRAY_SAMPLES},
    {"train", SPLIT_TRAIN},
    {"test", SPLIT_TEST},
    {"t10k", SPLIT_TEST},
    {"val", SPLIT_VALIDATION},
    {"valid", SPLIT_VALIDATION},
    {"validation", SPLIT_VALIDATION},
    {"npy", .is_format = true},
    {"idx", .is_format = true},
    {"idx1", .is_format = true},
    {"idx2", .is_format = true},
    {"idx3", .is_format = true},
    {"idx4", .is_format = true},
    {"ubyte", .is_format = true},
};

static const struct word *look_up(const char *text)
{
    static const struct word unknown = {""};
    for (size_t i = 0; i < COUNT_OF(vocabulary); i++)
        if (!strcmp(text, vocabulary[i].text))
            return &vocabulary[i];
    return &unknown;
}

static void append_word(char *words, const char *word)
{
    size_t used = strlen(words);
    snprintf(words + used, MAX_ARRAY_NAME_BYTES - used, "%s%s", used ? "_" : "", word);
}

struct meaning name_meaning(const char *name)
{
    char lower[MAX_ARRAY_NAME_BYTES] = "", *state;
    for (size_t i = 0; name[i] && i + 1 < sizeof lower; i++)
        lower[i] = (char)tolower((unsigned char)name[i]);

    struct meaning meaning = {0};
    for (char *text = strtok_r(lower, "-_. ", &state); text;
         text = strtok_r(NULL, "-_. ", &state)) {
        if (meaning.is_array && !strcmp(text, "gz"))
            continue;
        const struct word *word = look_up(text);
        meaning.is_array = word->is_format; /* only the last word can say so */
        if (word->split)
            meaning.split = word->split;
        if (word->split || word->is_format)
            continue;
        append_word(meaning.key, text);
        if (word->role > meaning.role) { /* "data_labels" are labels */
            meaning.role = word->role;
            meaning.rank = (int)(word - vocabulary);
        }
        if (!word->role)
            append_word(meaning.rest, text);
    }
    if (meaning.split && !meaning.key[0]) /* "train.npy" */
        meaning.role = ARRAY_SAMPLES;
    return meaning;
}
