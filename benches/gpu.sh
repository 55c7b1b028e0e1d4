#!/usr/bin/env bash
# Everything that is worth measuring on a machine with a GPU: benches/gpu.sh [DIRECTORY]
#
# Checks the kernels, runs the benchmark beside PyTorch, trains each preset for a bounded time, and evaluates it on
# the whole test set. Results go to DIRECTORY (default: runs/gpu). Run it again to continue: finished steps are skipped,
# and unfinished training resumes.
#
#   PRESETS        what to train                       default: all four, quickest first
#   TRAIN_SECONDS  training time for each, per call    default: 480
#   CIFAR10        CIFAR-10's directory or archive     default: the cache, fetched if missing
#   BUDGET         also draw the paper's figures       smoke, quick or full
#   SETTINGS       more arguments for a new training   such as "--cycles 5000"
#   BENCH_FILTER   only the benchmarks that match
#   SEMCAST        a binary built elsewhere, for a machine without Rust
#   PYTHON, BURN   as in peers.sh, which runs the benchmark
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
output_directory=${1:-runs/gpu}
mkdir -p "$output_directory"

semcast() { "${SEMCAST:-$root/scripts/run}" "$@"; }

# Runs a command unless its result file exists. A failed one leaves what it printed in NAME.partial.
run_once() {
  local result=$output_directory/$1
  shift
  [ -e "$result" ] && return
  "$@" | tee "$result.partial" && mv "$result.partial" "$result"
}

train_preset() {
  local preset=$1 run=$output_directory/$1 data=() start
  if [[ $preset == cifar10* ]]; then
    if [ -n "${CIFAR10:-}" ]; then data=(--data "$CIFAR10"); else semcast data fetch cifar10; fi
  fi
  read -ra start <<<"$preset ${SETTINGS:-} --out"
  [ -e "$run/config.toml" ] && start=(--resume)
  semcast train "${start[@]}" "$run" ${data[@]+"${data[@]}"} --stop-after "${TRAIN_SECONDS:-480}" 2>&1 | tee -a "$run.log"
  semcast eval "$run" ${data[@]+"${data[@]}"} --json >"$run.json"
  # Only a finished run writes samples.png.
  [ -e "$run/samples.png" ] || echo "$preset is not finished: run this script again." >&2
}

run_once devices.txt semcast devices
run_once check.txt semcast check
run_once bench.txt "$root/benches/peers.sh" "$output_directory" "${BENCH_FILTER:-}" ||
  echo "The benchmark is not finished: see above." >&2
for preset in ${PRESETS:-mnist mnist-paper cifar10 cifar10-paper}; do
  [ -s "$output_directory/$preset.json" ] && [ -e "$output_directory/$preset/samples.png" ] || train_preset "$preset"
done
if [ -n "${BUDGET:-}" ]; then
  semcast reproduce --budget "$BUDGET" --out "$output_directory/figures-$BUDGET" ${CIFAR10:+--data "$CIFAR10"}
fi
echo "The results are in $output_directory."
