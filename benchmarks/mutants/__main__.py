"""Change one thing at a time in correct kernels, and count the changes that `wb.check` finds."""

import argparse
import random
from itertools import groupby

import torch

from benchmarks.faults.judging import Child, Located, print_suspects
from benchmarks.mutants.equivalent import EQUIVALENT
from benchmarks.mutants.judging import check_mutant, check_original
from benchmarks.mutants.kernels import KERNELS
from benchmarks.mutants.mutating import mutants_of

# A crash of the child is not among these, since the check is meant to survive a faulty kernel.
FOUND = ("wrong", "failed", "limited")


def print_change(mutant):
    print(f"    line {mutant.line} was: {mutant.before}")
    print(f"    line {mutant.line} is:  {mutant.after}")
    if mutant.id in EQUIVALENT:
        print(f"    equivalent (model-labelled): {EQUIVALENT[mutant.id]}")


def run(mutants, device, options, verbose):
    """Return each mutant's status and its line's rank among the suspects, if its kernel itself passes."""
    child, statuses, ranks = Child(), {}, {}
    for name, group in groupby(mutants, lambda mutant: mutant.kernel):
        status, detail, seconds = child.run(check_original, name, device, options)
        print(f"{name + ' (unchanged)':40}{status:9}{seconds:5.1f} s", flush=True)
        if status != "passed":
            print(f"    Its mutants are skipped, since an alarm on them would prove nothing: {detail}")
            continue
        for mutant in group:
            found, detail, seconds = child.run(check_mutant, mutant, device, options)
            status, suspects = found if isinstance(found, tuple) else (found, [])
            statuses[mutant] = status
            if status == "wrong":
                ranks[mutant] = suspects.index(mutant.line) + 1 if mutant.line in suspects else None
            suspect = f"  suspect {ranks[mutant] or 'none'}" if mutant in ranks else ""
            print(f"{mutant.id:40}{status:9}{seconds:5.1f} s{suspect}", flush=True)
            if status not in FOUND or mutant.id in EQUIVALENT:
                print_change(mutant)
            if verbose or status not in (*FOUND, "passed"):
                print(f"    {detail}", flush=True)
    return statuses, ranks


def print_totals(mutants, statuses):
    def print_rate(title, group):
        if group:
            found = sum(statuses[mutant] in FOUND for mutant in group)
            print(f"{title:15}{found:4} of {len(group):3} found ({found / len(group):.1%})")

    counted = [mutant for mutant in statuses if mutant.id not in EQUIVALENT]
    equivalent = [mutant for mutant in statuses if mutant.id in EQUIVALENT]
    print()
    for kind in sorted({mutant.kind for mutant in counted}):
        print_rate(kind, [mutant for mutant in counted if mutant.kind == kind])
    print_rate("all", counted)
    # An index mutant is wrong only on offsets of 2^31 or more.
    print_rate("all but index", [mutant for mutant in counted if mutant.kind != "index"])
    print(f"{len(equivalent)} equivalent mutants (model-labelled) are left out")
    if alarms := [mutant.id for mutant in equivalent if statuses[mutant] in FOUND]:
        print(f"a false alarm or a wrong label: {', '.join(alarms)}")
    if skipped := [mutant.kernel for mutant in mutants if mutant not in statuses]:
        print(f"{len(skipped)} mutants were skipped, of {', '.join(dict.fromkeys(skipped))}")


def sampled(mutants, count, seed):
    """Keep the mutants in order, so that those of one kernel stay together."""
    chosen = set(random.Random(seed).sample(mutants, min(count, len(mutants))))
    return [mutant for mutant in mutants if mutant in chosen]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutants", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="kernels or mutants' ids; by default all")
    parser.add_argument("--sample", type=int, metavar="N", help="run only N mutants, drawn at random")
    parser.add_argument("--seed", type=int, default=0, help="the seed of --sample")
    parser.add_argument("--list", action="store_true", help="print each mutant's change, and check nothing")
    parser.add_argument("--no-signature", action="store_true", help="let the check infer every signature")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seconds", type=float, help="the time after which a check tries no more variations")
    parser.add_argument("--verbose", action="store_true", help="print what the check says of each mutant")
    args = parser.parse_args()

    mutants = [mutant for kernel in KERNELS.values() for mutant in mutants_of(kernel.twin)]
    known = {*KERNELS, *(mutant.id for mutant in mutants)}
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"unknown name {unknown[0]!r}; choose an id from --list, or from {', '.join(KERNELS)}")
    if args.names:
        mutants = [mutant for mutant in mutants if mutant.kernel in args.names or mutant.id in args.names]
    if args.sample is not None:
        if args.sample < 1:
            parser.error("--sample takes a positive number")
        mutants = sampled(mutants, args.sample, args.seed)

    if args.list:
        for mutant in mutants:
            print(mutant.id)
            print_change(mutant)
        print(f"{len(mutants)} mutants, of which {sum(x.id in EQUIVALENT for x in mutants)} are equivalent")
        return
    options = {}
    if args.no_signature:
        options["signature"] = None
    if args.seconds is not None:
        options["seconds"] = args.seconds
    statuses, ranks = run(mutants, args.device, options, args.verbose)
    print_totals(mutants, statuses)
    print_suspects([Located("wrong", rank, mutant.length) for mutant, rank in ranks.items()])


if __name__ == "__main__":
    main()
