"""The sweep of every operator beside ONNX Runtime: `./dev bench --operators`."""
