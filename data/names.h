/*
 * What the name of an array says about it. A name is words, in either case, between any of "-_. ":
 * "X_train", "train-images-idx3-ubyte.gz", "attention_mask.npy".
 */
#ifndef DATA_NAMES_H
#define DATA_NAMES_H

#include <stdbool.h>

enum split { SPLIT_NONE, SPLIT_TRAIN, SPLIT_TEST, SPLIT_VALIDATION };

enum array_role { ARRAY_OTHER, ARRAY_SAMPLES, ARRAY_LABELS };

#define MAX_ARRAY_NAME_BYTES 256

struct meaning {
    enum split split;
    enum array_role role;
    int rank;                        /* of the word that gave the role; the lower is preferred */
    bool is_array;                   /* it names a format, as ".npy" and "-ubyte" do */
    char key[MAX_ARRAY_NAME_BYTES];  /* its words in lower case, less the split and the format */
    char rest[MAX_ARRAY_NAME_BYTES]; /* the same, less the words that give a role too */
};

struct meaning name_meaning(const char *name);

#endif
