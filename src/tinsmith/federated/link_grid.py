"""The server app's way to its nodes, straight through the state of a SuperLink in the same process.

Flower's HttpGrid would need a second port, looks for replies only every three seconds, and stands still for three
minutes, whatever the timeout, if a node dies while it uploads.
"""

import math
import time
from collections.abc import Iterable
from contextlib import suppress

from flwr.app import Message
from flwr.app.message.message import remove_content_from_message
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.superlink.grid import InMemoryGrid

from tinsmith.errors import TinsmithError
from tinsmith.federated.flower import POLL_SECONDS


class LinkGrid(InMemoryGrid):
    """A SuperNode moves a message as a header, and then as a tree of objects that are named by their hashes."""

    def is_alive(self) -> bool:
        """Also tells the SuperLink so. It ends a run that has been silent for a minute."""
        return self.state.acknowledge_task_heartbeat(self.run.primary_task_id or 0)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterable[Message]:
        deadline, run = time.monotonic() + (timeout or math.inf), self.run.run_id
        with no_object_id_recompute():
            sent = {message.object_id for message in messages if self._send(message)}
        awaited, replies = set(sent), []
        arriving: list[Message] = []
        while (awaited or arriving) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            if not self.is_alive():
                raise TinsmithError("The server was suspended, and Flower ended its run. Start it again to go on.")
            connected = set(self.get_node_ids())  # First, so that a node which finishes and leaves is still read.
            arriving += self.state.get_message_res(set(awaited), run)
            awaited -= {header.metadata.reply_to_message_id for header in arriving}
            for header in list(arriving):
                reply = self._assembled(header)
                replies += [reply] if reply else []
                if reply or header.metadata.src_node_id not in connected:
                    arriving.remove(header)
                    self.state.object_store.delete(header.metadata.message_id)
        self.state.delete_messages(sent)
        for name in (*sent, *(header.metadata.message_id for header in arriving)):
            self.state.object_store.delete(name)
        return replies

    def _send(self, message: Message) -> bool:
        vars(message.metadata)["_message_id"] = message.object_id  # As Flower's own grids do.
        run, objects = message.metadata.run_id, get_all_nested_objects(message)
        session, header = self.state.start_session(run), remove_content_from_message(message)
        stored, missing = self.state.store_message_and_object_tree(header, get_object_tree(message), session)
        for name in missing:
            self.state.store_object(run, session, name, objects[name].deflate())
        return stored

    def _assembled(self, header: Message) -> Message | None:
        """None until all of it has come, and for ever if it is malformed."""
        store, root = self.state.object_store, header.metadata.message_id
        with suppress(Exception):
            names = [part.object_id for part in iterate_object_tree(store.get_object_tree(root))]
            contents = {name: store.get(name) or b"" for name in names}
            reply = inflate_object_from_contents(root, contents) if all(contents.values()) else None
            if isinstance(reply, Message) and reply.metadata.src_node_id == header.metadata.src_node_id:
                return reply
        return None
