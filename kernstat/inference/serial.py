"""The autocovariance of a series' errors, told apart from its trend and any short pattern.

A trend lives in the first few of a series' cosine coefficients, and the errors in all of them.
Whittle's likelihood weighs each cut between the two against each of many simple spectra.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.smoothers.kernels import KERNELS


class Process(NamedTuple):
    """The errors of the mean at each time.

    Attributes
    ----------
    autocov : ndarray
        Their autocovariance at each lag from 0.
    length : int
        The number of times.
    df : float
        The degrees of freedom of their long-run variance.
    """

    autocov: Array
    length: int
    df: float = np.inf

    @property
    def is_white(self) -> bool:
        """Whether no dependence was found."""
        return len(self.autocov) == 1

    def scaled(self, factor: float) -> Process:
        """Return the process with its variance multiplied."""
        return self._replace(autocov=self.autocov * factor)

    def in_blocks(self, step: int) -> Process:
        """Return the process of the sums of so many times, over the root of their number."""
        both, triangle = (
            np.r_[self.autocov[:0:-1], self.autocov],
            1 - np.abs(np.r_[1 - step : step]) / step,
        )
        autocov = np.convolve(both, triangle)[len(self.autocov) + step - 2 :: step]
        return Process(autocov, -(-self.length // step), self.df)

    def fitted_share(self, trace: float) -> float:
        """Return the variance of the noise that each degree of freedom of a smooth in time fits."""
        u = (
            np.arange(min(len(self.autocov), int(1.5 * self.length / trace) + 1))
            * trace
            / self.length
        )
        # The equivalent kernel of a local quadratic, on its own scale.
        weights = KERNELS["tricube"].shape(u / 1.5) * (1 - 1.41 * u * u)
        return float(2 * weights @ self.autocov[: len(u)] - self.autocov[0])

    def covariance(self, series: Array) -> Array:
        """Return Γ times each row of `series`."""
        from scipy.fft import irfft, next_fast_len, rfft

        count, lags = series.shape[1], self.autocov[: series.shape[1]]
        size = next_fast_len(count + len(lags), real=True)
        gain = 2 * rfft(lags, size).real - lags[0]
        return irfft(rfft(series, size) * gain, size)[:, :count]


def estimate_process(series: Array, known: int, most: int, pooled: bool) -> Process:
    """Return the errors of a series whose first cosines, from `known` up to `most`, are trend.

    The means of rows that are `pooled` by date are seldom independent, so that needs more evidence.
    """
    from scipy.fft import dct

    count, rest = len(series), series - series.mean()
    power = dct(_without_bursts(_without_ends(rest) if most else rest), norm="ortho") ** 2
    known = min(known, count // 3)
    if count > 4 and not np.abs(np.diff(rest, 3)).max() > 1e-13 * np.abs(series).max():
        return Process(np.zeros(1), count)
    if count < 12:
        return Process(np.array([power[known:].mean()]), count)
    edges = _bands(known, count)
    lengths = np.diff(edges)
    means = np.add.reduceat(power, edges[:-1]) / lengths
    frequencies = np.pi * (edges[:-1] + (lengths - 1) / 2) / count
    counts = np.minimum(lengths * evenness(rest), tuning.MOST_IN_BAND)
    cuts = np.flatnonzero(
        edges[:-1] <= max(min(most, max(count // 3, min(0.6 * count, 24))), known)
    )
    chance, scales = _posterior(means + 1e-14 * means.max(), counts, frequencies, cuts, edges)
    white = chance[:, 0].sum()
    if white > (0.9 if pooled else 0.7):
        cut = edges[chance[:, 0].argmax()]
        return Process(np.array([power[cut:].mean()]), count, count - cut)
    process = _mean_process(chance, scales, edges[cuts], count, known if most else 1)
    return _unless_local(process, rest) if most else process


def _unless_local(process: Process, series: Array) -> Process:
    """Return white noise if half of the series is clearly white, for the rest is then signal."""
    from scipy.fft import dct

    length = int(np.clip(len(series) // 8, 16, 4096))
    starts = np.linspace(0, len(series) - length, min(len(series) // length, 64)).astype(int)
    if len(starts) < 4:
        return process
    parts = series[starts[:, None] + np.arange(length)]
    trend = np.linalg.qr(np.vander(np.linspace(-1, 1, length), 4))[0]
    power = dct(parts - parts @ trend @ trend.T, norm="ortho")[:, 4:] ** 2 + 1e-300
    lags = process.autocov[:length] * (1 - np.arange(len(process.autocov[:length])) / length)
    spectrum = np.maximum(2 * np.fft.rfft(lags, 2 * length).real - lags[0], 1e-9 * lags[0])[4:-1]
    levels = power.mean(axis=1)
    gains = np.log(levels / (power / spectrum).mean(axis=1)) - np.log(spectrum).mean()
    quiet = np.argsort(gains)[: len(starts) // 2 + 1]
    if gains[quiet].sum() * (length - 4) / 2 > -0.8 * len(quiet) - 1:
        return process
    return Process(np.array([np.median(levels)]), process.length)


def _without_ends(series: Array) -> Array:
    """Take out the slopes at the ends, if their leak into the fast cosines drowns the noise."""
    from scipy.fft import dct

    if (count := len(series)) < 16:
        return series
    powers = np.vander(np.linspace(-1, 1, count), 5)[:, :-1]
    fast = dct(np.c_[series, powers], axis=0, norm="ortho")[count // 3 :]
    slopes = np.linalg.lstsq(fast[:, 1:], fast[:, 0], rcond=None)[0]
    left = np.sum((fast[:, 0] - fast[:, 1:] @ slopes) ** 2) / (len(fast) - 4)
    return series - powers @ slopes if left < 0.6 * np.mean(fast[:, 0] ** 2) else series


def _without_bursts(series: Array) -> Array:
    """Replace the few stretches that swing far more than the rest, which are peaks, not noise."""
    from scipy.ndimage import binary_dilation, median_filter, uniform_filter1d

    count = len(series)
    if not 80 <= count <= sizes.LARGE_ROWS:
        return series
    swings = series - median_filter(series, count // 12 * 2 + 1, mode="nearest")
    width = max(count // 80, 2)
    smooth = np.abs(uniform_filter1d(swings, width))
    burst = binary_dilation(smooth > 4 * np.quantile(smooth, 0.7), iterations=width + 1)
    return (
        series if burst.mean() > 0.25 else series + burst * (np.roll(swings, count // 3) - swings)
    )


def _bands(first: int, count: int) -> Array:
    """Return the edges of bands of frequencies, which widen in proportion up to a limit."""
    edges = [first]
    while edges[-1] < count:
        edges.append(edges[-1] + int(np.clip(edges[-1] / 5, 1, max(count / 24, 1))))
    return np.r_[edges[:-1], count]


def evenness(series: Array) -> float:
    """Return the share of its information that a series keeps when its variance changes."""
    squares = np.diff(series, 2) ** 2
    parts = np.array([part.mean() for part in np.array_split(squares, min(len(squares) // 10, 8))])
    return float(min(1.1 * parts.mean() ** 2 / ((parts**2).mean() + 1e-300), 1.0))


@cache
def _library() -> tuple[Array, Array]:
    """Return the errors' models and their log prior weights.

    A model is φ1, φ2, a white part and the length of a moving sum.
    """
    first = np.tanh(np.arange(-1.0, 2.55, 0.06))
    second = np.tanh(np.r_[-1.5:-0.1:0.13, 0.15:0.8:0.13])
    slow, white = np.meshgrid(first[first > 0.4][::2], 2.0 ** np.arange(-1, 7.5, 0.7))
    a, b = np.meshgrid(first[::2], second)
    box, floor = np.meshgrid(np.r_[2:8, 8:32:2], [0.003, 0.05])
    families = [
        (0.55, [[0], [0], [0], [1]]),
        (0.3, [first, 0 * first, 0 * first, 1 + 0 * first]),
        (0.1, [a * (1 - b), b, 0 * b, 1 + 0 * b]),
        (0.02, [slow, 0 * slow, white, 1 + 0 * slow]),
        (0.03, [0 * box, 0 * box, floor, box]),
    ]
    models = [np.reshape(family, (4, -1)) for _, family in families]
    priors = [
        np.full(m.shape[1], share / m.shape[1])
        for m, (share, _) in zip(models, families, strict=True)
    ]
    return np.hstack(models), np.log(np.concatenate(priors))


def _spectra(frequencies: Array, models: Array) -> Array:
    first, second, white, box = models[:, :, None]
    gain = 1 + first**2 + second**2 - 2 * first * (1 - second) * np.cos(frequencies)
    summed = (np.sin(box * frequencies / 2) / np.sin(frequencies / 2)) ** 2 / box
    return summed / (gain - 2 * second * np.cos(2 * frequencies)) + white


def _posterior(
    means: Array, counts: Array, frequencies: Array, cuts: Array, edges: Array
) -> tuple[Array, Array]:
    """Return the chance of each cut and model, and the model's scale there."""
    models, prior = _library()
    spectra = _spectra(frequencies, models)

    def above(values: Array) -> Array:
        return np.cumsum((values * counts)[..., ::-1], axis=-1)[..., ::-1][..., cuts].T

    total = above(np.ones(len(means)))[:, None]
    scales = above(means / spectra) / total
    costs = total * (np.log(scales) + 1) + above(np.log(spectra))
    # Below the cut, each half octave has the variance that it shows, but no less than the errors'.
    octave = np.floor(2 * np.log2(np.maximum(edges[:-1], 2) / 2) + 0.3).astype(int)
    octave = np.maximum(octave, 2) - 2
    for row, cut in enumerate(cuts):
        starts = np.flatnonzero(np.diff(octave[:cut], prepend=-1))
        if cut:
            size = np.add.reduceat(counts[:cut], starts)
            shown = np.add.reduceat((means * counts)[:cut], starts) / size
            noise = np.add.reduceat(spectra[:, :cut] * counts[:cut], starts, axis=1) / size
            variance = np.maximum(shown, noise * scales[row, :, None])
            free = (np.log(variance) + shown / variance) @ size + tuning.TREND_PRICE * len(starts)
            # Or the trend falls off as a cubic spline's does.
            falling = spectra[:, cut, None] * (0.75 * frequencies[cut] / frequencies[:cut]) ** 4
            variance = (spectra[:, :cut] + falling) * scales[row, :, None]
            spline = (np.log(variance) + means[:cut] / variance) @ counts[
                :cut
            ] + 1.5 * tuning.TREND_PRICE
            costs[row] += np.minimum(free, spline)
        # Only white noise shows clearly enough to leave a trend so many frequencies.
        costs[row, 1:] += 1e6 * (edges[cut] > max(edges[-1] / 8, 20, edges[0]))
    # What lasts for much of the series is better called trend.
    memory = spectra.max(axis=1) / np.average(spectra, axis=1, weights=np.diff(edges))
    logs = prior - costs / 2 - tuning.MEMORY_PRICE * np.minimum((memory - 1) / edges[-1], 0.5)
    chance = np.exp(logs - logs.max())
    return chance / chance.sum(), scales


