"""The contents of the messages between a server and its nodes, as Flower's records."""

import json
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np
from flwr.app import Array as StoredArray
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.common.constant import ErrorCode

from tinsmith.errors import ModelError
from tinsmith.federated import updates
from tinsmith.federated.settings import Recipe
from tinsmith.formats.records import from_json, to_json
from tinsmith.ir.dtype import Array

VERSION = 1
TRAIN, COUNT, FINISH = "train", "query.count", "query.finish"


class Excuse(StrEnum):
    """All that a node says when it has no update. The text of an exception could quote an example."""

    NO_EXAMPLES = "has no examples"
    NO_PACKAGE = "does not have the package"
    FAILED = "failed, and says why in its own output"

    def reply_to(self, message: Message) -> Message:
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, self.value), reply_to=message)


@dataclass(frozen=True)
class Instruction:
    """`package` is empty for a node that should have it already. Flower sends equal vectors only once."""

    round: int
    recipe: Recipe
    digest: str
    weights: Array
    promoted: Array
    promoted_round: int
    package: bytes

    def without_package(self) -> Self:
        return replace(self, package=b"")

    def parts(self) -> tuple[list[Array], dict[str, str | int]]:
        facts: dict[str, str | int] = {"version": VERSION, "round": self.round, "promoted-round": self.promoted_round}
        facts |= {"recipe": json.dumps(to_json(self.recipe)), "digest": self.digest}
        return [self.weights, self.promoted, np.frombuffer(self.package, np.uint8)], facts

    def content(self) -> RecordDict:
        arrays, facts = self.parts()
        return RecordDict({"arrays": ArrayRecord(arrays), "config": ConfigRecord({**facts})})

    @classmethod
    def read(cls, arrays: ArrayRecord, facts: ConfigRecord) -> Self:
        if facts.get("version") != VERSION:
            raise ModelError("The server runs a release of tinsmith that this one cannot work with. Use the same.")
        weights, promoted, package = (arrays[str(position)].numpy() for position in range(3))
        number, promoted_round = (from_json(int, facts[name]) for name in ("round", "promoted-round"))
        recipe = from_json(Recipe, json.loads(str(facts["recipe"])))
        return cls(number, recipe, str(facts["digest"]), weights, promoted, promoted_round, package.tobytes())


def update_content(update: updates.Update, quantized: bool) -> RecordDict:
    arrays = {name: StoredArray(array) for name, array in updates.to_arrays(update, quantized).items()}
    metrics = MetricRecord({"num-examples": update.examples, "loss": update.loss})
    return RecordDict({"arrays": ArrayRecord(arrays), "metrics": metrics})


def count_content(examples: int) -> RecordDict:
    return RecordDict({"metrics": MetricRecord({"num-examples": examples})})


def _metrics(reply: Message | None) -> MetricRecord:
    if reply is None or reply.has_error():
        excused = reply is not None and reply.error.reason in list(Excuse)
        raise updates.RejectedError(reply.error.reason if reply and excused else "did not answer")
    return reply.content.metric_records.get("metrics", MetricRecord())


def read_count(reply: Message | None) -> int:
    return updates.checked_count(_metrics(reply).get("num-examples"))


def read_update(reply: Message | None, size: int, channels: int) -> updates.Update:
    metrics = _metrics(reply)
    assert reply is not None
    try:
        arrays = {name: np.asarray(array.numpy()) for name, array in reply.content.array_records["arrays"].items()}
    except Exception:  # NumPy's reader fails in many ways, and none of them may stop the server.
        raise updates.RejectedError("sent arrays that cannot be read") from None
    return updates.from_arrays(arrays, metrics.get("num-examples"), metrics.get("loss"), size, channels)
