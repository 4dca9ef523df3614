#include "data/text/reader.h"

#include "base/sizes.h"
#include "data/seal.h"

#include <string.h>
#include <utf8proc.h>

#define PIECE_BYTES (64 * KIB)
#define MAX_CHARACTER_BYTES 4

ebb_status text_reader_open(struct text_reader *reader, const char *path, ebb_error *error)
{
    return text_reader_open_part(reader, path, 0, UINT64_MAX, error);
}

ebb_status text_reader_open_part(struct text_reader *reader, const char *path, uint64_t offset,
                                 uint64_t most_bytes, ebb_error *error)
{
    *reader = (struct text_reader){0};
    TRY(file_open(path, &reader->file, error));
    reader->stamp = seal_stamp(&reader->file);
    reader->offset = reader->start = MIN(offset, reader->file.bytes);
    reader->end = reader->start + MIN(most_bytes, reader->file.bytes - reader->start);
    char mark[3] = {0};
    TRY(file_read(&reader->file, reader->start, mark, MIN(sizeof mark, reader->end - reader->start),
                  error));
    if (!memcmp(mark, "\xef\xbb\xbf", sizeof mark))
        reader->offset += sizeof mark;
    digest_add(&reader->digest, mark, reader->offset - reader->start);
    return vector_reserve(&reader->window, PIECE_BYTES) ? EBB_OK : fail_memory(error);
}

void text_reader_close(struct text_reader *reader)
{
    if (reader->file.name)
        file_drop_cache(&reader->file, 0, reader->file.bytes);
    file_close(&reader->file);
    vector_free(&reader->window);
}

/* Checks the `bytes` that lie after the window, and adds them but for a character that is cut. */
static ebb_status decode(struct text_reader *reader, size_t bytes, ebb_error *error)
{
    uint8_t *start = (uint8_t *)reader->window.items + reader->window.count, *to = start;
    bool is_last = reader->offset + bytes == reader->end;
    size_t from = 0;
    while (from < (is_last ? bytes : bytes - MAX_CHARACTER_BYTES)) {
        int32_t character = start[from];
        ptrdiff_t length = 1;
        if (character >= 0x80)
            length = utf8proc_iterate(start + from, (ptrdiff_t)(bytes - from), &character);
        if (length < 0)
            return fail(error, EBB_INVALID,
                        "%s, line %llu: byte 0x%02x is not UTF-8. Save the file as UTF-8 text",
                        reader->file.name, (unsigned long long)reader->decoded_lines + 1,
                        start[from]);
        if (character != '\r' && character != '\n') {
            for (ptrdiff_t i = 0; i < length; i++)
                *to++ = start[from + (size_t)i];
        } else if (character == '\r' || !reader->follows_return) {
            *to++ = '\n';
            reader->decoded_lines++;
        }
        reader->follows_return = character == '\r';
        from += (size_t)length;
    }
    reader->offset += from;
    reader->window.count += (size_t)(to - start);
    return EBB_OK;
}

/* A file may grow while it is read. One that is overwritten would give parts of two versions. */
static ebb_status check_piece(struct text_reader *reader, const char *piece, size_t bytes,
                              ebb_error *error)
{
    size_t known_bytes = reader->start + reader->digest.bytes - reader->offset;
    digest_add(&reader->digest, piece + known_bytes, bytes - known_bytes);
    if (reader->start + reader->digest.bytes < reader->end)
        return EBB_OK;
    struct seal seal = {reader->file,
                        {reader->start, reader->digest.bytes},
                        digest_value(&reader->digest),
                        reader->stamp};
    return seal_check(&seal, &(bool){false}, error);
}

static ebb_status read_piece(struct text_reader *reader, ebb_error *error)
{
    if (reader->taken) {
        reader->window.count -= reader->taken;
        memmove(reader->window.items, reader->window.items + reader->taken, reader->window.count);
        reader->taken = 0;
    }
    uint64_t offset = reader->offset;
    size_t bytes = MIN(PIECE_BYTES, reader->end - offset);
    if (!vector_reserve(&reader->window, reader->window.count + bytes))
        return fail_memory(error);
    char *end = reader->window.items + reader->window.count;
    TRY(file_read(&reader->file, offset, end, bytes, error));
    TRY(check_piece(reader, end, bytes, error));
    file_drop_cache(&reader->file, offset, bytes);
    file_prefetch(&reader->file, offset + bytes - MIN(bytes, MAX_CHARACTER_BYTES), PIECE_BYTES);
    return decode(reader, bytes, error);
}

ebb_status text_reader_peek(struct text_reader *reader, size_t wanted, struct text *text,
                            ebb_error *error)
{
    while (reader->window.count - reader->taken < wanted && reader->offset < reader->end)
        TRY(read_piece(reader, error));
    *text =
        (struct text){reader->window.items + reader->taken, reader->window.count - reader->taken};
    return EBB_OK;
}

ebb_status text_reader_line(struct text_reader *reader, size_t most_bytes, struct text *line,
                            ebb_error *error)
{
    for (size_t searched = 0;; searched = line->length) {
        TRY(text_reader_peek(reader, searched + 1, line, error));
        const char *end = memchr(line->bytes + searched, '\n', line->length - searched);
        if (end)
            line->length = (size_t)(end + 1 - line->bytes);
        if (line->length > most_bytes)
            return fail(error, EBB_INVALID, "%s, line %llu: the line is longer than %s",
                        reader->file.name, text_reader_line_number(reader),
                        format_bytes(most_bytes).text);
        if (end || line->length == searched)
            break;
    }
    text_reader_take(reader, line->length);
    return EBB_OK;
}

unsigned long long text_reader_line_number(const struct text_reader *reader)
{
    uint64_t line = reader->decoded_lines + 1;
    for (size_t i = reader->taken; i < reader->window.count; i++)
        line -= reader->window.items[i] == '\n';
    return line;
}

bool path_has_suffix(const char *path, const char *suffixes)
{
    const char *suffix = strrchr(path, '.');
    for (size_t length; suffix && *suffixes; suffixes += length + (suffixes[length] == ' ')) {
        length = strcspn(suffixes, " ");
        if (strlen(suffix) == length && !strncasecmp(suffix, suffixes, length))
            return true;
    }
    return false;
}

bool text_is_utf8(struct text text)
{
    ptrdiff_t length = 0;
    for (size_t at = 0; length >= 0 && at < text.length; at += (size_t)length)
        length = utf8proc_iterate((const uint8_t *)text.bytes + at, (ptrdiff_t)(text.length - at),
                                  &(int32_t){0});
    return length >= 0;
}

int32_t character_after(const char *text, size_t *position)
{
    int32_t character = (uint8_t)text[*position];
    if (character < 0x80) {
        ++*position;
        return character;
    }
    *position += (size_t)utf8proc_iterate((const uint8_t *)text + *position, -1, &character);
    return character;
}

int32_t character_before(const char *text, size_t *position)
{
    do
        --*position;
    while ((text[*position] & 0xc0) == 0x80);
    size_t start = *position;
    return character_after(text, &start);
}

bool character_is_space(int32_t character)
{
    if (character <= 0x85)
        return character == ' ' || (character >= '\t' && character <= '\r') || character == 0x85;
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

struct text text_trimmed_left(struct text text)
{
    size_t start = 0, next = 0;
    while (next < text.length && character_is_space(character_after(text.bytes, &next)))
        start = next;
    return (struct text){text.bytes + start, text.length - start};
}

struct text text_trimmed_right(struct text text)
{
    size_t previous = text.length;
    while (previous && character_is_space(character_before(text.bytes, &previous)))
        text.length = previous;
    return text;
}
