"""Writes OUT/NAME/{model.onnx,io.npz}: "x", and PyTorch's answers in float32 ("y"), "half" and "double"."""

import copy
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import timm
import torch
import transformers

TEXT = (
    "The committee met on Tuesday to review the harbour's accounts, which had not been audited since 2019. "
    "After three hours of argument it agreed to publish them, and to ask an outside firm for its opinion."
)
TEXT_MODELS = {
    "minilm": (transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
    "distilgpt2": (transformers.AutoModelForCausalLM, "distilbert/distilgpt2"),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)[0]


@torch.no_grad()
def write(folder, model, x):
    folder.mkdir(parents=True, exist_ok=True)
    model = model.float().eval()
    # The dynamo exporter of the pinned onnxscript changes resnet18's answers, in ONNX Runtime too.
    torch.onnx.export(model, (x,), folder / "model.onnx", input_names=["x"], output_names=["y"], dynamo=False)
    answers = {
        name: copy.deepcopy(model).to(dtype)(x.to(dtype) if x.is_floating_point() else x)
        for name, dtype in {"y": torch.float32, "half": torch.float16, "double": torch.float64}.items()
    }
    np.savez(folder / "io.npz", x=x, **answers)


out, photograph = map(Path, sys.argv[1:])
for name, (kind, source) in TEXT_MODELS.items():
    ids = transformers.AutoTokenizer.from_pretrained(source)(TEXT, return_tensors="pt").input_ids
    write(out / name, FirstOutput(kind.from_pretrained(source, attn_implementation="eager")), ids)
classifier = timm.create_model("resnet18.a1_in1k", pretrained=True)
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(classifier))
write(out / "resnet18", classifier, transform(PIL.Image.open(photograph).convert("RGB"))[None])
