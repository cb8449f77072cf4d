"""Shapes of layers in well-known models, and the names of their groups in the benchmark."""

from typing import NamedTuple

from suite.tensor.types import Shape

# MobileNetV2, one image, channels last.
MOBILENET = "MobileNet"
MOBILENET_IMAGE: Shape = (1, 224, 224, 3)
MOBILENET_MAP: Shape = (1, 112, 112, 96)
MOBILENET_DEPTHWISE: Shape = (1, 3, 3, 960)
MOBILENET_CLASSIFIER: Shape = (1000, 1280)

# Eight images, channels first.
RESNET = "ResNet-50"
RESNET_FIRST_MAP: Shape = (8, 256, 56, 56)
RESNET_LAST_MAP: Shape = (8, 2048, 7, 7)
RESNET_FILTERS: Shape = (512, 512, 3, 3)
RESNET_CLASSIFIER: Shape = (1000, 2048)

# The base model, on 128 tokens.
BERT = "BERT"
BERT_TOKENS: Shape = (1, 128, 768)
BERT_EXPANDED: Shape = (1, 128, 3072)
BERT_WEIGHTS: Shape = (3072, 768)

# Llama 2's sizes, with a prompt of 512 tokens.
LANGUAGE_7B = "7B"
PROMPT_7B: Shape = (512, 4096)
ATTENTION_7B: Shape = (4096, 4096)
FEED_FORWARD_7B: Shape = (11008, 4096)


class Mixture(NamedTuple):  # of experts
    name: str
    format: str  # of the experts in a usual file
    experts: int
    used: int  # by a token
    width: int  # of the model
    expert_width: int


OLMOE = Mixture("OLMoE", "q4_0", 64, 8, 2048, 1024)
QWEN3_30B = Mixture("Qwen3-30B", "q4_k", 128, 8, 2048, 768)
GPT_OSS_20B = Mixture("gpt-oss-20b", "mxfp4", 32, 4, 2880, 2880)
MIXTRAL = Mixture("Mixtral", "q4_0", 8, 2, 4096, 14336)
