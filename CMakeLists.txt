cmake_minimum_required(VERSION 3.26)
project(uringpipe LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "uringpipe builds on Linux only.")
endif()

option(URINGPIPE_WERROR "Treat compiler warnings as errors" OFF)
set(URINGPIPE_SANITIZE "" CACHE STRING "Sanitizers for the C tests, such as address,undefined")
option(URINGPIPE_FUZZ "Build the libFuzzer targets (needs clang)" OFF)

if(URINGPIPE_SANITIZE)
  add_compile_options(-fsanitize=${URINGPIPE_SANITIZE} -fno-sanitize-recover=all -g -O1)
  add_link_options(-fsanitize=${URINGPIPE_SANITIZE})
endif()
if(URINGPIPE_SANITIZE MATCHES address)
  add_compile_definitions(UP_EXACT_BUFFERS)
endif()
if(URINGPIPE_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_package(ZLIB)
if(NOT ZLIB_FOUND)
  message(FATAL_ERROR "zlib's headers are missing: install zlib1g-dev (apt) or zlib-devel (dnf).")
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*/*.c)
add_library(engine STATIC ${sources})
target_include_directories(engine PUBLIC native)
target_compile_definitions(engine PUBLIC _GNU_SOURCE _FILE_OFFSET_BITS=64)
target_link_libraries(engine PUBLIC Threads::Threads ZLIB::ZLIB m)
set(warnings -Wall -Wextra $<$<BOOL:${URINGPIPE_WERROR}>:-Werror>)
# A fused multiply-add rounds differently, and crops must be the same on every machine.
target_compile_options(engine PRIVATE ${warnings} -ffp-contract=off)
# These let the compiler vectorise the loops, and use the CPU's min and max. None changes a rounding.
set_source_files_properties(native/recipe/loops.c PROPERTIES
  COMPILE_OPTIONS "-fno-trapping-math;-ffinite-math-only;-fno-signed-zeros")

include(CheckSymbolExists)

# Uses the first of `files` that has `symbol`, as the switch URINGPIPE_<name> allows.
function(optional_library name headers symbol files packages)
  set(URINGPIPE_${name} AUTO CACHE STRING "Use ${name}: AUTO, ON or OFF")
  if(NOT URINGPIPE_${name})
    return()
  endif()
  unset(${name}_FILE CACHE)
  unset(${name}_WORKS CACHE)
  find_library(${name}_FILE NAMES ${files})
  list(GET headers -1 header)
  find_path(${name}_INCLUDE ${header})
  if(${name}_FILE AND ${name}_INCLUDE)
    set(CMAKE_REQUIRED_DEFINITIONS -D_GNU_SOURCE)
    set(CMAKE_REQUIRED_INCLUDES ${${name}_INCLUDE})
    set(CMAKE_REQUIRED_LIBRARIES ${${name}_FILE})
    check_symbol_exists(${symbol} "${headers}" ${name}_WORKS)
  endif()
  if(${name}_WORKS)
    target_compile_definitions(engine PRIVATE UP_HAVE_${name})
    target_include_directories(engine SYSTEM PRIVATE ${${name}_INCLUDE})
    target_link_libraries(engine PUBLIC ${${name}_FILE})
  elseif(URINGPIPE_${name} STREQUAL "AUTO")
    message(WARNING "Building without ${name}. To use it, install ${packages} and build again.")
  else()
    message(FATAL_ERROR "${name} is missing: install ${packages}, or set URINGPIPE_${name}=OFF.")
  endif()
endfunction()

optional_library(LIBURING liburing.h io_uring_submit_and_get_events "liburing.a;uring"
                 "liburing-dev (apt) or liburing-devel (dnf), 2.3 or newer,")
optional_library(ISAL isa-l/igzip_lib.h isal_inflate isal "libisal-dev (apt) or isa-l-devel (dnf)")
optional_library(LIBJPEG "stdio.h;jpeglib.h" jpeg_crop_scanline jpeg
                 "libjpeg-dev (apt) or libjpeg-turbo-devel (dnf)")
if(URINGPIPE_LIBJPEG AND LIBJPEG_WORKS)
  include(native/jpeg/libjpeg.cmake)
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
  add_custom_command(
    OUTPUT _native.c
    COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/native/bindings.py
            ${PROJECT_SOURCE_DIR}/native/uringpipe.h _native.c
    DEPENDS native/bindings.py native/uringpipe.h native/images.h native/recipes.h)
  python_add_library(_native MODULE USE_SABI 3.10 WITH_SOABI ${PROJECT_BINARY_DIR}/_native.c)
  target_link_libraries(_native PRIVATE engine)
  target_link_options(_native PRIVATE -Wl,--exclude-libs,ALL)
  install(TARGETS _native DESTINATION uringpipe/engine)
else()
  add_subdirectory(tests/native)
  add_executable(limit EXCLUDE_FROM_ALL benchmarks/limit.c)
  target_compile_options(limit PRIVATE ${warnings})
  target_link_libraries(limit PRIVATE engine)
endif()
