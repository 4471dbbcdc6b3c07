"""Flower's SecAgg+, with which the server learns only the mean of the updates. It has only Flower's older API."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitIns, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS
from flwr.compat.common.recorddict_compat import fitres_to_recorddict
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.serverapp import Grid

from tinsmith.federated.messages import Instruction
from tinsmith.federated.updates import RejectedError, Update, from_arrays


def is_stage(message: Message) -> bool:
    return RECORD_KEY_CONFIGS in message.content.config_records


def answer_stage(message: Message, context: Context, train: Callable[[Instruction], Update]) -> Message:
    """There are four stages, and the third calls `train`."""

    def fit(message: Message, _: Context) -> Message:
        facts = message.content.config_records["fitins.config"]
        update = train(Instruction.read(message.content.array_records["fitins.parameters"], facts))
        weight = min(update.examples, int(str(facts["most-weight"])))  # The log may have grown since it was counted.
        result = FitRes(Status(Code.OK, ""), ndarrays_to_parameters([update.change]), weight, {"loss": update.loss})
        return Message(fitres_to_recorddict(result, keep_input=False), reply_to=message)

    return secaggplus_mod(message, context, fit)


class _OneRound(FedAvg):
    """Hands the workflow its instructions, and keeps its results."""

    def __init__(self, instructions: list[Any]) -> None:
        super().__init__()
        self.instructions = instructions
        self.results: dict[int, FitRes] = {}

    def configure_fit(self, *_: Any, **__: Any) -> list[Any]:
        return self.instructions

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> tuple[None, dict[str, Any]]:
        self.results = {proxy.node_id: result for proxy, result in results}
        return None, {}


def mean_update(
    grid: Grid, instruction: Instruction, counts: Mapping[int, int], *, alike: bool, timeout: float
) -> tuple[Update, list[int]]:
    """The mean over the nodes in `counts`, weighted by those unless all count `alike`, and the nodes that are in it.

    More than half must last to the end. Each scales its update by its weight over the largest, and rounds to 4e-6.
    """
    arrays, facts = instruction.parts()
    most = 1 if alike else max(counts.values())
    given = FitIns(ndarrays_to_parameters(arrays), {**facts, "most-weight": most})
    strategy = _OneRound([(GridClientProxy(node, grid, grid.run.run_id), given) for node in counts])
    records = RecordDict(
        {MAIN_CONFIGS_RECORD: ConfigRecord({Key.CURRENT_ROUND: instruction.round}), MAIN_PARAMS_RECORD: ArrayRecord()}
    )
    workflow = SecAggPlusWorkflow(1.0, len(counts) // 2 + 1, max_weight=float(most), timeout=timeout)
    try:
        with np.errstate(all="ignore"):
            workflow(grid, LegacyContext(Context(grid.run.run_id, 0, {}, records, {}), strategy=strategy))
            if not (results := strategy.results):
                raise RejectedError("lost too many nodes")
            change = parameters_to_ndarrays(next(iter(results.values())).parameters)[0].astype(np.float32)
        losses = [float(result.metrics["loss"]) for result in results.values()]
    except RejectedError:
        raise
    except Exception:  # The workflow trusts each reply to be well formed.
        raise RejectedError("got a malformed reply") from None
    examples = [counts[node] for node in results]
    loss = float(np.average(losses, weights=examples))
    return from_arrays({"change": change}, sum(examples), loss, len(instruction.weights), 0), list(results)
