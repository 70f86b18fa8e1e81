"""Count the faults that `wb.check` and `torch.testing.assert_close` catch from one ordinary example."""

import argparse
from collections import Counter, defaultdict
from itertools import product

import torch

from benchmarks.faults.judging import Child, Located, by_assert_close, by_check, print_suspects, twin_by_check
from benchmarks.faults.table import FAULTS, GROUPS
from benchmarks.faults.twins import DTYPES, twins


def run_faults(names, device, verbose, with_signature):
    # The plain judge has a process of its own, since a stray store there may spoil memory silently.
    plain_child, child, groups = Child(), Child(), defaultdict(Counter)
    located, twin_results = [], {}
    print(f"{'fault':26}{'group':17}{'assert_close':14}{'check':9}{'twin':9}seconds for each")
    for name in names:
        plain, _, _ = plain_child.run(by_assert_close, name, device)
        status, detail, seconds = child.run(by_check, name, device, True, with_signature)
        if isinstance(status, Located):
            located.append(status)
            status = status.status
        # Several faults share one twin.
        if (key := id(FAULTS[name].kernel)) not in twin_results:
            twin_results[key] = child.run(by_check, name, device, False, with_signature)
        twin, twin_detail, twin_seconds = twin_results[key]
        group = FAULTS[name].group
        print(f"{name:26}{group:17}{plain:14}{status:9}{twin:9}{seconds:5.1f}{twin_seconds:6.1f}", flush=True)
        if verbose or status == "crashed":
            print(f"    fault: {detail}", flush=True)
        if twin != "passed":
            print(f"    twin: {twin_detail}", flush=True)
        groups[group].update(
            faults=1,
            plain=int(plain in ("caught", "crashed")),
            ours=int(status in ("wrong", "failed")),
            twins=int(twin == "passed"),
        )
    for group, n in groups.items():
        print(
            f"{group}: of {n['faults']} faults, check catches {n['ours']} and assert_close {n['plain']}; "
            f"{n['twins']} twins pass"
        )
    print_suspects(located)


def run_twins(names, device, seeds):
    child, runs, alarms = Child(), list(product(names, DTYPES, range(seeds))), 0
    for name, dtype, seed in runs:
        status, detail, seconds = child.run(twin_by_check, name, device, dtype, seed)
        print(f"{name:21}{dtype!s:16}seed {seed:<3}{status:9}{seconds:5.1f} s", flush=True)
        if status != "passed":
            alarms += 1
            print(f"    {detail}", flush=True)
    print(f"{alarms} false alarms in {len(runs)} checks")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the faults or twins to run; by default all")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--group", choices=GROUPS, help="run only the faults of this group")
    parser.add_argument("--no-signature", action="store_true", help="let the check infer every signature")
    parser.add_argument("--twins", action="store_true", help="count false alarms on correct kernels")
    parser.add_argument("--seeds", type=int, default=1, help="how many seeds --twins tries")
    parser.add_argument("--verbose", action="store_true", help="print what the check says of each fault")
    args = parser.parse_args()
    if args.twins and args.group:
        parser.error("--group selects faults, so it cannot go with --twins")
    faults = [name for name, fault in FAULTS.items() if args.group in (None, fault.group)]
    known = twins() if args.twins else faults
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"unknown name {unknown[0]!r}; choose from {', '.join(known)}")
    if args.twins:
        run_twins(args.names or known, args.device, args.seeds)
    else:
        run_faults(args.names or known, args.device, args.verbose, not args.no_signature)


if __name__ == "__main__":
    main()
