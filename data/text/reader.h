/*
 * Reads a UTF-8 file from start to end through a window, and leaves none of it in the page cache.
 * A byte-order mark is dropped, and every kind of line end arrives as "\n".
 */
#ifndef DATA_TEXT_READER_H
#define DATA_TEXT_READER_H

#include "base/digest.h"
#include "base/files.h"
#include "base/vector.h"

#include <string.h>

/* All zeros is a closed reader. */
struct text_reader {
    struct file file;
    uint64_t start, end;    /* of the text in the file */
    uint64_t offset;        /* of the first byte of the file that has not been in the window */
    uint64_t decoded_lines; /* the line ends before `offset` */
    bool follows_return;
    uint64_t stamp;       /* of the file when it was opened; see seal_stamp() */
    struct digest digest; /* of the bytes that have been read */
    VECTOR(char) window;
    size_t taken; /* of the window */
};

/* Whole characters, valid until the reader's next call. No zero need follow them. */
struct text {
    const char *bytes;
    size_t length;
};

/* The caller closes it whatever happens. */
ebb_status text_reader_open(struct text_reader *reader, const char *path, ebb_error *error);
ebb_status text_reader_open_part(struct text_reader *reader, const char *path, uint64_t offset,
                                 uint64_t most_bytes, ebb_error *error);
void text_reader_close(struct text_reader *reader);

/* What has not been taken: at least `wanted` bytes, unless the file ends first. */
ebb_status text_reader_peek(struct text_reader *reader, size_t wanted, struct text *text,
                            ebb_error *error);

static inline void text_reader_take(struct text_reader *reader, size_t bytes)
{
    reader->taken += bytes;
}

/* Takes a line with its end. It is empty only at the end of the file. */
ebb_status text_reader_line(struct text_reader *reader, size_t most_bytes, struct text *line,
                            ebb_error *error);

/* The line, from 1, of the next byte to be taken. It scans the window, so it is for messages. */
unsigned long long text_reader_line_number(const struct text_reader *reader);

/* `suffixes` is like ".csv .tsv". Letter case does not matter. */
bool path_has_suffix(const char *path, const char *suffixes);

bool text_is_utf8(struct text text);

/* These move over one character of valid text, and return it. */
int32_t character_after(const char *text, size_t *position);
int32_t character_before(const char *text, size_t *position);

/* Unicode's White_Space. */
bool character_is_space(int32_t character);

/* Files that are joined each bring their byte-order mark, to the start of a line. */
static inline struct text text_without_bom(struct text line)
{
    size_t mark = line.length >= 3 && !memcmp(line.bytes, "\xef\xbb\xbf", 3) ? 3 : 0;
    return (struct text){line.bytes + mark, line.length - mark};
}

struct text text_trimmed_left(struct text text);
struct text text_trimmed_right(struct text text);

#endif
