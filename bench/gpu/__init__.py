"""The proof on a real GPU: `./dev gpu-bundle` packs it, and prove.py runs it."""
