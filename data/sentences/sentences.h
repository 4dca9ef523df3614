/*
 * The source for classifying text. It reads sentences and their labels (rows.h), tokenizes them
 * once into the cache (prepare.c), and offers them padded, with their attention mask (view.c).
 */
#ifndef DATA_SENTENCES_SENTENCES_H
#define DATA_SENTENCES_SENTENCES_H

#include "data/sources/cache.h"
#include "data/table/logs.h"

/* At most this many ids stand on either side of a sentence, as [CLS] and [SEP] do. */
#define MAX_FRAME_IDS 4

/* For the rows of a CSV file, a joined sentence, and the names of classes. */
#define SENTENCE_READING_BYTES (2 * MIB)

enum sentence_section {
    SENTENCE_IDS,     /* 32 bits each, end to end, without the frame */
    SENTENCE_ENTRIES, /* a sentence_entry for each */
    SENTENCE_CLASSES, /* names, each with a final zero, in the order in which they appear */
    SENTENCE_SUMMARY,
    SENTENCE_TEXTS = SENTENCE_CLASSES, /* in their place, where no labels are read; see texts.h */
};

struct sentence_entry {
    uint64_t first_id;
    uint64_t key;    /* of its stored ids, so that what the model cannot tell apart is not split */
    uint32_t length; /* in ids, of which no more than the set's `most_length` are stored */
    uint32_t label;  /* its place in SENTENCE_CLASSES */
};

struct sentence_frame {
    uint32_t opening[MAX_FRAME_IDS], closing[MAX_FRAME_IDS];
    uint32_t opening_count, closing_count, pad_id, unused;
};

struct sentence_summary {
    uint64_t count, longest, total_length; /* the last two in ids, without the frame */
    uint64_t class_count;
    uint64_t skipped_rows, first_skipped_file, first_skipped_line;
    uint64_t vocabulary; /* its fingerprint */
    struct sentence_frame frame;
};

/* One set of sentences, being opened. */
struct sentence_set {
    const struct source_request *request;
    struct logs files; /* none for a sentence that the options hold */
    const char *tokenizer;
    const char *text_keys; /* with commas */
    const char *label;     /* NULL if none is read */
    uint64_t most_length;  /* that the model takes */

    struct cache cache;
    struct sentence_summary summary;
    uint64_t length; /* of a sample, with its frame and padding */
};

extern const struct source sentence_source;

/* A cache_preparer, whose context is the set. */
ebb_status sentences_prepare(void *context, struct cache_writer *writer, ebb_error *error);

ebb_status sentences_read_entries(const struct sentence_set *set, uint64_t first, size_t count,
                                  struct sentence_entry *entries, ebb_error *error);

enum sentence_column { SENTENCE_TOKENS, SENTENCE_MASK, SENTENCE_LABELS };

/* `numbers` has the label for each class in SENTENCE_CLASSES; without it a label is its place
 * there. The caller closes the array. */
ebb_status sentences_array(const struct sentence_set *set, enum sentence_column column,
                           const int64_t *numbers, struct array *array, ebb_error *error);

/* Names the catalog's classes, and gives `numbers` as above, in the catalog's region. */
ebb_status sentences_number_classes(const struct sentence_set *set, struct catalog *catalog,
                                    int64_t **numbers, ebb_error *error);

#endif
