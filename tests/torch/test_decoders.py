"""Decoders as people write them."""

import time

import pytest
import torch
import torchcrf
import transformers
from comparing import assert_alike, assert_same, padded
from torch import Tensor, nn

import unbent

SIZES = [(1, 1), (1, 3), (2, 1), (5, 5), (40, 6), (256, 2)]


class Crf(nn.Module):
    """TorchScript takes it, and PyTorch's exporter does not."""

    def __init__(self, tags: int):
        super().__init__()
        self.moves, self.ends = nn.Parameter(torch.randn(tags, tags)), nn.Parameter(torch.randn(2, tags))

    def forward(self, emissions: Tensor, mask: Tensor) -> list[list[int]]:
        score, history = self.ends[0] + emissions[0], []
        for step in range(1, emissions.size(0)):
            reached, source = (score.unsqueeze(2) + self.moves + emissions[step].unsqueeze(1)).max(1)
            score = torch.where(mask[step].unsqueeze(1), reached, score)
            history.append(source)
        lasts, paths = mask.long().sum(0) - 1, torch.jit.annotate(list[list[int]], [])
        for row in range(emissions.size(1)):
            tags: list[int] = []
            tags.append((score[row] + self.ends[1]).argmax().item())
            for sources in history[: lasts[row]][::-1]:
                tags.append(sources[row][tags[-1]].item())
            tags.reverse()
            paths.append(tags)
        return paths


def scores(length, batch, tags=5):
    return torch.randn(length, batch, tags), padded(length, batch)


@pytest.mark.parametrize("prepare", [lambda module: module, torch.jit.script])
@pytest.mark.parametrize("example", [(7, 3), (5, 5), (1, 1)])
def test_a_crf_decodes_any_length_and_batch(prepare, example):
    module = Crf(5)
    session = unbent.from_torch(prepare(module), scores(*example))
    assert session.way == "script"
    assert [(each.name, each.type) for each in session.get_outputs()] == [("output", "seq(tensor(int64))")]
    for sizes in SIZES:
        assert_same(session, module, *scores(*sizes))


def test_pytorch_crf_is_converted_by_its_method():
    crf = torchcrf.CRF(5)
    axes = {0: "length", 1: "batch"}
    masked, plain = (
        unbent.from_torch(crf.decode, scores(7, 3)[:n], dynamic_shapes=[axes] * n) for n in (2, 1)
    )
    for sizes in SIZES:
        emissions, mask = scores(*sizes)
        assert_same(masked, crf.decode, emissions, mask=mask)
        assert_same(plain, crf.decode, emissions)
    assert type(crf) is torchcrf.CRF


def test_pytorch_crf_decodes_twenty_times_as_fast():
    crf, inputs = torchcrf.CRF(17), scores(256, 1, 17)
    session = unbent.from_torch(crf.decode, scores(7, 3, 17))

    def seconds(function, repeats):
        def once():
            start = time.perf_counter()
            function(*inputs)
            return time.perf_counter() - start

        with torch.no_grad():
            return min(once() for _ in range(repeats))

    assert seconds(crf.decode, 30) > 20 * seconds(session, 600)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(50, 48), nn.LSTM(48, 6, bidirectional=True, batch_first=True)
        self.head, self.crf = nn.Linear(12, 5), torchcrf.CRF(5, batch_first=True)

    def forward(self, words, tags=None):
        emissions = self.head(self.lstm(self.embed(words))[0])
        if tags is not None:
            return -self.crf(emissions, tags, words != 0)
        return self.crf.decode(emissions, words != 0)


def sentences(length, batch):
    return torch.randint(1, 50, (batch, length)) * padded(length, batch).T


def test_a_tagger_calls_pytorch_crf():
    module = Tagger()
    session = unbent.from_torch(module, sentences(7, 3))
    for sizes in SIZES:
        assert_same(session, module, sentences(*sizes))


