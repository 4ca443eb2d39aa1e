"""What a pickled fit holds."""

import pickle

import kernstat as ks


def test_a_saved_fit_holds_only_the_columns_used(panel):
    def saved(data):
        return pickle.dumps(ks.locpoly("y ~ x", data).fit("cluster", {"groups": "firm"}))

    assert saved(panel.assign(diagnosis="flu")) == saved(panel[["y", "x", "firm"]])
