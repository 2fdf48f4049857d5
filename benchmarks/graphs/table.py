"""The paper's graph table: GAT with and without MCP(gamma=4), as edges are flipped.

    python benchmarks/graphs/table.py cora.npz runs/cora benchmarks/graphs/results/cora.json

The graphs are cora.npz and citeseer.npz of the repository LoadingByte/are-gnn-defenses-robust. The
defence's setting is the paper's, fixed in advance. The same command resumes.
"""

import argparse
import json
from pathlib import Path

import proattention as pa

KEPT = ("settings", "headline", "warnings", "results", "verdicts")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("graph", "run", "results"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--attack-steps", type=int, default=50)
    parser.add_argument("--epsilon", default="10%,20%,30%,40%")
    parser.add_argument("--baselines", nargs="*", default=["gcn"])
    options = parser.parse_args()
    report = pa.evaluate(
        "gat",
        options.graph,
        ["pgd", "random"],
        penalty=pa.MCP(gamma=4),
        baselines=options.baselines,
        epsilon=options.epsilon,
        splits=options.splits,
        attack_steps=options.attack_steps,
        out=options.run,
        device="cpu",
    )
    with (options.run / "units.jsonl").open() as units:
        seconds = [json.loads(unit)["cpu_seconds"] for unit in units]
    content = {key: report.to_dict()[key] for key in KEPT} | {"cpu_seconds": seconds}
    options.results.write_text(as_rows(content))
    print(report)


def as_rows(content: dict) -> str:
    """JSON with a line for each figure, rounded to what it can mean."""
    content = json.loads(json.dumps(content), parse_float=lambda text: round(float(text), 6))
    for verdict in content["verdicts"]:
        del verdict["sentence"]
    entries = []
    for key, value in content.items():
        rows = key in ("warnings", "results", "verdicts")
        text = "[\n" + ",\n".join(map(json.dumps, value)) + "\n]" if rows else json.dumps(value)
        entries.append(f'"{key}": {text}')
    return "{\n" + ",\n".join(entries) + "\n}\n"


if __name__ == "__main__":
    main()
