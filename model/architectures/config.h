/*
 * Reading a family's configuration. A key may be a path, as in "rope_scaling.factor". One that is
 * absent or null has the value `absent`, and so has one whose value is wrong, which fails the net.
 */
#ifndef MODEL_ARCHITECTURES_CONFIG_H
#define MODEL_ARCHITECTURES_CONFIG_H

#include "model/architectures/net.h"

#include <jansson.h>

#define MAX_CONFIG_SIZE (1 << 24)
#define MAX_LAYERS 1024
#define NO_ROW (-1)

/* NULL if it is absent or null. */
const json_t *net_config(const struct net *net, const char *key);

int64_t net_config_integer(struct net *net, const char *key, int64_t absent, int64_t least,
                           int64_t most);

/* From 1 to MAX_CONFIG_SIZE. */
int64_t net_config_size(struct net *net, const char *key, int64_t absent);

/* Above 0. */
double net_config_real(struct net *net, const char *key, double absent);

/* From 0 to 1, as for a dropout. */
float net_config_ratio(struct net *net, const char *key, float absent);
bool net_config_flag(struct net *net, const char *key, bool absent);
const char *net_config_text(struct net *net, const char *key, const char *absent);

/* The padding token's row in a table of `rows`, or NO_ROW. Here null means that there is none. */
int64_t net_config_padding_row(struct net *net, int64_t absent, int64_t rows);

/* How many classes a classifier of transformers has. */
int64_t net_config_classes(struct net *net);

/* Whether the class that saved the model, such as "BertForMaskedLM", has a name that ends so. */
bool net_config_saved_as(const struct net *net, const char *ending);

/* Fails the net, because what the key's value asks for is not implemented. */
void net_config_refuse(struct net *net, const char *key);

/* The same, if the value is other than null, false, 0 or empty. */
void net_config_refuse_if_set(struct net *net, const char *key);

/* The same, if there is a value and it is not that text. */
void net_config_expect(struct net *net, const char *key, const char *text);

#endif
