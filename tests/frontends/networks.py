"""Exports well-known networks with both of PyTorch's ONNX exporters, and holds tinsmith to PyTorch's answers.

Run `python -m tests.frontends.networks [NAME...]`. It needs torch, onnxscript, timm and transformers. The weights are
seeded and the architectures are at full size, unless `--pretrained` asks for the published weights.
"""

import argparse
import sys
import tempfile
import time
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import tinsmith
from benchmarks.timm_models import import_timm
from tinsmith.frontends.onnx import load
from tinsmith.ir.evaluate import evaluate

TOLERANCE = 1e-4  # of the largest output


def block(inputs, outputs, stride=1, activation=nn.ReLU):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), activation())


class UNet(nn.Module):
    """It rises once by a transposed convolution and twice by bilinear resizing."""

    def __init__(self, width=16):
        super().__init__()
        widths = [width, 2 * width, 4 * width, 8 * width]
        self.down = nn.ModuleList(nn.Sequential(block(a, b), block(b, b)) for a, b in pairwise([3, *widths]))
        self.rise = nn.ModuleList(
            [
                nn.ConvTranspose2d(8 * width, 8 * width, 2, 2),
                nn.Upsample(scale_factor=2, mode="bilinear"),
                nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
            ]
        )
        self.up = nn.ModuleList(nn.Sequential(block(3 * w, w), block(w, w)) for w in widths[-2::-1])
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, x):
        skips = []
        for level, layer in enumerate(self.down):
            x = layer(F.max_pool2d(x, 2) if level else x)
            skips.append(x)
        for rise, layer, skip in zip(self.rise, self.up, skips[-2::-1], strict=True):
            x = layer(torch.cat([rise(x), skip], 1))
        return self.head(x)


