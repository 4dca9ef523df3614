#include "data/catalog.h"

#include "base/sizes.h"
#include "data/formats.h"
#include "io/pager.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define MAX_LISTED_NAMES 12

static const struct container_format *const containers[] = {&npz_format, &gzip_format};

/* Gives NULL for a file that is no container. */
static ebb_status find_container(const struct file *file, const struct container_format **found,
                                 ebb_error *error)
{
    char head[8];
    size_t bytes = MIN(file->bytes, sizeof head);
    TRY(file_read(file, 0, head, bytes, error));
    file_drop_cache(file, 0, bytes);
    *found = NULL;
    for (size_t i = 0; i < COUNT_OF(containers); i++)
        if (bytes >= containers[i]->magic_bytes &&
            !memcmp(head, containers[i]->magic, containers[i]->magic_bytes))
            *found = containers[i];
    return EBB_OK;
}

static const char *leaf_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Hidden files include the "._x.npy" that macOS leaves on sticks and in archives. */
static bool names_an_array(const char *leaf)
{
    return leaf[0] != '.' && name_meaning(leaf).is_array;
}

static ebb_status add_member(struct catalog *catalog, const char *path, const char *leaf,
                             uint64_t index, ebb_error *error)
{
    if (catalog->members.count == MAX_MEMBERS)
        return fail(error, EBB_INVALID,
                    "%s holds more than %d arrays. Stack the samples into one array", catalog->path,
                    MAX_MEMBERS);
    struct region *region = &catalog->region;
    size_t length = strnlen(leaf, MAX_ARRAY_NAME_BYTES);
    if (length > 4 && !strcasecmp(leaf + length - 4, ".npy"))
        length -= 4;
    struct meaning meaning = name_meaning(leaf);
    struct member member = {
        .name = region_format(region, "%.*s", (int)length, leaf),
        .place =
            path ? path : region_format(region, "%.*s in %s", (int)length, leaf, catalog->path),
        .path = path ? path : catalog->path,
        .index = index,
        .split = meaning.split,
        .role = meaning.role,
        .rank = meaning.rank,
        .key = region_string(region, meaning.key),
        .rest = region_string(region, meaning.rest),
    };
    if (!member.name || !member.place || !member.key || !member.rest ||
        !vector_push(&catalog->members, member))
        return fail_memory(error);
    return EBB_OK;
}

ebb_status catalog_add(struct catalog *catalog, const char *name, uint64_t index, ebb_error *error)
{
    const char *leaf = leaf_of(name);
    return names_an_array(leaf) ? add_member(catalog, NULL, leaf, index, error) : EBB_OK;
}

ebb_status catalog_offer(struct catalog *catalog, const char *name, struct array *array,
                         ebb_error *error)
{
    struct array *kept = region_copy(&catalog->region, array, sizeof *array);
    ebb_status status = kept ? add_member(catalog, NULL, name, 0, error) : fail_memory(error);
    if (status != EBB_OK) {
        array_close(array);
        return status;
    }
    catalog->members.items[catalog->members.count - 1].offered = kept;
    kept->name = kept->name ? kept->name : catalog->path;
    *array = (struct array){0};
    return EBB_OK;
}

ebb_status catalog_remember(struct catalog *catalog, const char *key, const char *value,
                            ebb_error *error)
{
    struct catalog_note note = {region_string(&catalog->region, key),
                                region_string(&catalog->region, value)};
    return note.key && note.value && vector_push(&catalog->notes, note) ? EBB_OK
                                                                        : fail_memory(error);
}

static bool labels_go_with(const char *labels_rest, const char *samples_rest)
{
    return !labels_rest[0] || !strcmp(labels_rest, samples_rest);
}

/* `folder` ends in a slash, or is empty. With `samples`, only labels for those are added. */
static ebb_status list_folder(struct catalog *catalog, const char *folder,
                              const struct meaning *samples, ebb_error *error)
{
    DIR *listing = opendir(folder[0] ? folder : ".");
    if (!listing)
        return fail_errno(error, EBB_INVALID, errno, "cannot list the folder of %s", catalog->path);
    ebb_status status = EBB_OK;
    for (struct dirent *entry; status == EBB_OK && (entry = readdir(listing));) {
        struct meaning meaning = name_meaning(entry->d_name);
        if (!names_an_array(entry->d_name) ||
            (samples && (meaning.role != ARRAY_LABELS || meaning.split != samples->split ||
                         !labels_go_with(meaning.rest, samples->rest))))
            continue;
        const char *path = region_format(&catalog->region, "%s%s", folder, entry->d_name);
        status = path ? add_member(catalog, path, entry->d_name, 0, error) : fail_memory(error);
    }
    closedir(listing);
    return status;
}

