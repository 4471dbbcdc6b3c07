"""The server's view of its nodes: who is connected, and who has the package."""

import logging
import random
import time
from collections.abc import Collection

from flwr.app import Message
from flwr.serverapp import Grid

from tinsmith.federated import messages
from tinsmith.federated.flower import POLL_SECONDS
from tinsmith.federated.messages import Excuse, Instruction

logger = logging.getLogger("tinsmith")


class Nodes:
    def __init__(self, grid: Grid, timeout: float) -> None:
        self.grid, self.timeout = grid, timeout
        self.names: dict[int, str] = {}
        self._with_package: set[int] = set()

    def connected(self) -> list[int]:
        found = {node.node_id: node.name or f"node {node.node_id}" for node in self.grid.get_nodes()}
        self.names |= found
        return list(found)

    def pick(self, least: int, most: int | None) -> list[int]:
        """Wait for `least`, and take up to `most` at random."""
        reported = None
        while len(nodes := self.connected()) < least:
            if reported != (reported := len(nodes)):
                logger.info("Waiting for nodes: %d of %d are connected.", len(nodes), least)
            time.sleep(POLL_SECONDS)
        return random.SystemRandom().sample(nodes, min(most or len(nodes), len(nodes)))

    def ask(self, nodes: Collection[int], kind: str, instruction: Instruction) -> dict[int, Message | None]:
        """Each node's reply, or None. One that has restarted since it got the package is asked again, with it."""
        replies = self._exchange(nodes, kind, instruction)
        lacking = {n for n, r in replies.items() if r and r.has_error() and r.error.reason == Excuse.NO_PACKAGE}
        self._with_package -= lacking
        return replies | (self._exchange(lacking, kind, instruction) if lacking else {})

    def _exchange(self, nodes: Collection[int], kind: str, instruction: Instruction) -> dict[int, Message | None]:
        contents = {False: instruction.content(), True: instruction.without_package().content()}
        outgoing = [
            Message(contents[node in self._with_package], node, kind, ttl=self.timeout, group_id=str(instruction.round))
            for node in nodes
        ]
        replies = {r.metadata.src_node_id: r for r in self.grid.send_and_receive(outgoing, timeout=self.timeout)}
        self._with_package |= replies.keys()
        return {node: replies.get(node) for node in nodes}

    def hand_out(self, instruction: Instruction, least: int, stay: bool) -> None:
        """Send the last model to every connected node, and wait up to the timeout for there to have been `least`."""
        served: set[int] = set()
        deadline = time.monotonic() + self.timeout
        while True:
            connected = set(self.connected())
            if stay:  # A node that has left gets the model again when it comes back.
                served &= connected
            if waiting := connected - served:
                self._with_package -= waiting  # A node leaves after this message, so it cannot be asked twice.
                served |= self._exchange(waiting, messages.FINISH, instruction).keys()
            elif not stay and (len(served) >= least or time.monotonic() > deadline):
                return
            else:
                time.sleep(POLL_SECONDS)
