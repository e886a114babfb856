"""`export_real_models.py OUT NAME` writes a model as cases in the zoo's format. Needs PyTorch.

A decoder has two cases. NAME.start reads the prompt, and NAME.step one more token; an output "next.X" of
either is the input X of the next step. NAME.start also holds the tokenizer and PyTorch's greedy tokens.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from export import Case, export
from torch import nn
from transformers import DynamicCache, EncoderDecoderCache
from weights import enliven

MOST_TOKENS = 24


def flat(cache):
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def paired(tensors):
    return DynamicCache(list(zip(tensors[::2], tensors[1::2], strict=True)))


class Continuer(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, *past):
        result = self.model(ids, past_key_values=paired(past) if past else None, use_cache=True)
        return result.logits, *flat(result.past_key_values)


class TranslatorStart(Continuer):
    def forward(self, ids, source):
        result = self.model(source, decoder_input_ids=ids, use_cache=True)
        caches = result.past_key_values
        kept = flat(caches.self_attention_cache) + flat(caches.cross_attention_cache)
        return result.logits, *kept, result.encoder_last_hidden_state


class TranslatorStep(Continuer):
    def forward(self, ids, *kept):
        count = len(kept) // 2
        caches = EncoderDecoderCache(paired(kept[:count]), paired(kept[count:-1]))
        result = self.model(
            decoder_input_ids=ids, encoder_outputs=kept[-1:], past_key_values=caches, use_cache=True
        )
        return result.logits, *flat(caches.self_attention_cache)


def greedy_tokens(start, feed, end):
    """Without the cache, so that a wrong export cannot agree with it."""
    ids, *source = feed.values()
    tokens = []
    while len(tokens) < MOST_TOKENS and end not in tokens:
        logits = start(torch.cat([ids, torch.tensor([tokens], dtype=torch.long)], 1), *source)[0]
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def export_decoder(folder, model, tokenizer, feed):
    translates = len(feed) > 1
    start, step = (TranslatorStart(model), TranslatorStep(model)) if translates else (Continuer(model),) * 2
    logits, *kept = start.eval()(*feed.values())
    grown = len(kept) // 2 if translates else len(kept)
    names = [f"{'self' if i < grown else 'cross'}.{i}" for i in range(len(kept))]
    outputs = ["logits", *(f"next.{name}" for name in names)]

    lengths = {
        name: {0: "batch", array.dim() - 1: f"{name}_length"}
        for name, array in feed.items()
        if array.dim() == 2
    }
    export(Case(start, [feed], outputs, lengths), folder.with_suffix(".start"))
    tokens = greedy_tokens(start, feed, tokenizer.eos_token_id)
    (folder.with_suffix(".start") / "tokens.json").write_text(json.dumps(tokens))
    tokenizer.save_pretrained(folder.with_suffix(".start"))

    state = dict(zip(names, kept, strict=True))
    lengths = {name: {0: "batch", array.dim() - 2: name.partition(".")[0]} for name, array in state.items()}
    feed = {"ids": logits[:, -1:].argmax(-1)} | state
    export(
        Case(step.eval(), [feed], outputs[: 1 + grown], lengths | {"ids": {0: "batch"}}),
        folder.with_suffix(".step"),
    )


def load(kind, name):
    return kind.from_pretrained(name).eval(), transformers.AutoTokenizer.from_pretrained(name)


def distilgpt2(folder):
    model, tokenizer = load(transformers.GPT2LMHeadModel, "distilbert/distilgpt2")
    prompt = "The days of the week are Monday, Tuesday, Wednesday, Thursday,"
    export_decoder(folder, model, tokenizer, {"ids": tokenizer(prompt, return_tensors="pt").input_ids})


def t5_small(folder):
    model, tokenizer = load(transformers.T5ForConditionalGeneration, "google-t5/t5-small")
    source = tokenizer("translate English to German: The house is wonderful.", return_tensors="pt").input_ids
    export_decoder(
        folder,
        model,
        tokenizer,
        {"ids": torch.tensor([[model.config.decoder_start_token_id]]), "source": source},
    )


def whisper_tiny(folder):
    """Listens to OUT/speech.npy, at 16 kHz."""
    name = "openai/whisper-tiny"
    model, tokenizer = load(transformers.WhisperForConditionalGeneration, name)
    extract = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = extract(np.load(folder.parent / "speech.npy"), sampling_rate=16000, return_tensors="pt")
    prompt = tokenizer.convert_tokens_to_ids(
        ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    )
    export_decoder(
        folder, model, tokenizer, {"ids": torch.tensor([prompt]), "source": features.input_features}
    )


class Detector(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        return tuple(self.model([image])[0].values())


def mask_rcnn(folder):
    """The threshold lets ten detections of the first image pass, and none of the second, which is grey."""
    sizes = {"min_size": 480, "max_size": 640, "rpn_post_nms_top_n_test": 300}
    model = enliven(
        torchvision.models.detection.maskrcnn_resnet50_fpn(weights_backbone=None, box_score_thresh=0, **sizes)
    )
    blocks = nn.functional.interpolate(torch.rand(1, 3, 9, 12), scale_factor=40, mode="bilinear")[0]
    images = [8 * blocks + torch.rand_like(blocks) - 4, torch.full((3, 300, 450), 0.45)]
    model.roi_heads.score_thresh = float(model(images[:1])[0]["scores"][9:11].mean())
    feeds = [{"image": image} for image in images]
    outputs = ["boxes", "labels", "scores", "masks"]
    export(Case(Detector(model).eval(), feeds, outputs, {"image": {1: "height", 2: "width"}}), folder)


if __name__ == "__main__":
    out, name = sys.argv[1:]
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    with torch.no_grad():
        {f.__name__: f for f in (distilgpt2, t5_small, whisper_tiny, mask_rcnn)}[name](Path(out) / name)
