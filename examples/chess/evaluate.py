"""Evaluates every position of the games in PGN files, from many threads through one executor.

For each position it prints the game, the move that was played, and the legal move that the network scores highest.
"""

import argparse
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import chess
import chess.pgn
import numpy as np

import tinsmith
from tinsmith.models.tower import PLANES, chess_moves
from tinsmith.nn.state import load_state_dict, safe_load

POLICY_INDEX = {move: index for index, move in enumerate(chess_moves())}
Position = tuple[str, chess.Board, int, chess.Move]  # Where it is from, the board, its earlier visits, the move played.


def encode(board: chess.Board, repetitions: int) -> np.ndarray:
    """Planes [1, 21, 8, 8], by rank and then file, as the player to move sees them.

    0-5: our pawns to king. 6-11: theirs. 12: the en passant square. 13-16: castling rights, ours first and king's side
    first. 17: Black is to move. 18: earlier visits. 19: the fifty-move clock over 100. 20: ones, which show the edge.
    """
    view = board if board.turn == chess.WHITE else board.mirror()
    planes = np.zeros((PLANES, 64), np.float32)
    for square, piece in view.piece_map().items():
        planes[chess.PIECE_TYPES.index(piece.piece_type) + 6 * (piece.color == chess.BLACK), square] = 1
    if view.has_legal_en_passant():
        planes[12, view.ep_square] = 1
    rights = [
        has(colour)
        for colour in (chess.WHITE, chess.BLACK)
        for has in (view.has_kingside_castling_rights, view.has_queenside_castling_rights)
    ]
    planes[13:] = np.array([*rights, board.turn == chess.BLACK, repetitions, board.halfmove_clock / 100, 1])[:, None]
    return planes.reshape(1, PLANES, 8, 8)


def policy_index(board: chess.Board, move: chess.Move) -> int:
    if board.turn == chess.BLACK:
        move = chess.Move(chess.square_mirror(move.from_square), chess.square_mirror(move.to_square), move.promotion)
    return POLICY_INDEX[move.uci()]


class StrictBuilder(chess.pgn.GameBuilder):
    def handle_error(self, error: Exception) -> None:
        """Left alone, python-chess logs a bad move and drops the rest of its game."""
        raise error


def positions(path: Path) -> Iterator[Position]:
    number, found = 1, False
    with path.open(encoding="utf-8-sig", errors="replace") as file:  # Only the moves are used, and they are ASCII.
        try:
            while game := chess.pgn.read_game(file, Visitor=StrictBuilder):
                board, seen = game.board(), []
                if board.uci_variant != "chess":
                    raise ValueError(f"it is {board.uci_variant}, not chess")
                for move in game.mainline_moves():
                    seen.append(key := board.epd())
                    yield f"{path.name}:{number}", board.copy(stack=False), seen.count(key) - 1, move
                    board.push(move)
                    found = True
                number += 1
        except ValueError as error:
            raise SystemExit(f"{path}, game {number}: {error}") from None
    if not found:
        raise SystemExit(f"{path} has no moves. It must be PGN, in UTF-8 or ASCII.")


def evaluate(executor: tinsmith.Executor, position: Position) -> str:
    """This is what a search thread would do at each leaf."""
    game, board, repetitions, played = position
    policy = executor.run({"planes": encode(board, repetitions)})["policy"][0]
    best = max(board.legal_moves, key=lambda move: policy[policy_index(board, move)])
    number = f"{board.fullmove_number}{'.' if board.turn == chess.WHITE else '...'}"
    return f"{game}\t{number} {board.san(played)}\t{board.san(best)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.pgn")
    parser.add_argument("--tower", type=int, nargs=2, default=(6, 64), metavar=("BLOCKS", "WIDTH"))
    parser.add_argument("--weights", type=Path, help="a safetensors file; without it the network is untrained")
    parser.add_argument("--threads", type=int, default=256)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    if options.threads < 1:
        parser.error("--threads must be at least 1")

    network = tinsmith.models.TowerNet(*options.tower)
    if options.weights:
        load_state_dict(network, safe_load(options.weights))
    else:
        print("The network is untrained, so its moves are arbitrary.", file=sys.stderr)
    model = tinsmith.compile(network, shapes={"planes": (None, PLANES, 8, 8)})
    everything = (position for path in options.files for position in positions(path))
    with tinsmith.Executor(model, workers=options.workers) as executor, ThreadPoolExecutor(options.threads) as threads:
        while some := list(islice(everything, 8192)):  # A large file is never in memory whole.
            print("\n".join(threads.map(partial(evaluate, executor), some)))
    total = executor.stats().total
    print(f"{total.evaluations} positions in {sum(total.batch_sizes.values())} batches.", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (tinsmith.TinsmithError, OSError) as error:
        raise SystemExit(str(error)) from None