/* A file given by name is the samples, whatever it is called, unless it is called labels. */
static ebb_status list_one_array(struct catalog *catalog, ebb_error *error)
{
    const char *path = catalog->path, *leaf = leaf_of(path);
    struct meaning meaning = name_meaning(leaf);
    TRY(add_member(catalog, path, leaf, 0, error));
    if (meaning.role == ARRAY_LABELS)
        return EBB_OK;
    catalog->members.items[0].role = ARRAY_SAMPLES;
    const char *folder = region_format(&catalog->region, "%.*s", (int)(leaf - path), path);
    return folder ? list_folder(catalog, folder, &meaning, error) : fail_memory(error);
}

static ebb_status list_path(struct catalog *catalog, ebb_error *error)
{
    const char *path = catalog->path;
    struct stat about;
    if (!stat(path, &about) && S_ISDIR(about.st_mode)) {
        const char *folder =
            region_format(&catalog->region, "%s%s", path, *leaf_of(path) ? "/" : "");
        return folder ? list_folder(catalog, folder, NULL, error) : fail_memory(error);
    }
    TRY(file_open(path, &catalog->container, error));
    const struct container_format *container;
    TRY(find_container(&catalog->container, &container, error));
    if (container && container->list)
        return container->list(&catalog->container, catalog, error);
    file_close(&catalog->container);
    return list_one_array(catalog, error);
}

/* By name, which also puts a file ahead of its gzipped twin. */
static int compare_members(const void *a, const void *b)
{
    return strcmp(((const struct member *)a)->name, ((const struct member *)b)->name);
}

void catalog_sort(struct catalog *catalog)
{
    qsort(catalog->members.items, catalog->members.count, sizeof(struct member), compare_members);
}

static bool split_has(const struct catalog *catalog, enum split split, enum array_role role)
{
    FOR_EACH (member, &catalog->members)
        if (member->split == split && member->role == role)
            return true;
    return false;
}

/* A split counts only if it has samples or labels: "train_indices" beside "x" is none. */
void catalog_choose_split(struct catalog *catalog, enum wanted_split wanted, bool needs_labels)
{
    bool has[SPLIT_VALIDATION + 1];
    for (enum split split = SPLIT_NONE; split <= SPLIT_VALIDATION; split++)
        has[split] =
            split_has(catalog, split, ARRAY_SAMPLES) || split_has(catalog, split, ARRAY_LABELS);
    enum split train = has[SPLIT_TRAIN] ? SPLIT_TRAIN : SPLIT_NONE;
    enum split test = has[SPLIT_TEST] ? SPLIT_TEST : SPLIT_VALIDATION;
    bool has_any = has[test];
    catalog->has_unlabelled_split = false;
    for (enum split split = SPLIT_TEST; split <= SPLIT_VALIDATION; split++) {
        if (has[split] && needs_labels && split_has(catalog, train, ARRAY_LABELS) &&
            !split_has(catalog, split, ARRAY_LABELS)) {
            has[split] = false;
            catalog->has_unlabelled_split = true;
        }
    }
    catalog->has_validation = has[train] && has[SPLIT_TEST] && has[SPLIT_VALIDATION];
    if (has[SPLIT_VALIDATION] && (!has[SPLIT_TEST] || wanted == WANTED_VALIDATION))
        test = SPLIT_VALIDATION;
    catalog->has_held_out = has[train] && has[test];
    if (catalog->is_photos && catalog->has_held_out && !has[SPLIT_TEST]) {
        catalog->has_validation = true; /* a folder called val is meant for every epoch */
        catalog->has_held_out = false;
    }
    catalog->split = has_any && (wanted != WANTED_TRAINING || !has[train]) ? test : train;
}

ebb_status catalog_start(const char *path, const char *scratch_dir, struct catalog *catalog,
                         ebb_error *error)
{
    *catalog = (struct catalog){0};
    catalog->path = region_string(&catalog->region, path);
    catalog->scratch_dir =
        region_string(&catalog->region, scratch_dir ? scratch_dir : DEFAULT_PAGE_DIR);
    return catalog->path && catalog->scratch_dir ? EBB_OK : fail_memory(error);
}

ebb_status catalog_open(const char *path, bool held_out, const char *scratch_dir,
                        struct catalog *catalog, ebb_error *error)
{
    TRY(catalog_start(path, scratch_dir, catalog, error));
    TRY(list_path(catalog, error));
    if (!catalog->members.count)
        return fail(
            error, EBB_INVALID,
            "%s holds no .npy or IDX files. Data is an .npz, .npy or IDX file, or a folder "
            "of .npy or IDX files. A folder of text needs --tokenizer, and a CSV is named itself",
            path);
    catalog_sort(catalog);
    catalog_choose_split(catalog, held_out ? WANTED_TEST : WANTED_TRAINING, false);
    return EBB_OK;
}

