#include "runtime/engine/board/fixed_part.h"

#include "base/sizes.h"
#include "base/system.h"
#include "base/table.h"
#include "ops/gemm/gemm.h"

#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <unistd.h>

/*
 * What the libraries below this one hold once a model and its data are open, with room for what
 * that varies by. Besides, each of some twenty has a few pages that it fills only in part.
 */
#define LIBRARY_BYTES (5 * MIB)
#define PARTLY_USED_PAGES 48

/* What running adds outside any plan: the libraries' code first used later, buffers, heap slack. */
#define RUNNING_BYTES (2 * MIB)
#define STACK_BYTES (128 * KIB)

/* Where huge pages are forced, as on a Jetson, OpenBLAS's two panels are rounded up to them. */
#define HUGE_PAGE_BYTES (4 * MIB)

/* A file larger than this is a program that has this library linked in, and is mostly not ours. */
#define MOST_CODE_BYTES (6 * MIB)

/* The program or shared library that holds this code. All of it may become resident. */
struct code {
    uint64_t bytes, resident_bytes;
};

/* Pages that the kernel does not tell of count as absent, which errs on the safe side. */
static uint64_t resident_pages(uint64_t first, uint64_t end)
{
    int map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (map < 0)
        return 0;
    uint64_t entries[256], resident = 0;
    for (uint64_t count; first < end; first += count) {
        count = MIN(end - first, COUNT_OF(entries));
        ssize_t got =
            pread(map, entries, count * sizeof *entries, (off_t)(first * sizeof *entries));
        for (ssize_t i = 0; i < got / (ssize_t)sizeof *entries; i++)
            resident += entries[i] >> 63;
    }
    close(map);
    return resident;
}

static bool is_own_file(const struct dl_phdr_info *file)
{
    uint64_t here = (uintptr_t)is_own_file - file->dlpi_addr;
    for (int i = 0; i < file->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && here - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return false;
}

/* The notes hold the linker's build id, and the headers the sizes of the code. */
static int identify_if_own(struct dl_phdr_info *file, size_t size, void *context)
{
    (void)size;
    uint64_t *key = context;
    if (!is_own_file(file))
        return false;
    *key = fingerprint(file->dlpi_phdr, file->dlpi_phnum * sizeof *file->dlpi_phdr, 0);
    for (int i = 0; i < file->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[i];
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        const void *contents = (const void *)(file->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_NOTE)
            *key = fingerprint(contents, segment->p_memsz, *key);
    }
    return true;
}

uint64_t own_build_key(void)
{
    uint64_t key = 0;
    dl_iterate_phdr(identify_if_own, &key);
    return key;
}

static int measure_if_own(struct dl_phdr_info *file, size_t size, void *context)
{
    (void)size;
    const ElfW(Phdr) *segments = file->dlpi_phdr, *end = segments + file->dlpi_phnum;
    bool is_own = is_own_file(file);
    struct code *code = context;
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    for (const ElfW(Phdr) *segment = segments; is_own && segment < end; segment++) {
        if (segment->p_type != PT_LOAD)
            continue;
        uint64_t start = file->dlpi_addr + segment->p_vaddr, first = start / page_bytes;
        uint64_t past = round_up(start + segment->p_filesz, page_bytes) / page_bytes;
        code->bytes += (past - first) * page_bytes;
        code->resident_bytes += resident_pages(first, past) * page_bytes;
    }
    return is_own;
}

struct fixed_part fixed_part_of(int threads, uint64_t model_bytes, bool includes_host)
{
    malloc_trim(0); /* what has been freed is no part of it */
    struct code code = {0};
    dl_iterate_phdr(measure_if_own, &code);
    uint64_t absent_bytes = MIN(code.bytes - code.resident_bytes, MOST_CODE_BYTES);
    uint64_t start_bytes = MIN(code.bytes, MOST_CODE_BYTES) + LIBRARY_BYTES + model_bytes +
                           PARTLY_USED_PAGES * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t held_bytes = includes_host ? process_held_bytes() + absent_bytes : 0;

    uint64_t thread_bytes = gemm_bytes_per_thread() + STACK_BYTES;
    if (gemm_uses_blas() && system_forces_huge_pages())
        thread_bytes += HUGE_PAGE_BYTES;
    return (struct fixed_part){
        .bytes = MAX(start_bytes, held_bytes) + RUNNING_BYTES + (uint64_t)threads * thread_bytes,
        .unsteady_bytes = held_bytes + MIB / 4 > start_bytes ? MIB / 2 : 0,
    };
}
