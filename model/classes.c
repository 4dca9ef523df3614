#include "model/classes.h"

#include <ctype.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

/* More classes than this are not worth naming by their numbers. */
#define MAX_NUMBERED_CLASSES 4096

enum meaning { OF_NO_CLASSES, CLASS_COUNT, NAMES_BY_NUMBER, NUMBERS_BY_NAME };

static const struct {
    const char *key;
    enum meaning meaning;
} keys[] = {
    {"nc", CLASS_COUNT},
    {"numclasses", CLASS_COUNT},
    {"nclasses", CLASS_COUNT},
    {"numlabels", CLASS_COUNT},
    {"classcount", CLASS_COUNT},
    {"names", NAMES_BY_NUMBER},
    {"classes", NAMES_BY_NUMBER},
    {"classnames", NAMES_BY_NUMBER},
    {"classlabels", NAMES_BY_NUMBER},
    {"classlist", NAMES_BY_NUMBER},
    {"classmap", NAMES_BY_NUMBER},
    {"labels", NAMES_BY_NUMBER},
    {"labelnames", NAMES_BY_NUMBER},
    {"labelmap", NAMES_BY_NUMBER},
    {"categories", NAMES_BY_NUMBER},
    {"categorynames", NAMES_BY_NUMBER},
    {"id2label", NAMES_BY_NUMBER},
    {"idx2label", NAMES_BY_NUMBER},
    {"idxtoclass", NAMES_BY_NUMBER},
    {"label2id", NUMBERS_BY_NAME},
    {"label2idx", NUMBERS_BY_NAME},
    {"classtoidx", NUMBERS_BY_NAME},
    {"classindices", NUMBERS_BY_NAME},
};

/* Case, separators and a prefix such as "model." do not count. */
static enum meaning meaning_of(const char *key)
{
    char letters[32];
    size_t length = 0;
    for (; *key; key++) {
        if (strchr("./:", *key))
            length = 0;
        else if (isalnum((unsigned char)*key) && length + 1 < sizeof letters)
            letters[length++] = (char)tolower((unsigned char)*key);
    }
    letters[length] = '\0';
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (strcmp(letters, keys[i].key) == 0)
            return keys[i].meaning;
    return OF_NO_CLASSES;
}

struct classes {
    int64_t count;
    json_t *names; /* NULL if there are too many */
};

/* What takes the place of a JSON value, or NULL if nothing can. */
static json_t *json_in_form_of(const json_t *old, enum meaning meaning,
                               const struct classes *classes)
{
    if (meaning == CLASS_COUNT || json_is_integer(old))
        return json_integer(classes->count);
    if (!json_is_object(old) || !classes->names)
        return json_is_array(old) ? json_incref(classes->names) : NULL;
    const json_t *first = json_object_iter_value(json_object_iter((json_t *)old));
    bool is_by_name = first ? json_is_integer(first) : meaning == NUMBERS_BY_NAME;
    json_t *object = json_object();
    for (int64_t i = 0; object && i < classes->count; i++) {
        json_t *name = json_array_get(classes->names, (size_t)i);
        char number[24];
        snprintf(number, sizeof number, "%lld", (long long)i);
        if (is_by_name ? json_object_set_new(object, json_string_value(name), json_integer(i))
                       : json_object_set(object, number, name)) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

/* Rewrites the members of a configuration, at any depth. Returns whether it had any. */
static bool rewrite_members(json_t *object, const struct classes *classes)
{
    bool has_any = false;
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(object, next, key, value)
    {
        enum meaning meaning = meaning_of(key);
        has_any |= meaning || rewrite_members(value, classes);
        if (meaning && json_object_set_new(object, key, json_in_form_of(value, meaning, classes)))
            json_object_del(object, key);
    }
    return has_any;
}

/* A Python literal, as Ultralytics writes one: {0: 'cat', 1: 'dog'}, or a list. */
static void print_python(FILE *stream, const char *old, const json_t *names)
{
    bool is_list = *old != '{', is_by_name = !isdigit((unsigned char)old[1]);
    fputc(is_list ? '[' : '{', stream);
    for (size_t i = 0; i < json_array_size(names); i++) {
        fputs(i ? ", " : "", stream);
        if (!is_list && !is_by_name)
            fprintf(stream, "%zu: ", i);
        fputc('\'', stream);
        for (const char *c = json_string_value(json_array_get(names, i)); *c; c++)
            if ((unsigned char)*c < ' ' || *c == '\'' || *c == '\\')
                fprintf(stream, "\\x%02x", (unsigned)*c);
            else
                fputc(*c, stream);
        fputc('\'', stream);
        if (!is_list && is_by_name)
            fprintf(stream, ": %zu", i);
    }
    fputc(is_list ? ']' : '}', stream);
}

/* Names with a separator between them. False if the old text has none, or a name holds it. */
static bool print_separated(FILE *stream, const char *old, const json_t *names)
{
    const char *separator = "\n,;|";
    while (*separator && !strchr(old, *separator))
        separator++;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!*separator || strchr(name, *separator))
            return false;
        fprintf(stream, "%.*s%s", i > 0, separator, name);
    }
    return true;
}

