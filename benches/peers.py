"""Time whole fits beside the fastest peer's, at both sides' default settings.

python benches/peers.py [--rscript PATH] [--python PATH] [WORKLOAD ...]

It needs GNU time, R with the packages CDM, GDINA, mirt and TAM, and a Python with theta-irt and polars.
Nothing else may run meanwhile.
"""

import argparse
import json
import sys
from pathlib import Path

import polars as pl
from tables import show
from workloads import OPTIONS, add_folder, fit, machine, run, workload

# The peer and, where it would take too long, the iterations that it runs.
PEERS = {
    "paper": ("cdm_gdm", None),
    "toefl8": ("gdina_llm", None),
    "dina6": ("gdina_dina", None),
    "gdina6": ("gdina_gdina", None),
    "mirt2": ("mirt", None),
    "booklets": ("cdm_gdm", 5),
    "irt1": ("theta_2PL", None),
    "guessing": ("theta_3PL", None),
    "regression": ("tam_regression", None),
    "skills14": ("gdina_llm", 1),
}
PROJECTED_ITERATIONS = 30
SCRIPT = Path(__file__).with_suffix(".R")
THETA_SCRIPT = Path(__file__).with_name("peer_theta.py")


def beside_peer(name, options):
    folder, (peer, cap) = workload(options.data, name), PEERS[name]
    if peer.startswith("theta_"):
        theirs = run(options.python, THETA_SCRIPT, peer.removeprefix("theta_"), folder)
    else:
        theirs = run(options.rscript, SCRIPT, peer, folder, *([cap] if cap else []))
    result = json.loads(theirs.output.splitlines()[-1])
    seconds = result["seconds"] * (PROJECTED_ITERATIONS / cap if cap else 1)
    ours = fit(folder, OPTIONS[name], options.repeats)
    return {
        "workload": name,
        "peer": f"{result['peer']}, projected" if cap else result["peer"],
        "peer s": seconds,
        "fit s": ours["fit"],
        "ratio": round(seconds / ours["fit"]),
        "log-likelihood gain": None if cap else ours["log_likelihood"] - result["log_likelihood"],
        "peer MB": round(theirs.megabytes),
        "MB": round(ours["megabytes"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(PEERS), help=", ".join(PEERS))
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--python", default=sys.executable, help="the one that has theta-irt")
    parser.add_argument("--repeats", type=int, default=5, help="runs of gdmkit, of which the median counts")
    add_folder(parser)
    options = parser.parse_args()
    print(machine())
    if not all(PEERS[name][0].startswith("theta_") for name in options.workloads):
        print(run(options.rscript, "-e", "cat(R.version.string)").output)
    print()
    show(pl.DataFrame([beside_peer(name, options) for name in options.workloads]), "peers")


if __name__ == "__main__":
    main()
