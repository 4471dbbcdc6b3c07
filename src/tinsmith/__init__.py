"""Turns a neural network into small, fast, dependency-free C."""

from tinsmith import models as models
from tinsmith import nn as nn
from tinsmith import train as train
from tinsmith.tensor import Device as Device
from tinsmith.tensor import Tensor as Tensor
from tinsmith.tensor import jit as jit
