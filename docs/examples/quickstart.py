"""Fit Engel's food expenditure against income, print the results and draw them."""

import matplotlib.pyplot as plt
import statsmodels.api as sm

import kernstat as ks

engel = sm.datasets.engel.load_pandas().data
res = ks.locpoly("foodexp ~ income", engel).fit()  # the span is chosen from the data

print(res.summary())
print("\nSimultaneous 95% band:")
print(res.conf_band())

fig = res.plot()
fig.savefig("engel.png", dpi=150)
print("\nSaved the figure as engel.png")
if fig.canvas.required_interactive_framework:  # there is a display
    plt.show()
