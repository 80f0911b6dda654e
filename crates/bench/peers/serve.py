"""Times the peers of one library in this process, as `bench.py` asks.

Each line of the input is a peer and a workload, and is answered by one line of JSON: the result,
or `null` if the peer cannot run here. A workload's steps are kept until another one is
named, so that later rounds compile nothing.
"""

import argparse
import json
import sys

from peers import base_peer, build_step, obstacle, products_of
from worker import measure, open_card, prime, result_line
from workloads import Setup, Step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    Setup.add_flags(parser)
    args = parser.parse_args()
    setup = Setup(args.device, args.precision, args.small)
    steps: dict[str, Step] = {}
    current, primed = "", set[str]()
    for line in sys.stdin:
        peer, name = line.split()
        card = open_card(peer, setup)
        if reason := obstacle(peer, setup):
            print(f"{peer} is left out: {reason}", file=sys.stderr)
            print("null", flush=True)
            continue
        if name != current:
            current, steps, primed = name, {}, set()
        base = base_peer(peer)
        with products_of(peer):
            if base not in steps:
                steps[base] = build_step(base, name, setup)
            if peer not in primed:
                prime(steps[base], card)
                primed.add(peer)
            timing = measure(steps[base], args.seconds, setup, card)
        print(json.dumps(result_line(peer, name, setup, timing, card)), flush=True)


if __name__ == "__main__":
    main()
