#!/usr/bin/env bash
# Installs what the tests of the Node.js and grpcurl examples need. Needs npm, and micromamba unless
# grpcurl is on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

(cd examples/node && npm install --silent --no-audit --no-fund)
if ! command -v grpcurl >/dev/null && [ ! -e .venv/bin/grpcurl ]; then
    micromamba create --quiet --yes --prefix "$PWD/.venv/grpcurl" --channel conda-forge grpcurl
    ln -s ../grpcurl/bin/grpcurl .venv/bin/grpcurl
fi
