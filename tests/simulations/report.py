"""Print the stored results as the manual's tables: ``python -m tests.simulations.report``."""

import pandas as pd

from tests.simulations.__main__ import RESULTS


def study(name):
    """Return one study's results, with a row for each cell and a column for each measure."""
    rows = pd.read_csv(RESULTS).query("study == @name")
    table = rows.pivot(index="cell", columns="measure", values="value").loc[rows["cell"].unique()]
    keys = [
        dict(pair.split("=") for pair in cell.split(", ") if "=" in pair) for cell in table.index
    ]
    table = pd.concat([pd.DataFrame(keys, table.index), table[rows["measure"].unique()]], axis=1)
    return table.astype({"n": int} if "n" in table else {}).reset_index(drop=True)


def markdown(table, form=lambda value: f"{100 * value:.1f}"):
    cells = table.map(lambda v: v if not isinstance(v, float) else "" if pd.isna(v) else form(v))
    lines = [table.columns, ["---"] * table.shape[1], *cells.to_numpy()]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def main_table(measure, peers):
    ours = study("curve").query("errors != 'lognormal'")
    ours["scenario"] += ours["errors"].map(lambda name: "" if name == "normal" else f", {name}")
    keys = ["scenario", "n"]
    table = ours.pivot(index=keys, columns="model", values=measure)[ours["model"].unique()]
    table = table.loc[ours["scenario"].unique()]
    theirs = pd.read_csv(RESULTS.with_name("peers.csv")).pivot(
        index=keys, columns="peer", values=peers
    )
    return table.join(theirs.dropna(axis=1, how="all"), rsuffix=" (R)").reset_index()


def main():
    print("band", markdown(main_table("band", "simultaneous")), sep="\n")
    print("pointwise", markdown(main_table("pointwise", "pointwise_mean")), sep="\n")
    for name in pd.read_csv(RESULTS)["study"].unique():
        table = study(name).query("errors == 'lognormal'") if name == "curve" else study(name)
        print(name, markdown(table, "{:.3g}".format), sep="\n")


if __name__ == "__main__":
    main()
