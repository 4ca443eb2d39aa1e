"""Print the stored results as tables: ``python -m tests.simulations.report``."""

import pandas as pd
from scipy import stats

from tests.simulations.__main__ import RESULTS


def study(name):
    """Return one study's results, with a row for each cell and a column for each measure."""
    rows = pd.read_csv(RESULTS).query("study == @name")
    table = rows.pivot(index="cell", columns="measure", values="value").loc[rows["cell"].unique()]
    keys = [dict(p.split("=") for p in cell.split(", ") if "=" in p) for cell in table.index]
    table = pd.concat([pd.DataFrame(keys, table.index), table[rows["measure"].unique()]], axis=1)
    return table.astype({"n": int} if "n" in table else {}).reset_index(drop=True)


def markdown(table):
    """Return a table with its rates as percentages, and its errors and widths as they are."""

    def shown(column):
        plain = any(word in column.name for word in ("mse", "single", "width"))
        form = "{:.3g}".format if plain else lambda rate: f"{100 * rate:.1f}"
        return column.map(form) if column.dtype.kind == "f" else column.astype(str)

    lines = [table.columns, ["---"] * table.shape[1], *table.apply(shown).to_numpy()]
    return "\n".join("| " + " | ".join(line).replace("nan", "") + " |" for line in lines)


def curves():
    table = study("curve").query("errors != 'lognormal'")
    errors = table["errors"].map(lambda name: "" if name == "normal" else f", {name}")
    return table.assign(scenario=table["scenario"] + errors)


def beside_peers():
    """Return each peer's coverage, and its band's width and its error over kernstat's."""
    table = pd.read_csv(RESULTS.with_name("peers.csv")).set_index(["peer", "scenario", "n"])
    table[["width", "mse"]] = table[["width", "mse"]].div(table.loc["kernstat", ["width", "mse"]])
    return table.reset_index()


def peers_overall():
    peers = beside_peers().groupby("peer", sort=False)
    columns = {f"band {how}": peers["band"].agg(how) for how in ("mean", "min")}
    columns |= {f"pointwise {how}": peers["pointwise"].agg(how) for how in ("mean", "min")}
    columns |= {name: peers[name].agg(stats.gmean) for name in ("width", "mse")}
    return pd.DataFrame(columns).reset_index()


def overall():
    table = curves()
    by_model = table.groupby("model", sort=False)
    gaussian = table.query("errors == 'normal'").groupby("model", sort=False)
    columns = {f"band {how}": by_model["band"].agg(how) for how in ("mean", "min", "max")}
    columns |= {"pointwise": by_model["pointwise"].mean(), "width max": gaussian["width"].max()}
    return pd.DataFrame(columns).reset_index()


def tables():
    """Return every table, by name."""
    found = {name: study(name) for name in pd.read_csv(RESULTS)["study"].unique()}
    found["overall"] = overall()
    found["peers"], found["peers overall"] = beside_peers(), peers_overall()
    return {name: markdown(table) for name, table in found.items()}


if __name__ == "__main__":
    for name, table in tables().items():
        print(f"## {name}\n\n{table}\n")
