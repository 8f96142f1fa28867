"""The order in which a function's instructions run while lanes are apart, so that they meet again soon.

It is a weak topological order: each instruction stands after those that lead to it, and what follows a loop after all
of that loop. Lanes that go round a loop wait at its end for the others. Addresses would not do, since compilers move
the unlikely part of a loop to the end of the function.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from evelab.firmware.kernel.formats import Op, Transfer
from evelab.firmware.translation.effects import Effects
from evelab.firmware.translation.words import Word

ControlFlow: TypeAlias = Mapping[int, Sequence[int]]


class Turn(NamedTuple):
    rank: int
    head: int = -1
    """Of the loop that this instruction can go round, or where it leaves the function."""
    loop_end: int = 0
    """The rank at which the lanes wait that do."""
    retry_end: int = 0
    """The same, but earlier where this way round lies within another. That may be a retry, as in rejection sampling,
    or a `continue`. The two look alike, so the kernel takes it for a retry unless the key decides it."""


def control_flow(instructions: Sequence[Effects]) -> ControlFlow:
    """A computed jump is taken to lead to all that no other way leads to."""
    successors = {
        one.address: [one.following] if one.transfer == Transfer.CALL else list(targets(one.target))
        for one in instructions
    }
    graph = {
        node: [target for target in listed if target in successors and target is not None]
        for node, listed in successors.items()
    }
    reached = _finished(graph, instructions[0].address, set()) if instructions else []
    unreached = sorted(set(graph).difference(reached))
    for one in instructions:
        if None in successors[one.address] and one.transfer == Transfer.JUMP and one.address not in unreached:
            graph[one.address] += unreached
    return graph


def targets(target: Word) -> Iterator[int | None]:
    """None for one that is computed."""
    if isinstance(target, int):
        yield target
    elif target.op == Op.SELECT:
        for choice in target.operands[1:]:
            yield from targets(choice)
    else:
        yield None


def way_out(effects: Effects, extent: range) -> int | None:
    """Where it jumps to outside these addresses, as a tail call does."""
    direct = [target for target in targets(effects.target) if target is not None and target not in extent]
    return direct[0] if direct and effects.transfer == Transfer.JUMP else None


def turns(graph: ControlFlow) -> dict[int, Turn]:
    """The first node is the entry. Ranks count from 0, and stay below twice the number of nodes."""
    position = {node: number for number, node in enumerate(_reverse_postorder(graph))}
    heads: dict[int, list[int]] = {node: [] for node in graph}
    loops = _loops(graph, position)
    for head in sorted({head for head, _ in loops.values()}, key=position.__getitem__):
        for node in set().union(*(body for other, body in loops.values() if other == head)):
            heads[node].append(position[head])
    ordered = sorted(graph, key=lambda node: (*heads[node], position[node]))
    found = {node: Turn(2 * number) for number, node in enumerate(ordered)}
    for latch, (head, body) in loops.items():
        bodies = [other for its_head, other in loops.values() if its_head == head]
        ends = [(max(found[node].rank for node in other) + 1, body < other) for other in bodies]
        retry_end = max(end for end, is_around in ends if not is_around)
        found[latch] = Turn(found[latch].rank, head, max(ends)[0], retry_end)
    return found


def _reverse_postorder(graph: ControlFlow) -> list[int]:
    seen: set[int] = set()
    return [node for root in graph if root not in seen for node in reversed(_finished(graph, root, seen))]


def _finished(graph: ControlFlow, root: int, seen: set[int]) -> list[int]:
    """The nodes that a depth-first search adds to `seen`, in the order in which it leaves them."""
    seen.add(root)
    finished = []
    path = [(root, iter(graph[root]))]
    while path:
        node = next((node for node in path[-1][1] if node not in seen), None)
        if node is None:
            finished.append(path.pop()[0])
        else:
            seen.add(node)
            path.append((node, iter(graph[node])))
    return finished


def _loops(graph: ControlFlow, position: Mapping[int, int]) -> dict[int, tuple[int, set[int]]]:
    """For each node that leads back: where to, and all nodes on the way from there to it."""
    sources: dict[int, list[int]] = {node: [] for node in graph}
    for node, successors in graph.items():
        for target in successors:
            sources[target].append(node)
    loops = {}
    for latch, successors in graph.items():
        for head in (target for target in successors if position[target] <= position[latch]):
            body = {head}
            pending = [latch]
            while pending:
                if (node := pending.pop()) not in body and position[node] > position[head]:
                    body.add(node)
                    pending += sources[node]
            loops[latch] = (head, body)
    return loops
