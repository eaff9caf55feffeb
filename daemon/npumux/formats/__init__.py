"""Model files, and the layouts of tensors in NPU memory."""
