# Our entropy decoder is put in place of libjpeg's through a struct in its internal header. That
# struct may change in any release, so the headers and the library must be of the same one.

include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_INCLUDES ${LIBJPEG_INCLUDE})

file(WRITE ${PROJECT_BINARY_DIR}/libjpeg_version.c [[
#include <stdio.h>
#include <jpeglib.h>
headers_are LIBJPEG_TURBO_VERSION
]])
separate_arguments(flags NATIVE_COMMAND "${CMAKE_C_FLAGS}")
execute_process(
  COMMAND ${CMAKE_C_COMPILER} ${flags} -E -P -isystem ${LIBJPEG_INCLUDE} ${PROJECT_BINARY_DIR}/libjpeg_version.c
  OUTPUT_VARIABLE preprocessed)
string(REGEX MATCH "headers_are[ \n]+([0-9.]+)" found "${preprocessed}")
set(headers_version "${CMAKE_MATCH_1}")

file(STRINGS ${LIBJPEG_FILE} banner REGEX "(libjpeg-turbo|mozjpeg) version [0-9]" LIMIT_COUNT 1)
string(REGEX MATCH "version ([0-9.]+)" found "${banner}")
set(library_version "${CMAKE_MATCH_1}")

if(headers_version AND library_version AND NOT headers_version STREQUAL library_version)
  message(FATAL_ERROR
    "The headers in ${LIBJPEG_INCLUDE} are of libjpeg-turbo ${headers_version}, but ${LIBJPEG_FILE} "
    "is ${library_version}. Set CMAKE_PREFIX_PATH to one installation, or URINGPIPE_LIBJPEG=OFF.")
endif()

unset(JPEGINT_WORKS CACHE)
check_c_source_compiles([[
#include <stdio.h>
#include <jpeglib.h>
#include <jpegint.h>
int main(void) { struct jpeg_entropy_decoder entropy = {.decode_mcu = 0}; return !!entropy.decode_mcu; }
]] JPEGINT_WORKS)

if(NOT JPEGINT_WORKS)
  message(WARNING "libjpeg-turbo's jpegint.h is missing, so JPEGs will decode about half as fast. "
                  "Debian's libjpeg-dev has it, and so has libjpeg-turbo's source.")
elseif(NOT headers_version OR NOT library_version)
  message(WARNING "The version of ${LIBJPEG_FILE} can't be compared with that of its headers, so "
                  "its internals won't be used, and JPEGs will decode about half as fast.")
else()
  target_compile_definitions(engine PRIVATE UP_HAVE_JPEGINT)
endif()
