"""SecretFlow's RR22 on two files of ids: intersect.py FIRST.csv SECOND.csv

Both parties run in this process, connected by an in-memory link. Only the first gets the result.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spu import link, psi


def run_party(rank: int, path: str) -> None:
    parties = link.Desc()
    for party in "ab":
        parties.add_party(party, party)
    config = psi.PsiExecuteConfig(
        protocol_conf=psi.PsiProtocolConfig(protocol=psi.PsiProtocol.PROTOCOL_RR22),
        input_params=psi.InputParams(path=path, selected_keys=["id"], keys_unique=True),
        output_params=psi.OutputParams(path=os.path.abspath(f"{rank}.csv"), disable_alignment=True),
    )
    psi.psi_execute(config, link.create_mem(parties, rank))


def main() -> None:
    # The library logs to standard output.
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)
        started = time.perf_counter()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run_party, range(2), sys.argv[1:]))
        print(f"\nseconds: {time.perf_counter() - started}", file=sys.stderr)
        output.write(Path("0.csv").read_text())


if __name__ == "__main__":
    main()