void catalog_close(struct catalog *catalog)
{
    FOR_EACH (member, &catalog->members)
        if (member->offered)
            array_close(member->offered);
    FOR_EACH (seal, &catalog->seals)
        file_close(&seal->file);
    vector_free(&catalog->seals);
    file_close(&catalog->container);
    subset_free(&catalog->part);
    vector_free(&catalog->classes);
    vector_free(&catalog->sample_names);
    array_close(&catalog->sample_texts);
    vector_free(&catalog->notes);
    vector_free(&catalog->members);
    region_free(&catalog->region);
}

static bool is_on_offer(const struct catalog *catalog, const struct member *member)
{
    return member->split == catalog->split && !member->is_taken;
}

struct member *catalog_find(const struct catalog *catalog, const char *name)
{
    struct meaning wanted = name_meaning(name);
    struct member *similar = NULL;
    FOR_EACH (member, &catalog->members) {
        if (!member->is_taken && !catalog->has_held_out && !catalog->has_unlabelled_split &&
            !strcmp(member->name, name))
            return member;
        if (is_on_offer(catalog, member) && !strcmp(member->key, wanted.key) &&
            (!similar || !strcmp(member->name, name)))
            similar = member;
    }
    return similar;
}

/* The member of that role and `rest` that has the preferred word. */
static struct member *find_role(const struct catalog *catalog, enum array_role role,
                                const char *rest)
{
    struct member *best = NULL;
    FOR_EACH (member, &catalog->members)
        if (is_on_offer(catalog, member) && member->role == role && !strcmp(member->rest, rest) &&
            (!best || member->rank < best->rank))
            best = member;
    return best;
}

struct member *catalog_find_samples(const struct catalog *catalog)
{
    struct member *found = find_role(catalog, ARRAY_SAMPLES, "");
    if (found)
        return found;
    FOR_EACH (member, &catalog->members) {
        if (!is_on_offer(catalog, member) || member->role != ARRAY_SAMPLES)
            continue;
        if (found && strcmp(found->key, member->key) != 0)
            return NULL;
        found = found ? found : member;
    }
    return found;
}

struct member *catalog_find_labels(const struct catalog *catalog, const struct member *samples)
{
    struct member *found = samples ? find_role(catalog, ARRAY_LABELS, samples->rest) : NULL;
    return found ? found : find_role(catalog, ARRAY_LABELS, "");
}

ebb_status catalog_take(const struct catalog *catalog, struct member *member, struct array *array,
                        ebb_error *error)
{
    member->is_taken = true;
    if (member->offered) {
        *array = *member->offered;
        if (!array->borrowed)
            *member->offered = (struct array){0};
        return EBB_OK;
    }
    *array = (struct array){.name = member->place};
    TRY(catalog->container.name ? file_share(&catalog->container, &array->file, error)
                                : file_open(member->path, &array->file, error));
    array->stamp = seal_stamp(&array->file);
    const struct container_format *container;
    TRY(find_container(&array->file, &container, error));
    TRY(container ? container->open(member->index, catalog, array, error)
                  : array_store_in_place(array, 0, array->file.bytes, error));
    return array_make_row_major(array, catalog->scratch_dir, error);
}

ebb_status catalog_seal(struct catalog *catalog, struct seal seal, ebb_error *error)
{
    struct file file = seal.file;
    TRY(file_share(&file, &seal.file, error));
    if (vector_push(&catalog->seals, seal))
        return EBB_OK;
    file_close(&seal.file);
    return fail_memory(error);
}

ebb_status catalog_seal_array(struct catalog *catalog, struct array *array,
                              const struct array_sums *sums, ebb_error *error)
{
    array->fingerprint = sums->fingerprint;
    struct seal seal = {
        array->file, {array->offset, array_bytes(array)}, sums->digest, array->stamp};
    return array->is_copy ? EBB_OK : catalog_seal(catalog, seal, error);
}

ebb_status catalog_check_seals(struct catalog *catalog, bool *is_disturbed, ebb_error *error)
{
    FOR_EACH (seal, &catalog->seals)
        TRY(seal_check(seal, is_disturbed, error));
    return EBB_OK;
}

void catalog_append_names(const struct catalog *catalog, ebb_error *error)
{
    size_t count = catalog->members.count, listed = MIN(count, MAX_LISTED_NAMES);
    for (size_t i = 0; i < listed; i++)
        error_append(error, "%s%s", i ? ", " : "", catalog->members.items[i].name);
    if (listed < count)
        error_append(error, " and %zu more", count - listed);
}
