"""Turns a neural network into small, fast, dependency-free C."""

from tinsmith import coreml as coreml
from tinsmith import models as models
from tinsmith import nn as nn
from tinsmith import train as train
from tinsmith.api import Model as Model
from tinsmith.api import compile as compile
from tinsmith.emit.apps.preprocessing import Preprocessing as Preprocessing
from tinsmith.errors import TinsmithError as TinsmithError
from tinsmith.executor import Executor as Executor
from tinsmith.formats.example_log import ExampleLog as ExampleLog
from tinsmith.learn.learner import Learner as Learner
from tinsmith.quantizing import quantize as quantize
from tinsmith.saving import save_package as save_package
from tinsmith.tensor import Device as Device
from tinsmith.tensor import Tensor as Tensor
from tinsmith.tensor import jit as jit