def _mean_process(chance: Array, scales: Array, cuts: Array, count: int, first: int) -> Process:
    """Return the process whose log spectrum is the mean, with the df of its spread."""
    cut, model = np.nonzero(chance > 1e-3 * chance.max())
    weights, lags = chance[cut, model] / chance[cut, model].sum(), min(count, sizes.MAX_LAG)
    used, place = np.unique(model, return_inverse=True)
    # The `first` frequency stands for those below it, about which the series says nothing.
    grid = np.maximum(np.linspace(0, np.pi, lags + 1), np.pi * first / count)
    logs, levels = np.log(_spectra(grid, _library()[0][:, used])), np.log(scales[cut, model])
    mean = np.bincount(place, weights) @ logs + weights @ levels
    # A smooth feels the frequencies that its trend takes.
    felt = int(np.clip(weights @ cuts[cut] / 2 * lags / count, 0, lags))
    spread = float(np.cov(logs[place, felt] + levels, aweights=weights, ddof=0))
    autocov = np.fft.irfft(np.exp(mean))[:lags]
    return Process(autocov, count, float(max(2 / (spread + 1e-9), 6)))


def find_seasonality(series: Array, steps: Array, trust: Array) -> Array | None:
    """Return the pattern at each time, if there clearly is one.

    `steps` numbers the times on their regular grid, so that a gap does not break it. Each
    time counts by its `trust`, of at most 1.
    """
    count, best, found = len(series), 0.0, 0
    some = slice(min(count, sizes.LARGE_ROWS))
    if count < 12 or not np.diff(series[some], 3).std() > 1e-12 * np.abs(series[some]).max():
        return None
    series = series - series.mean()
    information, times = evenness(series[some]), trust[some].mean()
    for period in range(2, max(min(7, count // 4), min(tuning.LONGEST_PERIOD, count // 10)) + 1):
        _, rest, left = _pattern(series[some], steps[some], trust[some], period)
        gain = times * len(rest) * np.log((rest @ rest + 1e-300) / (left @ left + 1e-300))
        gain = gain * information - 2 * (period - 1) * np.log(len(rest)) - 10
        if gain > best:
            best, found = gain, period
    return _pattern(series, steps, trust, found)[0] if found else None


def _pattern(series: Array, steps: Array, trust: Array, period: int) -> tuple[Array, Array, Array]:
    """Return a pattern, whose size may follow the level, and the swings with and without it."""
    box = np.convolve(np.ones(period), np.ones(2 - period % 2))
    half, phase = len(box) // 2, steps % period
    inner = slice(half, len(series) - half)
    level = np.pad(np.convolve(series, box / box.sum(), "valid"), half, "edge")
    rest, pattern, root = (series - level)[inner], np.zeros(len(series)), np.sqrt(trust[inner])
    for column in (np.ones(len(series)), level - np.average(level, weights=trust)):
        own = column[inner] * root
        products = np.bincount(phase[inner], (rest - pattern[inner]) * root * own, period)
        slopes = products / (np.bincount(phase[inner], own * own, period) + 1e-300)
        pattern += (slopes - slopes.mean())[phase] * column
    return pattern, rest * root, (rest - pattern[inner]) * root
