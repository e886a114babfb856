"""Writes OUT/NAME/{model.onnx,io.npz}, with PyTorch's answers in float32 ("y") and float16 ("half")."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

TEXT = (
    "The committee met on Tuesday to review the harbour's accounts, which had not been audited since 2019. "
    "After three hours of argument it agreed to publish them, and to ask an outside firm for its opinion."
)
MODELS = {
    "minilm": (transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
    "distilgpt2": (transformers.AutoModelForCausalLM, "distilbert/distilgpt2"),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)[0]


for name, (kind, source) in MODELS.items():
    folder = Path(sys.argv[1]) / name
    folder.mkdir(parents=True, exist_ok=True)
    model = FirstOutput(kind.from_pretrained(source, attn_implementation="eager")).float().eval()
    ids = transformers.AutoTokenizer.from_pretrained(source)(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        torch.onnx.export(model, (ids,), folder / "model.onnx", input_names=["ids"], dynamo=False)
        np.savez(folder / "io.npz", ids=ids, y=model(ids), half=model.half()(ids).float())
