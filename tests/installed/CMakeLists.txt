# A user's project, which scripts/test-install copies out of the checkout.
cmake_minimum_required(VERSION 3.16)
project(user LANGUAGES C)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(ebbtrain GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(ebbtrain)
else()
  find_package(ebbtrain 0.1 REQUIRED)
endif()

add_executable(train_loop train_loop.c)
target_link_libraries(train_loop PRIVATE ebbtrain::ebbtrain)
