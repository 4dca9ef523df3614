/* The source of chats. Each is one sample, padded on the right, with labels on its answers. */
#ifndef DATA_CHAT_CHATS_H
#define DATA_CHAT_CHATS_H

#include "data/sources/source.h"

extern const struct source chats_source;

#endif
