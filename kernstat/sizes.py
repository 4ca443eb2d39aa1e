"""Every size at which the method changes, or a job is refused, each with its reason.

The sizes of blocks and of probes, which change no method, stand beside their loops.
"""

# Limits

# More rows than this would need tens of gigabytes.
MAX_ROWS = 100_000_000
# One pass over more (point, row) pairs than this would take minutes.
MAX_PAIRS = 2e11
# By the number of predictors, the most rows at which a surface is interpolated, in many minutes.
MAX_MESH_ROWS = {5: 1_000_000, 6: 300_000}
# The local fits of a density are dense in its cells, of which a given bandwidth may need too many.
MAX_DENSITY_CELLS = 4000
# An additive model's equations are dense in the knots of all its curves.
MAX_ALL_KNOTS = 6000

# Rows past which an exact method gives way to cells

# Dense n × n algebra, and refitting linear terms for each candidate, take under a second.
SMALL_ROWS = 2000
# A coarse smoother of up to so many cells is still taken as a dense matrix.
DENSE_ROWS = 3000
# Tests need small-sample corrections, and linear terms correlate with the curve, only up to here.
MEDIUM_ROWS = 4000
# A surface or a local likelihood costs each point its window, so all rows are fitted only to here.
EXACT_ROWS = 10_000
# From here on a sample, or a rough fit, tells a nuisance quantity as well as all the rows do.
LARGE_ROWS = 20_000
# Past this, work on the rows is worth threads, and small corrections are not worth a pass.
HUGE_ROWS = 100_000

# Cells, each of which should be small beside the narrowest window that it serves

# The default selector starts on this many for a curve, and on twice as many for a surface. Named
# criteria, whose very minimum is wanted, take twice as many again.
SEARCH_CELLS = 256
# Up to so many pairs of cells in a window, several windows at once beat a sweep of each.
LADDER_PAIRS = 100_000
# Each group needs some of its own, up to a number whose pairs are still quick.
GROUP_CELLS, MAX_SEARCH_CELLS = 24, 5000
# Folds cut across cells, and local bandwidths need detail everywhere.
FINE_CELLS = 2048
# The variance function's window holds some tens of these.
VARIANCE_CELLS = 1024
# So many to each window of a surface, for each predictor, keep δ2.
DELTA_CELLS = 40
# The tests' 64 cosines are nearly constant in so many runs of ranks, or cells of a surface.
TEST_RUNS, TEST_CELLS = 400, 4096
# So many to a window keep the correlations of a band, and the likelihood to about 1e-7.
BAND_CELLS, LIKELIHOOD_CELLS = 64, 300
# So many to a window, for each predictor, keep a surface's sandwich to a few percent.
SANDWICH_CELLS = 200
# A density of one variable has this many in its bulk, or 3 or 9 times more if it needs them.
DENSITY_CELLS = 96
# Dependence in a density's rows is measured on the first HUGE_ROWS, summed in so many blocks.
CHAIN_BLOCKS = 1024
# Past so many pairs of a point and a row, which take seconds, a joint density is computed on cells;
# the default, which no peer's numbers bind, from the second.
DENSITY_PAIRS, ROUGH_DENSITY_PAIRS = 5e9, 1e8
# Joint densities are cross-validated on at most so many rows, at a cost of their square.
CV_ROWS = 800
# A curve of an additive model has KNOTS times the fourth root of its rows, counted as 10,000 or
# more, which keeps interpolation well under a standard error. Past KNOTS_SHARED curves each has
# fewer, and for a narrow window more, up to MAX_KNOTS.
KNOTS, KNOTS_SHARED, MAX_KNOTS = 5.0, 4, 1000
# The equations of the surfaces in a sum take seconds with the first number of knots, and a minute
# with the second, to which they go only for an error that cannot be accepted.
QUICK_SURFACE_KNOTS, MAX_SURFACE_KNOTS = 2000, 4000
# A curve of time is a control for at most so many predictors, each of which costs a selection.
CONTROLS = 5
# One curve beside linear terms has at least so many, which keep it close to the fit on the rows.
LONE_KNOTS = 400
# Knots lose twice the digits that collinear columns cost, too many past this variance inflation.
MOST_INFLATION = 1e9
# Each exact local quantile costs a pass over the rows. Past so many, knots serve.
QUANTILE_POINTS = 1000

