#!/usr/bin/env bash
# semcast beside PyTorch and Burn, in one run on one device: benches/peers.sh [DIRECTORY] [FILTER]
#
# Results and a roofline go to DIRECTORY (default: runs/peers), and the ratios to standard output. An engine whose
# results already exist is not run again.
#
#   PYTHON    one that has torch, torchvision, numpy and sionna-no-rt, or is left out              default: python3
#   PYTORCH   more arguments for its peer, such as "--variant eager"
#   BURN      1 to build Burn's peer, which takes a quarter of an hour, or the path of a built one
#   BENCH     more arguments for `semcast bench`                                               default: --variant auto
#   SEMCAST   a binary built elsewhere, for a machine without Rust
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
output_directory=${1:-runs/peers} filter=${2:-} python=${PYTHON:-python3} status=0
read -ra bench <<<"${BENCH:---variant auto}"
read -ra pytorch <<<"${PYTORCH:-}"
mkdir -p "$output_directory"

semcast() { "${SEMCAST:-$root/scripts/run}" "$@"; }

# An engine that fails on some cases still gives the others.
measure_engine() {
  local results=$output_directory/$1.json
  shift
  [ -s "$results" ] || "$@" >"$results" || status=1
}

measure_engine semcast semcast bench "$filter" "${bench[@]}" --json --roofline "$output_directory/roofline.png"
case ${BURN:-} in
  "") ;;
  1) measure_engine burn cargo run --release --locked --manifest-path "$root/benches/burn/Cargo.toml" -- \
    "$output_directory/semcast.json" ;;
  *) measure_engine burn "$BURN" "$output_directory/semcast.json" ;;
esac
if "$python" -c 'import torch' 2>/dev/null; then
  measure_engine pytorch "$python" "$root/benches/pytorch/peer.py" "$output_directory/semcast.json" \
    ${pytorch[@]+"${pytorch[@]}"}
else
  echo "$python has no torch, so PyTorch is left out." >&2
fi

for peer in "$output_directory/burn.json" "$output_directory/pytorch.json"; do
  if [ -s "$peer" ]; then semcast bench --compare "$output_directory/semcast.json" "$peer" && echo; fi
done
"$python" "$root/benches/goals.py" "$output_directory"
exit $status
