#!/usr/bin/env bash
# Puts Triton's perf_analyzer at .venv/bin/perf_analyzer, where the tests look for it.
#
# Release 2.41 is used because later ones need glibc 2.38. It links two libraries that its own wheel
# lacks and PyTriton's has.
set -euo pipefail
venv=$(realpath "$(dirname "$0")/../.venv")
home=$venv/perf_analyzer

"$venv/bin/pip" install --quiet --no-deps --no-compile --upgrade --target "$home" \
    tritonclient==2.41.0 nvidia-pytriton==0.7.0
mkdir -p "$home/lib"
ln -sf "$home"/nvidia_pytriton.libs/libb64-* "$home/lib/libb64.so.0d"
ln -sf "$home"/nvidia_pytriton.libs/libcudart-* "$home/lib/libcudart.so.12"
chmod +x "$home/bin/perf_analyzer"
cat > "$venv/bin/perf_analyzer" <<WRAPPER
#!/bin/sh
LD_LIBRARY_PATH="$home/lib" exec "$home/bin/perf_analyzer" "\$@"
WRAPPER
chmod +x "$venv/bin/perf_analyzer"
