/* Growing arrays. All zeros is an empty one. */
#ifndef BASE_VECTOR_H
#define BASE_VECTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#define VECTOR(type)                                                                               \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count, capacity;                                                                    \
    }

/* Makes room for `wanted` items in all. False if memory ran out, and then nothing has changed. */
#define vector_reserve(vector, wanted)                                                             \
    ((wanted) <= (vector)->capacity ||                                                             \
     ((vector)->items =                                                                            \
          vector_grown((vector)->items, &(vector)->capacity, wanted, sizeof *(vector)->items),     \
      (wanted) <= (vector)->capacity))

/* False if memory ran out. */
#define vector_push(vector, ...)                                                                   \
    (vector_reserve(vector, (vector)->count + 1) &&                                                \
     ((vector)->items[(vector)->count] = (__VA_ARGS__), (vector)->count++, true))

/* Gives back the room that is not in use. */
#define vector_shrink(vector)                                                                      \
    ((vector)->items = vector_shrunk((vector)->items, &(vector)->capacity, (vector)->count,        \
                                     sizeof *(vector)->items))

#define vector_bytes(vector) ((vector)->capacity * sizeof *(vector)->items)

#define vector_free(vector)                                                                        \
    (free((vector)->items), (vector)->items = NULL, (vector)->count = (vector)->capacity = 0)

/* `item` points to each element in turn. */
#define FOR_EACH(item, vector)                                                                     \
    for (__typeof__((vector)->items + 0)(item) = (vector)->items;                                  \
         (item) && (item) < (vector)->items + (vector)->count; (item)++)

/* Both return the old items, and leave the capacity, if they fail. */
void *vector_grown(void *items, size_t *capacity, size_t wanted, size_t item_bytes);
void *vector_shrunk(void *items, size_t *capacity, size_t count, size_t item_bytes);

#endif
