"""Race each workload against its fastest peer, at every vector width of this machine.

python benches/peers.py [--rscript PATH] [--gdina-rscript PATH] [--python PATH] [--real FOLDER] [WORKLOAD ...]

It needs GNU time, R with the packages CDM, GDINA, mirt and TAM, and a Python with theta-irt and polars.
Nothing else may run meanwhile.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

import polars as pl
from tables import show
from workloads import OPTIONS, add_folder, at_each_width, fit, machine, run, workload

# The peer and, where it would take too long, the iterations that it runs.
PEERS = {
    "paper": ("cdm_gdm", None),
    "toefl8": ("gdina_llm", None),
    "dina6": ("gdina_dina", None),
    "gdina6": ("gdina_gdina", None),
    "mirt2": ("mirt", None),
    "booklets": ("cdm_gdm", 5),
    "skills14": ("gdina_llm", 1),
    "irt1": ("theta_2PL", None),
    "guessing": ("theta_3PL", None),
    "regression": ("tam_regression", None),
}
REAL = ("ecpe", "fraction", "jang")
WHOLE_JOBS = ("toefl8", "gdina6")
PROJECTED_ITERATIONS = 30
SCRIPT = Path(__file__).with_suffix(".R")
THETA_SCRIPT = Path(__file__).with_name("peer_theta.py")


def peer_run(peer, folder, options, *further):
    if peer.startswith("theta_"):
        return run(options.python, THETA_SCRIPT, peer.removeprefix("theta_"), folder)
    rscript = (peer.startswith("gdina_") and options.gdina_rscript) or options.rscript
    return run(rscript, SCRIPT, peer, folder, *further)


def like_the_peers(model_options):
    """One start, no bounds and no prior."""
    plain = model_options | {"starts": 1, "no-monotone": True}
    return plain | {"guess-prior": "none"} if model_options.get("model") == "3pl" else plain


def beside_peer(name, options):
    """A row for the fits, and one for the whole jobs if this workload has those."""
    if name in REAL:
        # A copy, since a fit writes beside its input.
        folder = shutil.copytree(options.real / name, options.data / name, dirs_exist_ok=True)
        peer, cap, model_options = "gdina_gdina", None, {"model": "gdina"}
    else:
        folder, (peer, cap), model_options = workload(options.data, name), PEERS[name], OPTIONS[name]
    further = ["whole"] if name in WHOLE_JOBS else [cap] if cap else []
    theirs = peer_run(peer, folder, options, *further)
    result = json.loads(theirs.output.splitlines()[-1])
    seconds = result["seconds"] * (PROJECTED_ITERATIONS / cap if cap else 1)
    of_fit = {"workload": name, "peer": result["peer"] + (", projected" if cap else ""), "peer s": seconds}
    of_job = {"workload": name, "peer s": theirs.seconds, "peer MB": round(theirs.megabytes)}
    for width in at_each_width():
        ours = fit(folder, like_the_peers(model_options), options.repeats)
        of_fit |= {f"{width} s": ours["fit"], f"{width} ratio": round(seconds / ours["fit"])}
        if name in WHOLE_JOBS:
            whole = fit(folder, model_options, options.repeats)
            of_job |= {f"{width} s": whole["whole"], f"{width} ratio": round(theirs.seconds / whole["whole"])}
            of_job["MB"] = round(whole["megabytes"])
    of_fit |= {
        "log-likelihood gain": None if cap else ours["log_likelihood"] - result["log_likelihood"],
        "peer MB": round(theirs.megabytes),
        "MB": round(ours["megabytes"]),
    }
    print(of_fit, file=sys.stderr)
    return of_fit, of_job if name in WHOLE_JOBS else None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=", ".join([*PEERS, *REAL]))
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--gdina-rscript", help="if GDINA is in another R than the other packages")
    parser.add_argument("--python", default=sys.executable, help="the one that has theta-irt")
    parser.add_argument("--real", type=Path, help=f"has {', '.join(REAL)}, each with responses.csv and q.csv")
    parser.add_argument("--repeats", type=int, default=5, help="runs of gdmkit, of which the median counts")
    add_folder(parser)
    options = parser.parse_args()
    names = options.workloads or [*PEERS, *(REAL if options.real else ())]
    if not options.real and set(names) & set(REAL):
        parser.error("the real data need --real")
    print(machine(), end="\n\n")
    fits, jobs = zip(*(beside_peer(name, options) for name in names), strict=True)
    show(pl.DataFrame(fits), "the fit")
    if any(jobs):
        show(pl.DataFrame([job for job in jobs if job]), "the whole job")


if __name__ == "__main__":
    main()
