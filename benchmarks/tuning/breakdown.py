"""How large a share of planted far values each penalty withstands, beside a redescending one.

python breakdown.py results/breakdown.json

The redescending weight starts with an l1 step and has no floor. It is not part of the library.
"""

import json
import sys
from pathlib import Path

import torch

import proattention as pa

TRIALS, KEYS, SIZE, SPREAD, STEPS = 200, 100, 64, 3.0, 3
DISTANCES, SHARES = (30, 1000), (0.1, 0.2, 0.3, 0.4)


def redescending(weights, values):
    centre = weights @ values
    for step in range(STEPS):
        residuals = torch.cdist(centre, values) + 0.01
        trusted = weights * ((1 + (residuals / SPREAD) ** 2) ** -2 if step else 1 / residuals)
        centre = trusted @ values / trusted.sum(-1, keepdim=True)
    return centre


ESTIMATORS = {
    "plain": torch.matmul,
    "huber": lambda weights, values: pa.aggregate(weights, values, pa.Huber(4), steps=STEPS),
    "mcp": lambda weights, values: pa.aggregate(weights, values, pa.MCP(4), steps=STEPS),
    "redescending": redescending,
}


def main(out):
    torch.manual_seed(0)
    clean = torch.randn(TRIALS, 1, KEYS, SIZE, dtype=torch.float64) * SPREAD / SIZE**0.5
    weights, results = clean.new_full((TRIALS, 1, 1, KEYS), 1 / KEYS), []
    for distance in DISTANCES:
        for share in SHARES:
            values = clean.clone()
            values[:, :, : round(share * KEYS), 0] += distance
            errors = {name: f(weights, values).norm(dim=-1) for name, f in ESTIMATORS.items()}
            means = {name: round(float(each.mean()), 2) for name, each in errors.items()}
            margins = {
                name: round(1.96 * float(each.std()) / TRIALS**0.5, 4)
                for name, each in errors.items()
            }
            case = {"distance": distance, "share": share, "n": TRIALS}
            results.append(case | means | {"margins_95": margins})
    Path(out).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
