"""Tunes the suite through the real service, then races each winner against its peers. Prints Markdown.

Ours is our own kernel, launched through the deploy client, even where that would route to the vendor library.
"""

import statistics
import sys
import time

import cases
import racing

from tiletune.kernels.roofline import floor_us

PEERS = "vendor first", "vendor best", "eager", "Inductor"
# On Hopper: classes of cases, the peer, and the least mean and the least single ratio of its time to ours.
AIMS = (
    ({"large"}, "vendor best", 1.0, 0.95),
    ({"medium"}, "vendor best", 1.1, 0.95),
    ({"decode"}, "vendor best", 1.15, 0.95),
    ({"int8", "fp8"}, "vendor best", 1.1, 0.95),
    ({"layout"}, "vendor best", 1.0, 0.95),
    ({"unaligned"}, "vendor best", 2.0, 0.95),
    ({"epilogue"}, "vendor best", 1.0, 1.0),
    ({"epilogue"}, "eager", 1.2, None),
    (None, "vendor best", 1.2, 0.95),
    (None, "Inductor", 1.0, None),
)


def tune(chosen, arguments):
    """Each case's kernel and its seconds of tuning, from an empty database and cache."""
    winners = {}
    with cases.service(chosen, arguments) as (client, _, job):
        for case in chosen:
            started = time.perf_counter()
            finished = client.tune(case.problem, trials=arguments.trials, budget_s=arguments.budget, **job)
            tuning_s = time.perf_counter() - started
            if finished.results:
                winners[case] = client.download(finished.results).tuned[0], tuning_s
            else:
                print(f"{case.name} failed: {finished.tasks[0].message}\n")
    return winners


def race(device, tuned, again, peers):
    """The times by name, and the seconds that Inductor took to tune."""
    kernel, problem = tuned.record, tuned.record.problem
    contenders = {"ours": racing.ours([tuned], problem, device), **racing.pytorch_peers(peers, problem, device)}
    if again:
        contenders["again"] = racing.ours([again[0]], problem, device)
    if kernel.vendor_rank is not None and (vendor := device.vendor_kernels(problem)):
        contenders |= {"vendor first": vendor[0], "vendor best": vendor[kernel.vendor_rank]}
    times_us = racing.times_us(device, problem, kernel.time_us, contenders)
    return times_us, contenders["Inductor"].first_call_s if "Inductor" in times_us else None


def ratio(times_us, peer):
    return times_us[peer] / times_us["ours"] if {peer, "ours"} <= times_us.keys() else None


def summarise_kernels(raced):
    print()
    cases.header("cases", "peer", "raced", "geometric mean", "its aim", "worst", "its aim")
    for groups, peer, mean_aim, worst_aim in AIMS:
        found = [ratio(times_us, peer) for case, times_us in raced.items() if not groups or case.group in groups]
        if ratios := list(filter(None, found)):
            figures = statistics.geometric_mean(ratios), mean_aim, min(ratios), worst_aim
            cases.row(" and ".join(sorted(groups or ["all"])), peer, f"{len(ratios)} of {len(found)}", *figures)


def summarise_tuning(winners, raced, inductor_s):
    first_s, *later_s = (tuning_s for _, tuning_s in winners.values())
    print(f"\nThe first problem took {first_s:.1f} s from an empty cache.")
    if later_s:
        print(f"The others took {statistics.median(later_s):.1f} s at the median, and {max(later_s):.1f} s at most.")
    if compared := [case for case in winners if inductor_s[case]]:
        times = sum(inductor_s[case] for case in compared) / sum(winners[case][1] for case in compared)
        print(f"Inductor took {times:.1f} times as long over the {len(compared)} problems that it could tune.")
    if gaps := [max(each, 1 / each) - 1 for times_us in raced.values() if (each := ratio(times_us, "again"))]:
        print(f"Two runs' winners were {statistics.median(gaps):.1%} apart at the median, and {max(gaps):.1%} at most.")


def main():
    parser = cases.options(__doc__)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--budget", type=float, help="seconds for each case")
    parser.add_argument("--twice", action="store_true", help="tune all over again, and race the two winners")
    parser.add_argument("--peers", nargs="*", choices=PEERS[2:], default=[], help="needs PyTorch for the GPU")
    arguments = parser.parse_args()
    chosen = cases.chosen(arguments)
    winners, again = tune(chosen, arguments), tune(chosen, arguments) if arguments.twice else {}
    device, raced, inductor_s = cases.opened(arguments), {}, {}
    print("Times are in microseconds; tuning is in seconds.\n")
    cases.header("case", "kernel", "floor", "ours", *PEERS, "vendor best / ours", "tuning", "Inductor's tuning")
    for case, (tuned, tuning_s) in winners.items():
        raced[case], inductor_s[case] = race(device, tuned, again.get(case), arguments.peers)
        times_us = floor_us(case.problem, device.target), *map(raced[case].get, ("ours", *PEERS))
        kernel = f"{tuned.record.intrinsic} {tuned.record.schedule}"
        cases.row(case.name, kernel, *times_us, ratio(raced[case], "vendor best"), tuning_s, inductor_s[case])
    if winners:
        summarise_kernels(raced)
        summarise_tuning(winners, raced, inductor_s)
    return sum("ours" in times_us for times_us in raced.values()) < len(chosen)


if __name__ == "__main__":
    sys.exit(main())
