"""The statistical constants that were set by simulation or on real data, each with its reason."""

# The default window

# Inside the data, the ridge shrinks a quadratic coefficient by about this share.
DAMPING = 0.15
# On precise rows only this share of the ridge is left.
FAINT = 1e-4
# The corrected fit's span is at most this share of the fit's, which removes most of the bias.
NARROWING = 0.66
# A floor is found for equal weights, and a kernel that falls to 0 needs this share more room.
# Past AMPLE_ROWS at each place it needs less, so that the fit can follow their means.
FLOOR_ROOM, AMPLE_ROWS = 0.3, 10
# A gap wider than this share of the window at one of its edges would leave a fit one-sided.
GAP = 0.71

# The default selector

# The penalty is 2k + MARGIN √k. Chance moves the criterion by a multiple of √k, and the margin
# keeps it from choosing a wiggle.
MARGIN = 3.5
# A cell's misfit counts only linearly past this many standard errors, as in Huber's loss.
HUBER = 4.0
# Rows that are dependent at short range gain a little, over DIFFUSE_GAIN, from each of many degrees
# of freedom all along the curve. Past ORDINARY_DF, such a fit may have only DF_LEEWAY times those
# that earn STRICT_PENALTY.
DIFFUSE_GAIN, ORDINARY_DF, DF_LEEWAY, STRICT_PENALTY = 2.2, 20.0, 1.6, 5.0
# A flat minimum is jumpy, so windows are averaged under exp(-criterion / TEMPERATURE), evenly in
# log(df - least df + DF_OFFSET).
TEMPERATURE, DF_OFFSET = 4.0, 0.8
# Past this rise in the criterion, a window belongs to another dip.
BARRIER = 24.0
# Along a curve, a degree of freedom costs the first on the local path, and the second when that is
# judged against the best single window. The rung moves by this variance for each one passed.
LOCAL_PENALTY, GAIN_PENALTY, RUNG_RATE = 3.5, 3.0, 15.0
# A surface's window is round unless it is over the first number of times wider along one predictor
# than along another, and by the second it spans the whole range. Each octave has a price.
ASPECTS, OCTAVE_PRICE = (1.2, 16.0), 2.0
# A widened window reaches past the rows, so they grow only with this power of its volume.
FILLED_POWER = 0.6
# Rows are precise if about this share of their variation cannot be predicted from the others.
# Past the second number of rows, the usual window must also be clearly worse.
PRECISE, FEW_PRECISE = 0.12, 100

# Rows whose dependence multiplies a smooth's variance by more than this differ too little from
# their neighbours to show a signal that cells hide.
DEPENDENT = 1.05

# Variances

# The variance function's window holds this multiple of √n rows, which keeps it steady.
VARIANCE_NEIGHBOURS = 5.0
# Beside a point mass small residuals are mere chance, so this many rows at the pooled variance
# join each neighbourhood.
POINT_MASS_ROWS = 12.0
# Among few counts that are not clearly overdispersed, a dispersion of 1 counts as so many df.
FAMILY_DF = 3.0
# Among so few values an offset cannot be told from the curve; nor need it be among the second
# number, if each has twice as many rows as there are values.
FEWEST_VALUES, FEW_VALUES = 12, 30
# A place with over so many times the rows of the others, on average, is a heap.
HEAPED = 20
# A robust fit's window that keeps less than this share of its information has been emptied.
EMPTIED = 0.02

# Series

# In units of -2 log-likelihood, the price of each half octave of frequencies given to the trend.
TREND_PRICE = 4.0
# In log prior weight, the price of a memory as long as the series, which is better called trend.
MEMORY_PRICE = 20.0
# A band of frequencies counts as at most so many, since no simple spectrum fits them all.
MOST_IN_BAND = 40
# A longer cycle than this is signal, for the curve to follow.
LONGEST_PERIOD = 13

# Bands and tests

# After selection, a band is built as if for so many curves.
SELECTED_CURVES = 1.6
# Where rows crowd, a mean slope's unclear squared bias is at most this multiple of its variance.
UNSEEN_BIAS = 4.0
# The share of a test's level that goes to linear effects, so that it has nearly OLS's power.
# An interaction is less often a plain product, which gets the second.
LINEAR_SHARE, PRODUCT_SHARE = 0.75, 0.5
# Groups' curves often differ in shape, so there each test has this share of the last one's level.
SHAPE_SHARE = 0.55
# Nested sums of scores are correlated, which takes this share off Šidák's correction.
NESTING = 0.42
# Cuts a density's ratio of bias to standard error to about a quarter, or less in more dimensions.
UNDERSMOOTHING = 0.6

# Densities