# Points at which something that changes slowly is computed, for the others to borrow

# A sandwich costs each point the rows of its window; this many pairs take about a second.
SANDWICH_PAIRS = 2e8
# So many products of a row and a moment take a second or two. Past them, fits at given points use
# cells.
SURFACE_WORK = 4e10
# Past so many contrasts times rows, each is averaged over cells: so many points for all levels.
DENSE_CONTRASTS, LEVEL_POINTS = 4e6, 5e4
# A sample of so many steps gives the length of a tube, and of points the maximum on a surface.
TUBE_STEPS, BAND_POINTS = 3000, 1500
# On large data, a sample of so many curves gives the length of them all.
TUBE_CURVES = 12
# Past so many curves, one simulation is quicker than a tube for each.
BAND_CURVES = 64
# A band's grid looks smooth with the first, and the second bounds its cost.
GRID_POINTS, MAX_GRID_POINTS = 201, 4001
# So many places, compared with their neighbours, show what tied rows share.
COMPARED_PLACES = 1500
# The serial process of so many groups stands for that of all.
SERIAL_GROUPS = 8
# The totals of a design at each time have at most so many entries; past that, times form blocks.
SERIES_TOTALS = 1 << 22
# No model of the errors remembers further back than this.
MAX_LAG = 4096
# So many random sums of clusters estimate their effect on the criterion to a fifth.
UNIONS = 48

# On each side of a cutoff, so many means of rows give a wide polynomial, or a histogram, in full.
CUTOFF_CELLS = 2000

# Dask frames

# The sample that a model is built on. A frame with no more rows is simply fitted in memory.
SAMPLE_ROWS = 10_000
# A curve is summed in so many cells, and each further predictor, up to the limit, doubles them.
PARTITIONED_CELLS, MAX_PARTITIONED_AXES = 8192, 3
# Spans are measured among so many evenly spaced quantiles: on a line, and on a surface.
RULER_ROWS = 1 << 20, 1 << 17
# A partition sends matrices that are dense in the knots of all the curves, and in the levels.
PARTITIONED_KNOTS, MAX_PARTITIONED_LEVELS = 800, 2000
# Clusters are merged at random into between the first two numbers, which leaves standard errors
# good to 1.3% and 0.6%, so that their table has about as many entries as the third.
CLUSTER_TABLE = 3000, 16_384, 4_000_000
# The clusters' scores for one smooth are kept at so many knots, or more if its window needs them.
SCORE_KNOTS = 40
# A density keeps so many distinct values as they are, and past that takes as many cells: for all
# its levels together, and at least for each.
ALL_VALUES, LEVEL_VALUES = 1 << 16, 1024
# Each side of a cutoff has as many cells, within a range, as hold so many products of its columns,
# which are dense in the covariates. So many of its nearest scores show how rows are tied.
JUMP_CELLS, JUMP_PRODUCTS, JUMP_SCORES = (600, 6000), 1 << 21, 8192
MAX_JUMP_COVARIATES = 100

# Engines

# Past so many pairs of a point and a row, a surface is worth compiling; a curve, past HUGE_ROWS.
PLAIN_PAIRS = 5000**2
# In passes of that size: the least that any pass in NumPy costs, and how many take about as long as
# loading compiled code, and as compiling it. Small fits then run 2 to 9 times as fast.
PLAIN_PASSES = 0.03, 12, 200
# Up to so many levels of the smaller absorbed factors are solved directly, in about a second.
DENSE_LEVELS = 1500
# From so many linear columns, their products are quicker as blocks than row by row.
WIDE_COLUMNS = 8
# So few rows are not worth searching by a tree.
TREE_ROWS = 512
# A predictor with fewer values than this is discrete.
DISCRETE_VALUES = 100
# Below these sizes windows are quickly found again, and above them they take too much memory.
KEPT_WINDOWS = range(HUGE_ROWS, 2_000_000)

# A fit without its rows: the most knots of its values, and of their covariance; and the knots
# times rows up to which that comes from the rows themselves, and not from cells.
STORED_KNOTS, STORED_JOINT, STORED_PAIRS = 30_000, 2500, 1e7
