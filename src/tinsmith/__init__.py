"""Turns a neural network into small, fast, dependency-free C."""

from tinsmith import models as models
from tinsmith import nn as nn
from tinsmith.tensor import Device as Device
from tinsmith.tensor import Tensor as Tensor