class Detector(nn.Module):
    """In the manner of YOLO: split stages, pyramid pooling, two scales, and boxes decoded from binned distances."""

    def __init__(self, width=16, classes=20, bins=16):
        super().__init__()
        self.bins, self.classes = bins, classes
        widths = [3, width, 2 * width, 4 * width, 8 * width]
        self.stages = nn.ModuleList(block(a, b, 2, nn.SiLU) for a, b in pairwise(widths))
        self.halves = nn.ModuleList(block(w // 2, w // 2, 1, nn.SiLU) for w in widths[1:])
        self.pyramid = nn.Conv2d(24 * width, 8 * width, 1)
        self.merge = block(12 * width, 4 * width, 1, nn.SiLU)
        self.heads = nn.ModuleList(nn.Conv2d(w, 4 * bins + classes, 1) for w in widths[-2:])

    def forward(self, x):
        levels = []
        for stage, half in zip(self.stages, self.halves, strict=True):
            kept, worked = stage(x).chunk(2, 1)
            x = torch.cat([kept, worked + half(worked)], 1)
            levels.append(x)
        pooled = F.max_pool2d(x, 5, 1, 2)
        coarse = F.silu(self.pyramid(torch.cat([x, pooled, F.max_pool2d(pooled, 5, 1, 2)], 1)))
        fine = self.merge(torch.cat([F.interpolate(coarse, scale_factor=2.0), levels[-2]], 1))
        decoded = [
            self.decode(head(y), step) for head, y, step in zip(self.heads, (fine, coarse), (8, 16), strict=True)
        ]
        return torch.cat(decoded, 2).split([4, self.classes], 1)

    def decode(self, y, stride):
        batch, _, height, width = y.shape
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        centres = torch.stack([columns, rows]).flatten(1) + 0.5
        sides, scores = y.flatten(2).split([4 * self.bins, self.classes], 1)
        distances = (sides.view(batch, 4, self.bins, -1).softmax(2) * torch.arange(self.bins).view(-1, 1)).sum(2)
        before, after = distances.chunk(2, 1)
        return torch.cat([(centres - before) * stride, (centres + after) * stride, scores.sigmoid()], 1)


class Tagger(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.embedding = nn.Embedding(1000, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, 10)

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0])


def keyword_spotter(width=64):
    """A depthwise-separable network over 49 frames of 10 cepstral coefficients."""
    layers = [nn.Conv2d(1, width, (10, 4), 2, (5, 1)), nn.BatchNorm2d(width), nn.ReLU()]
    for _ in range(4):
        layers += [nn.Conv2d(width, width, 3, 1, 1, groups=width), nn.BatchNorm2d(width), nn.ReLU()]
        layers += [nn.Conv2d(width, width, 1), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers, nn.AvgPool2d((25, 5)), nn.Flatten(), nn.Linear(width, 12), nn.LogSoftmax(1))


class FirstOutput(nn.Module):
    def __init__(self, model, *names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def from_timm(name, pretrained):
    return import_timm().create_model(name, pretrained=pretrained), {"input": torch.randn(1, 3, 224, 224)}


def from_transformers(kind, repository, pretrained, inputs, part=lambda model: model, **settings):
    import transformers

    loader = getattr(transformers, kind)
    config = transformers.AutoConfig.from_pretrained(repository, **settings)
    model = loader.from_pretrained(repository, config=config) if pretrained else loader.from_config(config)
    return FirstOutput(part(model), *inputs), inputs


def padded_text(length=32):
    return {"input_ids": torch.randint(1000, (1, length)), "attention_mask": (torch.arange(length) < 25).long()[None]}


NETWORKS = {
    "mobilenet_v2": lambda pretrained: from_timm("mobilenetv2_100", False),
    "mobilenet_v3": lambda pretrained: from_timm("mobilenetv3_large_100", False),
    "resnet50": lambda pretrained: from_timm("resnet50.a1_in1k", pretrained),
    "convnext_tiny": lambda pretrained: from_timm("convnext_tiny", False),
    "dinov2_small": lambda pretrained: from_transformers(
        "AutoModel", "facebook/dinov2-small", pretrained, {"pixel_values": torch.randn(1, 3, 224, 224)}
    ),
    "unet": lambda pretrained: (UNet(), {"input": torch.randn(1, 3, 128, 128)}),
    "detector": lambda pretrained: (Detector(), {"input": torch.randn(1, 3, 320, 320)}),
    "distilbert": lambda pretrained: from_transformers(
        "AutoModel", "distilbert/distilbert-base-uncased", pretrained, padded_text()
    ),
    "distilgpt2": lambda pretrained: from_transformers(
        "AutoModelForCausalLM", "distilbert/distilgpt2", pretrained, padded_text(), use_cache=False
    ),
    "whisper_encoder": lambda pretrained: from_transformers(
        "AutoModel",
        "openai/whisper-tiny",
        pretrained,
        {"input_features": torch.randn(1, 80, 3000)},
        lambda model: model.encoder,
    ),
    "lstm": lambda pretrained: (Tagger(), {"tokens": torch.randint(1000, (1, 32))}),
    "keyword_spotter": lambda pretrained: (keyword_spotter(), {"input": torch.randn(1, 1, 49, 10)}),
}


def make(name, pretrained=False):
    """The network in evaluation mode, and its example inputs."""
    torch.manual_seed(0)
    network, inputs = NETWORKS[name](pretrained)
    norms = [
        layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d) and not layer.num_batches_tracked
    ]
    with torch.no_grad():
        if norms:  # Untrained statistics would let the signal die out, and then any answer would look right.
            for layer in norms:
                layer.momentum = None
                layer.weight.uniform_(0.5, 1)
            network.train()(*(torch.randn(2, *x.shape[1:]) for x in inputs.values()))
        for name, parameter in network.named_parameters():
            if name.endswith("gamma"):  # ConvNeXt starts with its blocks switched off.
                parameter.fill_(0.5)
    return network.eval(), inputs


def export(network, inputs, path, *, dynamo):
    with warnings.catch_warnings(action="ignore"):
        options = {"external_data": False, "verbose": False} if dynamo else {"opset_version": 17}
        torch.onnx.export(network, tuple(inputs.values()), path, input_names=list(inputs), dynamo=dynamo, **options)


def relative_error(network, inputs, run):
    with torch.no_grad():
        expected = network(*inputs.values())
    results = run({name: x.numpy() for name, x in inputs.items()})
    pairs = zip(results.values(), expected if isinstance(expected, tuple) else [expected], strict=True)
    return np.max([np.abs(ours - theirs.numpy()).max() / theirs.abs().max().item() for ours, theirs in pairs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"from {', '.join(NETWORKS)}; all by default")
    parser.add_argument("--pretrained", action="store_true", help="download trained weights where there are any")
    parser.add_argument("--numpy", action="store_true", help="evaluate in NumPy, which tests the importer alone")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the ONNX files from one run to the next")
    options = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or NETWORKS:
            network, inputs = make(name, options.pretrained)
            for exporter in ("torchscript", "dynamo"):
                path = Path(options.keep or scratch) / f"{name}.{exporter}.onnx"
                if not path.exists():
                    export(network, inputs, path, dynamo=exporter == "dynamo")
                start = time.perf_counter()
                run = partial(evaluate, load(path).graph({})) if options.numpy else tinsmith.compile(path).run
                error = relative_error(network, inputs, run)
                print(f"{path.stem:30} error {error:.1e} in {time.perf_counter() - start:.1f} s", flush=True)
                failed |= not error <= TOLERANCE
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
