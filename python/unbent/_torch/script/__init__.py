"""Scripting: a module becomes a TorchScript graph, whose lists are lowered to what PyTorch's exporter takes."""
