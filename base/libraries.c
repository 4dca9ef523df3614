#include "base/libraries.h"

#include "base/sizes.h"

#include <link.h>
#include <stdbool.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

/* NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers */

/* The loader has written to the read-only pages of such a library, so its file cannot restore them.
 */
static bool has_text_relocations(const struct dl_phdr_info *library)
{
    for (int i = 0; i < library->dlpi_phnum; i++) {
        if (library->dlpi_phdr[i].p_type != PT_DYNAMIC)
            continue;
        const ElfW(Dyn) *entry =
            (const ElfW(Dyn) *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
        for (; entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == DT_TEXTREL ||
                (entry->d_tag == DT_FLAGS && entry->d_un.d_val & DF_TEXTREL))
                return true;
    }
    return false;
}

static int release_library(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size;
    size_t *spared = context;
    if (*spared > 0) {
        --*spared;
        return 0;
    }
    /* The program and the loader hold a debugger's breakpoints, and the vDSO has no file. */
    if (!library->dlpi_name[0] || library->dlpi_addr == getauxval(AT_BASE) ||
        library->dlpi_addr == getauxval(AT_SYSINFO_EHDR) || has_text_relocations(library))
        return 0;
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    /* Last to first, since reading these headers makes the first segment resident. */
    for (int i = library->dlpi_phnum; i-- > 0;) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || segment->p_flags & PF_W)
            continue;
        uint64_t start = library->dlpi_addr + segment->p_vaddr;
        uint64_t first = round_up(start, page_bytes);
        uint64_t end = (start + segment->p_filesz) / page_bytes * page_bytes;
        if (first < end)
            madvise((void *)first, end - first, MADV_DONTNEED);
        if (segment->p_offset == 0)
            break;
    }
    return 0;
}

/* NOLINTEND(performance-no-int-to-ptr) */

static int count_library(struct dl_phdr_info *library, size_t size, void *count)
{
    (void)library, (void)size;
    ++*(size_t *)count;
    return 0;
}

size_t count_libraries(void)
{
    size_t count = 0;
    dl_iterate_phdr(count_library, &count);
    return count;
}

void release_library_pages(size_t spared)
{
    dl_iterate_phdr(release_library, &spared);
}
