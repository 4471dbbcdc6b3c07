"""A task and a model that use every kind of training state: weights, statistics, moments, a schedule and dropout."""

import numpy as np

from tinsmith import Tensor, nn

X = np.random.RandomState(0).standard_normal((200, 4)).astype(np.float32)
Y = X[:, :3].argmax(1)


class Classifier:
    def __init__(self):
        self.hidden, self.norm, self.head = nn.Linear(4, 16, bias=False), nn.BatchNorm(16), nn.Linear(16, 3)

    def __call__(self, x):
        return self.head(self.norm(self.hidden(x)).relu().dropout(0.1))


def fresh(seed=0):
    Tensor.manual_seed(seed)
    np.random.seed(seed)
    model = Classifier()
    return model, nn.optim.AdamW(nn.state.get_parameters(model), nn.optim.cosine_schedule(0.03, 200, warmup=5))


def values(model):
    return {name: tensor.tolist() for name, tensor in nn.state.get_state_dict(model).items()}
