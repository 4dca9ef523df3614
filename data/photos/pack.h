/*
 * Decoded pictures of one size, kept on storage. The file only grows, so a folder that gains photos
 * pays for those alone, and a run that reads it is not disturbed by one that adds to it.
 *
 * After a page of header come groups: a page of entries, then a picture for each. An entry is
 * written only once its picture is on the device, so a crash loses the latest and damages nothing.
 * A picture of 16 bits has its high bytes in its own slot, and its low ones in the slot before.
 */
#ifndef DATA_PHOTOS_PACK_H
#define DATA_PHOTOS_PACK_H

#include "data/photos/folder.h"

#define PACK_GROUP 128

struct pack_entry {
    uint64_t key;           /* odd, of the photo's name and stamp; 0 in an unused entry */
    uint64_t fingerprint;   /* of the photo's file */
    uint32_t width, height; /* these five as in struct image_facts */
    uint16_t largest_value;
    uint8_t is_16_bit, orientation; /* the latter for a letterbox alone, and else 0 */
    uint32_t checksum;              /* of its slot's bytes; pack_add() sets it */
};

/* All zeros is a closed one. */
struct pack {
    struct file file;
    struct picture picture;
    VECTOR(struct pack_entry) entries; /* by slot */
    size_t committed;
    struct table slots; /* by key */
};

/*
 * Decodes whichever of the named photos the folder's pack lacks, and gives the slot of each. Fails
 * with the names of those that cannot be decoded. The caller closes the pack whatever happens.
 */
ebb_status pack_fill(const struct source_request *request, const struct photo_folder *folder,
                     const char *const *names, size_t count, const struct picture *picture,
                     struct pack *pack, uint32_t *slots, ebb_error *error);

/* Waits for any other process that is adding to it. One far past `photos` pictures starts afresh.
 */
ebb_status pack_open(const struct source_request *request, const struct picture *picture,
                     size_t photos, bool is_kept, struct pack *pack, ebb_error *error);

/* Its slot is then the last. `pixels` is as image_decode() gives them. */
ebb_status pack_add(struct pack *pack, const struct pack_entry *entry, const uint8_t *pixels,
                    ebb_error *error);
ebb_status pack_commit(struct pack *pack, ebb_error *error);

/* Lets other processes add to it. */
void pack_unlock(const struct pack *pack);
void pack_close(struct pack *pack);

uint64_t pack_offset(const struct picture *picture, uint64_t slot);

#endif