# So many rows, spread evenly, join each window; a lone row would otherwise fit a spike.
FLAT_ROWS = 0.25
# This multiple of n^0.6 rows shows how the values end.
END_ROWS = 1.7
# A value with more than this many times the rows of its neighbours is a point mass.
HEAP = 4
# Fewer distinct values than this, with many rows each, are the brackets of a question.
BRACKETS = 30
# Heaps are rounded alike if one has at least this share of the other's rows.
LIKE_HEAP = 0.66
# The widest window is this multiple of the distance that holds a third of the rows, and follows
# that distance to this power; Abramson's half would undersmooth the peaks.
WIDEST_DENSITY, DENSITY_LAW = 3.0, 0.3
# On the local path a degree of freedom counts as this share of a regression's, or peaks are cut.
DENSITY_DF_SHARE = 0.75
# In log-likelihood, the prices of an edge and of a logarithmic scale, which keep a smooth tail from
# getting either; an end at a round number is likelier, and costs up to the last less.
EDGE_PRICE, LOG_PRICE, ROUND_DISCOUNT = 4.0, 1.0, 3.3
# Intervals are built on this share of the bandwidth, and on at most the second in those distances.
CURVE_UNDERSMOOTHING, WIDEST_CORRECTED = 0.55, 0.6
# Where only r rows lie beyond a point, its logarithm may be too high by TAIL_ROWS / (r + 1).
TAIL_ROWS = 2.5
# After selection, a band is built as if for so many curves.
DENSITY_CURVES = 1.5
# Rows are a chain only if neighbours have this correlation in rank, or in distance from the median.
# Surveys that are filed by region show less.
CHAIN_CORRELATIONS = 0.2, 0.1
# A peak must stand this many standard errors above its dip to be a mode.
MODE_ERRORS = 1.5

# Discontinuities

# The estimated square of the bias is joined by this multiple of its variance, so that a curvature
# near 0 by chance does not give a huge window. It is Calonico, Cattaneo and Titiunik's.
BIAS_REGULARISATION = 3.0
# A selected window holds so many rows for each coefficient, or its residuals tell too little.
ROWS_PER_COEFFICIENT = 5
# Fewer will do for a histogram with one bin to a value, since its variance is known.
BINS_PER_COEFFICIENT = 2
# Scores beyond this multiple of a side's 90th percentile would decide its global polynomial.
FAR_SCORES = 3.0
# For selection, the effect is halved where the first stage is 2 standard errors from 0.
WEAK_SHRINKAGE = 4.0
# An approximate leverage stops here, so that one residual cannot decide a variance.
MOST_LEVERAGE = 0.8
# From so many rows to a value, what tied rows share is worth estimating.
TIED_ROWS = 1.5
# That takes so many values on each side beyond those which the polynomial can fit.
SPARE_VALUES = 4
# They are sought in this multiple of the window. In a smaller one, the misfit can hide by chance.
CHECKING_WIDTH = 3.0
# With no more values than this in its window, the bias is too poorly known to be estimated any
# further out than the effect is.
FEW_SCORES = 40
# The density test cuts even a short side into so many bins, which its selector needs.
LEAST_BINS = 20
# With fewer rows than this on a side, a dummy marks some extreme rows, and not a jump.
STEP_ROWS = 5
# With fewer clusters, a summary warns that standard errors are unreliable.
FEW_CLUSTERS = 20
# Weights are no precisions if counting the rows by them raises the mean square by this factor.
HEAVY = 1.1
# With fewer clusters near the cutoff, even the t distribution cannot make up for the variance.
FEW_CUTOFF_CLUSTERS = 6

# Additive models

# This multiple of n^-0.27 is a span that is narrower than most curves need, for the first fit.
PILOT_SPAN = 2.6
# A row's squared residual is joined by this many rows at the pooled variance: in general, and under
# sampling weights, where it misleads.
POOLED_PULL = 0.1, 0.02
# So many more rows join it for each unit of leverage, since few neighbours then average it.
LEVERAGE_PULL = 5.0
# On the scale of a logit or a log, a default window has at least this information; what its rows
# lack is made up by the curve's straight line. A stretch without events would have no finite fit.
LEAST_INFORMATION = 1.0
# As a control, time has this share of the window that suits another predictor, since what is
# smoothed away is bias in that one's effect. A predictor whose noise is under the second share of
# its variance is a function of time, and needs no control.
CONTROL_NARROWING, NOISELESS = 0.7, 0.003
# Backfitting is steady while it magnifies no combination of the curves by more than this, which is
# a correlation of 0.9 between two. At twice this, symmetric smoothers have taken over.
CONCURVITY = 10.0
# With its margins, an interaction has at least this multiple of a quadratic's degrees of freedom.
# With fewer it is a plain product, whose intervals allow for no other.
INTERACTION_DF = 1.4
# The sizes of a knot's weights add up to about 3 in a corner. Past this, its window is widened.
WILD_WEIGHTS = 5.0
# The check loss is smoothed so much that its bias is about this share of a standard error.
BLUR_BIAS = 0.15
# A quantile that is past a limit by this share of its tail tells nothing of the terms. Its rows
# keep this much weight, which draws the curve there and barely moves a coefficient.
CENSORED_REACH, CENSORED_WEIGHT = 0.3, 0.005
# A quantile needs so many rows beyond it: in all, and in each default window.
ROWS_BEYOND = 5
# An estimate with k rows beyond it is not linear in them, and its variance is this over k more.
FEW_BEYOND = 2.0
# A default window's corrected fit is so much narrower for a quantile than for a mean.
QUANTILE_NARROWING = 0.8

# Monotone curves

# The corners of a projection are rounded over about so many nodes, of 40 to a window.
CORNER_NODES = 2.0
# In a default window, the curve that is projected lies this far from the fit to the corrected fit.
MONOTONE_FINER = 0.6