/* The names in the form of a text that is no JSON. To be freed; NULL if it cannot be done. */
static char *text_in_form_of(const char *old, const json_t *names)
{
    char *text = NULL;
    size_t length;
    FILE *stream = names ? open_memstream(&text, &length) : NULL;
    if (!stream)
        return NULL;
    bool is_literal = *old && strchr("{[(", *old);
    if (is_literal)
        print_python(stream, old, names);
    bool is_written = is_literal || print_separated(stream, old, names);
    if (fclose(stream) == 0 && is_written)
        return text;
    free(text);
    return NULL;
}

static bool rewrite_entry(struct model *model, struct metadata_entry entry,
                          const struct classes *classes)
{
    enum meaning meaning = meaning_of(entry.key);
    json_t *old = json_loads(entry.value, JSON_DECODE_ANY, NULL), *fresh = NULL;
    if (meaning && (old || meaning == CLASS_COUNT))
        fresh = json_in_form_of(old, meaning, classes);
    else if (!meaning && rewrite_members(old, classes))
        fresh = json_incref(old);
    bool is_stale = meaning || fresh;
    char *text = fresh             ? json_dumps(fresh, JSON_ENCODE_ANY)
                 : meaning && !old ? text_in_form_of(entry.value, classes->names)
                                   : NULL;
    bool fits = text && model_metadata_fits(model, entry.key, strlen(text));
    bool is_done = !is_stale || model_set_metadata(model, entry.key, fits ? text : NULL);
    free(text);
    json_decref(fresh);
    json_decref(old);
    return is_done;
}

/* Setting an entry moves it to the end, so this goes from the end to the start. */
static bool rewrite_entries(struct model *model, const struct classes *classes)
{
    bool is_done = true;
    for (size_t i = model->metadata.count; is_done && i-- > 0;)
        if (strncmp(model->metadata.items[i].key, "ebbtrain.", strlen("ebbtrain.")) != 0)
            is_done = rewrite_entry(model, model->metadata.items[i], classes);
    return is_done;
}

bool model_rename_classes(struct model *model, const char *names)
{
    json_t *list = json_loads(names, 0, NULL);
    bool is_list = json_array_size(list) > 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        is_list &= json_is_string(json_array_get(list, i));
    bool is_done =
        !is_list || rewrite_entries(model, &(struct classes){(int64_t)json_array_size(list), list});
    json_decref(list);
    return is_done;
}

bool model_number_classes(struct model *model, int64_t count)
{
    json_t *list = count <= MAX_NUMBERED_CLASSES ? json_array() : NULL;
    bool is_done = true;
    for (int64_t i = 0; list && is_done && i < count; i++)
        is_done = json_array_append_new(list, json_sprintf("%lld", (long long)i)) == 0;
    is_done = is_done && rewrite_entries(model, &(struct classes){count, list});
    json_decref(list);
    return is_done;
}

/* ---- Reading ---- */

/* The names of a JSON list, or of an object that maps numbers to names or names to numbers. */
static json_t *names_in_json(json_t *value)
{
    if (!json_is_object(value))
        return json_is_array(value) ? json_incref(value) : NULL;
    json_t *names = json_array(), *member;
    for (size_t i = 0; i < json_object_size(value); i++)
        json_array_append_new(names, json_null());
    const char *key;
    json_object_foreach (value, key, member) {
        if (json_is_integer(member))
            json_array_set_new(names, (size_t)json_integer_value(member), json_string(key));
        else
            json_array_set(names, strtoul(key, NULL, 10), member);
    }
    return names;
}

/* The strings of a Python list, or of a dictionary whose keys count from 0. Escapes give NULL. */
static json_t *names_in_python(const char *text)
{
    json_t *names = strchr(text, '\\') ? NULL : json_array();
    for (const char *c = text + 1, *start, *end; names && (start = strpbrk(c, "'\""));
         c = end + 1) {
        end = strchr(start + 1, *start);
        const char *key = c + strcspn(c, "0123456789");
        if (!end ||
            (*text == '{' && (key > start || strtoul(key, NULL, 10) != json_array_size(names))) ||
            json_array_append_new(names, json_stringn(start + 1, (size_t)(end - start - 1)))) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}

static json_t *names_in(const char *text)
{
    json_t *value = json_loads(text, 0, NULL);
    json_t *names =
        value || (*text != '{' && *text != '[') ? names_in_json(value) : names_in_python(text);
    json_decref(value);
    return names;
}

static bool has_each_once(const json_t *list, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t found = 0;
        for (size_t k = 0; k < json_array_size(list); k++) {
            const char *name = json_string_value(json_array_get(list, k));
            if (!name)
                return false;
            found += strcmp(name, names[i]) == 0;
        }
        if (found != 1)
            return false;
    }
    return json_array_size(list) > 0;
}

char *model_find_class_list(const struct model *model, const char *const *names, size_t count)
{
    char *text = NULL;
    FOR_EACH (entry, &model->metadata) {
        enum meaning meaning = meaning_of(entry->key);
        json_t *list = !text && meaning >= NAMES_BY_NUMBER ? names_in(entry->value) : NULL;
        if (has_each_once(list, names, count))
            text = json_dumps(list, 0);
        json_decref(list);
    }
    return text;
}
