/* Gives back the pages of the shared libraries that only loading them has touched. */
#ifndef BASE_LIBRARIES_H
#define BASE_LIBRARIES_H

#include <stddef.h>

size_t count_libraries(void);

/*
 * Loading reads each library's symbols and relocations and runs its constructors, which leaves
 * megabytes resident that count against the budget. Some libraries are never called at all, such as
 * OpenBLAS's Fortran runtime and libzip's ciphers. A page that is needed again comes back. The
 * first `spared` libraries, in the order of their loading, are left alone.
 */
void release_library_pages(size_t spared);

#endif
