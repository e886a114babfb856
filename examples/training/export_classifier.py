"""Exports a pretrained ImageNet classifier of timm, with its labels and preprocessing as metadata."""

import argparse
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
from inputs import labelled_photographs
from PIL import Image
from tqdm import tqdm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the ONNX file to write")
    parser.add_argument("--name", default="swinv2_tiny_window8_256.ms_in1k")
    parser.add_argument(
        "--folder", type=Path, help="also keep PyTorch's logits on this folder, beside the file"
    )
    args = parser.parse_args()

    model = timm.create_model(args.name, pretrained=True).eval().requires_grad_(False)
    config, classes = timm.data.resolve_model_data_config(model), timm.data.ImageNetInfo()
    torch.onnx.export(
        model, (torch.zeros(2, *config["input_size"]),), args.out, input_names=["images"], output_names=["logits"],
        dynamic_axes={"images": {0: "batch"}}, opset_version=17, dynamo=False,
    )  # fmt: skip
    exported = onnx.load(args.out)
    metadata = {
        "size": str(config["input_size"][-1]),
        "crop_share": str(config["crop_pct"]),
        "interpolation": config["interpolation"],
        "mean": " ".join(map(str, config["mean"])),
        "deviation": " ".join(map(str, config["std"])),
        "synsets": " ".join(classes.label_names()),
        "labels": "\n".join(classes.label_descriptions()),
    }
    onnx.helper.set_model_props(exported, metadata)
    onnx.save(exported, args.out)

    if args.folder:
        transform = timm.data.create_transform(**config)
        logits = {
            str(path.relative_to(args.folder)): model(transform(Image.open(path).convert("RGB"))[None])[
                0
            ].numpy()
            for path in tqdm(labelled_photographs(args.folder), "PyTorch")
        }
        np.savez(args.out.with_suffix(".npz"), **logits)


if __name__ == "__main__":
    main()
