# The system libraries. All are packages of Debian 12 and 13 and Ubuntu 22.04.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET GLOBAL openblas)
pkg_check_modules(NUMA REQUIRED IMPORTED_TARGET GLOBAL numa)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET GLOBAL zlib)
pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET GLOBAL libzip)
pkg_check_modules(JPEG REQUIRED IMPORTED_TARGET GLOBAL libjpeg)
pkg_check_modules(PNG REQUIRED IMPORTED_TARGET GLOBAL libpng)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET GLOBAL libsystemd>=247)

include(CheckSymbolExists)
check_symbol_exists(mallinfo2 malloc.h EBB_HAS_GLIBC_2_33)
if(NOT EBB_HAS_GLIBC_2_33)
  message(FATAL_ERROR "ebbtrain needs glibc 2.33 or later")
endif()

find_library(NANOPB_LIBRARY protobuf-nanopb)
find_path(NANOPB_INCLUDE_DIR pb_decode.h PATH_SUFFIXES nanopb) # the suffix is Debian 13's
if(NOT NANOPB_LIBRARY OR NOT NANOPB_INCLUDE_DIR)
  message(FATAL_ERROR "nanopb is missing: install libnanopb-dev")
endif()
include_directories(SYSTEM ${NANOPB_INCLUDE_DIR})
find_library(CSV_LIBRARY csv)
if(NOT CSV_LIBRARY)
  message(FATAL_ERROR "libcsv is missing: install libcsv-dev")
endif()

set(EBB_IO_LIBRARIES PkgConfig::XXHASH)
set(EBB_MODEL_LIBRARIES ${NANOPB_LIBRARY} PkgConfig::JANSSON PkgConfig::XXHASH)
set(EBB_DATA_LIBRARIES PkgConfig::JANSSON PkgConfig::XXHASH PkgConfig::ZLIB PkgConfig::ZIP
                       PkgConfig::PCRE2 PkgConfig::UTF8PROC ${CSV_LIBRARY} PkgConfig::JPEG
                       PkgConfig::PNG)
if(EBB_URING)
  pkg_check_modules(URING IMPORTED_TARGET GLOBAL liburing>=2.0) # as 2.1 calls itself
endif()
if(TARGET PkgConfig::URING)
  list(APPEND EBB_IO_LIBRARIES PkgConfig::URING)
endif()
