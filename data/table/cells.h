/* What the text of one cell says. None of it depends on the locale. */
#ifndef DATA_TABLE_CELLS_H
#define DATA_TABLE_CELLS_H

#include <stdbool.h>

/*
 * `decimal_mark` is '.' or ','. The other of the two, a space or an apostrophe may stand between
 * groups of three digits. False unless the whole cell is such a number, and a float holds it.
 */
bool cell_number(const char *cell, char decimal_mark, double *number);

/* True or false, as 1 or 0. */
bool cell_truth(const char *cell, double *number);

enum cell_kind {
    CELL_MISSING, /* empty, or one of the ways to write that: NaN, n/a, #DIV/0! */
    CELL_NUMBER,  /* with either decimal mark */
    CELL_TIME,    /* a date or a time of day, in any order of its parts */
    CELL_SPOILT,  /* starts as a number does, like "21.5 C" */
    CELL_TRUTH,
    CELL_WORDS,
    CELL_KINDS,
};
enum cell_kind cell_kind(const char *cell);

#define MAX_KEY_BYTES 256

/* Names are compared in this form: one letter case, one Unicode form, and "_" for spaces. */
struct name_key {
    char text[MAX_KEY_BYTES + 1];
};
struct name_key name_key(const char *name);

#endif
