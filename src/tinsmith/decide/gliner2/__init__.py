"""GLiNER2's classifier: the heads, their options and the text go through a DeBERTa-v3 encoder together."""

from tinsmith.decide.gliner2.classifier import Gliner2

__all__ = ["Gliner2"]
