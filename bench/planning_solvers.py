"""Our search beside the baselines, and beside paging or recomputation alone.

The default solver takes the baselines' plans too, and cannot lose to them, so it does not enter.
"""

import math
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compare import print_markdown
from planning_bench import NVME, PLANNED, SD, Answer, Bench, Model, Storage, priced
from planning_plot import Panel, plot

SHARES_OF_PEAK = (0.1, 0.25, 0.5, 0.7, 0.9)
BASELINES = ("chen-sqrt", "chen-greedy", "dtr", "capuchin", "lru")
CONTENDERS = {
    "search": "--solver search",
    **{name: f"--solver {name}" for name in BASELINES},
    "paging alone": "--solver search --no-remat",
    "recomputation alone": "--solver search --no-paging",
}
COSTS = {"time": "predicted_step_seconds", "energy": "joules"}
PLANS_AT_ONCE = 2
TOLERANCE = 0.01


@dataclass(frozen=True)
class Case:
    model: Model
    storage: Storage
    share: float
    plans: dict[tuple[str, str], Answer]  # by contender and objective, where there is one

    def cost(self, contender: str, objective: str) -> float:
        plan = self.plans.get((contender, objective))
        return plan[COSTS[objective]] if plan else math.inf

    def priced_cost(self, contender: str, objective: str) -> float:
        plan = self.plans.get((contender, objective))
        return priced(plan, COSTS[objective]) if plan else math.inf

    def ratio(self, contender: str, objective: str) -> float:
        return self.cost(contender, objective) / self.cost("search", objective)

    def over_bound(self) -> float:
        plan = self.plans.get(("search", "time"))
        return plan[COSTS["time"]] / plan["lower_bound_seconds"] if plan else math.inf

    def is_behind(self) -> bool:
        return any(
            self.priced_cost(name, goal) < (1 - TOLERANCE) * self.priced_cost("search", goal)
            for name in BASELINES
            for goal in COSTS
        )


def solve(model: Model, storage: Storage, share: float) -> Case:
    plans = {}
    for name, flags in CONTENDERS.items():
        # Paging alone and recomputation alone are as slow to find as the search: time only.
        for objective in COSTS if name in ("search", *BASELINES) else ["time"]:
            limits = f"--budget {model.budget(share)} --objective {objective}"
            plan = model.attempt("plan", f"{limits} {flags}", storage)
            if plan is None:
                break
            plans[name, objective] = plan
    return Case(model, storage, share, plans)


def figure(value: float, digits: int = 2) -> str:
    return f"{value:.{digits}f}" if math.isfinite(value) else "-"


def describe(case: Case) -> dict[str, str]:
    row = {
        "Model": case.model.name,
        "Storage": case.storage.name,
        "Budget": f"{case.model.budget(case.share)} ({case.share:.0%})",
        "Search, s": figure(case.cost("search", "time")),
        "/ bound": figure(case.over_bound()),
        "Search, J": figure(case.cost("search", "energy"), 1),
    }
    for name in list(CONTENDERS)[1:]:
        ratios = [figure(case.ratio(name, goal)) for goal in COSTS if (name, goal) in case.plans]
        row[name] = " / ".join(ratios) or "-"
    return row


def make_panel(cases: list[Case], objective: str) -> Panel:
    model, storage = cases[0].model, cases[0].storage
    roomy = model.require("plan", "--budget 64G", storage)[COSTS[objective]]
    lines = {
        name: [(case.share, case.cost(name, objective) / roomy) for case in cases]
        for name in CONTENDERS
    }
    return Panel(f"{model.name}, {storage.name}: {objective}", lines)


def print_verdict(cases: list[Case]) -> bool:
    behind = [case for case in cases if case.is_behind()]
    print(f"\nThe search is over 1% behind a baseline in {len(behind)} of {len(cases)} rows.")
    for share in SHARES_OF_PEAK[:3]:
        ratios = [case.over_bound() for case in cases if case.share == share]
        print(
            f"At {share:.0%} of the peak it takes {figure(sum(ratios) / len(ratios))} times the "
            f"bound on average, and at most {figure(max(ratios))}."
        )
    return not behind


def run(bench: Bench, names: list[str], plot_path: Path) -> bool:
    models = [Model(bench, name, PLANNED[name]) for name in names]
    groups: list[list[Case]] = []
    with ThreadPoolExecutor(PLANS_AT_ONCE) as pool:
        pending = []
        for storage in (SD, NVME):
            for model in models:
                model.add_storage(storage)
                pending.append([pool.submit(solve, model, storage, s) for s in SHARES_OF_PEAK])
        for futures in pending:
            groups.append([future.result() for future in futures])
            print(f"Planned {len(groups)} of {len(pending)}", file=sys.stderr)

    cases = [case for group in groups for case in group]
    print(f"\nPredicted steps of {', '.join(map(str, models))}.")
    print(
        "A budget is a share of the peak RSS with no limit. Other solvers' figures are multiples "
        "of the search's, as time / modelled energy, each under its own objective; - is no plan.\n"
    )
    print_markdown([describe(case) for case in cases])
    panels = [make_panel(group, objective) for objective in COSTS for group in groups]
    plot_path.write_text(plot(panels, columns=len(models)))
    print(f"Saved {plot_path}", file=sys.stderr)
    return print_verdict(cases)
