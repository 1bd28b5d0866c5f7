# `make docs` writes this file from the headers in sql/.
# ruff: noqa
# fmt: off
from collections.abc import Sequence
from typing import Any
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from bayesql import spark as spark
from bayesql.functions import Table
from bayesql.errors import BayesqlError as BayesqlError
from bayesql.statistic import blb_statistic as blb_statistic
from bayesql.connection import connect as connect
from bayesql.connection import install as install
from bayesql.plotting.plot import plot as plot
from bayesql.connection import register as register
from bayesql.runner import run as run
from bayesql.connection import uninstall as uninstall
__version__: str

def ab_scorecard(
    source: Table,
    arm: Any,
    metrics: Any,
    control: Any = None,
    allocation: Any = None,
    group_by: Sequence[str] = (),
    level: float = 0.95,
    shrink: bool = False,
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """The arms of an experiment compared on several metrics, in one scan of source.
    metrics is a list of STRUCTs, whose fields are name, outcome and the options of ab_test that describe a metric, or a
    list of the names of boolean columns. level and shrink are the defaults of each metric. The other arguments are those
    of ab_test. decision allows for the number of metrics too.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: per segment, metric and arm: metric (its name, by default the outcome's), then the columns of ab_test.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: WITH landed AS (
         SELECT origin, arr_delay, arr_delay <= 15 AS on_time FROM flights WHERE dest = 'SJU' AND arr_delay IS NOT NULL
     )
     FROM ab_scorecard(
         'landed', 'origin',
         [{'outcome': 'on_time'}, {'outcome': 'arr_delay', 'model': 'mean', 'cap': 0.99, 'lower_is_better': true}],
         'EWR', allocation := MAP {'EWR': 0.18, 'JFK': 0.82}
     )
    """

def ab_test(
    source: Table,
    arm: Any,
    outcome: Any,
    trials: Any = None,
    model: Any = None,
    control: Any = None,
    allocation: Any = None,
    lower_is_better: bool = False,
    group_by: Sequence[str] = (),
    level: float = 0.95,
    prior_alpha: Any = None,
    prior_beta: Any = None,
    prior_shape: Any = None,
    prior_rate: Any = None,
    prior_mean: Any = None,
    prior_n: Any = None,
    prior_sd: Any = None,
    per: Any = None,
    covariate: Any = None,
    cap: Any = None,
    q: float = 0.5,
    margin: float = 0,
    shrink: bool = False,
    independent_trials: Any = None,
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """The arms of an experiment compared on one metric: estimates, lifts, probabilities and a decision.
    Takes one row for each randomised unit, or totals if trials names a column. A NULL arm is skipped; a NULL outcome is
    an error. control is the arm that the others are compared with. allocation maps each arm to its planned share; the
    default is equal shares. group_by lists the segments' columns. A segment may have 1,000 arms.
    model is 'rate' (booleans or successes), 'count' (events; trials is the exposure), 'mean' (any numbers), 'revenue'
    (mostly zero, never negative, heavy-tailed) or 'quantile' (the quantile q). The default is 'rate', or with per,
    covariate or cap, 'mean'.
    per names the denominator of a ratio metric, sum(outcome) / sum(per). covariate names a column from before the
    assignment, to reduce the variance (CUPED). cap limits outcomes to that quantile of the segment's non-zero ones.
    margin is the relative loss that is tolerable. shrink pools the lifts of the segments partially.
    independent_trials is true if rows are totals of randomised units, false if they are units; NULL infers it.
    Priors: prior_alpha and prior_beta for rate and for revenue's conversion, as in beta_posterior; prior_shape and
    prior_rate for count, as in poisson_posterior; prior_mean, prior_n and prior_sd for mean, as in normal_posterior.
    The default for rates, counts and revenue adds at most one event, towards the pooled rate.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: per segment and arm: arm, n, estimate, lower, upper, prob_best, prob_beats_control, expected_loss (the
     expected shortfall from the best arm), lift (diff over the control's absolute value), lift_lower, lift_upper,
     srm_p_value (the test of the arms' sizes against the allocation), sd, observed (with no prior or covariate),
     diff (the arm less the control), diff_lower, diff_upper, decision (better, worse, non_inferior or inconclusive;
     valid at every look, over all the rows of the result), note.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: WITH landed AS (
         SELECT origin, arr_delay <= 15 AS on_time FROM flights WHERE dest = 'SJU' AND arr_delay IS NOT NULL
     )
     FROM ab_test('landed', 'origin', 'on_time', control := 'EWR', allocation := MAP {'EWR': 0.18, 'JFK': 0.82})
    """

def bag_of_words(
    source: Table,
    id: Any,
    text: Any,
    weighting: str = 'count',
    fit_on: Table = None,
    n: float = 1,
    group_by: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """The words of each document, with a weight for each: a sparse matrix, in long form.
    weighting is 'count', 'binary' or 'tf_idf'. TF-IDF is scikit-learn's: the count times
    1 + ln((1 + documents) / (1 + documents with the term)), scaled so that each document's squares sum to 1.
    fit_on names the table that gives the vocabulary and those document counts, such as the training rows; other
    words are dropped. n := 2 counts pairs of words instead. Rows that share an id are one document.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    fit_on: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: id, term, weight.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: FROM bag_of_words('planes', 'tailnum', 'engine', weighting := 'tf_idf')
    """

def blb_forest(
    source: Table,
    formula: Any,
    trees: float = 500,
    min_leaf: float = 1,
    group_by: Sequence[str] = (),
    cluster: Any = None,
    key: Any = None,
    level: float = 0.95,
    seed: float = 0,
    subsets: Any = None,
    subset_size: Any = None,
    resamples: Any = None,
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """A random forest classifier on each of a few disjoint subsets of each group. Score it with blb_predict.
    Each tree takes an ordinary bootstrap of its subset. A text column that looks like an identifier is rejected.
    The formula is blb_lm's, without interactions, which trees find themselves. Rows with a NULL in a column used are
    skipped. trees is the number for each subset; resamples is another name for it. min_leaf is the minimum number of
    rows in a leaf. By default there are up to 10 subsets of about n^0.7 rows, from 2,200 to 11,000, and a group of under
    4,000 rows is one subset. cluster keeps related rows in one subset and resamples them together. key makes sampling a
    large table cheap. level is blb_predict's default.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the model, one row for each tree: the keys, subset, tree, n, n_missing, subset_size, note, response,
     classes, and then what blb_predict and forest_importance need.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: SELECT subset, count(*) AS tree_count, any_value(classes) AS classes
     FROM blb_forest('iris', 'Species ~ .', trees := 50) GROUP BY subset
    """

def blb_glm(
    source: Table,
    formula: Any,
    family: str = 'binomial',
    modelled_class: Any = None,
    group_by: Sequence[str] = (),
    cluster: Any = None,
    key: Any = None,
    level: float = 0.95,
    seed: float = 0,
    subsets: Any = None,
    subset_size: Any = None,
    resamples: Any = None,
    weight: Any = None,
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """A logistic or Poisson regression for each group, with robust standard errors and bootstrap intervals.
    family is 'binomial' (log odds) or 'poisson' (log rate). A binomial response is boolean, 0 or 1, a proportion whose
    weight is its number of trials, or text with two values. The later value in sort order is modelled, unless
    modelled_class names one to set against all the rest.
    A term that predicts the response perfectly has no finite estimate: it gets NULL and a note.
    The formula, without absorbed effects, and the other options are blb_lm's.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the model, as from blb_lm but with no (sigma). modelled_class states whose probability is modelled.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: SELECT term, estimate, lower, upper, modelled_class FROM blb_glm('penguins', 'sex ~ body_mass_g + species')
    """

def blb_lm(
    source: Table,
    formula: Any,
    group_by: Sequence[str] = (),
    cluster: Any = None,
    key: Any = None,
    level: float = 0.95,
    seed: float = 0,
    subsets: Any = None,
    subset_size: Any = None,
    resamples: Any = None,
    weight: Any = None,
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """A linear regression for each group, with robust standard errors and bootstrap intervals.
    The formula is R's: 'y ~ a + b', with a * b, a:b, a / b, (a + b + c)^2, . for all other columns, - x, - 1, and
    "quoted names". Its functions are log, log2, log10, log1p, sqrt, exp, abs, logit, I, poly, factor (or C) and offset.
    'y ~ x | firm + year' absorbs fixed effects. Text, boolean and enum columns are factors. Rows with a NULL in a column
    used, or outside a function's domain, are skipped.
    The estimates are the least-squares fit to all rows. Intervals assume neither normal errors nor constant variance.
    weight names a column of weights, as in R. cluster names a column whose equal values mark related rows, or is a list
    of two. key names a unique column, which then selects the bootstrap's sample. subsets, subset_size and resamples (of
    each subset) override the bootstrap's defaults.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the model, one row for each term, (Intercept) and (sigma) included: the keys, term, estimate, std_error,
     lower, upper, n, n_missing, note, and then what blb_predict and regression_summary need.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: SELECT term, estimate, lower, upper FROM blb_lm('trees', 'log(Volume) ~ log(Girth) + Height')
    """

def blb_predict(
    source: Table,
    model: Table,
    group_by: Sequence[str] = (),
    level: Any = None,
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """The expected value or probability of each row under a model from blb_lm, blb_glm or blb_forest, with an interval.
    The interval is a confidence interval for the mean or the probability, not a range for one new response.
    Pass the group_by that the model was fitted with. level is the model's own unless given. A forest needs Python.
    A row that cannot be scored is kept, with NULLs and a note: its group has no model, a column that the model uses is
    NULL, or a regression has not seen its level, or its data say nothing of that combination of values.
    As after any join, the rows may come in another order.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    model: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the source's rows, plus estimate, lower and upper. Classifiers add predicted (text), predicted_probability
     and probabilities, a MAP by class; their estimate is the probability of the modelled class or, with more than two,
     of the predicted one. Forests add intervals, a MAP from class to lower and upper. What does not apply is NULL.
     note comes last.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: WITH model AS (FROM blb_lm('trees', 'Volume ~ Girth'))
     SELECT Girth, Volume, estimate, lower, upper FROM blb_predict('trees', 'model') ORDER BY Girth, Volume LIMIT 5
    """

def blb_summary(
    source: Table,
    value: Any,
    stat: str = 'mean',
    q: Any = None,
    other: Any = None,
    group_by: Sequence[str] = (),
    key: Any = None,
    level: float = 0.95,
    seed: float = 0,
    cluster: Any = None,
    subsets: Any = None,
    subset_size: Any = None,
    resamples: Any = None,
    fixed_count: bool = False,
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """A statistic of each group with its bootstrap interval, for tables, views and files larger than memory.
    stat is mean, sum, sd, median, quantile (with q), ratio, corr or diff; the last three take their second column
    as other. cluster names the column that keeps related rows together. key has no effect. The remaining options are
    those of blb_mean and blb_sum. It resamples with Python, and is a closed form without. The source may be read
    several times.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: per group, estimate (exact, from all rows), std_error, lower, upper, n (rows used), note.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: FROM blb_summary('flights', 'arr_delay', group_by := ['origin'], cluster := 'tailnum') ORDER BY origin
    """

def calibration_curve(
    source: Table,
    is_positive: Any,
    score: Any,
    bins: float = 10,
    strategy: str = 'uniform',
    cluster: Any = None,
    level: float = 0.95,
    group_by: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Returns the observed rate of positives in each bin of predicted probability, with an interval.
    A score is calibrated where mean_score lies between lower and upper. Use scores of rows that the model was not
    fitted to, such as those of nb_cross_predict. strategy is 'uniform', for bins of equal width, or 'quantile', for bins
    of equal count. cluster names a column whose rows are not independent, such as a user. Rows with a NULL or NaN are
    skipped. The interval is Clopper and Pearson's.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: a row for each bin that has rows: the keys, bin (from 1), mean_score, n, estimate, lower, upper.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: WITH scored AS (SELECT arr_delay > 15 AS late, 1 / (1 + exp(2 - 0.1 * dep_delay)) AS risk FROM flights)
     FROM calibration_curve('scored', 'late', 'risk', bins := 5)
    """

def classification_report(
    source: Table,
    label: Any,
    predicted: Any,
    group_by: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Returns the precision, recall and F1 of each class. Rows where either column is NULL are skipped.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: a row for each class that is true or predicted: the keys, class, precision (NULL if it is never predicted),
     recall (NULL if it is never true), f1, n (rows where it is true), n_predicted.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: WITH scored AS (SELECT arr_delay > 15 AS late, dep_delay > 15 AS predicted FROM flights)
     FROM classification_report('scored', 'late', 'predicted')
    """

def confusion_matrix(
    source: Table,
    label: Any,
    predicted: Any,
    group_by: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Returns the number of rows for each pair of true and predicted class. Rows where either column is NULL are skipped.
    A group can have at most 2,000 classes.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: a row for each pair of a group's classes, zeros included: the keys, actual, predicted, n.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: WITH scored AS (SELECT arr_delay > 15 AS late, dep_delay > 15 AS predicted FROM flights)
     FROM confusion_matrix('scored', 'late', 'predicted')
    """

def eb_shrink(
    source: Table,
    successes: Any,
    trials: Any,
    covariates: Sequence[str] = (),
    threshold: Any = None,
    group_by: Sequence[str] = (),
    level: float = 0.95,
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Each item's rate, shrunk towards the rates of its group by empirical Bayes, from one row for each item.
    It fits a Beta prior to each group by maximum likelihood, and a mixture of Betas where one does not fit.
    The interval and the probabilities include the uncertainty of the fitted prior.
    covariates lists up to 50 numeric or boolean columns on which the logit of the prior's mean depends.
    With a threshold, prob_above is the probability that the item's rate exceeds it. Of the items with q_value at most
    0.05, 5% are expected to be below it. A row with NULL or impossible counts is kept, with a note,
    and left out of the fit. prefix goes before the names of the new columns.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the source's rows, plus raw_estimate, estimate (the posterior mean), lower, upper, alpha and beta (of the
     posterior), prior_alpha and prior_beta (of the best single Beta), prob_above, q_value, note.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: WITH routes AS (
         SELECT dest, count_if(arr_delay > 15) AS late, count(arr_delay) AS landed FROM flights GROUP BY dest
     )
     FROM eb_shrink('routes', 'late', 'landed', threshold := 0.25) ORDER BY estimate DESC NULLS LAST LIMIT 5
    """

def feature_scores(
    source: Table,
    label: Any,
    method: str = 'info_gain',
    features: Any = None,
    neighbors: Any = None,
    sample_size: float = 5000,
    seed: float = 0,
    key: Any = None,
    group_by: Sequence[str] = (),
    exclude: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """A score of each feature as a predictor of a label, best first.
    Higher is better, but for correlation, which keeps its sign.
    For classes, method is info_gain, gain_ratio, gini, mdl, relief or relieff; for a numeric label, correlation, mse
    (negated) or rrelieff. Numbers and times take their best split in two, and categories split by level. A row that
    lacks a feature is left out of that feature's score. The Relief methods also find features that matter only
    together. They compare each row with its nearest neighbors (by default 10, or fewer in a tiny group), within a
    seeded sample of sample_size rows of each group; key, a unique column, makes that sample cheaper.
    A category that looks like an identifier, or has too many levels for its rows, gets NULL and a note.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: feature, score, n (the rows used), note.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: FROM feature_scores('iris', 'Species', method := 'gain_ratio')
    """

def forest_importance(model: Table, group_by: Sequence[str] = (), *, con: DuckDBPyConnection | None = None) -> DuckDBPyRelation:
    """Each feature's fraction of the decrease in Gini impurity over all of a forest's splits.
    The measure favors features with many distinct values, and divides the decrease among correlated features.
    Pass the group_by that the model was fitted with.

    model: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the keys, feature and score, highest first. Scores add up to 1, or are all 0 if no tree has a split.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: WITH model AS (
       SELECT ['length', 'width'] AS features, [0.3, 0.1] AS importance, []::VARCHAR[] AS group_by, 1 AS format_version
     ) FROM forest_importance('model')
    """

def grid_posterior(
    source: Table,
    log_likelihood: Any,
    prior: Any = None,
    group_by: Sequence[str] = (),
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Posterior probabilities over a grid of parameter values, one grid point a row.
    log_likelihood names the column with the log likelihood of all the data at that point: sum a logpdf or logpmf over
    the observations. prior names a column of prior weights or densities, which need not sum to 1; without it, all points
    have the same prior. A row with a NULL in either is skipped.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the source's rows, plus probability, which sums to 1 in each group. It is NULL in a skipped row, and
     throughout a group where every point is impossible.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: WITH grid AS (SELECT value AS rate, binomial_logpmf(13, 100, value) AS fit FROM param_grid(0, 0.3, 0.05))
     FROM grid_posterior('grid', 'fit') ORDER BY rate
    """

def independence_test(
    source: Table,
    x: Any,
    y: Any,
    weight: Any = None,
    group_by: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Pearson's chi-square test and the Bayes factor for an association between two categorical columns.
    There is no continuity correction; p_value allows for sparse cells. log_bayes_factor is the natural logarithm for
    "related" over "independent", under flat Dirichlet priors: above 0 favors related, and 3 means odds of 20 to 1.
    weight names a column of counts, for data that is already counted. Rows with a NULL in x, y or weight are skipped.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: a row for each group: the group_by keys, chi_square, df, p_value, log_bayes_factor, n, n_missing, note.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: FROM independence_test('titanic', 'Sex', 'Survived', weight := 'Freq', group_by := ['Class']) ORDER BY Class
    """

def lag_embed(
    source: Table,
    value: Any,
    order_by: Any,
    dimension: Any,
    delay: float = 1,
    max_gap: Any = None,
    group_by: Sequence[str] = (),
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Each row's value with those before it, as one list: the usual input of a forecasting model.
    dimension is the length of the list, and delay the number of rows between its entries. NULL values stay in it.
    The list is NULL, with a note, where it would extend past the first row, across a gap longer than max_gap, or
    into rows that tie on order_by.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the rows, plus lags, newest first, and note.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: FROM lag_embed('air_passengers', 'passengers', 'month', 3)
    """

def nb_cross_predict(
    source: Table,
    label: Any,
    features: Any = None,
    folds: float = 5,
    laplace: float = 1,
    class_priors: Any = None,
    categorical: Sequence[str] = (),
    bernoulli: Sequence[str] = (),
    poisson: Sequence[str] = (),
    multinomial: Sequence[str] = (),
    text: Sequence[str] = (),
    weight: Any = None,
    cluster: Any = None,
    key: Any = None,
    seed: float = 0,
    group_by: Sequence[str] = (),
    exclude: Sequence[str] = (),
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Returns out-of-fold predictions: each row is classified by the naive Bayes model of the other folds.
    Use them to draw curves, to choose a threshold or to recalibrate, none of which may use a model's own training rows.
    It takes the arguments of nb_cross_validate, and draws the same folds. Rows with no label are scored too.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the rows, plus the columns that nb_predict adds, and fold, from 1.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: SELECT log_loss(Species, probabilities) FROM nb_cross_predict('iris', 'Species')
    """

def nb_cross_validate(
    source: Table,
    label: Any,
    features: Any = None,
    folds: float = 5,
    laplace: float = 1,
    class_priors: Any = None,
    categorical: Sequence[str] = (),
    bernoulli: Sequence[str] = (),
    poisson: Sequence[str] = (),
    multinomial: Sequence[str] = (),
    text: Sequence[str] = (),
    weight: Any = None,
    cluster: Any = None,
    key: Any = None,
    seed: float = 0,
    group_by: Sequence[str] = (),
    exclude: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Returns the accuracy and log loss of naive Bayes on held-out rows: each fold is scored by the model of the others.
    It takes the options of nb_fit. Folds are stratified by class and drawn by seed. cluster names a column whose rows
    must stay in one fold, such as a user. key names a unique column: folds then come from its hash, unstratified, which
    is faster on a large table. A weighted row is held out whole.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the keys, accuracy, log_loss, n (rows scored, or their weight), n_missing (rows with no label), note.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: FROM nb_cross_validate('iris', 'Species', folds := 150)
    """

def nb_explain(
    source: Table,
    model: Table,
    group_by: Sequence[str] = (),
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Splits the log odds of each row's predicted class over the runner-up among the features.
    A positive contribution favours the predicted class, and a skipped value gives 0. The contributions and
    prior_log_odds add up to the whole log odds. A row with no model, or a model with one class, gets NULLs.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    model: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the rows, plus contributions (a MAP from feature to log odds), prior_log_odds, explained_class (the
     predicted one), runner_up, and word_contributions: for text features, a list of STRUCT(log_odds, word, feature),
     largest first.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: WITH model AS (FROM nb_fit('penguins', 'species', features := ['island', 'body_mass_g']))
     SELECT DISTINCT island, explained_class, runner_up, contributions['island'] FROM nb_explain('penguins', 'model')
    """

def nb_fit(
    source: Table,
    label: Any,
    features: Any = None,
    laplace: float = 1,
    class_priors: Any = None,
    categorical: Sequence[str] = (),
    bernoulli: Sequence[str] = (),
    poisson: Sequence[str] = (),
    multinomial: Sequence[str] = (),
    text: Sequence[str] = (),
    weight: Any = None,
    group_by: Sequence[str] = (),
    exclude: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Fits a naive Bayes classifier to each group, in one pass.
    label is a column's name, or a formula that adds and removes columns, such as 'y ~ a + b' or 'y ~ . - id'.
    Numbers are Gaussian; text, booleans and enums are categorical. To model a column otherwise, list it in categorical,
    bernoulli (present if above 0), poisson, multinomial (counts that form one bag) or text (split by tokens). A listed
    column is a feature whether or not features names it, and '*' in a list stands for all features not listed elsewhere.
    NULL, NaN and infinity are skipped cell by cell. Dates and columns that look like identifiers are rejected by name:
    list them in exclude. laplace is added to every count. class_priors is 'uniform' or a MAP from each class to its
    prior probability; by default these are the classes' frequencies. weight names a column of frequency weights.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the model, a row for each class of each feature or level: the keys, feature, distribution, class_label,
     feature_level, n, mean, variance, probability, poisson_rate, note, and what nb_predict and nb_merge need
     (sum_squares, laplace, fixed_prior, feature_type, format_version). The rows whose distribution is 'prior' hold
     the classes' prior probabilities.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: FROM nb_fit('penguins', 'species', features := ['island', 'bill_length_mm'])
    """

def nb_merge(model: Table, other: Table, group_by: Any = None, *, con: DuckDBPyConnection | None = None) -> DuckDBPyRelation:
    """Returns the model of two models' data together, as if nb_fit had read both.
    Both must come from the same label, features and options. Groups, classes, levels and words may differ, and are
    matched by value. The keys are read from the models, so group_by is needed only to check them.

    model: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    other: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: a model, as from nb_fit.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: WITH early AS (FROM penguins WHERE year < 2009), late AS (FROM penguins WHERE year = 2009),
     old AS (FROM nb_fit('early', 'species', features := ['island'])),
     new AS (FROM nb_fit('late', 'species', features := ['island']))
     FROM nb_merge('old', 'new')
    """

def nb_predict(
    source: Table,
    model: Table,
    group_by: Sequence[str] = (),
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Classifies each row with a model from nb_fit.
    Features are found by name, and levels by value. A NULL, and a level or word that the model has not seen, are
    skipped. A tie goes to the class that sorts first. A grouped model needs the same group_by; a row whose group has no
    model gets NULLs.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    model: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the rows, plus predicted (of the label's type), predicted_probability, and probabilities, a MAP from each
     class's text to its probability. A risk score is probabilities['true'].
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: WITH model AS (FROM nb_fit('iris', 'Species'))
     SELECT Species, predicted, count(*) AS n FROM nb_predict('iris', 'model') GROUP BY ALL ORDER BY ALL
    """

def one_hot(
    source: Table,
    feature: Any,
    levels: Any,
    group_by: Sequence[str] = (),
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Turns a category into columns of zeros and ones, one for each listed level.
    Listing the levels gives training rows and new rows the same columns. A value that is not listed is 0 in all of
    them, and NULL stays NULL. group_by changes nothing.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the rows, plus a TINYINT column FEATURE_LEVEL for each level.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: FROM one_hot('penguins', 'island', ['Biscoe', 'Dream', 'Torgersen'])
    """

def param_grid(start: Any, stop: Any, step: Any, *, con: DuckDBPyConnection | None = None) -> DuckDBPyRelation:
    """Evenly spaced values from start to stop, both included, with no accumulated rounding error.
    Each equals its decimal literal, so WHERE value = 0.14 finds its row. Cross join two grids for
    two parameters.

    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: value, a DOUBLE.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: FROM param_grid(0, 1, 0.25)
    """

def pca_fit(
    source: Table,
    features: Any = None,
    components: Any = None,
    scale: bool = False,
    group_by: Sequence[str] = (),
    exclude: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Principal components of numeric columns: the orthogonal directions of greatest variance.
    It reads the rows once, in bounded memory, and skips any with a NULL or non-finite feature. components keeps only
    the first few. scale := true divides each feature by its standard deviation first; use it when units differ.
    Variances have divisor n, as in R's princomp. The largest loading of each component is positive.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the model, a row for each component and feature: component, feature, loading, sd and proportion (of the
     total variance) of the component, center and scale of the feature, n, n_missing, note, format_version.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: FROM pca_fit('trees', components := 2, scale := true)
    """

def pca_transform(
    source: Table,
    model: Table,
    group_by: Sequence[str] = (),
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Each row's scores on the principal components of a pca_fit model.
    Features are matched by name. Pass the group_by that the model was fitted with.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    model: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the rows, plus scores, a DOUBLE[] with the first component first. It is NULL where a feature is NULL or
     not finite, or the row's group has no model.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: WITH model AS (
       FROM (VALUES (1, 'Girth', 0.6, 13, 1, 1), (1, 'Height', 0.8, 76, 1, 1))
         AS saved(component, feature, loading, center, scale, format_version)
     )
     FROM pca_transform('trees', 'model')
    """

def pct_change(
    source: Table,
    value: Any,
    order_by: Any,
    lag: float = 1,
    max_gap: Any = None,
    group_by: Sequence[str] = (),
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """The relative change from the row before: (value - previous) / previous.
    lag := 12 compares with 12 rows before. Rows are neighbours however far apart they are, unless max_gap, an INTERVAL
    or a number, limits that. The change is NULL, with a note, after a zero, a NULL or a longer gap, and around rows
    that tie on order_by.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the rows, plus change and note.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: FROM pct_change('air_passengers', 'passengers', 'month')
    """

def prob_table(
    source: Table,
    x: Any,
    y: Any,
    weight: Any = None,
    group_by: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Joint, marginal and conditional probabilities of two columns.
    weight names a column of counts, for data that is already counted. Rows with a NULL in x, y or weight are skipped.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: a row for each pair of values that occurs: the group_by keys, x, y, n, joint, p_x, p_y, p_x_given_y,
     p_y_given_x.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: FROM prob_table('titanic', 'Sex', 'Survived', weight := 'Freq') ORDER BY x, y
    """

def read_data(
    path: Any,
    delimiter: Any = None,
    decimal: Any = None,
    date_format: Any = None,
    encoding: str = 'utf-8',
    skip: Any = None,
    nulls: Any = None,
    types: Any = None,
    header: Any = None,
    sample_size: float = -1,
    total_row: Any = None,
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Reads a delimited file as R, Excel or a person saved it. It finds the delimiter and the header. A column gets a type
    only if every value converts without loss, and is text otherwise. Where a file can be read in two ways, it stops and
    names the option that resolves it. The file may be compressed. `path` may be a glob, whose files must have the same
    columns.

    - `delimiter`: the separator, if it is not a comma, semicolon, tab or bar.
    - `decimal`: `'.'` or `','`; the other sign then separates thousands.
    - `date_format`: a `strptime` format, such as `'%d/%m/%Y'`. A time of day may follow the date.
    - `encoding`: `'utf-8'`, `'utf-16'` or `'latin-1'`.
    - `skip`: the number of lines above the header.
    - `nulls`: more ways in which the file spells a missing value. With `[]`, NA in a text column is always text.
    - `types`: some columns' types, as in `{'zip': 'VARCHAR', 'price': 'DOUBLE'}`.
    - `header`: `false` if there is none; `true` to accept names that look like data, and to keep unnamed columns.
    - `sample_size`: how many rows decide the types, or -1 for all. A later value that does not fit is an error.
    - `total_row`: `'skip'` or `'keep'`, for a row labelled Total that holds the sum of the others.

    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the file's columns, and its rows in order.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: SELECT tailnum, year, seats FROM read_data('examples/data/planes.csv') ORDER BY tailnum ASC LIMIT 3
    """

def regression_summary(model: Table, *, con: DuckDBPyConnection | None = None) -> DuckDBPyRelation:
    """The goodness of fit of each group's model from blb_lm or blb_glm.
    r_squared is 1 - deviance / null_deviance, which for blb_lm is the usual R squared: absorbed effects count as part of
    the model, and without an intercept the null model is 0. deviance is the weighted residual sum of squares for blb_lm.
    sigma is NULL for blb_glm. null_deviance is NULL for a binomial model with an offset.

    model: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: one row for each group: the keys, n, r_squared, adjusted_r_squared, sigma, deviance, null_deviance, note.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: WITH model AS (FROM blb_lm('penguins', 'body_mass_g ~ flipper_length_mm', group_by := ['species']))
     FROM regression_summary('model') ORDER BY species
    """

def sample_rows(
    source: Table,
    n: Any = None,
    fraction: Any = None,
    seed: float = 0,
    key: Any = None,
    cluster: Any = None,
    keep_duplicates: bool = False,
    group_by: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """A random sample of an exact size, without replacement: the same rows on every run, in whatever order they are stored.
    Pass n, the rows to take from each group (all, if it has fewer), or fraction, the fraction to take from each.
    key names a unique column; it makes large sources several times faster. cluster names a column whose rows are
    taken together, and keep_duplicates does the same for equal rows; n and fraction then count clusters.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the chosen rows.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: FROM sample_rows('penguins', n := 2, group_by := ['species'])
    """

def screen_features(
    source: Table,
    max_correlation: float = 0.95,
    features: Any = None,
    group_by: Sequence[str] = (),
    exclude: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Whether to keep each column as a feature, decided without a label.
    It rejects a column that is constant, one that looks like an identifier, and a number whose correlation with an
    earlier kept one exceeds max_correlation in size. Of two redundant columns the first stays, so list features in
    order of preference.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: feature, keep, note (the reason).
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: FROM screen_features('planes')
    """

def select_features(
    source: Table,
    label: Any,
    features: Any = None,
    max_features: float = 50,
    folds: float = 5,
    laplace: float = 1,
    categorical: Sequence[str] = (),
    sample_size: float = 100000,
    seed: float = 0,
    key: Any = None,
    cluster: Any = None,
    group_by: Sequence[str] = (),
    exclude: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Features chosen one at a time, each the one that most lowers the cross-validated log loss of naive Bayes.
    It stops at max_features, or when the best gain could be chance or is under a thousandth of the loss with no
    features. folds, cluster, key, seed, laplace and categorical are those of nb_cross_validate. A group with more than
    sample_size labeled rows is evaluated on a seeded sample. The losses are optimistically biased, so evaluate the
    final model on other rows.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: step, feature, log_loss (with the features so far), gain (its decrease), n, note. A group in which
     nothing helps gets one row, with step 0 and a NULL feature.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: FROM select_features('penguins', 'species', max_features := 3)
    """

def spatial_lag(
    source: Table,
    value: Any,
    lon: Any,
    lat: Any,
    k: Any,
    group_by: Sequence[str] = (),
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """The mean of a value over the k nearest other rows of the group, by great-circle distance.
    Rows that tie for the kth distance are weighted equally. A row whose value is NULL is no row's neighbour but gets a
    mean of its
    own, so this also fills gaps.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the rows, plus neighbor_mean and note. The mean is NULL without a location or k neighbours.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: WITH homes AS (
       FROM (VALUES (0, 50, 100), (1, 50, 200), (3, 50, 600), (9, 50, NULL)) AS sold(lon, lat, price)
     )
     FROM spatial_lag('homes', 'price', 'lon', 'lat', 2)
    """

def split_rows(
    source: Table,
    test: float = 0.2,
    seed: float = 0,
    key: Any = None,
    cluster: Any = None,
    keep_duplicates: bool = False,
    group_by: Sequence[str] = (),
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Splits rows into a training set and a test set, the same way on every run.
    test is the fraction of each group that goes to the test set: pass the label as group_by to stratify. cluster names a
    column whose rows must stay on one side, such as a user, and keep_duplicates does the same for equal rows; test is
    then a fraction of the clusters. key names a unique column; it makes large sources several times faster.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the rows, plus is_test.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: SELECT species, is_test, count(*) AS n FROM split_rows('penguins', group_by := ['species']) GROUP BY ALL
    """

def standardize(
    source: Table,
    features: Any,
    fit_on: Table = None,
    group_by: Sequence[str] = (),
    prefix: str = '',
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Puts columns on one scale: each value becomes its distance from its group's mean, in standard deviations.
    fit_on names the table whose means and deviations to use, such as the training rows. The deviation has divisor
    n - 1. A column that is constant in a group is only centred. NULL and non-finite values give NULL, as does a group
    that fit_on lacks.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    fit_on: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: the rows, with the features replaced; or, with a prefix, kept, and the scaled columns added.
    The result is a DuckDB relation that runs each time that it is read; see .df() and .pl().

    In SQL: FROM standardize('penguins', ['bill_length_mm', 'body_mass_g'], group_by := ['species'])
    """

def threshold_curve(
    source: Table,
    is_positive: Any,
    score: Any,
    group_by: Sequence[str] = (),
    *,
    con: DuckDBPyConnection | None = None
) -> DuckDBPyRelation:
    """Returns the confusion counts and rates at every threshold: the ROC curve and the precision-recall curve.
    A row is predicted positive if its score is at least the threshold. is_positive and score name columns. Rows with a
    NULL or NaN are skipped.

    source: a pandas, Polars or Arrow frame, a DuckDB relation, or a table's name on `con`.
    con: the connection to run on. By default, that of a relation, or one in memory.

    Returns: a row for each distinct score, highest first within a group: the keys, threshold, precision, recall (NULL
     with no positives), false_positive_rate (NULL with no negatives), f1, true_positives, false_positives,
     false_negatives, true_negatives.
    The result is a DuckDB relation that holds the computed rows; see .df() and .pl().

    In SQL: WITH scored AS (SELECT arr_delay > 15 AS late, dep_delay FROM flights)
     FROM threshold_curve('scored', 'late', 'dep_delay') ORDER BY f1 DESC LIMIT 3
    """
