#!/usr/bin/env bash
# Classify a photo with grpcurl alone: examples/grpcurl.sh MODEL PHOTO
set -euo pipefail

# An input or output with no name is the model's first. The answer is SCORE:INDEX:LABEL, after the
# four bytes of its length.
grpcurl -plaintext -d @ "${NPUMUX_SERVER:-127.0.0.1:8001}" \
    inference.GRPCInferenceService/ModelInfer <<REQUEST |
{
  "model_name": "$1",
  "inputs": [{"datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": ["$(base64 -w0 "$2")"]}}],
  "outputs": [{"parameters": {"classification": {"int64_param": 1}}}]
}
REQUEST
    grep -A1 rawOutputContents | tail -n1 | tr -d ' "' | base64 -d | tail -c +5
echo
