#include "model/architectures/config.h"

#include "base/sizes.h"

#include <math.h>
#include <stdio.h>

#define SHOWN_BYTES 80

/* With JSON's null as it is. */
static const json_t *look_up(const struct net *net, const char *key)
{
    const json_t *value = net->config;
    for (size_t length; value && *key; key += length + (key[length] == '.')) {
        char part[128];
        length = strcspn(key, ".");
        snprintf(part, sizeof part, "%.*s", (int)length, key);
        value = json_object_get(value, part);
    }
    return value;
}

const json_t *net_config(const struct net *net, const char *key)
{
    const json_t *value = look_up(net, key);
    return json_is_null(value) ? NULL : value;
}

static void fail_value(struct net *net, const char *key, const char *complaint)
{
    char shown[SHOWN_BYTES + 1] = "";
    const json_t *value = look_up(net, key);
    size_t length = value ? json_dumpb(value, shown, SHOWN_BYTES,
                                       JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9))
                          : 0;
    net_fail(net, "its configuration has %s = %s%s, %s", key, shown,
             length > SHOWN_BYTES ? "..." : "", complaint);
}

int64_t net_config_integer(struct net *net, const char *key, int64_t absent, int64_t least,
                           int64_t most)
{
    const json_t *value = net_config(net, key);
    double number = json_number_value(value);
    if (json_is_number(value) && number == floor(number) && number >= (double)least &&
        number <= (double)most)
        return (int64_t)number;
    if (value)
        fail_value(net, key,
                   net_text(net, "where a whole number from %lld to %lld belongs", (long long)least,
                            (long long)most));
    return absent;
}

int64_t net_config_size(struct net *net, const char *key, int64_t absent)
{
    return net_config_integer(net, key, absent, 1, MAX_CONFIG_SIZE);
}

double net_config_real(struct net *net, const char *key, double absent)
{
    const json_t *value = net_config(net, key);
    double number = json_number_value(value);
    if (number >= 1e-30 && number <= 1e30)
        return number;
    if (value)
        fail_value(net, key, "where a number from 1e-30 to 1e30 belongs");
    return absent;
}

float net_config_ratio(struct net *net, const char *key, float absent)
{
    const json_t *value = net_config(net, key);
    double number = json_number_value(value);
    if (json_is_number(value) && number >= 0 && number <= 1)
        return (float)number;
    if (value)
        fail_value(net, key, "where a number from 0 to 1 belongs");
    return absent;
}

bool net_config_flag(struct net *net, const char *key, bool absent)
{
    const json_t *value = net_config(net, key);
    if (value && !json_is_boolean(value))
        fail_value(net, key, "where true or false belongs");
    return json_is_boolean(value) ? json_is_true(value) : absent;
}

const char *net_config_text(struct net *net, const char *key, const char *absent)
{
    const json_t *value = net_config(net, key);
    if (value && !json_is_string(value))
        fail_value(net, key, "where a name belongs");
    return json_is_string(value) ? json_string_value(value) : absent;
}

/* As in PyTorch, a negative row counts from the end. */
int64_t net_config_padding_row(struct net *net, int64_t absent, int64_t rows)
{
    if (!look_up(net, "pad_token_id"))
        return absent < rows ? absent : NO_ROW;
    if (!net_config(net, "pad_token_id"))
        return NO_ROW;
    int64_t row = net_config_integer(net, "pad_token_id", 0, -rows, INT32_MAX);
    return row < 0 ? row + rows : row < rows ? row : NO_ROW;
}

int64_t net_config_classes(struct net *net)
{
    /* Its logits would be taken for those of one softmax. */
    if (strcmp(net_config_text(net, "problem_type", ""), "multi_label_classification") == 0)
        net_config_refuse(net, "problem_type");
    size_t named = json_object_size(net_config(net, "id2label"));
    return named ? (int64_t)named : net_config_size(net, "num_labels", 2);
}

bool net_config_saved_as(const struct net *net, const char *ending)
{
    const char *name = json_string_value(json_array_get(net_config(net, "architectures"), 0));
    return name && model_name_ends_with(name, ending);
}

void net_config_refuse(struct net *net, const char *key)
{
    fail_value(net, key, "which is not implemented");
}

void net_config_refuse_if_set(struct net *net, const char *key)
{
    const json_t *value = net_config(net, key);
    if (json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
        json_array_size(value) || json_object_size(value))
        net_config_refuse(net, key);
}

void net_config_expect(struct net *net, const char *key, const char *text)
{
    if (strcmp(net_config_text(net, key, text), text) != 0)
        net_config_refuse(net, key);
}
