"""Chats with SmolLM2, and prints each reply as it is made. With no messages, it reads them from the terminal."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import unbent

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
END = "<|im_end|>"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


def download() -> tuple[Path, Path]:
    """The model in 4 bits, and its tokenizer."""
    from huggingface_hub import errors, hf_hub_download

    try:
        model, tokenizer = (
            hf_hub_download(REPOSITORY, file) for file in ("onnx/model_q4.onnx", "tokenizer.json")
        )
    except (OSError, errors.EntryNotFoundError) as error:
        export = f"optimum-cli export onnx --model {REPOSITORY} smollm"
        sys.exit(f"{error}\nTo export it yourself, run `{export}` and pass --model smollm/model.onnx")
    return Path(model), Path(tokenizer)


def typed_lines() -> Iterator[str]:
    while True:
        try:
            yield input("> " if sys.stdin.isatty() else "")
        except (EOFError, KeyboardInterrupt):
            return


def print_reply(steps: unbent.Generator, tokenizer: Tokenizer) -> bool:
    """Says whether the reply came to its end. Ctrl-C cuts it short."""
    # A character may take several tokens.
    text, token = DecodeStream(skip_special_tokens=True), None
    try:
        for tokens in steps:
            token = int(tokens[0])
            print(text.step(tokenizer, token) or "", end="", flush=True)
    except KeyboardInterrupt:
        pass
    print()
    return bool(token == tokenizer.token_to_id(END))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("messages", nargs="*")
    parser.add_argument(
        "--model", type=Path, help="an export with tokenizer.json beside it; by default a download"
    )
    parser.add_argument("--max-new-tokens", type=int, default=256)
    parser.add_argument("--temperature", type=float, default=0.2, help="0 always takes the best token")
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()

    model = arguments.model
    model, vocabulary = (model, model.with_name("tokenizer.json")) if model else download()
    session, tokenizer = unbent.InferenceSession(model), Tokenizer.from_file(str(vocabulary))

    steps, before = None, f"<|im_start|>system\n{SYSTEM}{END}"
    messages: Iterable[str] = arguments.messages or typed_lines()
    for message in messages:
        turn = f"{before}\n<|im_start|>user\n{message}{END}\n<|im_start|>assistant\n"
        input_ids = [tokenizer.encode(turn).ids]
        if steps is None:
            steps = session.generate(
                input_ids,
                max_new_tokens=arguments.max_new_tokens,
                eos_token_id=tokenizer.token_to_id(END),
                temperature=arguments.temperature,
                top_p=0.9,
                seed=arguments.seed,
            )
        else:
            # The cache holds the conversation so far.
            steps.resume(input_ids, max_new_tokens=arguments.max_new_tokens)
        before = "" if print_reply(steps, tokenizer) else END


if __name__ == "__main__":
    main()
