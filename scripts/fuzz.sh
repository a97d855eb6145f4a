#!/usr/bin/env bash
# Runs every libFuzzer target at once, each for FUZZ_SECONDS, or with FUZZ_RUNS for that many seeded
# inputs. What they find is left in build/fuzz.
set -euo pipefail

CC=clang cmake -S . -B build/fuzz -G Ninja --log-level=WARNING -DURINGPIPE_FUZZ=ON \
  -DURINGPIPE_SANITIZE=address,undefined -DURINGPIPE_{ISAL,LIBJPEG}=ON >/dev/null
cmake --build build/fuzz >/dev/null
source scripts/fixed-addresses.sh

limit=(-max_total_time="${FUZZ_SECONDS:-600}")
[ -z "${FUZZ_RUNS:-}" ] || limit=(-max_total_time=40 -runs="$FUZZ_RUNS" -seed=1)

declare -A jobs
for name in framing tar inflate example writing proto unpack png jpeg; do
  mkdir -p "build/fuzz/corpus/$name"
  "${fixed[@]}" "build/fuzz/tests/native/fuzz_$name" "build/fuzz/corpus/$name" -max_len=4096 \
    "${limit[@]}" -dict=tests/native/example.dict -timeout=20 \
    -artifact_prefix="build/fuzz/$name-" >"build/fuzz/$name.log" 2>&1 &
  jobs[$name]=$!
done

status=0
for name in "${!jobs[@]}"; do
  wait "${jobs[$name]}" || status=1
  echo "$name: $(tail -n 1 "build/fuzz/$name.log")"
done
[ $status = 0 ] || echo "A target failed: see build/fuzz/*.log" >&2
exit $status
