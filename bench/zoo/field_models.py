"""More kinds of model that users bring: `field_models.py OUT [NAME ...]` writes them as cases."""

from collections.abc import Callable

import timm
import torch
import torchvision
import transformers as hf
from export import BATCH, TEXT, Case, Feed, images, main
from networks import SentenceEncoder
from torch import Tensor, nn
from weights import enliven


class Call(nn.Module):
    """A library's model, called with one or two tensors for one tensor."""

    def __init__(self, inner: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, first: Tensor, second: Tensor | None = None) -> Tensor:
        return self.call(self.inner, first) if second is None else self.call(self.inner, first, second)


class UNet(nn.Module):
    def __init__(self, axes: int, widths: list[int], norm: Callable[[int], nn.Module]) -> None:
        super().__init__()
        conv, up = getattr(nn, f"Conv{axes}d"), getattr(nn, f"ConvTranspose{axes}d")

        def block(a: int, b: int) -> nn.Module:
            return nn.Sequential(
                *(layer for c in (a, b) for layer in (conv(c, b, 3, padding=1), norm(b), nn.ReLU()))
            )

        self.pool = getattr(nn, f"MaxPool{axes}d")(2)
        self.down = nn.ModuleList(map(block, widths, widths[1:]))
        self.ups = nn.ModuleList(up(2 * width, width, 2, 2) for width in widths[-2:0:-1])
        self.joins = nn.ModuleList(block(2 * width, width) for width in widths[-2:0:-1])
        self.head = conv(widths[1], 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(self.pool(skips[-1])))
        x = skips.pop()
        for up, join in zip(self.ups, self.joins, strict=True):
            x = join(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


class LogMel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer("bank", torch.rand(80, 201))

    def forward(self, sound: Tensor) -> Tensor:
        power = torch.stft(sound, 400, 160, window=self.window, return_complex=False).pow(2).sum(-1)
        return (self.bank @ power).clamp(min=1e-10).log10()


def unet_3d() -> Case:
    model = UNet(3, [1, 16, 32, 64, 128], lambda width: nn.InstanceNorm3d(width, affine=True))
    return Case(enliven(model), [{"volume": torch.randn(1, 1, 64, 64, 64)}], ["y"])


def optical_flow() -> Case:
    model = Call(
        torchvision.models.optical_flow.raft_small(), lambda m, a, b: m(a, b, num_flow_updates=6)[-1]
    )
    first = torch.rand(1, 3, 256, 384)
    return Case(model.eval(), [{"first": first, "second": first.roll(3, 3)}], ["flow"])


def wav2vec2() -> Case:
    model = Call(
        hf.Wav2Vec2Model(hf.Wav2Vec2Config(num_hidden_layers=4)), lambda m, x: m(x).last_hidden_state
    )
    feeds = [{"sound": torch.randn(1, samples)} for samples in (64000, 9000)]
    return Case(enliven(model), feeds, ["hidden"], {"sound": {1: "samples"}})


def log_mel() -> Case:
    feeds = [{"sound": torch.randn(1, samples)} for samples in (480000, 4000)]
    return Case(LogMel(), feeds, ["mel"], {"sound": {1: "samples"}})


def mixed_texts() -> list[Feed]:
    """32 texts padded to the longest: under a third of the tokens are real."""
    ends = torch.logspace(3, 8, 32, base=2).round()[torch.randperm(32)], torch.tensor([9, 4, 1])
    masks = [(torch.arange(int(end.max())) < end[:, None]).long() for end in ends]
    return [{"ids": torch.randint(8192, mask.shape), "mask": mask} for mask in masks]


def reranker() -> Case:
    """Only the first token is read."""
    config = hf.BertConfig(
        vocab_size=8192, hidden_size=384, num_hidden_layers=6, intermediate_size=1536, num_labels=1
    )
    model = Call(hf.BertForSequenceClassification(config), lambda m, ids, mask: m(ids, mask).logits)
    feeds = mixed_texts()
    return Case(enliven(model), feeds, ["score"], TEXT)


def embedder() -> Case:
    """The hidden states of all-MiniLM-L6-v2, of which only those of real tokens are wanted."""
    return Case(enliven(SentenceEncoder()), mixed_texts(), ["hidden"], TEXT)


def from_timm(name: str, height: int, width: int, batch: int = 1) -> Case:
    return Case(enliven(timm.create_model(name)), images(height, width, batch, 2), ["logits"], BATCH)


CASES: dict[str, Callable[[], Case]] = {
    "unet_2d": lambda: Case(
        enliven(UNet(2, [3, 32, 64, 128, 256], nn.BatchNorm2d)), images(256, 256, 1), ["y"]
    ),
    "unet_3d": unet_3d,
    "optical_flow": optical_flow,
    "wav2vec2": wav2vec2,
    "log_mel": log_mel,
    "reranker": reranker,
    "embedder": embedder,
    "vit_small": lambda: from_timm("vit_small_patch16_224", 224, 224),
    "darknet": lambda: from_timm("cs3darknet_focus_s", 640, 640),
    "text_lines": lambda: from_timm("lcnet_100", 48, 640, batch=6),
}

if __name__ == "__main__":
    main(CASES)
