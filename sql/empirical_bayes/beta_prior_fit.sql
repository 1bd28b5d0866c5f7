-- Kernel: empirical_bayes.shrinkage.fit_prior -> STRUCT(alpha DOUBLE, beta DOUBLE, n BIGINT, note VARCHAR)

-- The maximum-likelihood Beta distribution of the items' true rates, from one row for each item.
-- Rows with a NULL or no trials are skipped. Where the items vary no more than binomial sampling explains, alpha and
-- beta are the total successes and failures. note says so, and also where one Beta clearly does not fit.
-- Kind: aggregate
-- Returns: STRUCT of alpha, beta, n (items used), note.
-- Example: SELECT unnest(beta_prior_fit(late, landed))
--   FROM (SELECT count_if(arr_delay > 15) AS late, count(arr_delay) AS landed FROM flights GROUP BY dest)
CREATE OR REPLACE MACRO beta_prior_fit(successes, trials) AS
    _py_empirical_bayes_shrinkage_fit_prior(
        flatten(list(CASE WHEN successes IS NOT NULL AND trials IS NOT NULL THEN [
            successes::DOUBLE, trials::DOUBLE, _bq_is_valid_success_count(successes::DOUBLE, trials::DOUBLE)::DOUBLE
        ] END)),
        _bq_describe_invalid_counts()
    );
