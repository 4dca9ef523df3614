# Compiler flags for everything in the project.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wno-missing-field-initializers -Wno-psabi
                    -Werror=implicit-function-declaration)

# These let loops vectorise, and keep IEEE results: NaN, infinity and the order of sums stay.
add_compile_options(-fno-math-errno -fno-trapping-math -fopenmp-simd)

# A seed gives the same weights with every x86-64 instruction set.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set_source_files_properties(${PROJECT_SOURCE_DIR}/base/random.c
                              PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
endif()

if(EBB_WERROR)
  add_compile_options(-Werror)
endif()
if(EBB_SANITIZE)
  add_compile_options(-fsanitize=${EBB_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${EBB_SANITIZE})
  add_compile_definitions(EBB_SANITIZED)
endif()
