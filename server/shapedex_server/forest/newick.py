"""Serialisation of a forest in the Newick format, which tree viewers and phylogenetics libraries read."""

from collections.abc import Iterator, Sequence

from shapedex_proto.common.formats import quote_newick_label
from shapedex_server.forest.build import Forest
from shapedex_server.runtime.simd import WIDTH


def to_newick(forest: Forest, names: Sequence[str]) -> str:
    """Return one line per tree. The path length between two leaves is the distance at which their subtrees merged.

    Args:
        forest: A forest with one item in each leaf.
        names: The label of each row.
    """
    return "".join("".join(_iter_tokens(forest, root, names)) + ";\n" for root in forest.roots.tolist())


def _iter_tokens(forest: Forest, root: int, names: Sequence[str]) -> Iterator[str]:
    # A tree can be deeper than Python's recursion limit. R's ape discards the label of a tree without parentheses.
    stack: list[int | str] = [":0)", root, "("] if forest.children[root, 0] < 0 else [root]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            yield node
        elif forest.children[node, 0] < 0:
            yield quote_newick_label(names[forest.rows[forest.spans[node, 0] * WIDTH]])
        else:
            left, right = forest.children[node].tolist()
            left_length, right_length = (forest.heights[node] - forest.heights[[left, right]]).clip(min=0) / 2
            stack += [f":{right_length:.6g})", right, f":{left_length:.6g},", left, "("]
