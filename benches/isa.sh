#!/usr/bin/env bash
# Tabulates what the Radeon (RDNA 3) compiler makes of each shader's main loop, with no GPU:
#
#     benches/isa.sh 'matmul+backward 1024x1024x1024' --precision f16
#
# The arguments go to `semcast bench`. Needs Debian 12, Python 3 and Rust. Mesa 25's RADV is unpacked from Debian's
# backports into target/radv, and nothing is installed. Its null device compiles for a Radeon RX 7600S, and runs nothing.
#
#   SEMCAST   a binary built elsewhere
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: $0 CASE [arguments of semcast bench]" >&2 && exit 2; }
root=$(cd "$(dirname "$0")/.." && pwd)
radv=$root/target/radv

download_radv() (
  local mirror apt package
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
  [ -n "$mirror" ] || { echo "error: found no Debian 12 mirror; run apt-get update on Debian 12" >&2 && exit 1; }
  mkdir -p "$radv/lists/partial" && cd "$radv"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" >sources.list
  apt=(apt-get -qq "-oDir::Etc::SourceList=$radv/sources.list" -oDir::Etc::SourceParts=/dev/null
    "-oDir::State::Lists=$radv/lists" -oAPT::Sandbox::User=root)
  "${apt[@]}" update
  "${apt[@]}" download --target-release bookworm-backports mesa-vulkan-drivers libdrm2 libdrm-amdgpu1
  # Renamed last, so that an interrupted extraction is repeated.
  for package in *.deb; do dpkg --extract "$package" partial; done
  mv partial/usr usr
)

# Debian's own mesa-vulkan-drivers provides the other libraries that RADV needs.
"$root/scripts/need-vulkan"
[ -d "$radv/usr" ] || download_radv >&2
cargo build --quiet --locked --manifest-path "$root/benches/isa/Cargo.toml" --target-dir "$root/target/isa"

shaders=$("${SEMCAST:-$root/scripts/run}" bench "$1" --emit wgsl --target radeon "${@:2}")
libraries=("$radv"/usr/lib/*-linux-gnu)
LD_LIBRARY_PATH=${libraries[0]} VK_ICD_FILENAMES=$radv/usr/share/vulkan/icd.d/radeon_icd.json \
  RADV_FORCE_FAMILY=navi33 NODEVICE_SELECT=1 \
  env -u VK_DRIVER_FILES python3 "$root/benches/isa/table.py" "$root/target/isa/debug/semcast-isa" <<<"$shaders"
