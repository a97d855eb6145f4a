#!/usr/bin/env bash
# Builds and runs the C tests under ASan and UBSan, and under TSan where the kernel allows it.
set -euo pipefail

build() {
  cmake -S . -B "build/$1" -G Ninja --log-level=WARNING -DURINGPIPE_SANITIZE="$2" \
    -DURINGPIPE_WERROR=ON -DURINGPIPE_{LIBURING,ISAL,LIBJPEG}=ON >/dev/null
  cmake --build "build/$1" | { grep -v '^\[' || true; }
}

source scripts/fixed-addresses.sh

build asan address,undefined
"${fixed[@]}" build/asan/tests/native/kernel_test
"${fixed[@]}" build/asan/tests/native/image_test
"${fixed[@]}" build/asan/tests/native/recipe_test
"${fixed[@]}" build/asan/tests/native/engine_test "${ROUNDS:-150}"
"${fixed[@]}" build/asan/tests/native/entering_test "${ROUNDS:-100}"

if echo 'int main(void){return 0;}' | cc -x c -fsanitize=thread - -o build/tsan-probe 2>/dev/null &&
  "${fixed[@]}" build/tsan-probe 2>/dev/null; then
  build tsan thread
  TSAN_OPTIONS=halt_on_error=1 "${fixed[@]}" build/tsan/tests/native/engine_test "${ROUNDS:-60}"
  TSAN_OPTIONS=halt_on_error=1 "${fixed[@]}" build/tsan/tests/native/entering_test "${ROUNDS:-30}"
  TSAN_OPTIONS=halt_on_error=1 "${fixed[@]}" build/tsan/tests/native/image_test 300
else
  echo "TSan doesn't run on this machine: skipped"
fi