class PackedTagger(nn.Module):
    def __init__(self, kind, total):
        super().__init__()
        self.embed, self.layer = nn.Embedding(50, 8), kind(8, 6, num_layers=2, bidirectional=True)
        self.head, self.crf, self.total = nn.Linear(12, 5), torchcrf.CRF(5, batch_first=True), total

    def forward(self, words):
        lengths = (words != 0).sum(1).cpu()
        packed = nn.utils.rnn.pack_padded_sequence(
            self.embed(words), lengths, batch_first=True, enforce_sorted=False
        )
        packed, state = self.layer(packed)
        steps, lengths = nn.utils.rnn.pad_packed_sequence(packed, True, 0.5, self.total)
        mask = torch.arange(steps.size(1)) < lengths[:, None]
        return self.crf.decode(self.head(steps), mask), steps, state


@pytest.mark.parametrize(("kind", "total"), [(nn.LSTM, None), (nn.GRU, 300), (nn.RNN, None)])
def test_a_tagger_packs_its_sentences(kind, total):
    module = PackedTagger(kind, total)
    session = unbent.from_torch(module, sentences(7, 3), way="script")
    for sizes in SIZES:
        assert_same(session, module, nn.functional.pad(sentences(*sizes), (0, 2)).flip(0))


class BertTagger(nn.Module):
    """TorchScript cannot take the encoder, nor a dict of mixed values."""

    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
        self.bert = transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes))
        self.head, self.crf = nn.Linear(16, 5), torchcrf.CRF(5, batch_first=True)

    @torch.no_grad()
    def forward(self, input_ids, attention_mask=None, labels=None, **kwargs):
        emissions = self.head(self.bert(input_ids, attention_mask=attention_mask).last_hidden_state)
        loss = None if labels is None else -self.crf(emissions, labels)
        return {"loss": loss, "logits": emissions, "tags": self.crf.decode(emissions, attention_mask.bool())}


def test_what_cannot_be_scripted_is_traced_within_what_must_be():
    def batch(*sizes):
        words = sentences(*sizes)
        return {"input_ids": words, "attention_mask": (words != 0).long()}

    module = BertTagger().eval()
    session = unbent.from_torch(module, batch(7, 3))
    for sizes in SIZES:
        assert_same(session, module, **batch(*sizes))


def collapse(tags, blank):
    kept, last = [], blank
    for tag in tags:
        if tag != last and tag != blank:
            kept.append(tag)
        last = tag
    return kept


class Ctc(nn.Module):
    """With no annotations."""

    def forward(self, logits, lengths, blank=0):
        if logits.dim() != 3:
            raise ValueError(f"found {tuple(logits.shape)!r}")
        texts = []
        for row in reversed(range(logits.size(1))):
            texts.insert(0, collapse(logits[: lengths[row], row].argmax(-1).tolist(), blank))
        return texts


def test_a_ctc_decoder_needs_no_annotations():
    def inputs(*sizes):
        logits, mask = scores(*sizes)
        return logits, mask.sum(0)

    session = unbent.from_torch(Ctc(), (*inputs(7, 3), 1))
    for sizes in SIZES:
        assert_same(session, Ctc(), *inputs(*sizes), blank=sizes[0] % 3)


class Speller(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell, self.head = nn.Embedding(6, 4), nn.LSTMCell(4, 8), nn.Linear(8, 6)

    def forward(self, memory, longest: int):
        state, tokens = (memory, torch.zeros_like(memory)), [1]
        while len(tokens) <= longest:
            state = self.cell(self.embed(torch.tensor([tokens[-1]])), state)
            tokens.append((self.head(state[0]) + 3 * state[0][:, :6]).argmax().item())
            if tokens[-1] == 0:
                break
        return tokens[1:], state


def test_a_greedy_decoder_stops_by_its_data():
    module = Speller()
    session, lengths = unbent.from_torch(module, (torch.randn(1, 8), 5)), set()
    for longest in range(20):
        memory = 4 * torch.randn(1, 8)
        assert_same(session, module, memory, longest)
        lengths.add(len(session(memory, 30)[0]))
    assert len(lengths) > 1


def test_a_saved_decoder_gives_a_sequence(tmp_path):
    module, (emissions, mask) = Crf(5), scores(9, 4)
    session = unbent.from_torch(module, scores(7, 3))
    for name in ("crf.onnx", "crf.unbent"):
        session.save(tmp_path / name)
        (paths,) = unbent.InferenceSession(tmp_path / name).run(None, {"emissions": emissions, "mask": mask})
        assert_alike([path.tolist() for path in paths], module(emissions, mask))
