"""`export_with_optimum.py FOLDER REPOSITORY` exports a model as optimum-cli does. Needs PyTorch and optimum-onnx.

FOLDER/case.npz gets a batch of inputs, and PyTorch's greedy tokens for it.
"""

import sys
import wave
from pathlib import Path

import numpy as np
import torch
import transformers
from optimum.exporters.onnx import main_export

MOST_TOKENS = 16
TEXTS = [
    "translate English to German: The house is wonderful, and so is the garden.",
    "translate English to French: Hello.",
]


def greedy(model, prompt, **inputs):
    """By transformers' own loop, but without Whisper's, which suppresses tokens."""
    config = model.generation_config
    settings = transformers.GenerationConfig(
        max_new_tokens=MOST_TOKENS,
        eos_token_id=config.eos_token_id,
        pad_token_id=config.eos_token_id,
        decoder_start_token_id=int(prompt[0, 0]),
    )
    model.generation_config = settings
    tokens = transformers.GenerationMixin.generate(model, generation_config=settings, **inputs)
    return {"prompt": prompt, "end": config.eos_token_id, "tokens": tokens[:, prompt.shape[1] :]}


def continuation(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    texts = ["The days of the week are Monday, Tuesday, Wednesday,", "Once upon a"]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    return greedy(model, inputs.input_ids, **inputs) | {"attention_mask": inputs.attention_mask}


def translation(name):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    inputs = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
    return greedy(model, torch.full((2, 1), model.config.decoder_start_token_id), **inputs) | dict(inputs)


def transcription(name):
    processor = transformers.WhisperProcessor.from_pretrained(name)
    with wave.open(str(Path(__file__).parents[2] / "examples/sample.wav")) as file:
        sound, rate = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768, file.getframerate()
    features = processor(sound, sampling_rate=rate, return_tensors="pt").input_features
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    prompt = torch.tensor([processor.tokenizer.convert_tokens_to_ids(start)])
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    return greedy(model, prompt, input_features=features, decoder_input_ids=prompt) | {
        "input_features": features
    }


MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("text-generation-with-past", continuation),
    "google-t5/t5-small": ("text2text-generation-with-past", translation),
    "openai/whisper-tiny": ("automatic-speech-recognition-with-past", transcription),
}

if __name__ == "__main__":
    folder, repository = sys.argv[1:]
    task, make_case = MODELS[repository]
    main_export(repository, folder, task, do_validation=False, library_name="transformers")
    np.savez(
        Path(folder, "case.npz"), **{name: np.asarray(value) for name, value in make_case(repository).items()}
    )
