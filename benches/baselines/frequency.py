"""The two-party frequency count on other libraries, for frequency.rs.

    frequency.py phe ALICE.csv BOB.csv ROWS
    frequency.py mpyc ALICE.csv BOB.csv ROWS -P HOST:PORT -P HOST:PORT -P HOST:PORT -I PARTY

Prints CSV: the count, and the seconds that it took. Importing and reading the files are not timed.
"""

import asyncio
import csv
import secrets
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

HIDING_BITS = 64

metrics: dict[str, float] = defaultdict(float)


@contextmanager
def measure_phase(phase: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    metrics[f"{phase}_wall"] += time.perf_counter() - wall
    metrics[f"{phase}_cpu"] += time.process_time() - cpu


def read_bits(path: str, row_count: int) -> list[int]:
    with open(path, newline="") as file:
        return [int(row["flag"] == "true") for row in islice(csv.DictReader(file), row_count)]


def run_textbook_paillier(alice: list[int], bob: list[int]) -> None:
    """Zhan's protocol, with one ciphertext a row. Only the phase `rows` scales with the input."""
    from phe import paillier, util

    if not util.HAVE_GMP:
        sys.exit("phe needs gmpy2 to be measured fairly; run scripts/setup --bench")
    x = len(alice) + 1
    with measure_phase("fixed"):
        public, secret = paillier.generate_paillier_keypair(n_length=2048)
    with measure_phase("rows"):
        sent = [public.raw_encrypt(bit + secrets.randbits(HIDING_BITS) * x) for bit in alice]
        product = 1
        for ciphertext, bit in zip(sent, bob, strict=True):
            if bit:
                product = util.mulmod(product, ciphertext, public.nsquare)
    with measure_phase("fixed"):
        mask = secrets.randbits(2 * HIDING_BITS + x.bit_length()) * x
        reply = util.mulmod(product, public.raw_encrypt(mask), public.nsquare)
        metrics["count"] = secret.raw_decrypt(reply) % x


def run_mpyc(alice: list[int], bob: list[int]) -> None:
    """One of three parties. MPyC needs an honest majority, so the third has no input."""
    import numpy
    from mpyc.runtime import mpc

    # MPyC would listen on every interface.
    loop = asyncio.get_event_loop()
    vars(loop)["create_server"] = partial(loop.create_server, host="127.0.0.1")
    mpc.run(mpc.start())
    mpc.run(mpc.transfer(None))  # Barrier: timing starts once all parties are connected.
    with measure_phase("whole"):
        field = mpc.SecFld(min_order=len(alice) + 1)
        local_input = field.array(numpy.array([alice, bob, [0] * len(alice)][mpc.pid]))
        left, right = mpc.input(local_input, senders=[0, 1])
        count = mpc.run(mpc.output(left @ right, receivers=0))
    mpc.run(mpc.shutdown())
    if mpc.pid == 0:
        metrics["count"] = int(count)


def main() -> None:
    library, alice, bob, row_count = sys.argv[1:5]
    protocol = {"phe": run_textbook_paillier, "mpyc": run_mpyc}[library]
    protocol(read_bits(alice, int(row_count)), read_bits(bob, int(row_count)))
    csv.writer(sys.stdout).writerows([metrics.keys(), metrics.values()])


if __name__ == "__main__":
    main()
