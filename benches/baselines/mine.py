"""pyfim's itemsets or Seq2Pat's sequences: mine.py apriori|sequences FILE MIN_COUNT"""

# mypy: disable-error-code="import-not-found, import-untyped"

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

Patterns = Iterable[tuple[Sequence[int], int]]
Miner = Callable[[list[list[int]], int], Patterns]


def load_itemset_miner() -> Miner:
    import fim

    def mine(baskets: list[list[int]], min_count: int) -> Patterns:
        # pyfim omits an item that is in every basket, unless one basket is empty.
        patterns = fim.fpgrowth([*baskets, []], supp=-min_count, report="a")
        return ((sorted(items), support) for items, support in patterns)

    return mine


def load_sequence_miner() -> Miner:
    from sequential.seq2pat import Seq2Pat

    def mine(sequences: list[list[int]], min_count: int) -> Patterns:
        # Seq2Pat returns only patterns of two items or more.
        counts = Counter(item for sequence in sequences for item in set(sequence))
        yield from (([item], n) for item, n in counts.items() if n >= min_count)
        for *items, support in Seq2Pat(sequences, max_span=None).get_patterns(min_count):
            yield items, support

    return mine


def read_transactions(path: str) -> list[list[int]]:
    """Each transaction's rows must be contiguous and in order."""
    rows = pd.read_csv(path, usecols=["list", "item"])
    items = rows["item"].tolist()
    starts = np.flatnonzero(np.diff(rows["list"], prepend=-1)).tolist()
    return [items[start:end] for start, end in pairwise([*starts, len(items)])]


def main() -> None:
    kind, path, min_count = sys.argv[1:]
    mine = load_itemset_miner() if kind == "apriori" else load_sequence_miner()
    started = time.perf_counter()
    patterns = mine(read_transactions(path), int(min_count))
    lines = (f"{' '.join(map(str, items))},{support}" for items, support in patterns)
    print("\n".join(["pattern,support", *lines]), flush=True)
    print(f"seconds: {time.perf_counter() - started}", file=sys.stderr)


if __name__ == "__main__":
    main()
