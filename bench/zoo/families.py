"""One small member of many families: `families.py OUT [NAME ...]` writes them as cases."""

from collections.abc import Callable
from functools import partial

import transformers as hf
from export import Case, images, main, texts
from field_models import Call, from_timm
from torch import nn
from weights import enliven

TIMM = {
    "convnext": "convnext_nano",
    "densenet": "densenet121",
    "efficientformer": "efficientformer_l1",
    "efficientnet": "efficientnet_b0",
    "ghostnet": "ghostnet_100",
    "hrnet": "hrnet_w18_small",
    "inception": "inception_v3",
    "mixer": "mixer_s16_224",
    "mobilenetv2": "mobilenetv2_100",
    "mobilevit": "mobilevit_xs",
    "poolformer": "poolformer_s12",
    "pvt": "pvt_v2_b1",
    "regnet": "regnety_016",
    "repvgg": "repvgg_a0",
    "resnext": "resnext50_32x4d",
}


def text_model(model: nn.Module, **arguments: bool) -> Case:
    call = Call(model, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask, **arguments)[0])
    return Case(enliven(call), texts((1, 128)), ["y"], opset=18, dynamo=True)


def t5() -> Case:
    config = hf.T5Config(num_layers=3, attn_implementation="eager")
    call = Call(
        hf.T5ForConditionalGeneration(config),
        lambda m, ids, mask: m(ids, mask, decoder_input_ids=ids[:, :32], use_cache=False).logits,
    )
    # T5 leaves the scale of its scores to its own initial weights.
    return Case(call.eval(), texts((1, 128)), ["y"], opset=18, dynamo=True)


def segformer() -> Case:
    model = Call(
        hf.SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=19)), lambda m, x: m(x).logits
    )
    return Case(enliven(model), images(256, 256, 1), ["y"])


SMALL = {"vocab_size": 8192, "hidden_size": 512, "num_hidden_layers": 4, "num_attention_heads": 8}
CASES: dict[str, Callable[[], Case]] = {
    **{name: partial(from_timm, member, 224, 224) for name, member in TIMM.items()},
    "deberta": lambda: text_model(
        hf.DebertaV2Model(
            hf.DebertaV2Config(
                **SMALL, intermediate_size=2048, relative_attention=True, pos_att_type=["p2c", "c2p"]
            )
        )
    ),
    "gpt2": lambda: text_model(hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=3)), use_cache=False),
    "qwen": lambda: text_model(
        hf.Qwen3ForCausalLM(hf.Qwen3Config(**SMALL, intermediate_size=1536, num_key_value_heads=4)),
        use_cache=False,
    ),
    "segformer": segformer,
    "t5": t5,
}

if __name__ == "__main__":
    main(CASES)
