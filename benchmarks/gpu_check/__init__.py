"""What only a GPU can show, in parts of under 8 minutes. docs/gpu.md lists them."""
